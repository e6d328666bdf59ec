"""Pushes refs to a remote, with the objects that it lacks."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from eve_store.disk.parallel import in_batches, ordered_map
from eve_store.errors import Damage, InvalidInput, InvalidRecord, LimitExceeded, VerificationFailed
from eve_store.objects.records import Link
from eve_store.packs.packfile import pack_in_memory
from eve_store.progress import Meter
from eve_store.read.lookup import one_ref
from eve_store.read.reader import Reader
from eve_store.refs.refs import Ref
from eve_store.store.open import store_at
from eve_store.transfer.importing import new_refs, under_prefix
from eve_store.transfer.pack import Undecided, encode
from eve_store.transfer.remotes.copying import Transferred, copy_refs
from eve_store.transfer.remotes.ledger import EXTENT_ROW, Ledger, Upload
from eve_store.transfer.remotes.locations import local_path, open_transport
from eve_store.transfer.remotes.origins import StoreOrigin
from eve_store.transfer.remotes.transport import TRANSFER_THREADS, WritableTransport
from eve_store.transfer.selection import TransferSet
from eve_store.verification.verify import require_verified, verify_selection

# Small enough that a cut connection loses little, and that several fit in memory at once.
PACK_BYTES, PACK_OBJECTS = 8 << 20, 1 << 15
logger = logging.getLogger(__name__)


def push(
    store: Reader,
    remote: str | Path,
    refs: Sequence[str] = (),
    *,
    public: bool,
    all_refs: bool = False,
    prefix: str | None = None,
    scan: bool = True,
    resend: bool = False,
) -> Transferred:
    """Copy the named refs, or all, with their journals and signatures. No ref is created until they all verify.

    `public` leaves private objects out and, if `scan`, refuses on any finding of the installed leak scanners.
    It sends all refs only if `all_refs` says so, since nothing published can be taken back.
    `resend` disregards the remote's list of what it has, which mends a damaged remote.
    Running it again resumes.
    """
    if isinstance(refs, str):
        raise InvalidInput("give the refs to push as a list")
    if refs and all_refs:
        raise Undecided("name the refs to push, or pass --all, not both")
    if public and not (refs or all_refs):
        raise Undecided("name the refs to publish, or pass --all (in Python, all_refs=True)")
    chosen = [one_ref(store, text) for text in refs] or store.refs.entries()
    if not chosen:
        raise InvalidInput("there are no refs to push; name the store with --store or EVE_STORE")
    selection = TransferSet(store, chosen, public)
    notes = selection.refuse_leaks() if public and scan else []
    if (path := local_path(remote)) and (receiver := store_at(path)):
        return replace(copy_refs(StoreOrigin(store), receiver, chosen, public, prefix, {}), notes=notes)
    with closing(open_transport(remote)) as transport:
        if not isinstance(transport, WritableTransport):
            raise InvalidInput(f"{transport.label} can only be read; push to the folder or bucket that it serves")
        return replace(_send(selection, under_prefix(selection.refs, prefix), transport, resend), notes=notes)


def _send(selection: TransferSet, refs: list[Ref], transport: WritableTransport, resend: bool) -> Transferred:
    ledger = Ledger(transport)
    new = new_refs(ledger.refs, refs)
    lacking = selection.links if resend else _lacking(ledger, transport, selection.links)
    logger.debug(
        "%s lacks %d of %d object(s) and %d ref(s)", transport.label, len(lacking), len(selection.links), len(new)
    )
    objects = moved = 0
    if lacking or _news(ledger, refs):
        require_verified(verify_selection(selection.source, selection.refs, lacking), "nothing was pushed")
        ledger.prepare(transport)
        batches = in_batches(lacking, PACK_BYTES, PACK_OBJECTS)
        uploads = []
        with Meter("pushing", sum(link.size for link in lacking)) as meter:
            send = partial(_upload, selection.source, transport, meter)
            for upload, sent in ordered_map(send, batches, TRANSFER_THREADS):
                logger.debug("%s, %d bytes, %s", upload.name, upload.size, "was sent" if sent else "was there already")
                uploads.append(upload)
                objects += sent * len(upload.objects) // EXTENT_ROW.size
                moved += sent * upload.size
        while not ledger.append(transport, uploads, _news(ledger, refs)):
            logger.debug("another push came first; checking the names again")
            new = new_refs(ledger.refs, refs)
    return Transferred([ref.name for ref in refs], [ref.name for ref in new], objects, moved, len(selection.withheld))


def _news(ledger: Ledger, refs: list[Ref]) -> list[Ref]:
    """Return the refs that are not there, or are there without the private objects that now follow."""
    known = ledger.refs
    return [ref for ref in refs if not (there := known.entry(ref.name)) or there.withheld > ref.withheld]


def _lacking(ledger: Ledger, transport: WritableTransport, links: list[Link]) -> list[Link]:
    """Return the objects that the remote lacks.

    A listed object counts only if its pack is still there, at its full length.
    """
    extents = [ledger.extents.get(bytes.fromhex(link.id), []) for link in links]
    packs = {extent.pack.name: extent.pack.size for copies in extents for extent in copies}
    sizes = dict(zip(packs, ordered_map(transport.size, packs, TRANSFER_THREADS), strict=True))
    return [
        link
        for link, copies in zip(links, extents, strict=True)
        if not any(sizes[extent.pack.name] == extent.pack.size for extent in copies)
    ]


def _upload(source: Reader, transport: WritableTransport, meter: Meter, links: list[Link]) -> tuple[Upload, bool]:
    """Send objects as one pack.

    The same objects give the same pack, so one that an interrupted push left behind is not sent again.
    """
    try:
        data, spans = pack_in_memory(encode(source, link) for link in links)
    except (Damage, InvalidRecord, LimitExceeded) as fault:
        raise VerificationFailed(f"no ref was created: {fault}") from fault
    upload = Upload(hashlib.sha256(data).hexdigest(), len(data), b"".join(EXTENT_ROW.pack(*span) for span in spans))
    sent = transport.put(upload.name, data)
    meter.advance(sum(link.size for link in links))
    return upload, sent
