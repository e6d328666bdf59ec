"""Reads and extends a remote's list of pushes: numbered files, each created once by a conditional write.

One file holds all the refs of a push, so they appear together. Reading counts upward until a number is absent, so
a web server need not list anything.
"""

import hashlib
import os
import struct
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import msgspec

from eve_store import limits
from eve_store.disk.checksummed import decode_checksummed, encode_checksummed
from eve_store.disk.parallel import ordered_map
from eve_store.errors import Damage, InvalidInput, LimitExceeded, RemoteError, UnsupportedFormat
from eve_store.objects.records import Digest, Record
from eve_store.refs.names import check_name
from eve_store.refs.refs import ListedRefs, Ref
from eve_store.transfer.remotes.transport import TRANSFER_THREADS, Transport, WritableTransport
from eve_store.write.store_files import FORMAT as STORE_FORMAT
from eve_store.write.store_files import REMOTE_FORMAT, StoreFormat

EXTENT_ROW = struct.Struct("<32sII")  # id, offset of the frame, length of the frame
_REFUSALS = 20


class Upload(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Describes a pack on the remote, with the id, offset and length of each object in it."""

    sha256: Digest
    size: Annotated[int, msgspec.Meta(ge=0, le=limits.REMOTE_PACK_BYTES)]
    objects: bytes

    @property
    def name(self) -> str:
        return f"packs/{self.sha256}.evepack"


class Push(Record, tag="eve.push.v1", frozen=True):
    """Records one push. `previous` is the SHA-256 of the file before this one, and empty in the first."""

    previous: str
    nonce: str
    packs: tuple[Upload, ...]
    refs: tuple[Ref, ...]


class Extent(NamedTuple):
    pack: Upload
    start: int
    stop: int


class Ledger:
    """Knows the refs and objects of a remote, as of the last `catch_up`."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.extents: dict[bytes, list[Extent]] = {}
        self._refs: dict[str, Ref] = {}
        self._count, self._last = 0, ""
        self.exists = self._read_format()
        if self.exists:
            self.catch_up()

    @property
    def refs(self) -> ListedRefs:
        return ListedRefs(self._refs.values())

    def catch_up(self) -> None:
        while True:
            numbers = range(self._count + 1, self._count + 1 + 2 * TRANSFER_THREADS)
            files = list(ordered_map(self._read, numbers, TRANSFER_THREADS))
            for position, number in enumerate(numbers):
                data = files[position]
                is_end = all(later is None for later in files[position:])
                if is_end and (data := self._read_past_doubt(number)) is None:
                    return
                # It may have been created between our two requests.
                if data is None and (data := self._read(number)) is None:
                    doubt = " or may not be read" if self.transport.may_hide else ""
                    raise Damage(f"{self._label(number)} has been removed{doubt}, and later pushes follow it")
                self._take(data)

    def prepare(self, transport: WritableTransport) -> None:
        """Create the remote if need be, and show that its server will refuse a second creation."""
        # Some servers limit the writes to one key, so a second is made only where the first was not refused.
        data = encode_checksummed(REMOTE_FORMAT)
        if transport.create("format", data) and transport.create("format", data):
            raise RemoteError(f"{transport.label} ignores conditional writes, so it cannot keep a ref from moving")

    def append(self, transport: WritableTransport, packs: Sequence[Upload], refs: Sequence[Ref]) -> bool:
        """Record a push, or return False if another took the number.

        The ledger has then caught up, and names must be checked again.
        """
        number, data = (
            self._count + 1,
            encode_checksummed(Push(self._last, os.urandom(16).hex(), tuple(packs), tuple(refs))),
        )
        if len(data) > limits.PUSH_BYTES:
            raise LimitExceeded(f"the list of this push is past the limit of {limits.PUSH_BYTES:,} bytes; split it")
        for _ in range(_REFUSALS):
            failure = None
            try:
                if transport.create(_name(number), data):
                    return True
            except RemoteError as error:
                failure = error
            # After a lost reply, or a retry that met our own first attempt, only the file can tell who wrote it.
            if (found := self._read(number)) == data:
                return True
            if found is not None:
                self.catch_up()
                return False
            if failure:
                raise failure
        raise RemoteError(f"{self._label(number)} can be neither created nor read; run the push again")

    def _read_past_doubt(self, number: int) -> bytes | None:
        """Read again a push that seemed absent.

        A host that has begun to refuse us must not pass for one with no more of them.
        """
        if not self.transport.may_hide:
            return None
        last = _name(self._count) if self._count else "format"
        if self.transport.read(last, 0, limits.CHECKSUMMED_FILE_BYTES) is None:
            raise RemoteError(
                f"{self.transport.label}/{last} could be read a moment ago, and is now refused, "
                "so newer pushes may be hidden; run the pull again"
            )
        return self._read(number)

    def _read_format(self) -> bool:
        label = self.transport.label
        if (data := self.transport.read("format", 0, limits.CHECKSUMMED_FILE_BYTES)) is None:
            return False
        found = decode_checksummed(data, StoreFormat, "the remote's format file", f"{label}/format")
        if found == STORE_FORMAT:
            raise InvalidInput(f"{label} is a copy of a working store; push to a new folder, and publish that")
        if found != REMOTE_FORMAT:
            raise UnsupportedFormat(f"{label} is in the format {found.kind}; this Eve reads {REMOTE_FORMAT.kind}")
        return True

    def _read(self, number: int) -> bytes | None:
        return self.transport.read(_name(number), 0, limits.PUSH_BYTES)

    def _take(self, data: bytes) -> None:
        label = self._label(self._count + 1)
        push = decode_checksummed(data, Push, "the record of a push", label)
        if push.previous != self._last:
            raise Damage(f"{label} does not follow the push before it, so one of them has been replaced")
        for ref in push.refs:
            known = self._refs.setdefault(check_name(ref.name), ref)
            if known.target != ref.target:
                raise Damage(f"{label} moves the ref {ref.name}, which no push may do")
            if not ref.withheld:  # Its private objects may have come later than the rest.
                self._refs[ref.name] = msgspec.structs.replace(known, withheld=False)
        for pack in push.packs:
            if len(pack.objects) % EXTENT_ROW.size:
                raise Damage(f"{label} has a malformed list of objects")
            for digest, offset, length in EXTENT_ROW.iter_unpack(pack.objects):
                if not 0 < length <= pack.size - offset:
                    raise Damage(f"{label} places an object outside its pack")
                self.extents.setdefault(digest, []).append(Extent(pack, offset, offset + length))
        self._count, self._last = self._count + 1, hashlib.sha256(data).hexdigest()

    def _label(self, number: int) -> str:
        return f"{self.transport.label}/{_name(number)}"


def _name(number: int) -> str:
    return f"pushes/{number:08}"
