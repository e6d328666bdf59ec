"""Finding absolute paths and host names in what is about to be published."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

_PART = r"[\w.@%+~-]"
_BEGINS = r"(?:(?<![^\s\"'`=(\[>,;|“‘])|(?<=\\[nt])|(?<=file:/{2}))"
# Each branch starts with its slash or colon, so that the search can skip ahead to one.
_UNIX = rf"/(?<={_BEGINS}/)(?=\w){_PART}+(?:/{_PART}+)+"
_WINDOWS = rf":(?<=(?<![\w\\])[A-Z]:)(?:\\{{1,2}}{_PART}{{2,}}){{2,}}"
_PATH = re.compile(f"{_UNIX}|{_WINDOWS}")

# The same on every machine, so they give nothing away.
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


class Places:
    def __init__(self, paths: Iterable[str], hosts: Iterable[str], allowed: Iterable[str] = ()) -> None:
        """`paths` are known to be local, and are looked for in binary data too. Text in `allowed` is let through."""
        self._allowed = [it for it in allowed if it]
        self._paths = sorted({it for it in paths if len(PurePosixPath(it).parts) > 2})
        self._hosts = sorted({name for host in hosts for name in (host, host.partition(".")[0])} - {"", "localhost"})

    def ignore_words_of(self, source: bytes) -> None:
        """A machine called `runner` or `main` is not given away by an ordinary word."""
        self._hosts = [it for it in self._hosts if not (it.isalpha() and _has_word(source.decode("latin-1"), it))]

    def in_binary(self, data: bytes) -> Iterator[str]:
        for allowed in self._allowed:
            data = data.replace(allowed.encode(), b"")
        yield from (f"the absolute path {it}" for it in self._paths if it.encode(errors="surrogateescape") in data)

    def in_text(self, text: str, is_source: bool = False) -> Iterator[str]:
        for allowed in self._allowed:
            text = text.replace(allowed, "")
        paths = [it for it in self._paths if it in text]
        for match in _PATH.finditer(text):
            root = match[0].split("/")[1] if match[0][0] == "/" else None
            if root is None or (root in PERSONAL_ROOTS if is_source else root not in SYSTEM_ROOTS):
                paths.append(text[match.start() - (root is None) : match.end()])
        yield from (f"the absolute path {path[:120]}" for path in paths[-1:])
        yield from (f"the host name {host}" for host in self._hosts if _has_word(text, host))


def without_paths(argument: str) -> str:
    return re.sub(r"(?<![^\s=:,'\"])(?:/[^/\s:,'\"]+)*/([^/\s:,'\"]+)/?", r"\1", argument)


def _has_word(text: str, word: str) -> bool:
    literal = re.escape(word)
    return re.search(rf"{literal}(?:(?<![\w-]{literal})|(?<=\\[nt]{literal}))(?![\w-])", text) is not None
