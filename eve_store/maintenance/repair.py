"""Salvages what damaged packs still hold, and takes the rest from other stores or packs."""

import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import msgspec

from eve_store.disk.durable import closing_fd, make_folder
from eve_store.disk.modes import ANYONE, Audiences, audience_of
from eve_store.errors import InvalidInput, StoreError
from eve_store.objects.kinds import JournalEntry
from eve_store.objects.records import Link
from eve_store.packs.pack_index import ACTIVE, RETIRED
from eve_store.packs.pack_set import JoinedPackSets
from eve_store.read.pack_view import PackView
from eve_store.read.reader import Reader
from eve_store.read.scan import ids_once_held, salvage, unreadable
from eve_store.read.walk import walk, walk_refs
from eve_store.refs.names import entry_ref
from eve_store.refs.refs import Ref
from eve_store.refs.related import RelatedRefs
from eve_store.store.holding import note_held
from eve_store.store.open import open_source
from eve_store.store.overwritten import rename_overwritten
from eve_store.store.store import Store
from eve_store.system import READ, sync_folder
from eve_store.verification import files as file_checks
from eve_store.verification.checks import Check
from eve_store.verification.graph import GraphCheck

SET_ASIDE = ".damaged"
logger = logging.getLogger(__name__)


class Repaired(msgspec.Struct, frozen=True):
    """Reports a repair. `affected` are the refs that the damage touched.

    `unrepaired` are those that still do not verify, or that lack a private object which a damaged pack may have held.
    `renamed` are the new names of the refs that a copy of the store had overwritten.
    """

    found: list[Check]
    affected: list[str]
    unrepaired: list[str]
    fetched: int
    set_aside: list[Path]
    dry_run: bool = False
    renamed: list[str] = []


def repair(store: Store, sources: Sequence[Path] = (), *, dry_run: bool = False) -> Repaired:
    """Find damage, salvage what it spared, and fetch the rest from the sources.

    Sources need no trust for objects, which are known by their hashes. They are trusted for a damaged ref's target.
    While any ref is unrepaired, damaged packs are set aside and not deleted.
    """
    store.require()
    with ExitStack() as stack:
        donors = [stack.enter_context(open_source(Path(path))) for path in sources]
        for donor in donors:
            if isinstance(donor, PackView):
                donor.charge_for_verifying()
        refs, broken_refs = file_checks.read_all_refs(store)
        graph = GraphCheck(store, refs, RelatedRefs(store.refs))
        packs = {
            pack: failures
            for pack in store.packs.pack_names(ACTIVE, RETIRED)
            if (failures := list(file_checks.pack_failures(store.packs, [pack], graph.hashed)))
        }
        if store.packs.denied:
            raise InvalidInput(
                f"you lack permission to read some packs of {store.path}, so only their owner can repair it"
            )
        suspect = _Suspects(store, packs)
        logger.debug("%d ref(s) checked; damaged packs: %s", len(refs), ", ".join(packs) or "none")
        disposable = [*file_checks.format_failures(store), *file_checks.index_failures(store)]
        disposable += file_checks.memo_failures(store)
        found = [*broken_refs, *graph.failures, *(check for checks in packs.values() for check in checks), *disposable]
        affected = sorted({*_affected(store, refs, graph, broken_refs), *suspect.refs_lacking(refs)})
        if dry_run:
            return Repaired(found, affected, affected, 0, [], dry_run=True)
        _restore_layout(store, disposable)
        _restore_refs(store, donors, broken_refs)
        lost = [ref for ref in store.refs.overwritten(refs) if store.has(ref.target) or suspect.includes(ref.target)]
        renamed = [rename_overwritten(store, ref) for ref in lost]
        if found:  # While the damaged packs still show what has been here.
            note_held(store, [ref.name for ref in file_checks.read_all_refs(store)[0]])
        _salvage(store, list(packs))
        fetched, unrepaired = 0, []
        if affected or renamed or suspect.packs:
            fetched = _fetch(store, donors, suspect) if donors else 0
            refs, broken_refs = file_checks.read_all_refs(store)
            graph = GraphCheck(store, refs, RelatedRefs(store.refs))
            if graph.failures and _restore_journal_refs(store, donors, graph):
                graph = GraphCheck(store, refs, RelatedRefs(store.refs))
            unrepaired = sorted({*_affected(store, refs, graph, broken_refs), *suspect.refs_lacking(refs)})
            if fetched:
                note_held(store, affected)
            logger.debug("%d object(s) fetched; unrepaired: %s", fetched, ", ".join(unrepaired) or "none")
    set_aside = [store.packs.path(pack, SET_ASIDE) for pack in store.packs.pack_names(SET_ASIDE)]
    if not unrepaired:
        for path in set_aside:
            logger.debug("deleting %s, since no ref lacks anything that it can have held", path.name)
            path.unlink()
    affected = sorted({*affected, *unrepaired})
    return Repaired(found, affected, unrepaired, fetched, set_aside if unrepaired else [], renamed=renamed)


class _Suspects:
    """Knows which objects the damaged packs may have held, with those that an earlier repair set aside.

    No marker can be asked: earlier versions wrote none, and an object can come to a ref by way of another.
    """

    def __init__(self, store: Store, damaged: Iterable[str]) -> None:
        self._store = store
        openers = {pack: partial(store.packs.open, pack) for pack in damaged}
        for pack in store.packs.pack_names(SET_ASIDE):
            openers[pack + SET_ASIDE] = partial(os.open, store.packs.path(pack, SET_ASIDE), READ)
        self.packs: list[set[bytes] | None] = []  # the ids of each, or None where they cannot be known
        for name, opener in openers.items():
            with closing_fd(opener()) as fd:
                self.packs.append(ids_once_held(fd, name))

    def includes(self, link: Link) -> bool:
        return any(ids is None or bytes.fromhex(link.id) in ids for ids in self.packs)

    def refs_lacking(self, refs: list[Ref]) -> list[str]:
        """Return the refs that verify without some private object, which they may have had until the damage."""
        store = self._store
        return [
            ref.name
            for ref in (refs if self.packs else [])
            if store.refs.may_withhold(ref) and not store.refs.is_orphaned(ref.name)
            if any(self.includes(visit.link) and not store.has(visit.link) for visit in walk(store, [ref.target]))
        ]


def _affected(store: Store, refs: list[Ref], graph: GraphCheck, broken_refs: list[Check]) -> list[str]:
    files = [Path(check.path).name for check in broken_refs]
    names = [file.replace("+", "/") for file in files if not store.refs.has_tombstone(file)]
    if graph.failures:
        misnamed = {check.path for check in graph.failures}
        for ref in refs:
            visits = walk_refs(store, [ref])
            if ref.name in misnamed or any(graph.is_faulty(visit.link, optional) for visit, optional in visits):
                names.append(ref.name)
    return sorted(names)


def _restore_layout(store: Store, disposable: list[Check]) -> None:
    """Make anew whatever needs no source.

    The format file is a constant, and indexes, drafts and memo entries are caches.
    """
    for check in disposable:
        (store.path / check.path).unlink(missing_ok=True)
    store.write_format()
    make_folder(store.refs.folder, store.grant)
    make_folder(store.packs.packs_folder, store.grant)
    store.packs.search(again=True)


def _salvage(store: Store, packs: list[str]) -> None:
    for pack in packs:
        logger.debug("salvaging %s", store.packs.label(pack))
        store.packs.retire(pack)
        audience = store.packs.audience(pack)
        with store.transaction() as transaction, closing_fd(store.packs.open(pack)) as fd:
            for digest, data in salvage(fd, store.packs.label(pack)):
                transaction.put_object(digest, data, audience)
            for digest in store.packs.indexed_in(pack):  # An index can outlive the table that it was made from.
                with suppress(StoreError):
                    transaction.put_object(digest, store.fetch(digest.hex()), audience)
        store.packs.path(pack, RETIRED).replace(store.packs.path(pack, SET_ASIDE))
        sync_folder(store.packs.packs_folder)
    store.packs.rebuild_indexes()


def _restore_refs(store: Store, donors: list[Reader], broken_refs: list[Check]) -> None:
    for check in broken_refs:
        path = store.path / check.path
        if store.refs.has_tombstone(path.name):
            path.unlink()  # The tombstone alone keeps the name from being reused.
            continue
        for donor in donors:
            names = (name for name in donor.refs.names() if store.refs.path(name) == path)
            if (name := next(names, None)) and (ref := donor.refs.entry(name)):
                store.refs.restore(_as_held(donor, ref))
                break


def _restore_journal_refs(store: Store, donors: list[Reader], graph: GraphCheck) -> bool:
    """Put back a removed journal ref, if a source holds the same entry under that name."""
    restored = False
    for donor in donors:
        related = RelatedRefs(donor.refs)
        for visit, entry in graph.own.values():
            if isinstance(entry, JournalEntry) and graph.is_faulty(visit.link, optional=False):
                with suppress(StoreError):
                    ref = related.journal_ref(visit.link, entry, near=entry_ref(entry))
                    store.refs.create(_as_held(donor, ref))
                    restored = True
    return restored


def _as_held(donor: Reader, ref: Ref) -> Ref:
    return msgspec.structs.replace(ref, withheld=donor.refs.may_withhold(ref))


def _fetch(store: Store, donors: list[Reader], suspect: _Suspects) -> int:
    combined = Reader(JoinedPackSets([store.packs, *(donor.packs for donor in donors)]), store.refs)
    refs = file_checks.read_all_refs(store)[0]
    needed = [visit.link for visit, optional in walk_refs(combined, refs) if not optional or store.has(visit.link)]
    kept = [ref.target for ref in refs if not store.refs.is_orphaned(ref.name)] if suspect.packs else []
    needed = list(dict.fromkeys([*needed, *filter(suspect.includes, (visit.link for visit in walk(combined, kept)))]))
    # A damaged pack may no longer say which objects it held.
    audience = min(map(store.packs.audience, store.packs.pack_names(SET_ASIDE)), default=ANYONE)
    fetched, audiences = 0, store.audiences()
    with store.transaction() as transaction:
        for link, _ in list(unreadable(store, needed, set())):
            with suppress(StoreError):
                digest, data = bytes.fromhex(link.id), combined.read(link)
                # Every user of a shared store has had it, whoever can read the source.
                theirs = [_audience_in(donor, digest, audiences) for donor in donors if link.private]
                narrowest = min([audience, *theirs])
                transaction.put_object(digest, data, audience if store.grant else narrowest)
                fetched += 1
    return fetched


def _audience_in(donor: Reader, digest: bytes, audiences: Audiences) -> int:
    """Return who may read a copy of a source's object. Of a store, only the packs that it has closed count."""
    narrowest = ANYONE
    for pack, _ in donor.packs.copies(digest):
        if isinstance(donor, PackView):
            return audiences.of(donor.own.pack.name)
        if donor.packs.audience(pack) != ANYONE:
            with suppress(FileNotFoundError), closing_fd(donor.packs.open(pack)) as fd:
                narrowest = min(narrowest, donor.packs.audience(pack), audience_of(os.fstat(fd), audiences.group))
    return narrowest
