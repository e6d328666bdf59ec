"""Writing and strictly reading the fields that frames are made of. Everything is little-endian."""

import math

import numpy as np

from eve_plugins.contracts import Array, Shape
from eve_plugins.errors import FrameError, PluginError


def to_half(values: Array) -> Array:
    """Round to FP16, refusing what would become infinite."""
    with np.errstate(over="ignore"):
        half = np.asarray(values).astype("<f2")
    if not np.isfinite(half).all():
        raise PluginError(f"a value of magnitude {np.abs(values).max():g} does not fit FP16")
    return half


def index_bits(count: int) -> int:
    """The bits needed for an index below `count`."""
    return (count - 1).bit_length()


class FrameWriter:
    """Builds a frame. Each method has a counterpart in FrameReader."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def integers(self, *values: int) -> None:
        """Unsigned, 32 bits each."""
        self._parts.append(np.array(values, "<u4").tobytes())

    def halves(self, values: Array) -> None:
        self._parts.append(to_half(values).tobytes())

    def codes(self, values: Array, bits: int) -> None:
        """Unsigned integers as bit planes, lowest first, each padded with zeros to a whole byte."""
        flat = np.ravel(values)
        self._parts += [np.packbits((flat >> plane) & 1, bitorder="little").tobytes() for plane in range(bits)]

    def finish(self) -> bytes:
        return b"".join(self._parts)


class FrameReader:
    """Takes a frame apart. No field is allocated before its bytes are known to be there."""

    def __init__(self, frame: bytes) -> None:
        self._rest = memoryview(frame)

    def integers(self, count: int) -> list[int]:
        return [int(value) for value in np.frombuffer(self._take(4 * count), "<u4")]

    def shape(self) -> Shape:
        """Two integers, neither zero."""
        rows, columns = self.integers(2)
        if not rows or not columns:
            raise FrameError(f"the frame's shape, {rows} x {columns}, is empty")
        return rows, columns

    def halves(self, *shape: int) -> Array:
        """FP16 values, widened exactly to FP32."""
        values = np.frombuffer(self._take(2 * math.prod(shape)), "<f2").reshape(shape)
        if not np.isfinite(values).all():
            raise FrameError("the frame holds a non-finite value")
        return values.astype(np.float32)

    def codes(self, bits: int, *shape: int) -> Array:
        count = math.prod(shape)
        plane_bytes = (count + 7) // 8
        planes = np.frombuffer(self._take(bits * plane_bytes), np.uint8).reshape(bits, plane_bytes)
        values = np.zeros(count, np.uint8 if bits <= 8 else np.uint32)
        for plane, packed in enumerate(planes):
            unpacked = np.unpackbits(packed, bitorder="little")
            if unpacked[count:].any():
                raise FrameError("the frame's padding is not zero")
            values |= unpacked[:count].astype(values.dtype, copy=False) << plane
        return values.reshape(shape)

    def finish(self) -> None:
        if self._rest:
            raise FrameError(f"the frame has {len(self._rest)} trailing bytes")

    def _take(self, size: int) -> memoryview:
        if size > len(self._rest):
            raise FrameError(f"the frame is truncated: a field needs {size} bytes and {len(self._rest)} are left")
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken
