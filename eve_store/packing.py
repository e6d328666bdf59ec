"""`pack`: refs and what they reach, as one compressed file."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec

from eve_store import limits
from eve_store.companions import Companions
from eve_store.compression import compress, decompress
from eve_store.durable import refuse_existing
from eve_store.errors import Damage, InvalidInput, LimitExceeded, MissingObject
from eve_store.kinds import JournalEntry, kind_of
from eve_store.lookup import one_ref
from eve_store.packfile import RAW, PackWriter
from eve_store.packview import Manifest, open_pack
from eve_store.parallel import in_batches, ordered_map
from eve_store.paths import Paths
from eve_store.reader import Reader
from eve_store.records import Link, decode, encode_plain
from eve_store.refs import Ref
from eve_store.store import Store
from eve_store.walking import Visit, walk, walk_refs


class Packed(msgspec.Struct, frozen=True):
    """`omitted` counts objects that the receiver has, and `withheld` the private links not followed."""

    path: Path
    refs: list[str]
    objects: int
    bytes: int
    packed_bytes: int
    withheld: int
    omitted: int


def pack(
    store: Reader, refs: Sequence[str], path: Path, public: bool = False, without: Sequence[str | Path] = ()
) -> Packed:
    """Writes refs, with their journals and signatures, to a new file.

    `public` leaves private objects out. `without` leaves out what the receiver has: a string names a ref, and a
    Path an earlier pack or the receiver's store.
    """
    path = Path(path)
    refuse_existing(path)
    if isinstance(refs, str) or not refs:
        raise InvalidInput("give a list of at least one ref to pack")
    selection = _Selection(store, [one_ref(store, text) for text in refs], public)
    links = _lacking(store, list(selection.links.values()), without, public)
    manifest = encode_plain(Manifest(selection.refs(), incremental=len(links) < len(selection.links)))
    if len(manifest) > limits.RECORD_BYTES:
        raise LimitExceeded(f"these refs make a manifest past the limit of {limits.RECORD_BYTES:,} bytes")
    with PackWriter(path) as writer:
        for batch in ordered_map(lambda batch: [_encode(store, link) for link in batch], in_batches(links)):
            for link, codec, stored in batch:
                writer.add(bytes.fromhex(link.id), stored, codec, link.size)
        writer.finish(manifest)
        writer.file.publish()
    names, size = [ref.name for ref in selection.refs()], sum(link.size for link in links)
    return Packed(
        path, names, len(links), size, writer.size, len(selection.withheld), len(selection.links) - len(links)
    )


class _Selection:
    """The objects and refs that go into a pack."""

    def __init__(self, source: Reader, refs: list[Ref], public: bool) -> None:
        self.links: dict[str, Link] = {}
        self.withheld: set[str] = set()
        self._source, self._public = source, public
        self._companions = Companions(source.refs)
        signatures = [signature for ref in refs for signature in self._companions.signature_refs(ref.target)]
        self._refs = {ref.name: ref for ref in refs + signatures}
        self._journal_refs: dict[str, Ref] = {}
        self._paths = Paths(source, self._refs.values())
        self._select_public() if public else self._select_all()

    def refs(self) -> tuple[Ref, ...]:
        def lacks_objects(ref: Ref) -> bool:
            excused = self._public or ref.name in self._journal_refs or self._source.refs.may_withhold(ref)
            return excused and bool(self.withheld)

        refs = sorted((self._refs | self._journal_refs).items())
        return tuple(msgspec.structs.replace(ref, withheld=lacks_objects(ref)) for _, ref in refs)

    def _select_public(self) -> None:
        for ref in self._refs.values():
            if ref.target.private:
                raise InvalidInput(f"{ref.name} is private as a whole, so a public pack of it would be empty")
        unfollowed: list[Link] = []
        for visit in walk(self._source, [ref.target for ref in self._refs.values()], unfollowed=unfollowed):
            self._take(visit)
        self.withheld = {link.id for link in unfollowed} - self.links.keys()

    def _select_all(self) -> None:
        for visit, optional in walk_refs(self._source, self._refs.values()):
            if optional and not self._source.has(visit.link):
                self.withheld.add(visit.link.id)
            else:
                self._take(visit)

    def _take(self, visit: Visit) -> None:
        if visit.fault:
            raise type(visit.fault)(f"{self._paths.of(visit)} cannot be packed: {visit.fault}")
        if visit.link.type == "blob" and not self._source.has(visit.link):
            raise MissingObject(f"{self._paths.of(visit)} cannot be packed: object {visit.link.id} is missing")
        self.links.setdefault(visit.link.id, visit.link)
        if visit.kind == kind_of(JournalEntry):
            entry = decode(visit.data, JournalEntry, f"record {visit.link.id}")
            ref = self._companions.journal_ref(visit.link, entry, near=self._paths.of(visit))
            self._journal_refs[ref.name] = ref


def _lacking(source: Reader, links: list[Link], without: Sequence[str | Path], public: bool) -> list[Link]:
    for base in without:
        if isinstance(base, str):
            ref = one_ref(source, base)
            # Whoever gets public packs, or a ref that lacks private objects here, has only its public part.
            only_public = public or source.refs.may_withhold(ref)
            held = {visit.link.id for visit in walk(source, [ref.target], unfollowed=[] if only_public else None)}
            links = [link for link in links if link.id not in held]
            continue
        with ExitStack() as stack:
            receiver = open_source(base, stack)
            links = [link for link in links if not receiver.has(link)]
    return links


def open_source(path: Path, stack: ExitStack) -> Reader:
    """A store's folder or a pack file."""
    if not path.is_dir():
        return stack.enter_context(open_pack(path))
    store = Store(path / ".eve" if (path / ".eve").is_dir() else path)
    store.require()
    return store


def _encode(source: Reader, link: Link) -> tuple[Link, int, bytes]:
    data = source.read(link)
    codec, stored = compress(data)
    # `data` has just been hashed, so equality shows that the stored form decodes to its id.
    if codec != RAW and decompress(codec, stored, link.size) != data:
        raise Damage(f"the compressor spoiled object {link.id}; no pack was written")
    return link, codec, stored
