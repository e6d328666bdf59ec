"""Rounds to the nearest of 2^bits levels between each group's extremes. It uses no data.

weight = group scale * (code - group zero)
"""

import numpy as np

from eve_plugins import (
    Array,
    FrameReader,
    FrameWriter,
    Grid,
    Gridded,
    Options,
    Quantizer,
    Rescalable,
    Statistics,
    hookimpl,
)
from eve_plugins.quantizers.groups import Bits, GroupSize, group_count, read_sizes, spread
from eve_plugins.wire import SMALLEST_HALF, rescaled, to_half


class RtnOptions(Options, frozen=True):
    bits: Bits = 4
    group_size: GroupSize = 128


class Rtn(Quantizer[RtnOptions], Rescalable, Gridded):
    """Round to nearest on a min-max integer grid: the baseline that uses no data."""

    name = "rtn"
    options = RtnOptions

    def encode(self, weight: Array, statistics: Statistics, options: RtnOptions) -> bytes:
        rows, columns = weight.shape
        size, top = min(options.group_size, columns), 2**options.bits - 1
        starts = np.arange(0, columns, size)
        low = np.minimum(np.minimum.reduceat(weight, starts, axis=1), 0)
        high = np.maximum(np.maximum.reduceat(weight, starts, axis=1), 0)
        # Rounded up, since a smaller scale would clip the extremes: by a third, among FP16's smallest values.
        nearest = to_half((high - low) / top)
        scales = np.where(nearest < (high - low) / top, np.nextafter(nearest, np.float16("inf")), nearest)
        scales = np.maximum(scales, SMALLEST_HALF)
        zeros = np.clip(np.rint(-low / scales), 0, top)
        codes = np.clip(np.rint(weight / spread(scales, size, columns)) + spread(zeros, size, columns), 0, top)

        writer = FrameWriter()
        writer.integers(rows, columns, options.bits, size)
        writer.halves(scales)
        writer.codes(zeros.astype(np.uint8), options.bits)
        writer.codes(codes.astype(np.uint8), options.bits)
        return writer.finish()

    def grid(self, frame: bytes) -> Grid:
        reader = FrameReader(frame)
        rows, columns, bits, size = read_sizes(reader)
        scales = reader.halves(rows, group_count(columns, size))
        zeros, codes = reader.codes(bits, *scales.shape), reader.codes(bits, rows, columns)
        reader.finish()
        return Grid(bits=bits, group_size=size, codes=codes, zeros=zeros, scales=scales)

    def decode(self, frame: bytes) -> Array:
        grid = self.grid(frame)
        scales, zeros = (spread(it, grid.group_size, grid.codes.shape[1]) for it in (grid.scales, grid.zeros))
        weight: Array = scales * (grid.codes.astype(np.float32) - zeros)
        return weight

    def scale_groups(self, frame: bytes) -> Array:
        _, columns, _, size = read_sizes(FrameReader(frame))
        return np.arange(columns) // size

    def rescale(self, frame: bytes, gains: Array) -> bytes:
        reader = FrameReader(frame)
        read_sizes(reader)
        return rescaled(frame, reader.offset, gains)


@hookimpl
def eve_quantizers() -> list[Rtn]:
    return [Rtn()]
