"""Copies refs into a store, with the objects that it lacks: for a pull, or a push to another store."""

import logging

import msgspec

from eve_store.disk.parallel import in_batches
from eve_store.errors import CheckFailed, Damage, InvalidRecord, MissingObject, VerificationFailed
from eve_store.objects.records import Link, links_in
from eve_store.progress import Meter
from eve_store.read.reader import Reader
from eve_store.read.scan import unreadable
from eve_store.refs.refs import Ref
from eve_store.refs.related import RelatedRefs
from eve_store.store.store import Store
from eve_store.transfer.importing import add_refs, new_refs, require_room, under_prefix, undo_evictions
from eve_store.transfer.remotes.origins import Origin
from eve_store.transfer.selection import TransferSet
from eve_store.verification.verify import Options, require_verified, verify_selection

logger = logging.getLogger(__name__)
_COMMIT_BYTES = 256 << 20  # the most that a killed pull has to fetch again


class Transferred(msgspec.Struct, frozen=True):
    """Reports a push or pull.

    `refs` are by their names at the receiver. `objects` and `bytes` count what was moved, as it travelled.
    """

    refs: list[str]
    created: list[str]
    objects: int
    bytes: int
    withheld: int
    notes: list[str] = []


def copy_refs(
    origin: Origin, store: Store, chosen: list[Ref], public: bool, prefix: str | None, options: Options
) -> Transferred:
    new_refs(store.refs, under_prefix(chosen, prefix))
    with store.hold():
        download = _Download(origin, store, public)
        try:
            download.reach([ref.target for ref in RelatedRefs(origin.refs).with_signatures(chosen)])
            selection = TransferSet(download.reader, chosen, public)
        except (MissingObject, Damage, InvalidRecord, CheckFailed) as fault:
            raise VerificationFailed(f"no ref was created: {fault}") from fault
        refs = under_prefix(selection.refs, prefix)
        new = new_refs(store.refs, refs)
        logger.debug("verifying %d ref(s), of which %d are new here", len(refs), len(new))
        require_verified(
            verify_selection(selection.source, selection.refs, download.hashed, **options), "no ref was created"
        )
        with store.transaction() as transaction:
            for link in selection.links:
                transaction.keep(link)
            add_refs(transaction, new)
        undo_evictions(store, refs)
    names, created = [ref.name for ref in refs], [ref.name for ref in new]
    return Transferred(names, created, download.objects, download.bytes, len(selection.withheld))


class _Download:
    """Fetches what a store lacks.

    `hashed` are the objects that were found sound here, or that matched their ids as they arrived.
    """

    def __init__(self, origin: Origin, store: Store, public: bool) -> None:
        self.objects = self.bytes = 0
        self.hashed: list[Link] = []
        self.reader = Reader(store.packs, origin.refs, origin.budget)
        self._origin, self._store, self._public = origin, store, public
        store.packs.search(again=True)

    def reach(self, roots: list[Link]) -> None:
        """Obtain records a level at a time, since each names the next, and then all the blobs."""
        seen: dict[Link, None] = {}
        level = roots
        while level := [link for link in dict.fromkeys(level) if link not in seen and not self._skips(link)]:
            seen.update(dict.fromkeys(level))
            records = [link for link in level if link.type == "record"]
            level = [child for record in self._obtain(records) for child in links_in(self.reader.read(record))]
        self._obtain([link for link in seen if link.type == "blob"])

    def _skips(self, link: Link) -> bool:
        return self._public and link.private

    def _obtain(self, links: list[Link]) -> list[Link]:
        """Fetch what is lacking of some objects, and return those that are now here.

        A damaged copy counts as none, so fetching it again heals it.
        """
        distinct = {link.id: link for link in links}.values()
        # Reading an absent object would start a search, and most are expected to be absent.
        listed = [link for link in distinct if self._store.packs.copies(bytes.fromhex(link.id))]
        sound = set(listed) - {link for link, _ in unreadable(self._store, listed, set())}
        here = [link for link in distinct if link in sound or self._origin.offers(link)]
        self._origin.admit(here)
        self._fetch([link for link in here if link not in sound])
        self.hashed += here
        return here

    def _fetch(self, lacking: list[Link]) -> None:
        require_room(self._store, lacking)
        total = sum(link.size for link in lacking)
        with Meter("fetching", total) as meter:
            for batch in in_batches(lacking, _COMMIT_BYTES, 1 << 18):
                logger.debug("fetching %d object(s), %d bytes", len(batch), sum(link.size for link in batch))
                self._fetch_batch(batch, meter)

    def _fetch_batch(self, batch: list[Link], meter: Meter) -> None:
        def receive(digest: bytes, data: bytes) -> None:
            transaction.put_object(digest, data)
            meter.advance(len(data))

        failure = None
        with self._store.transaction() as transaction:
            try:
                self.bytes += self._origin.fetch(batch, receive)
            except (Exception, KeyboardInterrupt) as error:
                failure = error  # What did arrive is committed first.
        if failure:
            raise failure
        self.objects += len(batch)
