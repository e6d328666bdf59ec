"""Finding absolute paths and host names in what is about to be published."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PureWindowsPath

_PART = r"[\w.@%+~-]"
_UNSPACED = "\u2190-\uffff"  # arrows, box drawing, and the scripts of East Asia, which put no space before a path
_BEGINS = rf"(?:(?<![^\s\"'`=(\[{{>,;:|“‘«{_UNSPACED}])|(?<=\\[nt])|(?<=file:/{{2}})|(?<=:/{{3}}))"
_MAY_BEGIN = r"(?:(?<=[<*@+!&?])|(?<=(?<![\w-])-[A-Za-z]))"  # too weak a sign, but for a home folder
# Each starts with its slash, colon or tilde, so that the search can skip ahead to one.
_UNIX = re.compile(rf"/(?:(?<={_BEGINS}/)|(?<={_MAY_BEGIN}/)(?=home/|Users/))(?=\w){_PART}+(?:/{_PART}+)+")
_HOME = re.compile(rf"~(?<={_BEGINS}~)(?:/(?=\.?\w)|[a-z][a-z0-9_.-]{{2,}}/(?=\.?[^\W\d])){_PART}+(?:/{_PART}+)*")
_DRIVE = re.compile(
    rf":(?:(?<=(?<![A-Za-z0-9_\\])[A-Z]:)(?:\\{{1,2}}{_PART}{{2,}}){{2,}}"  # a part of one letter may be an escape
    rf"|(?<={_BEGINS}[c-z]:)(?!\\[bfnrtux])(?:\\{{1,2}}\w[\w.-]{{2,}}){{2,}}"  # `a:\n` and TeX's `$f:\to` are no drives
    rf"|(?<=[A-Za-z]:)\\{{1,2}}(?i:users)[\\/]{{1,2}}{_PART}+)"
)
_SHARE = re.compile(rf"\\(?<={_BEGINS}\\)\\(\\\\)?[A-Za-z0-9][\w.-]+\\(?(1)\\)(\w){_PART}*")
_SLASHED_SHARE = re.compile(rf"/(?<={_BEGINS}/)(?<!:/)/([A-Za-z0-9][\w.-]+)(?:/(?=\w){_PART}+)+")
_WEB_HOST = re.compile(r"\.(?:com|org|net|io|co|dev)$")  # a page may leave out the `https:`
_ON_HOST = re.compile(rf"://[\w.@:%+-]*(/(\w+)(?:/{_PART}+)+)")
_BUCKET = ("s3", "gs", "hf", "az")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ESCAPED_COLOUR = re.compile(r"\\(?:u001[bB]|x1[bB]|033|e)\[[0-9;]*[A-Za-z]")
_URL = re.compile(r"https?://[^\s\"'`<>\\,;|]+")

# The same on every machine, so they give nothing away.
USUAL_AT_HOME = (".aws", ".bashrc", ".cache", ".config", ".local", ".netrc", ".profile", ".ssh", ".zshrc")
SYSTEM_ROOTS = ("bin", "dev", "etc", "lib", "proc", "sbin", "sys", "usr")
# Source code is full of slashes that are no paths, so there only these roots count.
PERSONAL_ROOTS = (
    "Users",
    "Volumes",
    "data",
    "gpfs",
    "home",
    "lustre",
    "media",
    "mnt",
    "nfs",
    "root",
    "scratch",
    "work",
)
# Too long to come about by chance, so these count in binary data too.
_PERSONAL = re.compile(rb"/(?<![\w./-]/)(?:%s)/\w[\w./-]{2,}" % "|".join(PERSONAL_ROOTS).encode())


class Places:
    def __init__(self, paths: Iterable[str], hosts: Iterable[str], allowed: Iterable[str] = ()) -> None:
        """`paths` are known to be local, and are looked for in binary data too. Text in `allowed` is let through."""
        self._allowed = [it for it in allowed if it]
        self._paths = sorted({it for it in paths if len(PureWindowsPath(it).parts) > 2})  # with either slash
        self._hosts = sorted({name for host in hosts for name in (host, host.partition(".")[0])} - {"", "localhost"})

    def ignore_words_of(self, source: bytes) -> None:
        """A machine called `runner` or `main` is not given away by an ordinary word."""
        self._hosts = [it for it in self._hosts if not (it.isalpha() and _has_word(source.decode("latin-1"), it))]

    def without_allowed(self, data: bytes) -> bytes:
        for allowed in self._allowed:
            data = data.replace(allowed.encode(), b"")
        return data

    def in_binary(self, data: bytes) -> Iterator[str]:
        yield from self.known_paths_in(data)
        if match := _PERSONAL.search(self.without_allowed(data)):
            yield f"the absolute path {match[0][:120].decode()}"

    def known_paths_in(self, data: bytes) -> Iterator[str]:
        data = self.without_allowed(data)
        yield from (f"the absolute path {it}" for it in self._paths if it.encode(errors="surrogateescape") in data)

    def in_text(self, text: str, is_source: bool = False) -> Iterator[str]:
        for allowed in self._allowed:
            text = text.replace(allowed, "")
        text = _without_colours(text)
        paths = [*(it for it in self._paths if it in text), *_paths_in(text, is_source)]
        yield from (f"the absolute path {path[:120]}" for path in paths[-1:])
        yield from (f"the host name {host}" for host in self._hosts if _has_word(text, host))


def _without_colours(text: str) -> str:
    """A colour code may part a path from the word before it, or lie within one, so both readings are given."""
    if "[" not in text:
        return text
    parted, count = _COLOUR.subn(" ", marked := _ESCAPED_COLOUR.sub("\x1b[m", text))
    return f"{parted}\n{_COLOUR.sub('', marked)}" if count else text


def _paths_in(text: str, is_source: bool) -> Iterator[str]:
    text = _URL.sub(" ", text.replace("\\/", "/"))  # JSON may escape a slash
    for match in _UNIX.finditer(text):
        root = match[0].split("/")[1]
        is_a_choice = not root.isascii() and text[match.start() - 1 : match.start()].isalpha()  # 是/否/未知
        is_system = root in SYSTEM_ROOTS and "/home/" not in match[0]
        if root in PERSONAL_ROOTS if is_source else not (is_system or is_a_choice):
            yield match[0]
    for match in _HOME.finditer(text):
        user, first = match[0].split("/")[:2]
        if user != "~" or first.rstrip(".") not in USUAL_AT_HOME:
            yield match[0]
    if "//" in text:
        yield from _paths_on_hosts(text, is_source)
    yield from (text[it.start() - 1 : it.end()] for it in _DRIVE.finditer(text))
    for match in _SHARE.finditer(text):
        # Within quotes, this is how JSON and TOML spell a command of TeX that ends a line.
        is_escape = not match[1] and match[2] in "bfnrtu" and _follows_a_quote(text, match.start())
        if not is_escape:
            yield match[0]


def _paths_on_hosts(text: str, is_source: bool) -> Iterator[str]:
    for match in _ON_HOST.finditer(text):
        if match[2] in PERSONAL_ROOTS and not text.endswith(_BUCKET, 0, match.start()):
            yield match[1]
    if not is_source:
        yield from (it[0] for it in _SLASHED_SHARE.finditer(text) if not _WEB_HOST.search(it[1]))


def _follows_a_quote(text: str, position: int) -> bool:
    quote = text.rfind('"', 0, position)
    return quote >= 0 and text.find("\n", quote, position) < 0


def without_paths(argument: str) -> str:
    return re.sub(r"(?<![^\s=:,{'\"])~?(?:/[^/\s:,'\"]+)*/([^/\s:,'\"]+)/?", r"\1", argument)


def _has_word(text: str, word: str) -> bool:
    literal = re.escape(word)
    return re.search(rf"{literal}(?:(?<![\w-]{literal})|(?<=\\[nt]{literal}))(?![\w-])", text) is not None
