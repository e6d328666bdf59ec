"""Writes refs and what they reach as one compressed file."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from eve_store import limits
from eve_store.disk.durable import refuse_existing
from eve_store.disk.parallel import in_batches, ordered_map
from eve_store.errors import Damage, InvalidInput, LimitExceeded
from eve_store.objects.kinds import Directory, kind_of
from eve_store.objects.records import Link, encode_plain
from eve_store.packs.codec_numbers import RAW
from eve_store.packs.codecs import compress, decompress
from eve_store.packs.packfile import PackWriter
from eve_store.progress import Meter
from eve_store.read.lookup import one_ref
from eve_store.read.pack_view import Manifest
from eve_store.read.reader import Reader
from eve_store.read.walk import Seen, walk
from eve_store.refs.refs import Ref
from eve_store.store.open import open_source
from eve_store.transfer.selection import TransferSet


class Undecided(InvalidInput):
    """The caller has to say what is to be handed on, because a guess could give too much away."""


class Packed(msgspec.Struct, frozen=True):
    """Reports a pack that was written.

    `omitted` counts objects that the receiver has, and `withheld` the private links not followed.
    """

    path: Path
    refs: list[str]
    objects: int
    bytes: int
    packed_bytes: int
    withheld: int
    omitted: int
    notes: list[str] = []


def pack(
    store: Reader,
    refs: Sequence[str],
    path: Path,
    public: bool = False,
    without: Sequence[str | Path] = (),
    *,
    everything: bool = False,
    scan: bool = True,
) -> Packed:
    """Write refs, with their journals and signatures, to a new file.

    `public` leaves private objects out and, if `scan`, refuses on any finding of the installed leak scanners.
    `everything` takes them along. A ref with private objects needs one of the two, unless it is an added folder.
    `without` leaves out what the receiver has: a string names a ref, and a Path an earlier pack or their store.
    """
    path = Path(path)
    refuse_existing(path)
    if isinstance(refs, str) or not refs:
        raise InvalidInput("give a list of at least one ref to pack")
    if public and everything:
        raise Undecided("choose what to pack: --public or --everything, not both")
    chosen = [one_ref(store, text) for text in refs]
    selection = TransferSet(store, chosen, public)
    if not (public or everything):
        _refuse_unseen_private(store, chosen)
    notes = selection.refuse_leaks() if public and scan else []
    links = _lacking(store, selection.links, without, public)
    manifest = encode_plain(Manifest(selection.refs, incremental=len(links) < len(selection.links)))
    if len(manifest) > limits.RECORD_BYTES:
        raise LimitExceeded(f"these refs make a manifest past the limit of {limits.RECORD_BYTES:,} bytes")
    size = sum(link.size for link in links)
    with PackWriter(path) as writer, Meter("packing", size) as meter:
        for batch in ordered_map(lambda batch: [encode(store, link) for link in batch], in_batches(links)):
            for link, codec, stored in batch:
                writer.add(bytes.fromhex(link.id), stored, codec, link.size)
                meter.advance(link.size)
        writer.finish(manifest)
        writer.file.publish()
    names = [ref.name for ref in selection.refs]
    omitted = len(selection.links) - len(links)
    return Packed(path, names, len(links), size, writer.size, len(selection.withheld), omitted, notes)


def _refuse_unseen_private(store: Reader, refs: list[Ref]) -> None:
    """Refuse a run that has private objects.

    Whoever added a folder knows what is in it. What a run holds was gathered for them.
    """
    seen: Seen = set()
    for ref in refs:
        if not ref.target.private and store.kind(ref.target) == kind_of(Directory):
            continue
        if any(visit.link.private and store.has(visit.link) for visit in walk(store, [ref.target], seen=seen)):
            raise Undecided(
                f"{ref.name} has private objects, such as a corpus, a host name or paths; choose what to pack: "
                "--public or --everything (in Python, public=True or everything=True)"
            )


def _lacking(source: Reader, links: list[Link], without: Sequence[str | Path], public: bool) -> list[Link]:
    for base in without:
        if isinstance(base, str):
            ref = one_ref(source, base)
            # Whoever gets public packs, or a ref that lacks private objects here, has only its public part.
            only_public = public or source.refs.may_withhold(ref)
            held = {visit.link.id for visit in walk(source, [ref.target], unfollowed=[] if only_public else None)}
            links = [link for link in links if link.id not in held]
            continue
        with open_source(base) as receiver:
            links = [link for link in links if not receiver.has(link)]
    return links


def encode(source: Reader, link: Link) -> tuple[Link, int, bytes]:
    """Return an object's codec and stored form, which is known to decode."""
    data = source.read(link)
    codec, stored = compress(data)
    # `data` has just been hashed, so equality shows that the stored form decodes to its id.
    if codec != RAW and decompress(codec, stored, link.size) != data:
        raise Damage(f"the compressor spoiled object {link.id}; no pack was written")
    return link, codec, stored
