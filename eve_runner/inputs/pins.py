"""Identifies a file or a source by its content."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import msgspec


class FilePin(msgspec.Struct, frozen=True):
    size: int
    sha256: str


class Source(msgspec.Struct, frozen=True):
    """Where an input came from: a Hub repository at a commit, or the last part of a local path."""

    name: str
    commit: str | None
    files: dict[str, FilePin]


_hashed: list[dict[tuple[int, ...], FilePin]] = []


def pin_file(path: Path) -> FilePin:
    """Hash the content every time: a name, a length or a modification time proves nothing."""
    with path.open("rb") as file:
        status, known = os.fstat(file.fileno()), next(iter(_hashed), {})
        key = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if key not in known:
            known[key] = pin_stream(file)
        return known[key]


@contextmanager
def hashing_once() -> Iterator[None]:
    """Hash each file once within the block, for a call that finds a model by its hashes and then pins it."""
    _hashed.append({})
    try:
        yield
    finally:
        _hashed.pop()


def pin_stream(file: IO[bytes]) -> FilePin:
    digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    return FilePin(file.tell(), digest)


def pin_bytes(data: bytes) -> FilePin:
    return FilePin(len(data), hashlib.sha256(data).hexdigest())


def locate(folder: Path, path: str) -> Path:
    """Resolve a path that is written in a spec in `folder`."""
    return folder / Path(path).expanduser()
