"""How a file or a source is identified."""

import hashlib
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


def pin_file(path: Path) -> FilePin:
    """Hash the content every time: a name, a length or a modification time proves nothing."""
    with path.open("rb") as file:
        return pin_stream(file)


def pin_stream(file: IO[bytes]) -> FilePin:
    digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    return FilePin(file.tell(), digest)


def pin_bytes(data: bytes) -> FilePin:
    return FilePin(len(data), hashlib.sha256(data).hexdigest())


def locate(folder: Path, path: str) -> Path:
    """A path as written in a spec in `folder`."""
    return folder / Path(path).expanduser()
