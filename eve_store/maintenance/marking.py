"""Marks the objects that a store must keep."""

from collections.abc import Collection, Sequence

from eve_store.errors import Damage, MissingObject, StoreError
from eve_store.read.memo import MemoEntry
from eve_store.read.paths import Paths
from eve_store.read.walk import Seen, Visit, walk, walk_refs
from eve_store.store.store import Store


def mark(store: Store, ignoring: Sequence[MemoEntry] = (), evicting: Collection[str] = ()) -> set[bytes]:
    """Return the ids that refs and the memo reach. A ref that cannot be followed to its end is an error.

    An evicted ref keeps whatever is here, since this may be the very copy that its eviction relied on. Only the
    refs named in `evicting`, and the journals of dropped refs, are held to their public parts. A ref that a copy of
    the store has overwritten also keeps whatever is here.
    """
    if not store.refs.folder.is_dir():
        raise Damage(f"{store.refs.folder} is missing, so nothing can be known to be garbage")
    refs = store.refs.entries()
    public = {ref.name for ref in refs if ref.name in evicting or store.refs.is_orphaned(ref.name)}
    paths = Paths(store, refs)
    seen: Seen = set()

    def require(visit: Visit) -> None:
        fault: StoreError | None = visit.fault
        if not fault and visit.link.type == "blob" and not store.has(visit.link):
            fault = MissingObject(f"object {visit.link.id} is missing")
        if fault:
            raise Damage(f"{paths.of(visit)} cannot be followed ({fault}); `eve-store repair` it, or drop its ref")

    for visit, optional in walk_refs(store, [ref for ref in refs if ref.name not in public], seen):
        if not optional or store.has(visit.link):
            require(visit)
    for visit in walk(store, [ref.target for ref in refs if ref.name in public], seen=seen, unfollowed=[]):
        require(visit)
    for _ in walk(store, [ref.target for ref in store.refs.overwritten(refs)], seen=seen):
        pass
    ignored = set(ignoring)
    # A memo entry that cannot be followed is a miss and not an error.
    for _ in walk(store, [entry.output for entry in store.memo.entries() if entry not in ignored], seen=seen):
        pass
    return {bytes.fromhex(id) for id, _, _ in seen}
