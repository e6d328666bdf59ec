"""Reads a pack file in place, as if it were a store."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from eve_store.disk.durable import closing_fd
from eve_store.errors import Damage, InvalidInput, InvalidRecord, LimitExceeded, UnsupportedFormat
from eve_store.objects.expansion_budget import ExpansionBudget
from eve_store.objects.kinds import Content, kind_of
from eve_store.objects.records import Record, decode, parse
from eve_store.packs.pack_set import Copy, JoinedPackSets, PackSet
from eve_store.packs.packfile import MAGIC, ROW, PackFile, declared_size
from eve_store.read.reader import Reader
from eve_store.read.walk import walk
from eve_store.refs.names import check_name
from eve_store.refs.refs import ListedRefs, Ref
from eve_store.system import NO_WAIT, READ, read_at


class Manifest(Record, tag="eve.pack-manifest.v1", frozen=True):
    """A manifest lists a pack's refs. An incremental pack leaves out objects that its receiver has."""

    refs: tuple[Ref, ...]
    incremental: bool


class SinglePack(PackSet):
    def __init__(self, fd: int, name: str) -> None:
        self._fd = fd
        self.pack = PackFile(fd, name)
        self._budget: ExpansionBudget | None = None

    def copies(self, digest: bytes) -> list[Copy]:
        offset = self._offsets.get(digest)
        return [] if offset is None else [("", offset)]

    @cached_property
    def _offsets(self) -> dict[bytes, int]:
        """Map ids to frames. The budget reads the whole table anyway, and each object is looked up several times."""
        return dict(ROW.iter_unpack(self.pack.table.view()))

    def ids_starting_with(self, prefix: bytes) -> set[bytes]:
        return {row[:32] for row in self.pack.table.starting_with(prefix)}

    def open(self, pack: str) -> int:
        if self._fd < 0:
            raise InvalidInput(f"{self.pack.name} has been closed")
        return os.dup(self._fd)

    def label(self, pack: str) -> str:
        return self.pack.name

    def refresh(self) -> None:
        """Do nothing, since a pack never changes."""

    def search(self, *, again: bool) -> None:
        """Do nothing, since the pack's table is all there is."""

    def budget(self) -> ExpansionBudget:
        """Return the expansion budget that all readers of the pack share.

        Refuses a pack whose frames alone expand past the limit.
        """
        if not self._budget:
            budget = ExpansionBudget()
            budget.admit((id.hex(), stored, declared_size(self._fd, at)) for id, at, stored in self.pack.spans())
            self._budget = budget
        return self._budget

    def close(self) -> None:
        self._fd = -1


class PackView(Reader):
    """Reads the pack file that `open_pack` opened. All that is read through it is charged to the pack's budget."""

    def __init__(self, own: SinglePack, base: Reader | None) -> None:
        self.own = own
        own.pack.check()
        self.manifest = _read_manifest(own.pack)
        pack_set = JoinedPackSets([own, base.packs]) if base and self.manifest.incremental else own
        super().__init__(pack_set, ListedRefs(self.manifest.refs), own.budget())
        self.on_fetch: Callable[[str, bytes], None] = lambda id, data: None

    def fetch(self, id: str, *, private: bool = False) -> bytes:
        data = super().fetch(id, private=private)
        self.on_fetch(id, data)
        return data

    def charge_for_verifying(self) -> None:
        """Charge what verifying would cost, before objects are copied unverified to a store, which has no limit."""
        for visit in walk(self, [ref.target for ref in self.manifest.refs]):
            if isinstance(visit.fault, LimitExceeded):
                raise visit.fault
            if visit.kind == kind_of(Content):
                with suppress(InvalidRecord):
                    self.own.budget().join(visit.link, self.parts(visit.link))


def is_pack(path: Path) -> bool:
    if not stat.S_ISREG(Path(path).stat().st_mode):
        raise InvalidInput(f"{path} is not a pack file")
    with closing_fd(os.open(path, READ | NO_WAIT)) as fd:
        return read_at(fd, len(MAGIC), 0) == MAGIC


@contextmanager
def open_pack(path: Path, base: Reader | None = None) -> Iterator[PackView]:
    """Open a read-only view of a pack file. `base` supplies what an incremental pack leaves out."""
    if not is_pack(path):
        raise Damage(f"{path} is not a pack, or its header is damaged")
    with closing_fd(os.open(path, READ)) as fd:
        pack_set = SinglePack(fd, str(path))
        try:
            yield PackView(pack_set, base)
        finally:
            pack_set.close()


def _read_manifest(pack: PackFile) -> Manifest:
    if not pack.manifest:  # one of a store's own packs
        return Manifest((), incremental=False)
    if (kind := parse(pack.manifest)["kind"]) != kind_of(Manifest):
        raise UnsupportedFormat(f"{pack.name} has a manifest of kind {kind}; a newer Eve may read it")
    manifest = decode(pack.manifest, Manifest, f"the manifest of {pack.name}")
    try:
        names = {check_name(ref.name) for ref in manifest.refs}
    except InvalidInput as error:
        raise InvalidRecord(f"the manifest of {pack.name} is malformed: {error}") from error
    if len(names) != len(manifest.refs):
        raise InvalidRecord(f"the manifest of {pack.name} names a ref twice")
    return manifest
