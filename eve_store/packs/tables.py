"""Searches sorted rows of fixed width that begin with an id, where they lie."""

import math
import mmap
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property

from eve_store.system import WINDOWS, read_at

ID_BYTES = 32
_MAP_FROM_BYTES = 1 << 20


class SortedTable:
    def __init__(self, buffer: bytes | mmap.mmap, start: int, count: int, width: int) -> None:
        self._buffer, self._start, self._width = buffer, start, width
        self._end = start + count * width
        self._stride = max(32, math.isqrt(count) // 8) * width
        self.count = count

    @classmethod
    def from_file(cls, fd: int, start: int, count: int, width: int) -> "SortedTable":
        """Read or map a table.

        A mapping costs a file descriptor, so only large tables get one. On Windows it would keep the file too.
        """
        if count * width < _MAP_FROM_BYTES or WINDOWS:
            return cls(read_at(fd, count * width, start), 0, count, width)
        return cls(mmap.mmap(fd, 0, access=mmap.ACCESS_READ), start, count, width)

    @cached_property
    def _signposts(self) -> list[bytes]:
        return [self._buffer[at : at + ID_BYTES] for at in range(self._start, self._end, self._stride)]

    def starting_with(self, prefix: bytes) -> list[bytes]:
        """Return the rows with this prefix.

        This bisects a sample of the ids, then scans the stretch between two of them. Both run in C.
        """
        after = bisect_left(self._signposts, prefix)
        low = self._start + max(after - 1, 0) * self._stride
        high = min(low + self._stride + self._width, self._end)
        at = self._buffer.find(prefix, low, high)
        while at >= 0 and (at - self._start) % self._width:
            at = self._buffer.find(prefix, at + 1, high)
        rows = []
        while 0 <= at < self._end and (row := self._buffer[at : at + self._width]).startswith(prefix):
            rows.append(row)
            at += self._width
        return rows

    def rows(self) -> Iterator[bytes]:
        return (self._buffer[at : at + self._width] for at in range(self._start, self._end, self._width))

    def view(self) -> memoryview:
        return memoryview(self._buffer)[self._start : self._end]
