"""Imports a pack's refs and objects into a store, whole or not at all."""

from pathlib import Path
from typing import Unpack

import msgspec

from eve_store.disk.modes import ANYONE
from eve_store.errors import InvalidInput
from eve_store.objects.records import Link
from eve_store.read.pack_view import PackView, open_pack
from eve_store.read.walk import walk_refs
from eve_store.store.store import Store
from eve_store.transfer.importing import add_refs, new_refs, require_room, under_prefix, undo_evictions
from eve_store.verification.checks import Report
from eve_store.verification.verify import Options, require_verified, verify_view
from eve_store.write.transaction import Transaction


class Unpacked(msgspec.Struct, frozen=True):
    """Reports an import.

    `refs` are all of the pack's, by their names here, and `created` those that were not here already.
    """

    refs: list[str]
    created: list[str]
    objects: int
    withheld: int


def unpack(store: Store, path: Path, prefix: str | None = None, **options: Unpack[Options]) -> Unpacked:
    """Import a pack.

    Nothing enters the store until every name is free and the whole pack verifies. The memo is never fed.
    """
    _refuse_zip(Path(path))
    with open_pack(path, store) as view:
        refs = under_prefix(view.manifest.refs, prefix)
        new = new_refs(store.refs, refs)
        with store.hold():
            with store.transaction() as transaction:
                report = _verify_and_copy(view, transaction, options)
                add_refs(transaction, new)
            undo_evictions(store, refs)
    return Unpacked([ref.name for ref in refs], [ref.name for ref in new], report.objects, report.withheld)


def _refuse_zip(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(2) == b"PK":
                raise InvalidInput(
                    f"{path} is a ZIP and not a pack; if it is a release, check it with `eve-store verify`, "
                    "then unzip it and unpack the run.pack in it"
                )


def _verify_and_copy(view: PackView, transaction: Transaction, options: Options) -> Report:
    """Verify a pack and copy its objects.

    Objects are copied as verification reads them, so each is decoded once. Nobody sees them before the commit.
    """
    store = transaction.store
    carried: dict[str, Link] = {}
    left_out = []
    for visit, optional in walk_refs(view, view.manifest.refs):
        if view.own.copies(bytes.fromhex(visit.link.id)):
            carried[visit.link.id] = visit.link
        elif not optional or (view.manifest.incremental and store.has(visit.link)):
            left_out.append(visit.link)
    require_room(store, carried.values())
    audience = store.audiences().of(view.own.pack.name)
    if any(link.private for link in carried.values()):
        store.admit(view.own.pack.name, audience)

    def copy(id: str, data: bytes) -> None:
        if link := carried.get(id):
            transaction.put_object(bytes.fromhex(id), data, audience if link.private and link.size else ANYONE)
            carried.pop(id, None)

    view.on_fetch = copy
    report = verify_view(view, **options)
    require_verified(report, f"{view.own.pack.name} was not imported")
    for link in list(carried.values()):  # Small objects that are not compressed were hashed in place.
        view.read(link)
    for link in left_out:
        transaction.keep(link)
    return report
