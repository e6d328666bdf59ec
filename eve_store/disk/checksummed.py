"""Writes and reads small files that no hash names, such as refs: a line of JSON, then a line with its checksum."""

import os
from pathlib import Path
from typing import TypeVar

from blake3 import blake3
from msgspec import Struct

from eve_store import limits
from eve_store.disk.durable import closing_fd, create_file, make_folder
from eve_store.errors import Damage, LimitExceeded
from eve_store.objects.records import decode, encode_plain
from eve_store.system import READ

R = TypeVar("R", bound=Struct)


def create_checksummed(path: Path, record: Struct, grant: int, *, synced: bool = True) -> None:
    data = encode_checksummed(record)
    if len(data) > limits.CHECKSUMMED_FILE_BYTES:
        raise LimitExceeded(f"a ref or memo entry may take {limits.CHECKSUMMED_FILE_BYTES:,} bytes at most")
    try:
        create_file(path, data, synced=synced, grant=grant)
    except FileNotFoundError:
        make_folder(path.parent, grant)
        create_file(path, data, synced=synced, grant=grant)


def read_checksummed(path: Path, into: type[R], what: str) -> R | None:
    try:
        fd = os.open(path, READ)
    except FileNotFoundError:
        return None
    with closing_fd(fd):
        return decode_checksummed(os.read(fd, limits.CHECKSUMMED_FILE_BYTES), into, what, path)


def encode_checksummed(record: Struct) -> bytes:
    return _with_checksum(encode_plain(record))


def decode_checksummed(data: bytes, into: type[R], what: str, where: object) -> R:
    line = data.partition(b"\n")[0]
    if data != _with_checksum(line):
        raise Damage(f"{what} is damaged: {where} fails its checksum")
    return decode(line, into, what)


def _with_checksum(line: bytes) -> bytes:
    return b"%s\n%s\n" % (line, blake3(line).hexdigest().encode())
