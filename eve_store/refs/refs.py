"""Keeps refs: names that are created once and never moved."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from eve_store.disk.checksummed import create_checksummed, decode_checksummed, encode_checksummed, read_checksummed
from eve_store.disk.durable import create_marker, is_litter, listing, make_folder, remove_marker, replace_file
from eve_store.errors import Damage, RefExists, StoreError
from eve_store.objects.records import Digest, Link, Record
from eve_store.refs.names import check_name
from eve_store.refs.traces import Traces

_FILE_NAME_BYTES = 240
_SHORTENED = "="


class Ref(Record, tag="eve.ref.v1", frozen=True):
    """A ref gives a target its name.

    `withheld` says that private objects may be absent, as after importing a public pack.
    """

    name: str
    target: Link
    time: str
    withheld: bool = False


class Held(Record, tag="eve.held.v1", frozen=True):
    """Lists the private objects that a store has had of a ref that lacks others."""

    ids: tuple[Digest, ...]


class Refs(ABC):
    """Reads the refs of a store or of a pack file."""

    @abstractmethod
    def entry(self, name: str) -> Ref | None: ...

    @abstractmethod
    def names(self, prefix: str = "") -> list[str]: ...

    def get(self, name: str) -> Link | None:
        ref = self.entry(name)
        return ref.target if ref else None

    def entries(self, prefix: str = "") -> list[Ref]:
        return [ref for name in self.names(prefix) if (ref := self.entry(name))]

    def is_dropped(self, name: str) -> bool:
        return False

    def may_withhold(self, ref: Ref) -> bool:
        return ref.withheld

    def held(self, name: str) -> tuple[str, ...]:
        """Return the ids that must be present even though the ref may lack private objects."""
        return ()


class ListedRefs(Refs):
    """Holds refs in memory, as a pack's manifest gives them."""

    def __init__(self, refs: Iterable[Ref]) -> None:
        self._refs = {ref.name: ref for ref in refs}

    def entry(self, name: str) -> Ref | None:
        return self._refs.get(name)

    def names(self, prefix: str = "") -> list[str]:
        return sorted(name for name in self._refs if name.startswith(prefix))


class StoredRefs(Refs):
    """Keeps each ref in a file, all in one folder: listing takes one call, and `a` can exist beside `a/b`.

    Markers in other folders say more of a ref. Copying one store over another brings old markers back, so none of
    them may do harm when it is stale: `evicted` only excuses absence, and `held`, which overrules it, is only ever
    in a store together with its objects.
    """

    def __init__(self, root: Path, grant: int) -> None:
        self._root, self.grant = root, grant
        self.folder = root / "refs"
        self._traces = Traces(root)

    def path(self, name: str) -> Path:
        return self.folder / _file_name(name)

    def entry(self, name: str) -> Ref | None:
        return None if self.is_dropped(name) else self.read_file(_file_name(name))

    def read_file(self, file_name: str) -> Ref | None:
        try:
            ref = read_checksummed(self.folder / file_name, Ref, f"ref {file_name.replace('+', '/')}")
        except Damage:
            if is_litter(self.folder / file_name):
                return None
            raise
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
        path = self._root / "dropped" / file_name
        return path.exists() and not is_litter(path)

    def evicted(self) -> set[str]:
        return {name for name in self.names() if self._has("evicted", name) and not self._has("held", name)}

    def is_orphaned(self, name: str) -> bool:
        """Tell whether this is a journal entry of a dropped ref, which keeps only its public part."""
        return self._has("orphaned", name) and self._has("evicted", name)

    def may_withhold(self, ref: Ref) -> bool:
        if not (ref.withheld or self._has("evicted", ref.name)):
            return False
        with suppress(FileNotFoundError):
            return self._marker("held", ref.name).stat().st_size > 0 or self.is_orphaned(ref.name)
        return True

    def held(self, name: str) -> tuple[str, ...]:
        with suppress(FileNotFoundError, StoreError):  # A damaged list is for `verify` to report.
            ids = read_held(self._marker("held", name))
            return () if self.is_orphaned(name) else ids
        return ()

    def refuse_if_taken(self, name: str) -> None:
        if self.is_dropped(name):
            raise RefExists(f"the ref {name} was dropped, and a name is never reused; choose another")
        if self.path(name).exists():
            raise RefExists(f"the ref {name} already exists, and a ref is never moved; choose another name")

    def create(self, ref: Ref) -> None:
        """Create a ref for a transaction, which first makes the target durable."""
        self.refuse_if_taken(ref.name)
        try:
            create_checksummed(self.path(ref.name), ref, self.grant)
        except FileExistsError:
            raise RefExists(f"the ref {ref.name} was just created by another writer") from None
        self._trace(ref)  # only now, since the loser of a race for the name must leave none

    def add_missing_traces(self, refs: list[Ref]) -> None:
        """Trace those of the refs that an earlier version made, or whose trace a crash prevented."""
        files = {_file_name(ref.name): ref for ref in refs}
        for file, targets in self._traces.read(list(files)).items():
            if files[file].target not in targets:
                self._trace(files[file])

    def overwritten(self, live: list[Ref]) -> list[Ref]:
        """Return the refs whose files a copy of the store has replaced, given all the live refs."""
        current = {_file_name(ref.name): ref for ref in live}
        lost = []
        for file, targets in self._traces.read(listing(self.folder)).items():
            ref = current.get(file)
            open_targets = [
                target for target, ended in targets.items() if not (ended or (ref and ref.target == target))
            ]
            if open_targets and not ref:
                with suppress(StoreError):  # A damaged ref is for `verify` to report.
                    ref = self.read_file(file)
                # An earlier version ends no trace when it drops a ref, and a ref may have come since `live` was read.
                if ref and not (self.has_tombstone(file) and any(targets.values())):
                    open_targets = [target for target in open_targets if target != ref.target]
            lost += [Ref(ref.name, target, ref.time, withheld=True) for target in open_targets] if ref else []
        return sorted(lost, key=lambda ref: (ref.name, ref.target.id))

    def end_trace(self, ref: Ref) -> None:
        self._traces.end(_file_name(ref.name), ref.target, self.grant)

    def restore(self, ref: Ref) -> None:
        """Replace the file of a ref that no longer reads. One that does read is never touched."""
        try:
            self.read_file(_file_name(ref.name))
        except StoreError:
            replace_file(self.path(ref.name), encode_checksummed(ref), self.grant)

    def mark_dropped(self, name: str) -> None:
        create_marker(self._marker("dropped", name), self.grant)

    def mark_evicted(self, name: str) -> None:
        create_marker(self._marker("evicted", name), self.grant)
        remove_marker(self._marker("held", name))

    def mark_orphaned(self, name: str) -> None:
        self.mark_evicted(name)
        create_marker(self._marker("orphaned", name), self.grant)

    def mark_whole(self, name: str) -> None:
        self._write_held(name, b"")
        remove_marker(self._marker("evicted", name))

    def mark_held(self, name: str, ids: set[str]) -> None:
        if not ids.issubset(earlier := self.held(name)):
            self._write_held(name, encode_checksummed(Held(tuple(sorted(ids.union(earlier))))))

    def _trace(self, ref: Ref) -> None:
        with suppress(OSError):  # The ref itself is sound, and the next gc traces it.
            self._traces.add(_file_name(ref.name), ref.target, self.grant)

    def _write_held(self, name: str, data: bytes) -> None:
        make_folder(self._root / "held", self.grant)
        replace_file(self._marker("held", name), data, self.grant)

    def _has(self, marker: str, name: str) -> bool:
        return self._marker(marker, name).exists()

    def _marker(self, marker: str, name: str) -> Path:
        return self._root.joinpath(marker, _file_name(name))

    def _full_name(self, file_name: str) -> str:
        ref = self.read_file(file_name)
        return ref.name if ref else file_name


def read_held(path: Path) -> tuple[str, ...]:
    data = path.read_bytes()
    return decode_checksummed(data, Held, "a list of held objects", path).ids if data else ()


def _file_name(name: str) -> str:
    flat = check_name(name).replace("/", "+")
    if len(flat) <= _FILE_NAME_BYTES:
        return flat
    return flat[:128] + _SHORTENED + hashlib.sha256(name.encode()).hexdigest()
