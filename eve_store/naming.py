"""`tag`, `drop` and `evict`: giving a name, and giving up a name or its private objects."""

import msgspec

from eve_store.catalog import ACTIVE
from eve_store.collection import WAIT_SECONDS, read_holdings, sweep
from eve_store.companions import Companions
from eve_store.errors import Damage, InvalidInput
from eve_store.lookup import one_ref, refs_for
from eve_store.marking import mark
from eve_store.names import check_free_name, journal_suffix, spell_name
from eve_store.records import Link
from eve_store.store import Store
from eve_store.walking import walk


class Named(msgspec.Struct, frozen=True):
    ref: str
    id: str


class Evicted(msgspec.Struct, frozen=True):
    """`kept` counts private objects that stay because another ref needs them."""

    refs: list[str]
    objects: int
    bytes: int
    kept: int
    deferred: list[str]


def tag(store: Store, target: str | Link, name: str) -> Named:
    """A further name for a ref's target, or a first for any object."""
    name = check_free_name(name)
    link, refs = refs_for(store, target)
    if not refs and isinstance(target, str):
        link = _as_reached(store, link)
    with store.transaction() as transaction:
        transaction.create_ref(name, link)
    return Named(name, link.id)


def drop(store: Store, ref: str) -> Named:
    """Ends a ref for good: its name is never reused. Its objects stay until gc."""
    try:
        found = one_ref(store, ref)
        name, id = found.name, found.target.id
    except Damage:  # A damaged ref stops gc, so there must be a way to give it up.
        name, id = spell_name(ref), ""
        if not store.refs.path(name).exists():
            raise
    if journal_suffix(name):
        raise InvalidInput(f"{name} is a journal entry, and journals cannot be dropped")
    store.refs.mark_dropped(name)
    return Named(name, id)


def evict(store: Store, ref: str, *, wait: float = WAIT_SECONDS) -> Evicted:
    """Deletes the private objects of a ref and its journals, unless another ref needs them. The ref still verifies."""
    subject = one_ref(store, ref)
    if subject.target.private:
        raise InvalidInput(f"{subject.name} is private as a whole, so nothing would be left of it; drop it instead")
    names, private = {subject.name}, set()
    companions = Companions(store.refs)
    for visit in walk(store, [subject.target]):
        if visit.link.private:
            private.add(bytes.fromhex(visit.link.id))
        elif visit.fault:
            raise visit.fault
        elif entry := visit.journal_entry():
            names.add(companions.journal_ref(visit.link, entry, near=subject.name).name)
    for name in sorted(names):
        store.refs.mark_evicted(name)
    memo = store.memo.entries()
    doomed = private - mark(store, ignoring=memo)
    for cached in memo:
        if any(bytes.fromhex(visit.link.id) in doomed for visit in walk(store, [cached.output])):
            store.memo.forget(cached.key)
    holdings = read_holdings(store, store.shelf.pack_names(ACTIVE))
    swept = sweep(store, [held.pack for held in holdings if not doomed.isdisjoint(held.objects)], wait, only=doomed)
    return Evicted(sorted(names), swept.objects, swept.bytes, len(private - doomed), swept.deferred)


def _as_reached(store: Store, link: Link) -> Link:
    """An id says nothing of privacy. Naming an inner object must not make it public unless some ref already does."""
    for visit in walk(store, [ref.target for ref in store.refs.entries()]):
        if visit.link.id == link.id:
            return visit.link
    return link.as_private()
