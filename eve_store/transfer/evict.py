"""Deletes a ref's private objects, once another copy of them has been verified."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from eve_store.errors import Damage, InvalidInput, OnlyCopy
from eve_store.maintenance.gc import WAIT_SECONDS, sweep
from eve_store.maintenance.marking import mark
from eve_store.maintenance.tags import journals_of
from eve_store.objects.records import Link
from eve_store.packs.pack_index import ACTIVE
from eve_store.read.lookup import one_ref
from eve_store.read.scan import unreadable
from eve_store.read.walk import walk, walk_refs
from eve_store.store.holding import note_held
from eve_store.store.open import is_source, open_source, store_at
from eve_store.store.store import Store
from eve_store.transfer.remotes.locations import local_path
from eve_store.transfer.remotes.origins import open_origin
from eve_store.write.compaction import read_pack_contents


class Evicted(msgspec.Struct, frozen=True):
    """Reports an eviction.

    `kept` counts private objects that stay because another ref, or an unfinished replication, needs them.
    """

    refs: list[str]
    objects: int
    bytes: int
    kept: int
    deferred: list[str]


def evict(
    store: Store, ref: str, *, copies: Sequence[str | Path] = (), force: bool = False, wait: float = WAIT_SECONDS
) -> Evicted:
    """Delete the private objects of a ref and its journals, unless another ref needs them. The ref still verifies.

    Raises OnlyCopy, and deletes nothing, unless `force` is set or each of them is read and hashed in one of the
    `copies`: stores, pack files or remotes.
    """
    if isinstance(copies, str | Path):
        raise InvalidInput("give the copies as a list")
    subject = one_ref(store, ref)
    if subject.target.private:
        raise InvalidInput(f"{subject.name} is private as a whole, so nothing would be left of it; drop it instead")
    names = sorted({subject.name, *journals_of(store, subject)})
    private = {
        bytes.fromhex(visit.link.id): visit.link
        for visit, optional in walk_refs(store, [subject])
        if visit.link.private and (not optional or store.has(visit.link))
    }
    _, unpinned = store.memo.by_pin()
    doomed = private.keys() - mark(store, ignoring=unpinned, evicting={*names, *store.refs.evicted()})
    relied_on = [] if force else _require_copies(store, subject.name, [private[it] for it in sorted(doomed)], copies)

    for name in names:
        store.refs.mark_evicted(name)
    contents = read_pack_contents(store, store.packs.pack_names(ACTIVE))
    for listed in contents:
        if not doomed.isdisjoint(listed.objects):
            store.packs.retire(listed.pack)
    # Two stores may be evicting in favour of each other. Each looks after it has retired its own, so one notices.
    for other, links in relied_on:
        other.packs.search(again=True)  # It may have lost its indexes.
        if not all(other.packs.is_durable(bytes.fromhex(link.id)) for link in links):
            note_held(store, names)
            raise OnlyCopy(f"nothing was evicted: a gc or evict is under way in {other.path}; finish that first")
    for cached in unpinned:
        if any(bytes.fromhex(visit.link.id) in doomed for visit in walk(store, [cached.output])):
            store.memo.forget(cached.key)
    swept = sweep(store, [], wait, only=doomed)
    return Evicted(names, swept.objects, swept.bytes, len(private) - len(doomed), swept.deferred)


def _require_copies(
    store: Store, name: str, links: list[Link], copies: Sequence[str | Path]
) -> list[tuple[Store, list[Link]]]:
    """Return the stores among the copies, each with the objects for which it is relied on."""
    stores = []
    for copy in copies:
        path = local_path(copy)
        if path and is_source(path):
            sound = _sound_in_source(store, path, links)
            stores += [(other, sound)] if (other := store_at(path)) else []
        else:
            sound = _sound_in_remote(copy, links)
        ids = {link.id for link in sound}
        links = [link for link in links if link.id not in ids]
    if links:
        raise OnlyCopy(
            f"nothing was evicted: {len(links):,} private object(s) of {name}, {sum(it.size for it in links):,} bytes, "
            f"have no verified copy{' in what was given' if copies else ''}; name a store, pack or remote that holds "
            "them with --copy, or pass --force to lose them"
        )
    return stores


def _sound_in_source(store: Store, path: Path, links: list[Link]) -> list[Link]:
    with open_source(path) as source:
        packs = source.packs.packs_folder if isinstance(source, Store) else path.resolve().parent
        if packs.exists() and packs.samefile(store.packs.packs_folder):
            raise OnlyCopy(f"nothing was evicted: {path} is this store itself, and no copy of it")
        if isinstance(source, Store):  # Its own gc would delete what none of its refs needs.
            live = mark(source, ignoring=source.memo.entries())
            links = [link for link in links if bytes.fromhex(link.id) in live]
        faulty = {link.id for link, _ in unreadable(source, links, set())}
    return [link for link in links if link.id not in faulty]


def _sound_in_remote(remote: str | Path, links: list[Link]) -> list[Link]:
    with open_origin(remote) as origin:
        offered = [link for link in links if origin.offers(link)]
        origin.admit(offered)
        try:
            origin.fetch(offered, lambda digest, data: None)
        except Damage as fault:
            raise OnlyCopy(f"nothing was evicted: {fault}") from fault
    return offered
