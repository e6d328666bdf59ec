"""Writes and reads the pack container: framed objects, a sorted table of them, a manifest and a footer.

See docs/formats.md.
"""

import hashlib
import os
import struct
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from blake3 import blake3

from eve_store import limits
from eve_store.disk.durable import NewFile, name_the_full_disk, remove_abandoned, write_at
from eve_store.errors import Damage, LimitExceeded, UnsupportedFormat
from eve_store.objects.records import Link
from eve_store.packs.codec_numbers import RAW
from eve_store.packs.tables import SortedTable
from eve_store.system import Bytes, read_at, sync

MAGIC = b"EVEPACK\n"
HEADER = MAGIC + (1).to_bytes(4, "little")
FRAME = struct.Struct("<BII")  # codec, stored length, length
ROW = struct.Struct("<32sQ")  # id, offset of the frame
COUNTS = struct.Struct("<QQ")  # rows, length of the manifest
CHECKSUM_BYTES = 32
_BUFFER_BYTES = 1 << 20
_SYNC_BYTES = 16 << 20


class PackWriter:
    """Appends objects, from any number of threads, to a pack that appears whole on `publish`."""

    def __init__(self, destination: Path | NewFile) -> None:
        """Start a pack in a new file, or at a path that the user named."""
        if isinstance(destination, Path):
            remove_abandoned(destination.parent)
            destination = NewFile(destination)
        self.file = destination
        self.offsets: dict[bytes, int] = {}
        self.size = len(HEADER)
        self._buffer = bytearray(HEADER)
        self._lock = threading.Lock()
        self._failure: BaseException | None = None
        self._syncer: threading.Thread | None = None
        self._synced = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        name_the_full_disk(error, self.file.destination)
        self.close()

    def close(self) -> None:
        if self._syncer:
            self._syncer.join()
        self.file.close()

    def add(self, digest: bytes, stored: Bytes, codec: int = RAW, size: int = 0) -> None:
        with self._lock:
            if digest in self.offsets:
                return
            if len(self.offsets) >= limits.PACK_OBJECTS:
                raise LimitExceeded(f"one pack or transaction may hold {limits.PACK_OBJECTS:,} objects at most")
            self.offsets[digest] = self.size
            self._buffer += FRAME.pack(codec, len(stored), size or len(stored))
            self.size += FRAME.size
            if len(self._buffer) + len(stored) < _BUFFER_BYTES:
                self._buffer += stored
                self.size += len(stored)
                return
            self._flush()
            self._sync_behind()
            offset = self.size
            self.size += len(stored)
        self._write(stored, offset)

    def finish(self, manifest: bytes = b"") -> Path:
        """Complete the pack under its temporary name, where it can be checked."""
        if self._syncer:
            self._syncer.join()
        if self._failure:  # No caller has acted on it, and the pack has a hole.
            raise self._failure
        trailer = _trailer(self.offsets, manifest)
        self._buffer += trailer
        self.size += len(trailer)
        self._flush()
        return self.file.temporary

    def _sync_behind(self) -> None:
        """Empty the disk's own cache while we work, so that the last sync has little to wait for."""
        if self.size - self._synced >= _SYNC_BYTES and not (self._syncer and self._syncer.is_alive()):
            self._synced = self.size
            self._syncer = threading.Thread(target=self._sync)
            self._syncer.start()

    def _sync(self) -> None:
        try:
            sync(self.file.fd)
        except OSError as error:  # The system reports a failed write only once.
            self._failure = error

    def _flush(self) -> None:
        pending, self._buffer = self._buffer, bytearray()
        self._write(pending, self.size - len(pending))

    def _write(self, data: Bytes, offset: int) -> None:
        try:
            write_at(self.file.fd, data, offset)
        except BaseException as error:
            self._failure = error
            raise
        if len(data) >= _BUFFER_BYTES // 2 and hasattr(os, "posix_fadvise"):
            # This starts the write-back now, so that the disk works while we hash.
            os.posix_fadvise(self.file.fd, offset, len(data), os.POSIX_FADV_DONTNEED)


def pack_in_memory(objects: Iterable[tuple[Link, int, bytes]]) -> tuple[bytes, list[tuple[bytes, int, int]]]:
    """Build a pack from links, codecs and stored forms; return it and its spans, as `PackFile.spans` does."""
    pieces, spans, offset = [HEADER], [], len(HEADER)
    for link, codec, stored in objects:
        pieces += [FRAME.pack(codec, len(stored), link.size), stored]
        spans.append((bytes.fromhex(link.id), offset, FRAME.size + len(stored)))
        offset += FRAME.size + len(stored)
    return b"".join([*pieces, _trailer({digest: offset for digest, offset, _ in spans}, b"")]), spans


def ends_as_listed(fd: int, offsets: dict[bytes, int], body_end: int) -> bool:
    """Tell whether a store's pack held exactly these frames. Either its table or its checksum can show that."""
    expected = _trailer(offsets, b"")
    found, rows = read_at(fd, len(expected) + 1, body_end), len(offsets) * ROW.size
    if found[-CHECKSUM_BYTES:] == expected[-CHECKSUM_BYTES:]:
        return True
    return bool(rows) and len(found) <= len(expected) and found[:rows] == expected[:rows]


def _trailer(offsets: dict[bytes, int], manifest: bytes) -> bytes:
    rows = b"".join([ROW.pack(digest, offsets[digest]) for digest in sorted(offsets)])
    checked = rows + manifest + COUNTS.pack(len(offsets), len(manifest))
    return checked + blake3(HEADER + checked).digest()


class PackFile:
    """Reads a pack's table and manifest. Nothing is trusted for being listed here: objects are hashed when read."""

    def __init__(self, fd: int, name: str) -> None:
        self.name = name
        self.size = os.fstat(fd).st_size
        footer_at = self.size - COUNTS.size - CHECKSUM_BYTES
        if footer_at < len(HEADER):
            raise Damage(f"{name} is too short to be a pack")
        self._header = read_at(fd, len(HEADER), 0)
        self._footer = read_at(fd, COUNTS.size + CHECKSUM_BYTES, footer_at)
        count, manifest_bytes = COUNTS.unpack_from(self._footer)
        self.body_end = footer_at - manifest_bytes - count * ROW.size
        if self.body_end < len(HEADER):
            raise Damage(f"{name} is not a pack, or is cut short or damaged: its footer does not fit its length")
        if count > limits.PACK_OBJECTS or manifest_bytes > limits.RECORD_BYTES:
            raise LimitExceeded(
                f"{name} is past the limits of {limits.PACK_OBJECTS:,} objects "
                f"and {limits.RECORD_BYTES:,} bytes of manifest"
            )
        self.table = SortedTable.from_file(fd, self.body_end, count, ROW.size)
        self.manifest = read_at(fd, manifest_bytes, footer_at - manifest_bytes)

    def check(self) -> None:
        """Check every byte that is not in a frame."""
        checksum = blake3(self._header).update(self.table.view()).update(self.manifest)
        if checksum.update(self._footer[: COUNTS.size]).digest() != self._footer[COUNTS.size :]:
            raise Damage(f"{self.name} is damaged: its header, table or manifest fails the checksum")
        if self._header != HEADER:
            raise UnsupportedFormat(f"{self.name} is not a pack of version 1; a newer Eve may read it")

    def spans(self) -> list[tuple[bytes, int, int]]:
        """Return each object's id, and the offset and length of its frame, in the order of the file."""
        rows = sorted((offset, digest) for digest, offset in ROW.iter_unpack(self.table.view()))
        ends = [offset for offset, _ in rows[1:]] + [self.body_end]
        return [(digest, offset, end - offset) for (offset, digest), end in zip(rows, ends, strict=False)]


def read_frame(fd: int, offset: int) -> tuple[bytes, int]:
    """Return the bytes of the object framed at an offset, and the frame's length."""
    codec, stored_size, size = _read_header(fd, offset)
    return _decode(codec, read_at(fd, stored_size, offset + FRAME.size), stored_size, size), FRAME.size + stored_size


def declared_size(fd: int, offset: int) -> int:
    """Return the length of the object framed at an offset. Zero for a frame that will be refused unread."""
    try:
        return _read_header(fd, offset)[2]
    except Damage:
        return 0


def decode_frame(frame: memoryview, expected_size: int) -> bytes:
    codec, stored_size, size = _frame_header(frame[: FRAME.size])
    if size != expected_size:
        raise Damage("its frame declares another length than its link does")
    return _decode(codec, frame[FRAME.size :], stored_size, size)


def read_object(fd: int, offset: int, digest: bytes) -> bytes:
    data, _ = read_frame(fd, offset)
    if hashlib.sha256(data).digest() != digest:
        raise Damage("its bytes do not match its id")
    return data


def _read_header(fd: int, offset: int) -> tuple[int, int, int]:
    return _frame_header(read_at(fd, FRAME.size, min(offset, 1 << 62)))


def _frame_header(header: Bytes) -> tuple[int, int, int]:
    if len(header) < FRAME.size:
        raise Damage("its frame lies past the end of the pack")
    codec, stored_size, size = FRAME.unpack(header)
    if not stored_size <= size <= limits.RECORD_BYTES or (codec == RAW and stored_size != size):
        raise Damage("its frame declares an impossible length")
    return codec, stored_size, size


def _decode(codec: int, stored: Bytes, stored_size: int, size: int) -> bytes:
    if len(stored) != stored_size:
        raise Damage("its frame is cut short")
    if codec == RAW:
        return bytes(stored)
    from eve_store.packs.codecs import decompress

    return decompress(codec, stored, size)
