"""Refs: names that are created once and never moved."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

from eve_store.durable import create_marker, listing, replace_file, sync_folder
from eve_store.errors import Damage, RefExists, StoreError
from eve_store.names import check_name
from eve_store.records import Link, Record
from eve_store.sealed import create_sealed, read_sealed, seal

_FILE_NAME_BYTES = 240
_SHORTENED = "="


class Ref(Record, tag="eve.ref.v1", frozen=True):
    """`withheld` says that private objects may be absent, as after importing a public pack."""

    name: str
    target: Link
    time: str
    withheld: bool = False


class Refs(ABC):
    """The refs of a store or of a pack file, for reading."""

    @abstractmethod
    def entry(self, name: str) -> Ref | None: ...

    @abstractmethod
    def names(self, prefix: str = "") -> list[str]: ...

    def get(self, name: str) -> Link | None:
        ref = self.entry(name)
        return ref.target if ref else None

    def entries(self, prefix: str = "") -> list[Ref]:
        return [ref for name in self.names(prefix) if (ref := self.entry(name))]

    def is_evicted(self, name: str) -> bool:
        return False

    def is_dropped(self, name: str) -> bool:
        return False

    def may_withhold(self, ref: Ref) -> bool:
        return ref.withheld or self.is_evicted(ref.name)


class ListedRefs(Refs):
    """Refs held in memory, as a pack's manifest gives them."""

    def __init__(self, refs: Iterable[Ref]) -> None:
        self._refs = {ref.name: ref for ref in refs}

    def entry(self, name: str) -> Ref | None:
        return self._refs.get(name)

    def names(self, prefix: str = "") -> list[str]:
        return sorted(name for name in self._refs if name.startswith(prefix))


class StoredRefs(Refs):
    """One file a ref, all in one folder: listing takes one call, and `a` can exist beside `a/b`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.folder = root / "refs"

    def path(self, name: str) -> Path:
        return self.folder / _file_name(name)

    def entry(self, name: str) -> Ref | None:
        return None if self.is_dropped(name) else self.read_file(_file_name(name))

    def read_file(self, file_name: str) -> Ref | None:
        ref = read_sealed(self.folder / file_name, Ref, f"ref {file_name.replace('+', '/')}")
        if ref and _file_name(ref.name) != file_name:
            raise Damage(f"{self.folder / file_name} was renamed: it holds the ref {ref.name}")
        return ref

    def names(self, prefix: str = "") -> list[str]:
        dropped = set(listing(self._root / "dropped"))
        files = [file for file in listing(self.folder) if file not in dropped] if dropped else listing(self.folder)
        names = [self._full_name(file) if _SHORTENED in file else file.replace("+", "/") for file in files]
        return sorted([name for name in names if name.startswith(prefix)] if prefix else names)

    def is_dropped(self, name: str) -> bool:
        return self.has_tombstone(_file_name(name))

    def has_tombstone(self, file_name: str) -> bool:
        return (self._root / "dropped" / file_name).exists()

    def is_evicted(self, name: str) -> bool:
        return (self._root / "evicted" / _file_name(name)).exists()

    def refuse_if_taken(self, name: str) -> None:
        if self.is_dropped(name):
            raise RefExists(f"the ref {name} was dropped, and a name is never reused; choose another")
        if self.path(name).exists():
            raise RefExists(f"the ref {name} already exists, and a ref is never moved; choose another name")

    def create(self, ref: Ref) -> None:
        """For transactions, which first make the target durable."""
        self.refuse_if_taken(ref.name)
        try:
            create_sealed(self.path(ref.name), ref)
        except FileExistsError:
            raise RefExists(f"the ref {ref.name} was just created by another writer") from None

    def restore(self, ref: Ref) -> None:
        """Replaces the file of a ref that no longer reads. One that does read is never touched."""
        try:
            self.read_file(_file_name(ref.name))
        except StoreError:
            replace_file(self.path(ref.name), seal(ref))

    def mark_dropped(self, name: str) -> None:
        create_marker(self._root / "dropped" / _file_name(name))

    def mark_evicted(self, name: str) -> None:
        create_marker(self._root / "evicted" / _file_name(name))

    def unmark_evicted(self, name: str) -> None:
        if self.is_evicted(name):
            (self._root / "evicted" / _file_name(name)).unlink(missing_ok=True)
            sync_folder(self._root / "evicted")

    def _full_name(self, file_name: str) -> str:
        ref = self.read_file(file_name)
        return ref.name if ref else file_name


def _file_name(name: str) -> str:
    flat = check_name(name).replace("/", "+")
    if len(flat) <= _FILE_NAME_BYTES:
        return flat
    return flat[:128] + _SHORTENED + hashlib.sha256(name.encode()).hexdigest()
