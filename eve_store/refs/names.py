"""Spells ref names. Lower-case ASCII means that no file system can confuse two of them."""

import re
from urllib.parse import unquote

from eve_store import limits
from eve_store.errors import InvalidInput
from eve_store.objects.kinds import JournalEntry


def escape_name(text: str) -> str:
    """Return the single legal spelling of any text as one component of a ref name."""
    if not text:
        raise InvalidInput("a name cannot be empty")
    try:
        raw = text.encode()
    except UnicodeEncodeError as error:
        raise InvalidInput(f"the name {text!r} is not valid Unicode") from error
    return re.sub(rb"\A[.-]|\.\Z|[^a-z0-9._-]", lambda match: b"%%%02x" % match[0][0], raw).decode()


def check_name(name: str) -> str:
    if len(name) > limits.REF_NAME_BYTES:
        raise InvalidInput(f"a ref name may have {limits.REF_NAME_BYTES} characters at most, once escaped")
    if not all(map(_is_spelled, name.split("/"))):
        raise InvalidInput(
            f"{name!r} is not a ref name: each part between slashes must be as escape_name gives it "
            "(a-z, 0-9, '.', '_' and '-', anything else escaped)"
        )
    return name


def spell_name(text: str) -> str:
    """Return the ref name for what a user typed: parts that are already legal stay, the others are escaped."""
    parts = text.split("/")
    if any(part in ("", ".", "..") for part in parts):
        raise InvalidInput(f"{text!r} is not a ref name: no part between slashes may be empty, '.' or '..'")
    return check_name("/".join(part if _is_spelled(part) else escape_name(part) for part in parts))


def journal_stem(name: str, replication: str, stage: str) -> str:
    """Return the part that the ref names of a stage's entries share."""
    return "/".join(["journals", *map(escape_name, (name, replication, stage))])


def entry_ref(entry: JournalEntry) -> str:
    """Return the name of the ref that must hold this entry, possibly under an import's prefix."""
    event = f"resume-{entry.number}" if entry.event == "resume" else entry.event
    return f"{journal_stem(entry.name, entry.replication, entry.stage)}/{event}"


def journal_suffix(name: str) -> str | None:
    """Return the `journals/...` end of a journal entry's ref name, without any prefix that an import added."""
    match = re.search(r"(?:^|/)(journals/[^/]+/[^/]+/[^/]+/(?:start|result|resume-[0-9]+))$", name)
    return match[1] if match else None


def signature_subject(name: str) -> str | None:
    """Return the id that a signature's ref name says is signed."""
    match = re.search(r"(?:^|/)signatures/([0-9a-f]{64})/[0-9a-f]{64}$", name)
    return match[1] if match else None


def is_attestation(name: str) -> bool:
    """Tell whether a name is an attestation's, under an import's prefix too. A run may happen to have that name."""
    return bool(re.search(r"(?<!/runs)/attestations/", f"/{name}"))


def is_reserved(name: str) -> bool:
    return bool(journal_suffix(name) or signature_subject(name))


def check_free_name(text: str) -> str:
    """Spell a name of the user's choosing, which must not look like one that the store gives out."""
    name = spell_name(text)
    if name.startswith(("journals/", "signatures/")) or is_reserved(name):
        raise InvalidInput(f"{name} is reserved for journals and signatures; choose another name")
    return name


def _is_spelled(part: str) -> bool:
    if not part or not part.isascii():
        return False
    return escape_name(unquote(part)) == part
