"""Reading bytes as text for the leak scan, whatever their encoding, and telling text from arrays of numbers."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE, BOM_UTF32_LE
from contextlib import suppress

_SAMPLE = 512
_MARKED = {BOM_UTF32_LE: "utf-32", BOM_UTF32_BE: "utf-32", BOM_UTF16_LE: "utf-16", BOM_UTF16_BE: "utf-16"}
_PRINTABLE = b"\a\b\t\n\v\f\r\x1b" + bytes(range(32, 127))
_HIGH = bytes(range(128, 256))
_WIDE = re.compile(rb"\0(?:[^\0]\0){3,}")  # UTF-16 without its mark: a file's later blobs, or lines added to a log
_STRAY = re.compile("[\udc80-\udcff]")


def as_text(data: bytes) -> str | None:
    """Returns the text that these bytes hold, or None if they are mostly something else."""
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")
    for mark, encoding in _MARKED.items():
        if data.startswith(mark):
            return data.decode(encoding, "replace").replace("\0", "\n")
    if not _is_mostly_text(data):
        return None
    narrow = _WIDE.sub(lambda run: run[0].replace(b"\0", b""), data).replace(b"\0", b"\n")
    # A byte that is not UTF-8 is read as Latin-1.
    return _STRAY.sub(lambda it: chr(ord(it[0]) - 0xDC00), narrow.decode(errors="surrogateescape"))


def _is_mostly_text(data: bytes) -> bool:
    """Random bytes are a tenth control codes and two fifths printable, and would now and then spell a path."""
    filled = data.replace(b"\0", b"") if len(data) < 64 * _SAMPLE else data  # so that padding hides no short text
    sample = filled[:: len(filled) // _SAMPLE | 1].replace(b"\0", b"")  # an odd step meets every byte of a number
    unprintable = sample.translate(None, _PRINTABLE)
    if not sample or len(unprintable.translate(None, _HIGH)) > len(sample) // 50:
        return False
    return len(unprintable) <= len(sample) // 5 or len(data.decode(errors="ignore").encode()) >= 0.99 * len(data)
