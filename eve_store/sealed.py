"""Small files that no hash names (refs, memo entries): a line of JSON, then a line with its checksum."""

from pathlib import Path
from typing import TypeVar

from blake3 import blake3
from msgspec import Struct

from eve_store import limits
from eve_store.durable import create_file, make_folder
from eve_store.errors import Damage, LimitExceeded
from eve_store.records import decode, encode_plain

R = TypeVar("R", bound=Struct)


def create_sealed(path: Path, record: Struct) -> None:
    data = _seal(encode_plain(record))
    if len(data) > limits.SEALED_FILE_BYTES:
        raise LimitExceeded(f"a ref or memo entry may take {limits.SEALED_FILE_BYTES:,} bytes at most")
    make_folder(path.parent)
    create_file(path, data)


def read_sealed(path: Path, into: type[R], what: str) -> R | None:
    try:
        with path.open("rb") as file:
            data = file.read(limits.SEALED_FILE_BYTES)
    except FileNotFoundError:
        return None
    line = data.partition(b"\n")[0]
    if data != _seal(line):
        raise Damage(f"{what} is damaged: {path} fails its checksum")
    return decode(line, into, what)


def _seal(line: bytes) -> bytes:
    return b"%s\n%s\n" % (line, blake3(line).hexdigest().encode())
