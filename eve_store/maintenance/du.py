"""Reports what each ref and the memo hold, and what could be freed."""

from contextlib import suppress

import msgspec

from eve_store.objects.records import Link
from eve_store.packs.pack_index import READABLE
from eve_store.read.walk import walk
from eve_store.refs.names import journal_suffix
from eve_store.store.store import Store
from eve_store.write.compaction import read_pack_contents

_SHARED = ""


class Holder(msgspec.Struct):
    """Totals what a ref, or the memo, holds.

    `exclusive` bytes are held by nothing else. A replication's journal entries count as one holder.
    """

    name: str
    objects: int = 0
    bytes: int = 0
    private: int = 0
    exclusive: int = 0


class Usage(msgspec.Struct, frozen=True):
    """Reports a store's use of the disk. `reclaimable` bytes are held by nothing, and gc would free them."""

    refs: list[Holder]
    memo: Holder
    memo_entries: int
    memo_limit: int
    reclaimable: int
    disk_bytes: int
    closed_packs: int = 0
    """The packs that this user may not read. They count in `disk_bytes` alone."""


def du(store: Store) -> Usage:
    sizes: dict[bytes, int] = {}
    for pack in store.packs.pack_names(*READABLE):
        with suppress(PermissionError):
            for listed in read_pack_contents(store, [pack]):
                for digest, length in listed.objects.items():
                    sizes[digest] = sizes.get(digest, 0) + length
    roots: dict[str, list[tuple[Link, bool]]] = {}
    refs = store.refs.entries()
    for ref in refs:
        name = ref.name.rsplit("/", 2)[0] + "/" if journal_suffix(ref.name) else ref.name
        roots.setdefault(name, []).append((ref.target, store.refs.is_orphaned(ref.name)))
    for lost in store.refs.overwritten(refs):
        roots.setdefault(f"(overwritten {lost.name})", []).append((lost.target, False))
    memo = store.memo.within_limit()[0]
    roots["(memo)"] = [(entry.output, False) for entry in memo]

    owners: dict[bytes, str] = {}
    holders = {name: Holder(name) for name in roots}
    for name, holder in holders.items():
        for digest, private in _held(store, roots[name]).items():
            if digest in sizes:
                owners[digest] = _SHARED if digest in owners else name
                holder.objects += 1
                holder.bytes += sizes[digest]
                holder.private += sizes[digest] * private
    for digest, owner in owners.items():
        if owner != _SHARED:
            holders[owner].exclusive += sizes[digest]
    reclaimable = sum(size for digest, size in sizes.items() if digest not in owners)
    memo_holder = holders.pop("(memo)")
    return Usage(
        list(holders.values()),
        memo_holder,
        len(memo),
        store.memo.limit,
        reclaimable,
        _disk_bytes(store),
        len(store.packs.denied),
    )


def _held(store: Store, roots: list[tuple[Link, bool]]) -> dict[bytes, bool]:
    """Return each object under some roots, and whether it is private. An orphaned root holds only its public part."""
    visits = [*walk(store, [link for link, orphaned in roots if not orphaned])]
    visits += walk(store, [link for link, orphaned in roots if orphaned], unfollowed=[])
    return {bytes.fromhex(visit.link.id): visit.link.private for visit in visits}


def _disk_bytes(store: Store) -> int:
    total = 0
    for path in store.path.rglob("*"):
        try:
            total += path.stat().st_size if path.is_file() else 0
        except FileNotFoundError:
            continue
    return total
