"""Writing and strictly reading the fields that frames are made of. Everything is little-endian."""

import math
from collections.abc import Iterable

import numpy as np

from eve_plugins.contracts import Array, Shape
from eve_plugins.errors import FrameError, PluginError

SMALLEST_HALF = np.float32(2.0**-24)
MAX_WEIGHTS = 2**30  # a frame can be far smaller than what it decodes to, so its length bounds nothing


def to_half(values: Array) -> Array:
    """Round to FP16, refusing what would become infinite."""
    with np.errstate(over="ignore"):
        half = np.asarray(values).astype("<f2")
    if not np.isfinite(half).all():
        raise PluginError(f"a value of magnitude {np.abs(values).max():g} does not fit FP16")
    return half


def index_bits(count: int) -> int:
    """Count the bits needed for an index below `count`."""
    return (count - 1).bit_length()


def rescaled(frame: bytes, offset: int, gains: Array) -> bytes:
    """Return the frame with the FP16 values that start at `offset` multiplied by `gains`."""
    scales = np.frombuffer(frame, "<f2", gains.size, offset).astype(np.float32)
    return frame[:offset] + to_half(scales * gains.ravel()).tobytes() + frame[offset + 2 * gains.size :]


class FrameWriter:
    """Builds a frame. Each method has a counterpart in FrameReader."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def integers(self, *values: int) -> None:
        """Write unsigned integers of 32 bits each."""
        self._parts.append(np.array(values, "<u4").tobytes())

    def counts(self, values: Iterable[int]) -> None:
        """Write unsigned integers below 2^35, seven bits a byte, lowest first; a top bit says that a byte follows."""
        packed = bytearray()
        for value in map(int, values):
            while value >= 0x80:
                packed.append(value & 0x7F | 0x80)
                value >>= 7
            packed.append(value)
        self._parts.append(bytes(packed))

    def words(self, values: Array) -> None:
        """Write an array of unsigned 32-bit integers."""
        self._parts.append(values.astype("<u4").tobytes())

    def halves(self, values: Array) -> None:
        self._parts.append(to_half(values).tobytes())

    def codes(self, values: Array, bits: int) -> None:
        """Write unsigned integers as bit planes, lowest first, each padded with zeros to a whole byte."""
        flat = np.ravel(values)
        self._parts += [np.packbits((flat >> plane) & 1, bitorder="little").tobytes() for plane in range(bits)]

    def finish(self) -> bytes:
        return b"".join(self._parts)


class FrameReader:
    """Takes a frame apart. No field is allocated before its bytes are known to be there."""

    def __init__(self, frame: bytes) -> None:
        self._rest = memoryview(frame)
        self.offset = 0
        """The next field starts here."""

    def integers(self, count: int) -> list[int]:
        return [int(value) for value in np.frombuffer(self._take(4 * count), "<u4")]

    def counts(self, count: int) -> list[int]:
        return [self._count() for _ in range(count)]

    def words(self, count: int) -> Array:
        return np.frombuffer(self._take(4 * count), "<u4").astype(np.uint32)

    def shape(self) -> Shape:
        """Read two integers, neither zero, whose product is at most MAX_WEIGHTS."""
        rows, columns = self.integers(2)
        if not rows or not columns:
            raise FrameError(f"the frame's shape, {rows} x {columns}, is empty")
        if rows * columns > MAX_WEIGHTS:
            raise FrameError(f"the frame's shape, {rows} x {columns}, is over the limit of 2^30 weights")
        return rows, columns

    def halves(self, *shape: int) -> Array:
        """Read FP16 values, widened exactly to FP32."""
        values = np.frombuffer(self._take(2 * math.prod(shape)), "<f2").reshape(shape)
        if not np.isfinite(values).all():
            raise FrameError("the frame holds a non-finite value")
        return values.astype(np.float32)

    def codes(self, bits: int, *shape: int) -> Array:
        count = math.prod(shape)
        plane_bytes = (count + 7) // 8
        planes = np.frombuffer(self._take(bits * plane_bytes), np.uint8).reshape(bits, plane_bytes)
        values: Array = np.zeros(count, np.uint8 if bits <= 8 else np.uint32)
        for plane, packed in enumerate(planes):
            unpacked = np.unpackbits(packed, bitorder="little")
            if unpacked[count:].any():
                raise FrameError("the frame's padding is not zero")
            values |= unpacked[:count].astype(values.dtype, copy=False) << plane
        return values.reshape(shape)

    def finish(self) -> None:
        if self._rest:
            raise FrameError(f"the frame has {len(self._rest)} trailing bytes")

    def _count(self) -> int:
        value = 0
        for shift in range(0, 35, 7):
            byte = self._take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80 and (byte or not shift):
                return value
            if not byte:
                break
        raise FrameError("the frame holds a count that is too long or padded with zeros")

    def _take(self, size: int) -> memoryview:
        if size > len(self._rest):
            raise FrameError(f"the frame is truncated: a field needs {size} bytes and {len(self._rest)} are left")
        taken, self._rest = self._rest[:size], self._rest[size:]
        self.offset += size
        return taken
