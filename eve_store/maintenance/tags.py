"""Gives a name with `tag`, and gives one up with `drop`."""

from contextlib import suppress

import msgspec

from eve_store.errors import Damage, InvalidInput, StoreError
from eve_store.objects.records import Link
from eve_store.read.lookup import one_ref, refs_for
from eve_store.read.walk import walk
from eve_store.refs.names import check_free_name, is_attestation, journal_suffix, spell_name
from eve_store.refs.refs import Ref
from eve_store.refs.related import RelatedRefs
from eve_store.store.holding import note_held
from eve_store.store.store import Store


class Named(msgspec.Struct, frozen=True):
    ref: str
    id: str


def tag(store: Store, target: str | Link, name: str) -> Named:
    """Give a further name to a ref's target, or a first to any object."""
    name = check_free_name(name)
    link, refs = refs_for(store, target)
    if not refs and isinstance(target, str):
        link = _as_reached(store, link)
    with store.transaction() as transaction:
        transaction.create_ref(name, link)
    note_held(store, [name])
    return Named(name, link.id)


def drop(store: Store, ref: str) -> Named:
    """End a ref for good: its name is never reused. Its objects stay until gc.

    Its journals stay for ever, but from now on keep only their public parts.
    """
    found = None
    try:
        found = one_ref(store, ref)
        name = found.name
    except Damage:  # A damaged ref stops gc, so there must be a way to give it up.
        name = spell_name(ref)
        if not store.refs.path(name).exists():
            raise
    if journal_suffix(name):
        raise InvalidInput(f"{name} is a journal entry, and journals cannot be dropped")
    if is_attestation(name):
        raise InvalidInput(f"{name} is an attestation, and attestations cannot be dropped")
    # First, so that a crash leaves a ref that can be dropped again. Until then it keeps all that they reach.
    for journal in journals_of(store, found) if found else ():
        store.refs.mark_orphaned(journal)
    if found:
        store.refs.end_trace(found)
    store.refs.mark_dropped(name)
    return Named(name, found.target.id if found else "")


def journals_of(store: Store, ref: Ref) -> list[str]:
    """Return the refs of the journal entries that a ref reaches in public, as far as they can be read."""
    names, related = [], RelatedRefs(store.refs)
    for visit in walk(store, [ref.target], unfollowed=[]):
        with suppress(StoreError):
            if entry := visit.journal_entry():
                names.append(related.journal_ref(visit.link, entry, near=ref.name).name)
    return names


def _as_reached(store: Store, link: Link) -> Link:
    """Return the link as some ref reaches it.

    An id says nothing of privacy. Naming an inner object must not make it public unless some ref already does.
    """
    for visit in walk(store, [ref.target for ref in store.refs.entries()]):
        if visit.link.id == link.id:
            return visit.link
    return link.as_private()
