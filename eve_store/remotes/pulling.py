"""`pull`: refs from a remote, with the objects that this store lacks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import msgspec

from eve_store.browsing import RefSummary
from eve_store.companions import Companions
from eve_store.errors import (
    AmbiguousRef,
    CheckFailed,
    Damage,
    InvalidInput,
    InvalidRecord,
    MissingObject,
    UnknownRef,
    VerificationFailed,
)
from eve_store.importing import add_refs, new_refs, require_room, under_prefix, undo_evictions
from eve_store.lookup import one_ref
from eve_store.packview import Shelves
from eve_store.parallel import in_batches
from eve_store.reader import Reader
from eve_store.records import Link, links_in
from eve_store.refs import Ref, Refs
from eve_store.remotes.origins import Origin, open_origin
from eve_store.selection import Selection
from eve_store.store import Store
from eve_store.verification import Options, require_verified, verify_selection

_COMMIT_BYTES = 256 << 20  # the most that a killed pull has to fetch again


class Transferred(msgspec.Struct, frozen=True):
    """`refs` are by their names at the receiver. `objects` and `bytes` count what was moved, as it travelled."""

    refs: list[str]
    created: list[str]
    objects: int
    bytes: int
    withheld: int


def pull(
    store: Store,
    remote: str | Path,
    refs: Sequence[str] = (),
    *,
    public: bool = False,
    prefix: str | None = None,
    **options: Unpack[Options],
) -> Transferred:
    """Copies the named refs, or all, with their journals and signatures. No ref is created until they all verify.

    `public` leaves private objects behind. What has arrived stays, unnamed, so running it again resumes.
    """
    if isinstance(refs, str):
        raise InvalidInput("give the refs to pull as a list")
    with open_origin(remote) as origin:
        chosen = [_choose(origin.refs, text) for text in refs]
        if not refs:
            offered = origin.refs.entries()
            renamed = zip(offered, under_prefix(offered, prefix), strict=True)
            chosen = [ref for ref, here in renamed if not store.refs.is_dropped(here.name)]
        return copy_refs(origin, store, chosen, public, prefix, options)


def remote_refs(remote: str | Path, prefix: str = "") -> list[RefSummary]:
    """What a remote says that it holds. No object is fetched, so a kind is only "record" or "blob"."""
    with open_origin(remote) as origin:
        refs = origin.refs.entries(prefix)
        return [
            RefSummary(ref.name, ref.target.id, ref.target.type, ref.time, origin.refs.may_withhold(ref))
            for ref in refs
        ]


def copy_refs(
    origin: Origin, store: Store, chosen: list[Ref], public: bool, prefix: str | None, options: Options
) -> Transferred:
    new_refs(store.refs, under_prefix(chosen, prefix))
    with store.hold():
        download = _Download(origin, store, public)
        try:
            download.reach([ref.target for ref in Companions(origin.refs).with_signatures(chosen)])
            selection = Selection(Reader(store.shelf, origin.refs), chosen, public)
        except (MissingObject, Damage, InvalidRecord, CheckFailed) as fault:
            raise VerificationFailed(f"no ref was created: {fault}") from fault
        refs = under_prefix(selection.refs, prefix)
        new = new_refs(store.refs, refs)
        require_verified(verify_selection(selection, **options), "no ref was created")
        with store.transaction() as transaction:
            for link in selection.links:
                transaction.keep(link)
            add_refs(transaction, new)
        undo_evictions(store, refs)
    names, created = [ref.name for ref in refs], [ref.name for ref in new]
    return Transferred(names, created, download.objects, download.bytes, len(selection.withheld))


class _Download:
    def __init__(self, origin: Origin, store: Store, public: bool) -> None:
        self.objects = self.bytes = 0
        self._origin, self._store, self._public = origin, store, public
        store.shelf.search(again=True)

    def reach(self, roots: list[Link]) -> None:
        """Records a level at a time, since each names the next, and then all the blobs."""
        seen: dict[Link, None] = {}
        level = roots
        while level := [link for link in dict.fromkeys(level) if link not in seen and not self._skips(link)]:
            seen.update(dict.fromkeys(level))
            records = [link for link in level if link.type == "record"]
            self._fetch(records)
            present = filter(self._store.has, records)
            level = [child for record in present for child in links_in(self._store.read(record))]
        self._fetch([link for link in seen if link.type == "blob"])

    def _skips(self, link: Link) -> bool:
        return self._public and link.private

    def _has(self, link: Link) -> bool:
        """Without the search that follows a miss, since most objects are expected to miss."""
        return bool(self._store.shelf.copies(bytes.fromhex(link.id))) and self._store.has(link)

    def _fetch(self, links: list[Link]) -> None:
        distinct = {link.id: link for link in links}.values()
        lacking = [link for link in distinct if not self._has(link) and self._origin.offers(link)]
        require_room(self._store, lacking)
        for batch in in_batches(lacking, _COMMIT_BYTES, 1 << 18):
            failure = None
            with self._store.transaction() as transaction:
                try:
                    self.bytes += self._origin.fetch(batch, transaction.put_object)
                except (Exception, KeyboardInterrupt) as error:
                    failure = error  # What did arrive is committed first.
            if failure:
                raise failure
            self.objects += len(batch)


def _choose(refs: Refs, text: str) -> Ref:
    """By name as in a store, or else by a prefix of the target's id."""
    try:
        return one_ref(Reader(Shelves([]), refs), text)
    except UnknownRef:
        matches = [ref for ref in refs.entries() if len(text) >= 4 and ref.target.id.startswith(text)]
        if not matches:
            raise UnknownRef(f"the remote has no ref {text!r}; `eve-store refs --remote` lists its refs") from None
        if len(matches) > 1:
            raise AmbiguousRef(f"{text!r} is ambiguous; it could be {', '.join(ref.name for ref in matches)}") from None
        return matches[0]
