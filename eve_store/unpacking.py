"""`unpack`: a pack's refs and objects into a store, whole or not at all."""

import shutil
from pathlib import Path

import msgspec

from eve_store.errors import LimitExceeded, RefExists
from eve_store.names import check_free_name, check_name, is_reserved
from eve_store.packview import PackView, open_pack
from eve_store.parallel import in_batches, ordered_map
from eve_store.records import Link
from eve_store.refs import Ref
from eve_store.store import Store
from eve_store.transaction import Transaction
from eve_store.verification import require_verified, verify_view
from eve_store.walking import walk_refs


class Unpacked(msgspec.Struct, frozen=True):
    """`refs` are all of the pack's, by their names here, and `created` those that were not here already."""

    refs: list[str]
    created: list[str]
    objects: int
    withheld: int


def unpack(store: Store, path: Path, prefix: str | None = None) -> Unpacked:
    """Nothing enters the store until every name is free and the whole pack verifies. The memo is never fed."""
    lead = "" if prefix is None else check_free_name(prefix.rstrip("/") + "/x").removesuffix("x")
    with open_pack(path, store) as view:
        refs = [msgspec.structs.replace(ref, name=check_name(lead + ref.name)) for ref in view.manifest.refs]
        new = _new_refs(store, refs)
        report = verify_view(view)
        require_verified(report, f"{path} was not imported")
        with store.hold():
            with store.transaction() as transaction:
                _copy_objects(view, transaction)
                # Journals go first, so that a crash never leaves a run without them.
                for ref in sorted(new, key=lambda ref: (not is_reserved(ref.name), ref.time)):
                    transaction.add_ref(ref, checked=True)
            for ref in refs:
                if not ref.withheld:
                    store.refs.unmark_evicted(ref.name)
    return Unpacked([ref.name for ref in refs], [ref.name for ref in new], report.objects, report.withheld)


def _new_refs(store: Store, refs: list[Ref]) -> list[Ref]:
    here = {ref.name: store.refs.get(ref.name) for ref in refs}
    taken = [ref.name for ref in refs if store.refs.is_dropped(ref.name) or here[ref.name] not in (None, ref.target)]
    if taken:
        more = f" and {len(taken) - 5} more" if len(taken) > 5 else ""
        raise RefExists(
            f"nothing was imported, because these names are taken here: {', '.join(taken[:5])}{more}; "
            "--prefix puts the pack's refs beside them"
        )
    return [ref for ref in refs if here[ref.name] is None]


def _copy_objects(view: PackView, transaction: Transaction) -> None:
    store, carried = transaction.store, []
    for visit, optional in walk_refs(view, view.manifest.refs):
        if view.own.copies(bytes.fromhex(visit.link.id)):
            carried.append(visit.link)
        elif not optional or (view.manifest.incremental and store.has(visit.link)):
            transaction.keep(visit.link)
    needed = sum(link.size for link in carried if not store.shelf.copies(bytes.fromhex(link.id)))
    if needed > (free := shutil.disk_usage(store.path).free):
        raise LimitExceeded(f"the pack needs {needed:,} bytes, and the store's disk has {free:,} free")

    def copy(batch: list[Link]) -> None:
        for link in batch:
            transaction.put_object(bytes.fromhex(link.id), view.read(link))

    for _ in ordered_map(copy, in_batches(carried)):
        pass
