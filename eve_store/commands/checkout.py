"""Writes a stored folder out again."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from eve_store import limits
from eve_store.disk.durable import closing_fd, staged_directory, write_at
from eve_store.disk.modes import ANYONE, GROUP, OWNER, group_of_new_files
from eve_store.disk.parallel import THREADED_BYTES, in_batches, ordered_map
from eve_store.errors import Damage, InvalidInput, InvalidRecord, LimitExceeded, MissingObject
from eve_store.objects.directories import check_count, file_name, leaves
from eve_store.objects.kinds import Directory, kind_of
from eve_store.objects.records import Link
from eve_store.packs.pack_index import READABLE
from eve_store.progress import Meter
from eve_store.read.reader import Reader
from eve_store.store.store import Store
from eve_store.system import BINARY, NO_FOLLOW, WINDOWS, is_legal_on_windows, literal


class CheckedOut(msgspec.Struct, frozen=True):
    id: str
    path: Path
    entries: int
    bytes: int


class _Piece(NamedTuple):
    path: str
    offset: int
    blob: Link

    @property
    def size(self) -> int:
        return self.blob.size


def checkout(store: Reader, target: str | Link, destination: Path) -> CheckedOut:
    """Write a stored folder to a new or empty one.

    The folder appears whole or not at all, holds only plain files and folders, and replaces nothing.
    """
    link = store.resolve(target) if isinstance(target, str) else target
    if (kind := store.kind(link)) != kind_of(Directory):
        raise InvalidInput(f"{link.id[:12]} is a {kind} and not a folder; `eve-store cat` prints it")
    root = store.load_directory(link)
    check_count(root)
    with staged_directory(destination) as staging, Meter("checking out", root.size) as meter:
        if root.size > (free := shutil.disk_usage(staging).free):
            raise LimitExceeded(f"the folder needs {root.size:,} bytes, and that disk has {free:,} free")
        folder = str(literal(staging))
        writer = _Writer(store, root, folder, meter)
        for _ in ordered_map(writer.write, in_batches(writer.create(link, folder, 0))):
            pass
    return CheckedOut(link.id, Path(destination), root.count, root.size)


class _Writer:
    """Creates folders and files in order, and hands out the parts of large files for threads to fill in."""

    def __init__(self, source: Reader, root: Directory, staging: str, meter: Meter) -> None:
        self._source, self._staging, self._meter = source, staging, meter
        self._entries_left, self._bytes_left = root.count, root.size
        self._name = _windows_name if WINDOWS else file_name
        self._closed = GROUP  # the widest audience of a file that not anyone may read
        self._restricted = False
        if isinstance(source, Store) and source.packs.restricted_packs(*READABLE):
            self._restricted = True
            source.packs.search(again=True)
            if group_of_new_files(source.packs.packs_folder) != group_of_new_files(Path(staging)):
                self._closed = OWNER  # The group that the files get here is not the one that could read them.

    def create(self, folder: Link, path: str, depth: int) -> Iterator[_Piece]:
        if depth > limits.TREE_NESTING:
            raise LimitExceeded(f"folders nest deeper than the limit of {limits.TREE_NESTING}")
        for leaf in leaves(self._source.load_directory, folder):
            executable = set(leaf.executable)
            for name, link in (leaf.files | leaf.folders).items():
                child, link = path + os.sep + self._name(name), link.as_private() if folder.private else link
                with self._naming(child):
                    if name in leaf.folders:
                        self._spend(0)
                        os.mkdir(child)  # noqa: PTH102
                    else:
                        yield from self._create_file(child, link, 0o777 if name in executable else 0o666)
                if name in leaf.folders:
                    yield from self.create(link, child, depth + 1)

    def write(self, pieces: list[_Piece]) -> None:
        for piece in pieces:
            with self._naming(piece.path), closing_fd(os.open(piece.path, os.O_WRONLY | BINARY | NO_FOLLOW)) as fd:
                write_at(fd, self._source.read(piece.blob), piece.offset)
            self._meter.advance(piece.size)

    def _create_file(self, path: str, link: Link, mode: int) -> Iterator[_Piece]:
        parts = self._source.parts(link)
        size = sum(part.size for part in parts)
        self._spend(size)
        if self._restricted and (audience := self._source.packs.audience_of(bytes.fromhex(link.id))) != ANYONE:
            mode &= audience & self._closed
        with closing_fd(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, mode)) as fd:
            if link.type == "blob" and size < THREADED_BYTES:
                write_at(fd, self._source.read(link), 0)
                self._meter.advance(size)
                return
            _reserve(fd, size)
        offset = 0
        for part in parts:
            yield _Piece(path, offset, part)
            offset += part.size

    def _spend(self, size: int) -> None:
        """Count an entry against the folder's totals.

        A few records can describe an enormous tree, so the totals that were checked are also enforced.
        """
        self._entries_left -= 1
        self._bytes_left -= size
        if self._entries_left < 0 or self._bytes_left < 0:
            raise InvalidRecord("the folder holds more than its record declares")

    @contextmanager
    def _naming(self, path: str) -> Iterator[None]:
        name = path.removeprefix(self._staging + os.sep)
        try:
            yield
        except FileExistsError:
            raise InvalidInput(f"this file system cannot tell {name} from another name beside it") from None
        except (MissingObject, Damage) as fault:
            raise type(fault)(f"{name} cannot be checked out: {fault}") from fault


def _windows_name(spelled: str) -> str:
    name = file_name(spelled)
    if not is_legal_on_windows(name):
        raise InvalidInput(f"Windows allows no file the name {name!r}; `eve-store cat` prints it")
    return name


def _reserve(fd: int, size: int) -> None:
    """Allocate a file's blocks.

    Writing into allocated blocks is quicker, and keeps a file in one piece though its parts arrive out of order.
    """
    if hasattr(os, "posix_fallocate"):
        with suppress(OSError):
            os.posix_fallocate(fd, 0, size)
