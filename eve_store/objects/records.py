"""Defines links, records, and the one spelling of a value in JSON."""

import hashlib
import math
import re
from typing import Annotated, Any, Literal, TypeVar, cast

import msgspec

from eve_store import limits
from eve_store.errors import InvalidRecord, LimitExceeded

T = TypeVar("T")
Digest = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
Natural = Annotated[int, msgspec.Meta(ge=0)]

LINK_KEY = "$link"
_LINK = rb'\{"\$link":"([0-9a-f]{64})","private":(?:(true)|false),"size":([0-9]{1,19}),"type":"(?:(blob)|record)"\}'
_INTEGERS = range(-(2**63), 2**64)


class Link(msgspec.Struct, frozen=True, forbid_unknown_fields=True, gc=False, rename={"id": LINK_KEY}):
    """Names an object by the SHA-256 of its bytes, and says what to expect there."""

    id: Digest
    type: Literal["blob", "record"]
    size: Natural
    private: bool = False

    def as_private(self) -> "Link":
        """Return the same link, marked so that a public pack leaves out whatever only it reaches."""
        return Link(self.id, self.type, self.size, True)


class Record(msgspec.Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    """Every stored record derives from this class.

    A subclass gives its kind as its tag, such as `tag="lab.note.v1"`.
    """


def canonical(value: object) -> bytes:
    """Return the only JSON spelling of a value.

    Equal numbers are spelled alike, so 1.0 is written `1`: it loads as a float wherever the field says `float`.
    """
    _refuse_lookalikes(value, 0)
    try:
        plain = msgspec.to_builtins(value, str_keys=True, order="deterministic", enc_hook=_array_scalar)
        return encode_plain(_spell_numbers(plain))
    except (TypeError, UnicodeEncodeError) as error:
        raise InvalidRecord(f"this value cannot be stored: {error}") from error


def encode_plain(value: object) -> bytes:
    """Encode as `canonical` does, at C speed, a value that holds no floats and no keys of a user's choosing."""
    return msgspec.json.encode(value, order="sorted")


def link_to(record: Record) -> Link:
    """Return the link that storing this record would give."""
    return record_link(canonical(record))


def record_link(data: bytes) -> Link:
    if len(data) > limits.RECORD_BYTES:
        raise LimitExceeded(f"a record of {len(data):,} bytes is past the limit of {limits.RECORD_BYTES:,}")
    return Link(hashlib.sha256(data).hexdigest(), "record", len(data))


def decode(data: bytes, into: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=into)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InvalidRecord(f"{what} is malformed: {error}") from error


def parse(data: bytes) -> dict[str, Any]:
    """Parse a record of any kind into plain values, refusing it unless it is canonical and its links well formed."""
    return parse_with_links(data)[0]


def parse_with_links(data: bytes) -> tuple[dict[str, Any], list[Link]]:
    if _nesting_exceeds(data, limits.RECORD_NESTING):
        raise LimitExceeded(f"a record nests deeper than the limit of {limits.RECORD_NESTING}")
    try:
        value = msgspec.json.Decoder(float_hook=_canonical_float).decode(data)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise InvalidRecord(f"a record is not canonical JSON: {error}") from error
    # Encoding again exposes duplicate keys, on which two readers could disagree.
    if encode_plain(value) != data:
        raise InvalidRecord("a record is not canonical JSON")
    if b":" + b"0" * 19 in data.translate(bytes.maketrans(b"123456789,[-", b"000000000:::")):
        _spell_numbers(value)  # which refuses an integer past 64 bits
    if not isinstance(value, dict) or not isinstance(value.get("kind"), str):
        raise InvalidRecord("a record has no kind")
    split_kind(value["kind"])
    return value, links_in(data)


def split_kind(kind: str) -> tuple[str, int]:
    """Split a kind into its name and version: `eve.tensor.v1` gives `("eve.tensor", 1)`."""
    match = re.fullmatch(r"([a-z][a-z0-9._-]{0,99})\.v([1-9][0-9]{0,5})", kind)
    if not match:
        raise InvalidRecord(f"the kind {kind[:120]!r} is not a lower-case name with a version, like 'lab.note.v1'")
    return match[1], int(match[2])


def links_in(data: bytes) -> list[Link]:
    """Return the links of a canonical record, in order, whatever its kind.

    A quote inside a JSON string is always escaped, so these patterns can match only real keys.
    """
    found = re.findall(_LINK, data)
    if len(found) != len(re.findall(rb'"\$link":(?<=[{,].{8})', data)):
        raise InvalidRecord(f"a record uses the reserved key {LINK_KEY!r} for something that is not a link")
    return [
        Link(id.decode(), "blob" if blob else "record", int(size), bool(private)) for id, private, size, blob in found
    ]


def as_link(value: object) -> Link | None:
    """Return the link that a parsed JSON value spells, if it is one."""
    if isinstance(value, dict) and LINK_KEY in value:
        return Link(value[LINK_KEY], value["type"], value["size"], value["private"])
    return None


def _refuse_lookalikes(value: object, depth: int) -> None:
    """Refuse a dict that imitates a link, or has two keys such as 1 and "1", before conversion hides it."""
    if isinstance(value, dict):
        if LINK_KEY in value:
            raise InvalidRecord(f"the key {LINK_KEY!r} is reserved for links; use a Link, or another key")
        if len({str(key) for key in value}) != len(value):
            raise InvalidRecord("two keys of a dict have the same spelling")
        value = list(value.values())
    elif isinstance(value, msgspec.Struct):
        value = msgspec.structs.astuple(value)
    if isinstance(value, list | tuple):
        if depth >= limits.RECORD_NESTING:
            raise LimitExceeded(f"a value nests deeper than the limit of {limits.RECORD_NESTING}")
        for item in value:
            if not isinstance(item, str | int | float):
                _refuse_lookalikes(item, depth + 1)


def _array_scalar(value: Any) -> object:
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return value.item()
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _spell_numbers(value: object) -> object:
    if isinstance(value, dict):
        return {key: _spell_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spell_numbers(item) for item in value]
    if isinstance(value, float):
        return msgspec.Raw(_spell_float(value))
    if isinstance(value, int) and value not in _INTEGERS:
        raise InvalidRecord("an integer does not fit in 64 bits; store it as text")
    return value


def _spell_float(number: float) -> str:
    # Python's repr is a documented, stable spelling; a JSON library's own is free to change.
    if not math.isfinite(number):
        raise InvalidRecord(f"{number} cannot be stored in a record")
    return str(int(number)) if number.is_integer() and int(number) in _INTEGERS else repr(number)


def _canonical_float(text: str) -> float:
    if _spell_float(float(text)) != text:
        raise ValueError(f"the number {text[:40]} has another spelling")
    return cast(float, msgspec.Raw(text))


def _nesting_exceeds(data: bytes, limit: int) -> bool:
    if data.count(b"[") + data.count(b"{") <= limit:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    others = bytes(set(range(256)) - set(b'[]{}"'))
    skeleton = unescaped.translate(bytes.maketrans(b"{}", b"[]"), others).replace(b'""', b"")
    brackets = re.sub(rb'"[^"]*"', b"", skeleton)
    for _ in range(limit):
        brackets = brackets.replace(b"[]", b"")
    return b"[" * 2 in brackets or b"[]" in brackets
