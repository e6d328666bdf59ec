"""Reads and writes index files, which say in which pack each object lies.

They only save time: the packs can rebuild them.
"""

import heapq
import os
import struct
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path

from blake3 import blake3

from eve_store.disk.durable import NewFile, closing_fd, write_at
from eve_store.errors import Damage
from eve_store.packs.packfile import CHECKSUM_BYTES, ROW, PackFile
from eve_store.packs.tables import SortedTable
from eve_store.system import READ, read_at

HEADER = b"EVEINDX\n" + (1).to_bytes(4, "little")
PACK_NAME_BYTES = 16
INDEX_ROW = struct.Struct(ROW.format + f"{PACK_NAME_BYTES}s")
_COUNTS = struct.Struct("<QQ")  # rows, packs


class PackIndex:
    """Uses a pack's own table as an index."""

    def __init__(self, name: str, pack: PackFile) -> None:
        self.table = pack.table
        self.check = pack.check
        self._name = bytes.fromhex(name)

    def packs(self) -> list[bytes]:
        return [self._name]

    def rows(self) -> Iterator[bytes]:
        return (row + self._name for row in self.table.rows())

    def locations(self) -> Iterator[tuple[bytes, str, int]]:
        name = self._name.hex()
        return ((digest, name, offset) for digest, offset in ROW.iter_unpack(self.table.view()))

    def starting_with(self, prefix: bytes) -> list[bytes]:
        return [row + self._name for row in self.table.starting_with(prefix)]


class MergedIndex:
    """Reads an index file, which holds the tables of many packs as one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with closing_fd(os.open(path, READ)) as fd:
            footer_at = os.fstat(fd).st_size - _COUNTS.size - CHECKSUM_BYTES
            if footer_at < len(HEADER) or read_at(fd, len(HEADER), 0) != HEADER:
                raise Damage(f"the index {path} has a damaged header")
            self._footer = read_at(fd, _COUNTS.size + CHECKSUM_BYTES, footer_at)
            rows, packs = _COUNTS.unpack_from(self._footer)
            names_at = len(HEADER) + rows * INDEX_ROW.size
            if names_at + packs * PACK_NAME_BYTES != footer_at:
                raise Damage(f"the index {path} has a damaged footer")
            self.table = SortedTable.from_file(fd, len(HEADER), rows, INDEX_ROW.size)
            self._names = SortedTable.from_file(fd, names_at, packs, PACK_NAME_BYTES)
        self.rows = self.table.rows
        self.starting_with = self.table.starting_with

    def packs(self) -> list[bytes]:
        return list(self._names.rows())

    def locations(self) -> Iterator[tuple[bytes, str, int]]:
        return ((digest, pack.hex(), offset) for digest, offset, pack in INDEX_ROW.iter_unpack(self.table.view()))

    def check(self) -> None:
        checksum = blake3(HEADER).update(self.table.view()).update(self._names.view())
        if checksum.update(self._footer[: _COUNTS.size]).digest() != self._footer[_COUNTS.size :]:
            raise Damage(f"the index {self._path} fails its checksum")


IndexFile = PackIndex | MergedIndex


def write_merged(path: Path, sources: Iterable[IndexFile], grant: int) -> None:
    """Merge indexes into one file, streaming the rows so that memory does not grow with the store."""
    sources = list(sources)
    names = sorted({name for source in sources for name in source.packs()})
    rows = (row for row, _ in groupby(heapq.merge(*(source.rows() for source in sources))))
    checksum = blake3(HEADER)
    with NewFile(path, grant) as file:
        write_at(file.fd, HEADER, 0)
        size = len(HEADER)
        while batch := b"".join(islice(rows, 1 << 14)):
            write_at(file.fd, batch, size)
            checksum.update(batch)
            size += len(batch)
        trailer = b"".join(names) + _COUNTS.pack((size - len(HEADER)) // INDEX_ROW.size, len(names))
        write_at(file.fd, trailer + checksum.update(trailer).digest(), size)
        file.publish()
