"""Collects garbage, and joins small packs.

`gc` and `repack` both first retire packs, which stay readable but which no writer that starts later relies on. gc
then waits for the writers that started earlier, marks afresh, copies out what is wanted, and only then deletes.
"""

import logging
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from eve_store.disk.durable import listing
from eve_store.disk.owners import TEMPORARY, is_abandoned
from eve_store.maintenance.marking import mark
from eve_store.packs.pack_index import ACTIVE, DRAFT, READABLE, RETIRED
from eve_store.store.overwritten import describe_overwritten
from eve_store.store.store import Store
from eve_store.write.compaction import PACK_TARGET_BYTES, read_pack_contents, replace_packs
from eve_store.write.store_files import FOLDERS

logger = logging.getLogger(__name__)
WAIT_SECONDS = 2.0


class Collected(msgspec.Struct, frozen=True):
    """Reports what was freed, or in a dry run would be. `deferred` says why some of it has to wait for another run."""

    objects: int
    bytes: int
    memo_entries: int
    deferred: list[str]
    dry_run: bool = False


class Repacked(msgspec.Struct, frozen=True):
    packs_before: int
    packs_after: int
    deferred: list[str]


def gc(store: Store, *, dry_run: bool = False, forget_memo: bool = False, wait: float = WAIT_SECONDS) -> Collected:
    """Delete what no ref or memo entry needs. Any error in marking stops it before anything is deleted."""
    store.require()
    store.check_format()
    fitting, surplus = ([], store.memo.entries()) if forget_memo else store.memo.within_limit()
    surplus += [entry for entry in fitting if not store.memo.is_complete(entry)]
    live = mark(store, ignoring=surplus)
    contents = read_pack_contents(store, store.packs.pack_names(*READABLE))
    logger.debug("%d object(s) are live in %d pack(s); %d memo entries go", len(live), len(contents), len(surplus))
    refs = store.refs.entries()
    kept = describe_overwritten(store, refs)
    if dry_run:
        dead = [length for listed in contents for digest, length in listed.objects.items() if digest not in live]
        leftovers = sum(path.stat().st_size for path in _leftovers(store))
        return Collected(len(dead), sum(dead) + leftovers, len(surplus), kept, dry_run=True)
    store.refs.add_missing_traces(refs)
    for entry in surplus:
        store.memo.forget(entry.key)
    store.memo.remove_pins(unfinished_too=forget_memo)
    freed = remove_leftovers(store)
    swept = sweep(store, [listed.pack for listed in contents if not live.issuperset(listed.objects)], wait)
    return Collected(swept.objects, swept.bytes + freed, len(surplus), kept + swept.deferred)


def sweep(store: Store, packs: list[str], wait: float, only: set[bytes] | None = None) -> Collected:
    """Retire packs, then delete their dead objects: all, or for an eviction only the given ones."""
    for pack in packs:
        store.packs.retire(pack)
    # Listed before the leases: whoever relied on one of these packs took a lease before it was retired.
    retired = store.packs.pack_names(RETIRED, DRAFT)
    if not retired:
        return Collected(0, 0, 0, [])
    logger.debug("%d pack(s) are retired or drafts; waiting up to %g s for earlier writers", len(retired), wait)
    if writers := _wait_for_writers(store, wait):
        again = f"run {'gc' if only is None else 'evict'} again after that"
        reason = f"{len(retired)} retired pack(s) wait for {', '.join(map(str, writers))}; {again}"
        return Collected(0, 0, 0, [reason])
    live = mark(store, evicting=() if only is None else store.refs.evicted())

    def wanted(digest: bytes) -> bool:
        return digest in live or (only is not None and digest not in only)

    deleted, deferred = replace_packs(store, read_pack_contents(store, retired), wanted)
    dead = [length for listed in deleted for digest, length in listed.objects.items() if not wanted(digest)]
    return Collected(len(dead), sum(dead), 0, deferred)


def repack(store: Store) -> Repacked:
    """Join small packs and drop duplicate copies. Every object is kept, so there is nobody to wait for."""
    store.require()
    store.check_format()
    contents = read_pack_contents(store, store.packs.pack_names(ACTIVE, DRAFT))
    small = [listed for listed in contents if listed.size(bool) < PACK_TARGET_BYTES // 2]
    chosen = small if len(small) > 1 else []
    seen: set[bytes] = set()
    names = {listed.pack for listed in chosen}
    for listed in sorted(contents, key=lambda listed: -listed.size(bool)):
        if listed.pack not in names and listed.size(seen.__contains__) > listed.size(bool) // 8:
            chosen.append(listed)
        seen.update(listed.objects)
    for listed in chosen:
        store.packs.retire(listed.pack)
    deferred = replace_packs(store, chosen, lambda _: True)[1]
    return Repacked(len(contents), len(store.packs.pack_names(ACTIVE)), deferred)


def remove_leftovers(store: Store) -> int:
    """Remove the temporary files of writers that died, and returns their bytes."""
    freed = 0
    for path in _leftovers(store):
        with suppress(FileNotFoundError):
            freed += path.stat().st_size
            path.unlink()
    return freed


def _leftovers(store: Store) -> list[Path]:
    paths = [path for folder in (".", *FOLDERS) for path in (store.path / folder).glob(TEMPORARY + "*")]
    return [path for path in paths if path.is_file() and is_abandoned(path)]


def _wait_for_writers(store: Store, wait: float) -> list[Path]:
    """Return the leases that exist now and outlast the wait.

    An abandoned one is removed, which stops its owner's commit.
    """
    leases = [store.path / "leases" / name for name in listing(store.path / "leases")]
    deadline = time.monotonic() + wait
    while True:
        for lease in filter(is_abandoned, leases):
            logger.debug("ending the abandoned lease %s", lease.name)
            lease.unlink(missing_ok=True)
        leases = [lease for lease in leases if lease.exists()]
        if not leases or time.monotonic() >= deadline:
            return leases
        time.sleep(0.01)
