"""Undoes the escapes of JSON, TOML, HTML and CSV for the leak scan, since they break up a copy of private text."""

import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec

_LAYERS = 3  # a string may hold JSON, whose strings hold JSON again
_ENTITIES = {b"&lt;": b"<", b"&gt;": b">", b"&quot;": b'"', b"&#x27;": b"'", b"&amp;": b"&"}
_LETTERS = {rb"\n": b"\n", rb"\r": b"\r", rb"\t": b"\t", rb"\b": b"\b", rb"\f": b"\f", rb"\"": b'"'}
_NUMBERED = re.compile(rb"(?:\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}))+")
# The last quote is optional, or a string that a cut left open would be tried again from each quote in it.
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_BACKSLASH = b"\xff"  # stands in for an escaped one, since UTF-8 never holds this byte


def is_json(text: bytes) -> bool:
    return text.startswith((b"{", b"["))


def unescaped(text: bytes) -> Iterator[bytes]:
    """Yields each other reading of some UTF-8. Text without escapes has none."""
    readings = [text] if is_json(text) else [text, _without_entities(text), text.replace(b'""', b'"')]
    for reading in dict.fromkeys(readings):
        if reading != text:
            yield reading
        for _ in range(_LAYERS):
            if b"\\" not in reading or reading == (reading := _without_backslashes(reading)):
                break
            yield reading


def escaped_strings(text: bytes, layers: int = _LAYERS) -> Iterator[bytes]:
    """Yields, decoded, each string of some JSON that has an escape in it."""
    if layers and is_json(text) and b"\\" in text:
        for literal in dict.fromkeys(it for it in _STRING.findall(text) if b"\\" in it):
            with suppress(msgspec.DecodeError):  # text that only starts as JSON does
                yield (string := msgspec.json.decode(literal, type=str).encode())
                yield from escaped_strings(string, layers - 1)


def _without_entities(text: bytes) -> bytes:
    return _replaced(text, _ENTITIES) if b"&" in text else text


def _without_backslashes(text: bytes) -> bytes:
    text = _replaced(text.replace(b"\\\\", _BACKSLASH), _LETTERS)
    return _NUMBERED.sub(_characters, text).replace(_BACKSLASH, b"\\")


def _characters(escapes: re.Match[bytes]) -> bytes:
    """Decodes by way of UTF-16, which joins the halves of a surrogate pair."""
    return escapes[0].decode("unicode_escape").encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _replaced(text: bytes, spellings: dict[bytes, bytes]) -> bytes:
    for escape, character in spellings.items():
        text = text.replace(escape, character)
    return text
