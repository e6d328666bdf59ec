"""Decides where content is cut into blobs."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

import msgspec

from eve_store import limits
from eve_store.errors import InvalidInput
from eve_store.objects.kinds import check_size
from eve_store.system import Bytes


class ByteRange(NamedTuple):
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


class _SafetensorsEntry(msgspec.Struct):
    data_offsets: tuple[int, int] = (0, 0)  # absent from the metadata entry


def cut(size: int, cuts: Iterable[int] = ()) -> list[ByteRange]:
    """Cut a length into ranges that end at each given offset, and 4 MiB after each start."""
    check_size(size)
    edges = sorted({0, size, *cuts})
    if edges[0] < 0 or edges[-1] > size:
        raise InvalidInput(f"cuts must lie between 0 and the length, {size}")
    step = limits.BLOB_BYTES
    return [ByteRange(at, min(at + step, stop)) for start, stop in pairwise(edges) for at in range(start, stop, step)]


def safetensors_cuts(read: Callable[[int, int], Bytes], size: int) -> list[int]:
    """Return the tensor boundaries of a safetensors file. Anything else, whatever its name, has none."""
    if size < 10:
        return []
    start = bytes(read(0, 9))
    data_at = 8 + int.from_bytes(start[:8], "little")
    if start[8:] != b"{" or data_at > min(size, limits.RECORD_BYTES // 4):
        return []
    try:
        header = msgspec.json.decode(read(8, data_at), type=dict[str, _SafetensorsEntry | None])
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        return []
    cuts = [data_at + offset for entry in header.values() if entry for offset in entry.data_offsets]
    return cuts if all(data_at <= offset <= size for offset in cuts) else []
