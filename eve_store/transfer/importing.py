"""Holds what `unpack`, `pull` and `push` share: every name is checked first, and refs follow their objects."""

import shutil
from collections.abc import Iterable, Sequence

import msgspec

from eve_store.errors import LimitExceeded, RefExists, some_of
from eve_store.objects.records import Link
from eve_store.refs.names import check_free_name, check_name, is_reserved
from eve_store.refs.refs import Ref, Refs
from eve_store.store.holding import note_held
from eve_store.store.store import Store
from eve_store.write.store_files import StoreFiles
from eve_store.write.transaction import Transaction


def under_prefix(refs: Iterable[Ref], prefix: str | None) -> list[Ref]:
    lead = "" if prefix is None else check_free_name(prefix.rstrip("/") + "/x").removesuffix("x")
    return [msgspec.structs.replace(ref, name=check_name(lead + ref.name)) for ref in refs]


def new_refs(receiver: Refs, refs: Sequence[Ref]) -> list[Ref]:
    """Return the refs that the receiver lacks. One name that means something else there refuses them all."""
    there = {ref.name: receiver.get(ref.name) for ref in refs}
    taken = [ref.name for ref in refs if receiver.is_dropped(ref.name) or there[ref.name] not in (None, ref.target)]
    if taken:
        raise RefExists(
            f"no ref was created, because these names are taken: {some_of(taken, 5)}; "
            "--prefix puts the new refs beside them"
        )
    return [ref for ref in refs if there[ref.name] is None]


def require_room(store: StoreFiles, links: Iterable[Link]) -> None:
    needed = sum(link.size for link in links if not store.packs.copies(bytes.fromhex(link.id)))
    if needed > (free := shutil.disk_usage(store.path).free):
        raise LimitExceeded(f"the import needs {needed:,} bytes, and the store's disk has {free:,} free")


def add_refs(transaction: Transaction, refs: Iterable[Ref]) -> None:
    """Add refs whose objects were all put or kept. Journals go first, so a crash never leaves a run without them."""
    for ref in sorted(refs, key=lambda ref: (not is_reserved(ref.name), ref.time)):
        transaction.add_ref(ref, checked=True)


def undo_evictions(store: Store, refs: Iterable[Ref]) -> None:
    """Note, after an import, the private objects that have come to refs that were evicted or came without them."""
    note_held(store, [ref.name for ref in refs])
