"""Notes the private objects that have come to a ref that may lack them, so that their loss is damage."""

from collections.abc import Iterable
from contextlib import suppress

from eve_store.errors import Damage, MissingObject
from eve_store.read.walk import walk
from eve_store.refs.refs import Ref
from eve_store.store.store import Store
from eve_store.write.transaction import Transaction


def note_held(store: Store, names: Iterable[str]) -> None:
    """Note which private objects of these refs are here. A damaged object counts: it has been here."""
    refs = [ref for name in names if (ref := store.refs.entry(name))]
    refs = [ref for ref in refs if store.refs.may_withhold(ref) and not store.refs.is_orphaned(ref.name)]
    if not refs:
        return
    with store.hold():
        with store.transaction() as transaction:
            store.packs.search(again=False)
            found = {ref.name: _keep_private(transaction, ref) for ref in refs}
        for name, (ids, whole) in found.items():
            store.refs.mark_whole(name) if whole else store.refs.mark_held(name, ids)


def _keep_private(transaction: Transaction, ref: Ref) -> tuple[set[str], bool]:
    """Keep a ref's private objects that are here from any gc under way; return them, and whether they are all."""
    store, ids, whole = transaction.store, set(), True
    for link in (visit.link for visit in walk(store, [ref.target]) if visit.link.private):
        # Most are expected to be absent, and asking the indexes alone is much quicker than a miss.
        if store.packs.copies(bytes.fromhex(link.id)):
            with suppress(MissingObject):
                with suppress(Damage):
                    transaction.keep(link)
                ids.add(link.id)
        whole &= link.id in ids
    return ids, whole
