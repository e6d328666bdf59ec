"""Reads many objects at once, and whole packs, to find damage."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from operator import itemgetter

from eve_store.disk.durable import closing_fd
from eve_store.disk.parallel import THREADED_BYTES, in_batches, ordered_map
from eve_store.errors import Damage, StoreError
from eve_store.objects.records import Link
from eve_store.packs.codec_numbers import RAW
from eve_store.packs.pack_set import PackSet
from eve_store.packs.packfile import (
    CHECKSUM_BYTES,
    COUNTS,
    FRAME,
    HEADER,
    ROW,
    PackFile,
    ends_as_listed,
    read_frame,
    read_object,
)
from eve_store.progress import Meter
from eve_store.read.reader import Reader
from eve_store.system import read_at

_WINDOW_BYTES = 64 << 10


def unreadable(source: Reader, links: Iterable[Link], packs: set[str]) -> Iterator[tuple[Link, StoreError]]:
    """Hash the objects, and yield those without a sound copy. The packs that hold them are added to `packs`."""
    links = list(links)
    by_digest = {bytes.fromhex(link.id): link for link in links}
    small: dict[str, list[tuple[int, bytes, Link]]] = {}
    for digest, pack, offset in source.packs.copies_of(by_digest):
        objects = small.setdefault(pack, [])
        if (link := by_digest[digest]).size < THREADED_BYTES:
            objects.append((offset, digest, link))
    packs.update(small)
    sound = {id(link) for pack, objects in small.items() for link in _sound(source.packs, pack, objects)}
    others = [link for link in links if id(link) not in sound]

    def faults_of(meter: Meter, batch: list[Link]) -> list[tuple[Link, StoreError]]:
        faults = []
        for link in batch:
            try:
                source.read(link)
            except StoreError as fault:
                faults.append((link, fault))
        meter.advance(sum([link.size for link in batch]))
        return faults

    with Meter("checking", sum([link.size for link in others])) as meter:
        for faults in ordered_map(partial(faults_of, meter), in_batches(others)):
            yield from faults


def _sound(pack_set: PackSet, pack: str, objects: list[tuple[int, bytes, Link]]) -> Iterator[Link]:
    """Clear small raw objects, many to a read. Whatever is left gets the careful route, and its message."""
    sha256, header, header_bytes = hashlib.sha256, FRAME.pack, FRAME.size
    window, start, stop = memoryview(b""), 0, 0
    with suppress(OSError, OverflowError), closing_fd(pack_set.open(pack)) as fd:
        for offset, digest, link in sorted(objects, key=itemgetter(0)):
            size = link.size
            if offset + header_bytes + size > stop:
                length = max(header_bytes + size, _WINDOW_BYTES)
                window, start, stop = memoryview(read_at(fd, length, offset)), offset, offset + length
            body = offset - start + header_bytes
            framed = window[body - header_bytes : body] == header(RAW, size, size)
            if framed and sha256(data := window[body : body + size]).digest() == digest and len(data) == size:
                yield link


def damaged_frames(
    fd: int, pack: PackFile, hashed: Callable[[bytes, int], bool] = lambda digest, offset: False
) -> Iterator[tuple[bytes, str]]:
    """Yield every faulty object of a pack, needed or not. `hashed` spares those that the caller has already read."""
    spans = pack.spans()
    ids = [row[:32] for row in pack.table.rows()]
    if ids != sorted(set(ids)) or (spans[0][1] if spans else pack.body_end) != len(HEADER):
        raise Damage(f"{pack.name} is malformed: its table is out of order, or does not cover its body")

    def fault_of(span: tuple[bytes, int, int]) -> tuple[bytes, str] | None:
        digest, offset, length = span
        try:
            header = read_at(fd, FRAME.size, offset) if offset < pack.body_end else b""
            if len(header) < FRAME.size or FRAME.size + FRAME.unpack(header)[1] != length:
                raise Damage("its frame does not end where the next begins")
            if not hashed(digest, offset):
                read_object(fd, offset, digest)
        except (Damage, OSError) as error:
            return digest, f"object {digest.hex()} in {pack.name} is damaged: {error}"
        return None

    yield from filter(None, map(fault_of, (span for span in spans if span[2] < THREADED_BYTES)))
    yield from filter(None, ordered_map(fault_of, (span for span in spans if span[2] >= THREADED_BYTES)))


def salvage(fd: int, name: str) -> Iterator[tuple[bytes, bytes]]:
    """Yield the id and bytes of what a damaged pack still holds: by its table, or else frame by frame."""
    with suppress(StoreError, OSError):
        pack = PackFile(fd, name)
        for digest, offset, _ in pack.spans():
            with suppress(Damage, OSError):
                yield digest, read_object(fd, offset, digest)
        pack.check()
        return
    yield from ((digest, data) for digest, data, _, _ in _frames(fd))


def ids_once_held(fd: int, name: str) -> set[bytes] | None:
    """Return the ids that a damaged pack was written with, or None if the damage hides them."""
    with suppress(StoreError, OSError):
        pack = PackFile(fd, name)
        pack.check()
        return {digest for digest, _, _ in pack.spans()}
    offsets, size = {}, os.fstat(fd).st_size
    for digest, _, start, stop in _frames(fd):
        offsets[digest] = start
        beyond_table = size - stop - len(offsets) * ROW.size
        if 0 <= beyond_table <= COUNTS.size + CHECKSUM_BYTES and ends_as_listed(fd, offsets, stop):
            return set(offsets)
    return None


def _frames(fd: int) -> Iterator[tuple[bytes, bytes, int, int]]:
    """Yield the hash, bytes, start and end of each frame from the first, until one cannot be read."""
    offset = len(HEADER)
    with suppress(Damage, OSError):
        while True:
            data, length = read_frame(fd, offset)
            yield hashlib.sha256(data).digest(), data, offset, offset + length
            offset += length
