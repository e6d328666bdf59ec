"""Writes and reads the entropy family's frame."""

from typing import NamedTuple

import numpy as np

from eve_plugins import Array, FrameError, FrameReader, FrameWriter, PluginError
from eve_plugins.quantizers.entropy import trellis
from eve_plugins.quantizers.entropy.stream import TOKENS, read_queues, write_queues

MANTISSAS = (1.0, 1.1875, 1.4375, 1.6875)  # near the fourth roots of two, and exact in FP32
UNIT_RUNG = 320  # the rung of a step of one
TOP_RUNG = 639
TOP_CLASS = 127
MAX_LEVEL = 2 ** (TOKENS // 4 + 2) - 1


class QuantizedWeight(NamedTuple):
    row_steps: Array
    column_rungs: Array
    row_classes: Array
    column_classes: Array
    """A cell's class, which chooses its tables, is its row's plus its column's."""
    levels: Array

    def weight(self) -> Array:
        weight: Array = self.levels.astype(np.float32) * self.row_steps[:, None] * column_steps(self.column_rungs)
        return weight


def nearest_rungs(octaves: Array) -> Array:
    """Return the nearest rung, a quarter of an octave, to each step given as a base-2 logarithm."""
    rungs: Array = (np.rint(4 * octaves) + UNIT_RUNG).clip(0, TOP_RUNG).astype(np.int32)
    return rungs


def column_steps(rungs: Array) -> Array:
    steps: Array = np.ldexp(np.array(MANTISSAS, np.float32)[rungs & 3], (rungs - UNIT_RUNG) >> 2)
    return steps


def write_frame(quantized: QuantizedWeight) -> bytes:
    if np.abs(quantized.levels).max() > MAX_LEVEL:
        raise PluginError("error feedback grew past what a frame can hold; raise `damping`")
    order, classes = _path(quantized.row_classes, quantized.column_classes)
    levels = quantized.levels.ravel()[order]
    queues = 2 * classes.astype(np.uint16) + (levels & 1).astype(np.uint16)
    bounds = np.cumsum([0, *np.bincount(queues, minlength=2 * int(classes.max()) + 2)])

    writer = FrameWriter()
    writer.integers(*quantized.levels.shape)
    writer.halves(quantized.row_steps)
    for values in (quantized.column_rungs, quantized.row_classes, quantized.column_classes):
        lowest, bits = values.min(), int(np.ptp(values)).bit_length()
        writer.counts([lowest, bits])
        writer.codes(values - lowest, bits)
    write_queues(writer, levels[np.argsort(queues, kind="stable")], bounds)
    return writer.finish()


def read_frame(frame: bytes) -> QuantizedWeight:
    reader = FrameReader(frame)
    rows, columns = reader.shape()
    row_steps, rungs = reader.halves(rows), _read_span(reader, columns, TOP_RUNG)
    row_classes, column_classes = (_read_span(reader, count, TOP_CLASS).astype(np.uint8) for count in (rows, columns))
    queued, bounds = read_queues(reader, 2 * (int(row_classes.max()) + int(column_classes.max()) + 1), rows * columns)
    reader.finish()

    order, classes = _path(row_classes, column_classes)
    followed = trellis.follow(classes, queued, bounds, trellis.transitions())
    if len(followed) < len(order):
        raise FrameError("the frame's levels do not lie on a path of the trellis")
    levels = np.empty(rows * columns, np.int32)
    levels[order] = followed
    return QuantizedWeight(row_steps, rungs, row_classes, column_classes, levels.reshape(rows, columns))


def _path(row_classes: Array, column_classes: Array) -> tuple[Array, Array]:
    order = trellis.scan_order(len(row_classes), len(column_classes))
    return order, (row_classes[:, None] + column_classes).ravel()[order]


def _read_span(reader: FrameReader, count: int, top: int) -> Array:
    lowest, bits = reader.counts(2)
    if lowest > top or bits > top.bit_length():
        raise FrameError(f"the frame's steps or classes start at {lowest} and take {bits} bits, which is out of range")
    values = reader.codes(bits, count).astype(np.int32)
    if values.min() or int(values.max()).bit_length() != bits or values.max() + lowest > top:
        raise FrameError("the frame's steps or classes do not fill their stated range")
    return values + lowest
