"""Creates every file in one way: written beside its place, synced, and published without replacing."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from eve_store.disk.modes import ANYONE, OWNER, widen
from eve_store.disk.owners import TEMPORARY, is_abandoned, is_temporary, owned_name
from eve_store.errors import InvalidInput
from eve_store.system import BINARY, WINDOWS, Bytes, literal, sync, sync_folder, write_some

_SECTOR = 512
# What desktops and file servers leave in any folder, besides names that start with a dot.
_LITTER = frozenset(
    [
        *("Thumbs.db", "thumbs.db", "ehthumbs.db", "Desktop.ini", "desktop.ini", "Icon\r", "__MACOSX"),
        *("@eaDir", "@Recycle", "#recycle", "#snapshot", "$RECYCLE.BIN", "System Volume Information", "lost+found"),
        # Samba and WSL show a Windows file's other streams as files, the colon as it is or as U+F022 or U+F03A.
        *(f"Thumbs.db{colon}encryptable" for colon in ":\uf022\uf03a"),
        *(f"{name}{colon}Zone.Identifier" for name in ("Thumbs.db", "desktop.ini") for colon in ":\uf022\uf03a"),
    ]
)
_HIDDEN_LITTER = (".DS_Store", "._.DS_Store", ".localized", ".directory")


class NewFile:
    """Writes a file that nobody sees until `publish`, and that leaves nothing behind otherwise."""

    def __init__(self, destination: Path, grant: int = 0, audience: int = ANYONE) -> None:
        self.destination = destination
        self.temporary = destination.with_name(TEMPORARY + owned_name())
        self.fd = _create(self.temporary, os.O_RDWR, grant, audience)
        self._discarded = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        name_the_full_disk(error, self.destination)
        self.close()

    def publish(self, *, synced: bool = True, replacing: bool = False) -> None:
        """Give the file its name, or raise FileExistsError if that is taken.

        Only caches are not `synced`: a power cut may tear them.
        """
        if synced:
            sync(self.fd)
        self._release()  # NFS sends a file's bytes to the server when it is closed, and Windows moves no open file.
        if replacing:
            self.temporary.replace(self.destination)
        else:
            _link_new(self.temporary, self.destination)
        self.close()
        if synced:
            sync_folder(self.destination.parent)

    def close(self) -> None:
        if not self._discarded:
            self._discarded = True
            self._release()
            self.temporary.unlink(missing_ok=True)

    def _release(self) -> None:
        if self.fd >= 0:
            fd, self.fd = self.fd, -1
            os.close(fd)


def name_the_full_disk(error: BaseException | None, path: Path | str) -> None:
    """Add the path to an error for lack of room. A failed write or sync knows only its descriptor."""
    if is_lack_of_room(error) and isinstance(error, OSError) and error.filename is None:
        error.filename = str(path)


def is_lack_of_room(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def closing_fd(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def write_at(fd: int, data: Bytes, offset: int) -> None:
    written = write_some(fd, data, offset)
    while written < len(data):
        written += write_some(fd, memoryview(data)[written:], offset + written)


def create_file(path: Path, data: bytes, *, secret: bool = False, synced: bool = True, grant: int = 0) -> None:
    with NewFile(path, grant, OWNER if secret else ANYONE) as file:
        write_at(file.fd, data, 0)
        file.publish(synced=synced)


def replace_file(path: Path, data: bytes, grant: int = 0) -> None:
    """Replace a file of which any version is true, so that it does not matter which writer comes last."""
    with NewFile(path, grant) as file:
        write_at(file.fd, data, 0)
        file.publish(replacing=True)


def looks_torn(path: Path) -> bool:
    """Tell whether a power cut can explain the damage to a file that was never synced: sectors are absent or zero."""
    data = path.read_bytes()
    sectors = (data[at : at + _SECTOR] for at in range(0, len(data), _SECTOR))
    return len(data) % _SECTOR == 0 or not all(map(any, sectors))


def refuse_existing(path: Path) -> None:
    """Refuse, early and clearly, to overwrite a file that the user named. Publishing would refuse it too."""
    if os.path.lexists(path):
        raise InvalidInput(f"{path} already exists; nothing is overwritten")
    if not path.parent.is_dir():
        raise InvalidInput(f"the folder {path.parent} does not exist")


def create_marker(path: Path, grant: int, *, synced: bool = True) -> None:
    """Create an empty file. It cannot be half written, and takes no room on a full disk."""
    if is_litter(path):
        path.unlink()
    with suppress(FileExistsError):
        try:
            os.close(_create(path, os.O_WRONLY, grant))
        except FileNotFoundError:
            make_folder(path.parent, grant)
            os.close(_create(path, os.O_WRONLY, grant))
    if synced:
        sync_folder(path.parent)


def append_to(path: Path, data: bytes, grant: int) -> None:
    """Append to a cache that has one writer. It is not synced."""
    create_marker(path, grant, synced=False)
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        name_the_full_disk(error, path)
        raise


def remove_marker(path: Path) -> None:
    if path.exists():
        path.unlink(missing_ok=True)
        sync_folder(path.parent)


def make_folder(path: Path, grant: int = 0) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        widen(path, grant)
        sync_folder(path.parent)


def make_folders(parent: Path, names: Iterable[str], grant: int) -> None:
    """Make several folders in one that exists, with one sync for them all."""
    if absent := [parent / name for name in names if not (parent / name).is_dir()]:
        for folder in absent:
            folder.mkdir(exist_ok=True)
            widen(folder, grant)
        sync_folder(parent)


def listing(folder: Path) -> list[str]:
    """List the published names in a folder. Archivers drop empty folders, so an absent one counts as empty."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 (a Path each is 10x slower)
    except FileNotFoundError:
        return []
    return [name for name in names if name[0] != "." and (name not in _LITTER or not is_litter(folder / name))]


def is_litter(path: Path) -> bool:
    """Tell whether a desktop or file server left this file.

    Some of these names are also those of refs, whose files say so, and whose markers are empty.
    """
    if path.name not in _LITTER:
        return False
    if path.name not in ("desktop.ini", "thumbs.db", "lost+found") or not path.is_file():
        return path.exists()
    with path.open("rb") as file:
        start = file.read(4096)
    if not start:
        return path.parent.name not in ("dropped", "evicted", "held")
    return not any(sign in start for sign in (b'"kind":"eve.', b'"$link":'))


def remove_abandoned(folder: Path) -> None:
    """Remove what killed commands were writing in one of the user's folders."""
    import shutil

    with suppress(OSError):
        for name in filter(is_temporary, os.listdir(folder)):  # noqa: PTH208
            if is_abandoned(path := folder / name):
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()


@contextmanager
def staged_directory(destination: Path) -> Iterator[Path]:
    """Yield a temporary folder that becomes `destination`, whole or not at all.

    Only an empty folder is replaced. One with nothing but a desktop's own files counts as empty, and keeps them.
    """
    import shutil

    destination = Path(destination).absolute()
    refusal = InvalidInput(f"{destination} already exists and is not an empty folder; nothing is overwritten")
    if destination.is_symlink() or (destination.exists() and not destination.is_dir()):
        raise refusal
    litter = list(destination.iterdir()) if destination.exists() else []
    if not all(path.is_file() and (path.name in _LITTER or path.name in _HIDDEN_LITTER) for path in litter):
        raise refusal
    if destination.exists() and destination.samefile("."):
        raise InvalidInput("the current folder cannot be replaced; name a new folder")
    destination.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(destination.parent)
    staging = destination.with_name(TEMPORARY + owned_name())
    staging.mkdir()
    try:
        yield staging
        for path in litter:
            with suppress(FileNotFoundError):
                path.unlink() if os.path.lexists(staging / path.name) else path.rename(staging / path.name)
        try:
            if WINDOWS and destination.is_dir():  # where no rename replaces a folder
                destination.rmdir()
            staging.rename(destination)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                raise refusal from error
            raise
    except OSError as error:
        name_the_full_disk(error, destination)
        raise
    finally:
        shutil.rmtree(literal(staging), ignore_errors=True)


def _create(path: Path, flags: int, grant: int, audience: int = ANYONE) -> int:
    fd = os.open(path, flags | os.O_CREAT | os.O_EXCL | BINARY, 0o666 & audience)
    widen(fd, grant & audience)
    return fd


def _link_new(source: Path, destination: Path) -> None:
    if WINDOWS:  # where a rename never replaces
        source.rename(destination)
        return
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
    """Rename without replacing, on a file system without hard links, such as exFAT."""
    import ctypes

    current_folder, no_replace = -100, 1
    rename = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if rename is None:
        raise InvalidInput(f"{destination.parent} is on a file system without hard links; use another")
    if rename(current_folder, bytes(source), current_folder, bytes(destination), no_replace):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(destination))
