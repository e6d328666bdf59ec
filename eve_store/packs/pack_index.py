"""Finds a store's objects in its packs, through the indexes over them."""

import os
import re
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from eve_store.disk.durable import NewFile, closing_fd, create_marker, listing, make_folder
from eve_store.disk.modes import ANYONE, GROUP, OWNER
from eve_store.errors import StoreError
from eve_store.packs.indexes import INDEX_ROW, PACK_NAME_BYTES, IndexFile, MergedIndex, PackIndex, write_merged
from eve_store.packs.pack_set import Copy, PackSet
from eve_store.packs.packfile import PackFile, PackWriter
from eve_store.system import READ, sync_folder

ACTIVE, RETIRED, DRAFT = ".pack", ".retired", ".draft"
READABLE = (ACTIVE, RETIRED, DRAFT)
_DRAFT_PREFIX = "0" * PACK_NAME_BYTES  # Indexes hold only names, so the name itself tells a draft.
_RESTRICTED = {OWNER: "f" * PACK_NAME_BYTES, GROUP: "e" * PACK_NAME_BYTES}  # and a pack that not anyone may read
_AUDIENCES = {prefix: audience for audience, prefix in _RESTRICTED.items()}
_PENDING, _MERGED = ".pending", ".index"
_MERGE_AT = 16
_GROWTH = 3
_SEARCH_SECONDS = 1.0
_SCAN_RATIO = 8  # Reading this many rows in order costs about as much as one search.


class StorePacks(PackSet):
    """Manages a store's packs and indexes.

    Packs are opened for each read and closed again, so none is held open and a deleted one is never relied on.

    A new pack is announced by an empty file among the indexes. Finding news therefore lists that short folder,
    and never the packs, of which there may be very many. `search` makes good an announcement lost in a power cut.

    A draft is a small pack that was written for the memo without a sync. Like a retired pack it can be read, but no
    ref relies on it; and an object in it that does not match its id counts as absent.
    """

    def __init__(self, root: Path, grant: int) -> None:
        self.grant = grant
        self.denied: set[str] = set()  # the packs that this user was found to have no permission to read
        self.packs_folder, self.indexes_folder = root / "packs", root / "indexes"
        self._prefix = f"{self.packs_folder}{os.sep}"
        self._announced: dict[str, IndexFile] = {}
        self._unannounced: dict[str, IndexFile] = {}
        self._indexes: list[IndexFile] = []
        self._searched: tuple[set[str], float] | None = None  # the indexes at the last search, and when it ended
        self._lock = threading.RLock()

    def copies(self, digest: bytes) -> list[Copy]:
        found = []
        for index in self._indexes:
            for row in index.starting_with(digest):
                _, offset, pack = INDEX_ROW.unpack(row)
                found.append((pack.hex(), offset))
        return found

    def copies_of(self, digests: Collection[bytes]) -> Iterator[tuple[bytes, str, int]]:
        for index in self._indexes:
            if index.table.count < _SCAN_RATIO * len(digests):
                yield from (location for location in index.locations() if location[0] in digests)
            else:
                rows = (row for digest in digests for row in index.starting_with(digest))
                yield from ((digest, pack.hex(), offset) for digest, offset, pack in map(INDEX_ROW.unpack, rows))

    def ids_starting_with(self, prefix: bytes) -> set[bytes]:
        self.refresh()
        return {row[:32] for index in self._indexes for row in index.starting_with(prefix)}

    def indexed_in(self, pack: str) -> list[bytes]:
        name = bytes.fromhex(pack)
        indexes = [index for index in self._indexes if name in index.packs()]
        return [row[:32] for index in indexes for row in index.rows() if row.endswith(name)]

    def is_draft(self, pack: str) -> bool:
        return pack.startswith(_DRAFT_PREFIX)

    def audience(self, pack: str) -> int:
        return _AUDIENCES.get(pack[:PACK_NAME_BYTES], ANYONE)

    def restricted_packs(self, *suffixes: str) -> list[str]:
        return [pack for pack in self.pack_names(*suffixes) if self.audience(pack) != ANYONE]

    def open(self, pack: str) -> int:
        try:
            if self.is_draft(pack):
                return os.open(self._prefix + pack + DRAFT, READ)
            try:
                return self.open_active(pack)
            except FileNotFoundError:
                return os.open(self._prefix + pack + RETIRED, READ)
        except PermissionError:
            self.denied.add(pack)
            raise

    def explain_absence(self) -> str:
        count = len(self.denied)
        return f", or you lack permission to read it: {count:,} of the store's packs are closed to you" if count else ""

    def open_active(self, pack: str) -> int:
        """Open a pack that is not retired, since writers rely on no other."""
        return os.open(self._prefix + pack + ACTIVE, READ)

    def is_active(self, pack: str) -> bool:
        return os.path.exists(self._prefix + pack + ACTIVE)  # noqa: PTH110 (a Path each is much slower)

    def is_durable(self, digest: bytes) -> bool:
        return any(self.is_active(pack) for pack, _ in self.copies(digest))

    def label(self, pack: str) -> str:
        return f"packs/{pack}{DRAFT if self.is_draft(pack) else ACTIVE}"

    def pack_names(self, *suffixes: str) -> list[str]:
        names = {file.partition(".")[0] for file in listing(self.packs_folder) if file.endswith(suffixes)}
        return sorted(name for name in names if re.fullmatch("[0-9a-f]{32}", name))

    def index_files(self) -> list[str]:
        return re.findall(r"(?m)^[0-9a-f]{32}\.(?:pending|index)$", "\n".join(listing(self.indexes_folder)))

    def merged_indexes(self) -> list[Path]:
        return [self.indexes_folder / file for file in sorted(self.index_files()) if file.endswith(_MERGED)]

    def refresh(self) -> None:
        with self._lock:
            files = set(self.index_files())
            while files != self._announced.keys():
                loaded = {file: self._announced.get(file) or self._load(file) for file in files}
                self._announced = {file: index for file, index in loaded.items() if index}
                self._gather()
                # A file that has just gone was replaced by one that only a new listing shows.
                if all(loaded.values()) or files == (files := set(self.index_files())):
                    return

    def search(self, *, again: bool) -> None:
        with self._lock:
            if self._searched and not again:
                return
            self.refresh()
            files, when = self._searched or (None, 0.0)
            # A lost pack makes many misses in a row, and a search for each would take quadratic time.
            if files == self._announced.keys() and time.monotonic() - when < _SEARCH_SECONDS:
                return
            sound = [index for index in self._announced.values() if _is_sound(index)]
            covered = {name.hex() for index in sound for name in index.packs()}
            names = [name for name in self.pack_names(*READABLE) if name not in covered]
            self._unannounced = {name: index for name in names if (index := self._load(name + _PENDING))}
            self._gather()
            self._searched = set(self._announced), time.monotonic()

    def announce_found(self) -> None:
        """Announce the packs that only a search found.

        A writer may have relied on a pack that only a search found, so others must find it too.
        """
        with self._lock:
            if self._unannounced:
                sync_folder(self.packs_folder)
                for name in self._unannounced:
                    self._announce(name)
                self.refresh()
                self._unannounced = {}
                self._gather()

    def retire(self, pack: str) -> None:
        """Retire a pack by renaming it, which needs no room.

        The pack stays readable, but no writer that starts now relies on it.
        """
        with suppress(FileNotFoundError):
            self.path(pack, ACTIVE).replace(self.path(pack, RETIRED))

    def delete(self, pack: str) -> None:
        """Delete a retired pack or a draft."""
        self.disposable_path(pack).unlink(missing_ok=True)
        (self.indexes_folder / (pack + _PENDING)).unlink(missing_ok=True)

    def disposable_path(self, pack: str) -> Path:
        return self.path(pack, DRAFT if self.is_draft(pack) else RETIRED)

    def path(self, pack: str, suffix: str) -> Path:
        return self.packs_folder / (pack + suffix)

    def new_pack(self, audience: int) -> PackWriter:
        path = self.path(_random_name(_RESTRICTED.get(audience, "")), ACTIVE)
        return PackWriter(NewFile(path, self.grant, audience))

    def lift_restriction(self, pack: str) -> None:
        """Rename an active pack so that it no longer counts as closed.

        Its new name is announced first, so that it can always be found.
        """
        self._announce(name := _random_name())
        self.path(pack, ACTIVE).rename(self.path(name, ACTIVE))

    def publish(self, writer: PackWriter, *, draft: bool) -> None:
        """Make a finished pack durable, unless it is a draft, and then announce it."""
        if draft:
            writer.file.destination = self.path(_random_name(_DRAFT_PREFIX), DRAFT)
        writer.file.publish(synced=not draft)
        self._announce(writer.file.destination.stem)
        self.refresh()

    def merge_if_due(self) -> None:
        """Keep each merged index several times larger than the next, so a lookup consults only a few."""
        announced = self._announced
        due = [file for file in announced if file.endswith(_PENDING)]
        if len(due) < _MERGE_AT:
            return
        rows = sum(announced[file].table.count for file in due)
        for count, file in sorted((index.table.count, file) for file, index in announced.items() if file not in due):
            if count <= _GROWTH * rows:
                due.append(file)
                rows += count
        due = [file for file in due if _is_sound(announced[file])]
        with suppress(OSError):  # The write has succeeded, and a later one will merge.
            self._replace(due, [announced[file] for file in due])

    def rebuild_indexes(self) -> None:
        # Listed before the packs, so that every announcement removed is of a pack that was seen.
        files = self.index_files()
        tables = {name: self._load(name + _PENDING) for name in self.pack_names(*READABLE)}
        sync_folder(self.packs_folder)  # Writers will rely on whatever the index names.
        sound = {name: table for name, table in tables.items() if table and _is_sound(table)}
        self._replace(files, list(sound.values()))
        for name in tables.keys() - sound.keys():
            self._announce(name)
        self._searched = None
        self.search(again=True)

    def _announce(self, pack: str) -> None:
        create_marker(self.indexes_folder / (pack + _PENDING), self.grant, synced=False)

    def _replace(self, files: list[str], sources: list[IndexFile]) -> None:
        if sources:
            make_folder(self.indexes_folder, self.grant)
            write_merged(self.indexes_folder / (_random_name() + _MERGED), sources, self.grant)
        for file in files:
            (self.indexes_folder / file).unlink(missing_ok=True)
        self.refresh()

    def _gather(self) -> None:
        self._indexes = [*self._announced.values(), *self._unannounced.values()]

    def _load(self, file: str) -> IndexFile | None:
        """Load an index, or give None if it has just gone, is not ours to read, or is damaged."""
        name = file.partition(".")[0]
        with suppress(FileNotFoundError, PermissionError, StoreError):
            if file.endswith(_MERGED):
                return MergedIndex(self.indexes_folder / file)
            with closing_fd(self.open(name)) as fd:
                return PackIndex(name, PackFile(fd, self.label(name)))
        return None


def _is_sound(index: IndexFile) -> bool:
    try:
        index.check()
    except StoreError:
        return False
    return True


def _random_name(prefix: str = "") -> str:
    return prefix + os.urandom(PACK_NAME_BYTES).hex()[len(prefix) :]
