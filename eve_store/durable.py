"""The one way in which files come to exist: written beside their place, synced, and published without replacing."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from eve_store.errors import InvalidInput
from eve_store.owners import owned_name

TEMPORARY = ".tmp-"
_SECTOR = 512
Bytes = bytes | bytearray | memoryview


class NewFile:
    """A file that nobody sees until `publish`, and that leaves nothing behind otherwise."""

    def __init__(self, destination: Path) -> None:
        self.destination = destination
        self.temporary = destination.with_name(TEMPORARY + owned_name())
        self.fd = os.open(self.temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def publish(self, *, synced: bool = True) -> None:
        """Raises FileExistsError if the name is taken. Only caches are not `synced`: a power cut may tear them."""
        if synced:
            os.fsync(self.fd)
        else:
            os.close(os.dup(self.fd))  # NFS sends a file's bytes to the server when it is closed.
        _link_new(self.temporary, self.destination)
        self.close()
        if synced:
            sync_folder(self.destination.parent)

    def close(self) -> None:
        if self.fd >= 0:
            fd, self.fd = self.fd, -1
            os.close(fd)
            self.temporary.unlink(missing_ok=True)


@contextmanager
def closing_fd(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def write_at(fd: int, data: Bytes, offset: int) -> None:
    written = os.pwrite(fd, data, offset)
    while written < len(data):
        written += os.pwrite(fd, memoryview(data)[written:], offset + written)


def create_file(path: Path, data: bytes, *, secret: bool = False, synced: bool = True) -> None:
    with NewFile(path) as file:
        if secret:
            os.fchmod(file.fd, 0o600)
        write_at(file.fd, data, 0)
        file.publish(synced=synced)


def replace_file(path: Path, data: bytes) -> None:
    """Only for a file of which any version is true, so that it does not matter which writer comes last."""
    with NewFile(path) as file:
        write_at(file.fd, data, 0)
        os.fsync(file.fd)
        file.temporary.replace(path)
    sync_folder(path.parent)


def looks_torn(path: Path) -> bool:
    """Whether a power cut can explain the damage to a file that was never synced: sectors are absent, or zero."""
    data = path.read_bytes()
    sectors = (data[at : at + _SECTOR] for at in range(0, len(data), _SECTOR))
    return len(data) % _SECTOR == 0 or not all(map(any, sectors))


def refuse_existing(path: Path) -> None:
    """An early, clear refusal for a file that the user named. Publishing would refuse it too."""
    if os.path.lexists(path):
        raise InvalidInput(f"{path} already exists; nothing is overwritten")
    if not path.parent.is_dir():
        raise InvalidInput(f"the folder {path.parent} does not exist")


def create_marker(path: Path, *, synced: bool = True) -> None:
    """An empty file cannot be half written, and takes no room on a full disk."""
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
    except FileNotFoundError:
        make_folder(path.parent)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
    if synced:
        sync_folder(path.parent)


def append_to(path: Path, data: bytes) -> None:
    """For a cache with one writer. It is not synced."""
    make_folder(path.parent)
    with path.open("ab") as file:
        file.write(data)


def remove_marker(path: Path) -> None:
    if path.exists():
        path.unlink(missing_ok=True)
        sync_folder(path.parent)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    with closing_fd(os.open(path, os.O_RDONLY | os.O_DIRECTORY)) as fd:
        os.fsync(fd)


def listing(folder: Path) -> list[str]:
    """The published names in a folder. Archivers drop empty folders, so an absent one counts as empty."""
    try:
        return [name for name in os.listdir(folder) if name[0] != "."]  # noqa: PTH208 (a Path each is 10x slower)
    except FileNotFoundError:
        return []


@contextmanager
def staged_directory(destination: Path) -> Iterator[Path]:
    """Yields a temporary folder that becomes `destination`, whole or not at all. Only an empty folder is replaced."""
    import shutil

    destination = Path(destination).absolute()
    refusal = InvalidInput(f"{destination} already exists and is not an empty folder; nothing is overwritten")
    if destination.is_symlink() or (destination.exists() and (not destination.is_dir() or any(destination.iterdir()))):
        raise refusal
    if destination.exists() and destination.samefile("."):
        raise InvalidInput("the current folder cannot be replaced; name a new folder")
    destination.parent.mkdir(parents=True, exist_ok=True)
    staging = destination.with_name(TEMPORARY + owned_name())
    staging.mkdir()
    try:
        yield staging
        try:
            staging.rename(destination)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                raise refusal from error
            raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _link_new(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except FileExistsError:
        # NFS may retry a link whose reply was lost, and then reports our own success as a conflict.
        with suppress(FileNotFoundError):
            if source.samefile(destination):
                return
        raise
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        _rename_new(source, destination)


def _rename_new(source: Path, destination: Path) -> None:
    """For file systems without hard links, such as exFAT."""
    import ctypes

    current_folder, no_replace = -100, 1
    rename = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if rename is None:
        raise InvalidInput(f"{destination.parent} is on a file system without hard links; use another")
    if rename(current_folder, bytes(source), current_folder, bytes(destination), no_replace):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(destination))
