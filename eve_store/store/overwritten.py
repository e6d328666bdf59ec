"""Reports, and names again, the refs that were overwritten when one copy of a store was copied over another."""

from contextlib import suppress

from eve_store import limits
from eve_store.errors import StoreError
from eve_store.read.walk import walk
from eve_store.refs.refs import Ref
from eve_store.store.store import Store


def describe_overwritten(store: Store, live: list[Ref]) -> list[str]:
    return [
        f"another copy of this store overwrote the ref {ref.name}; what it named here, {ref.target.id}, is kept, "
        f"and `eve-store repair` names it {_new_name(ref)}"
        for ref in store.refs.overwritten(live)
        if store.has(ref.target)
    ]


def rename_overwritten(store: Store, ref: Ref) -> str:
    """Give an overwritten ref a new name, and return it. The name is a prefix away, as a journal's has to be."""
    name = _new_name(ref)
    if not (store.refs.is_dropped(name) or store.refs.entry(name)):
        with store.transaction() as transaction:
            withheld = False
            for visit in walk(store, [ref.target]):
                withheld |= visit.link.private and not store.has(visit.link)
                with suppress(StoreError):  # What is damaged can be repaired once it has a ref.
                    transaction.keep(visit.link)
            transaction.add_ref(Ref(name, ref.target, ref.time, withheld), checked=True)
    store.refs.end_trace(ref)
    return name


def _new_name(ref: Ref) -> str:
    name = f"overwritten/{ref.target.id[:12]}/{ref.name}"
    return name if len(name) <= limits.REF_NAME_BYTES else f"overwritten/{ref.target.id}"
