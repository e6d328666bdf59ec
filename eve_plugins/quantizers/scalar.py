"""GPTQ error feedback onto 2^bits evenly spaced levels a group, centred on zero.

    weight = group step * (code - (2^bits - 1) / 2)

Columns are taken in order of falling curvature and grouped in that order, which the frame pays for.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from eve_plugins import (
    Array,
    FrameError,
    FrameReader,
    FrameWriter,
    Options,
    Quantizer,
    Rescalable,
    Statistics,
    hookimpl,
)
from eve_plugins.quantizers.curvature import damped, inverse_factor
from eve_plugins.quantizers.groups import GroupSize, group_count, spread
from eve_plugins.wire import SMALLEST_HALF, index_bits, rescaled, to_half

MAX_BITS = 8
PANEL = 128  # columns whose errors reach the rest of the matrix in one product
CLIPS = np.geomspace(1, 0.15, 12, dtype=np.float32)  # shares of a group's largest weight that its grid may span


class ScalarOptions(Options, frozen=True):
    bits: Annotated[int, Meta(ge=1, le=MAX_BITS)] = 2
    group_size: GroupSize = 128
    damping: Annotated[float, Meta(gt=0)] = 0.1
    """Added to the second moment's diagonal, as a share of its mean. It is never raised silently."""


class Scalar(Quantizer[ScalarOptions], Rescalable):
    """GPTQ error feedback onto 2^bits levels a group, their spacing fitted to the data."""

    name = "scalar"
    options = ScalarOptions
    needs = ("second_moment",)

    def encode(self, weight: Array, statistics: Statistics, options: ScalarOptions) -> bytes:
        rows, columns = weight.shape
        size = min(options.group_size, columns)
        moment = statistics["second_moment"]
        order = np.argsort(-moment.diagonal(), kind="stable")
        factor = inverse_factor(damped(moment[np.ix_(order, order)], options.damping))
        steps, codes = _feed_errors(weight.T[order], factor, options.bits, size)

        writer = FrameWriter()
        writer.integers(rows, columns, options.bits, size)
        writer.codes(order, index_bits(columns))
        writer.halves(steps.T)
        writer.codes(codes.T, options.bits)
        return writer.finish()

    def decode(self, frame: bytes) -> Array:
        reader = FrameReader(frame)
        rows, bits, size, place = _read_layout(reader)
        columns = len(place)
        steps = reader.halves(rows, group_count(columns, size))
        levels = reader.codes(bits, rows, columns) - _centre(bits)
        reader.finish()
        return np.take(spread(steps, size, columns) * levels, place, axis=1)

    def scale_groups(self, frame: bytes) -> Array:
        _, _, size, place = _read_layout(FrameReader(frame))
        return place // size

    def rescale(self, frame: bytes, gains: Array) -> bytes:
        reader = FrameReader(frame)
        _read_layout(reader)
        return rescaled(frame, reader.offset, gains)


def _read_layout(reader: FrameReader) -> tuple[int, int, int, Array]:
    """The rows, the bits, the group's size, and each column's place in the frame's order."""
    rows, columns = reader.shape()
    bits, size = reader.integers(2)
    if not 1 <= bits <= MAX_BITS:
        raise FrameError(f"a scalar frame has 1 to {MAX_BITS} bits, not {bits}")
    order = reader.codes(index_bits(columns), columns)
    place = np.argsort(order)
    if not np.array_equal(order[place], np.arange(columns)):
        raise FrameError("the frame's column order is not a permutation")
    return rows, bits, size, place


def _centre(bits: int) -> np.float32:
    return np.float32((2**bits - 1) / 2)


def _nearest_levels(values: Array, steps: Array, bits: int) -> Array:
    """The half-integer multiple of its step that is nearest to each value."""
    levels: Array = np.floor(values / np.maximum(steps, SMALLEST_HALF))
    levels += 0.5
    top = _centre(bits)
    np.minimum(levels, top, out=levels)  # np.clip takes longer to call than these two take to run
    return np.maximum(levels, -top, out=levels)


def _fit_steps(group: Array, importance: Array, bits: int) -> Array:
    """For each row of the weight, the FP16 step with the least weighted rounding error. `group` is [size, out]."""
    candidates = CLIPS[:, None] * (np.abs(group).max(axis=0) / _centre(bits))
    errors = [importance @ np.square(group - step * _nearest_levels(group, step, bits)) for step in candidates]
    best = np.take_along_axis(candidates, np.argmin(errors, axis=0)[None], axis=0)[0]
    # One least-squares step closes the gap between candidates, and is the exact answer at one bit.
    levels = _nearest_levels(group, best, bits)
    return to_half((importance @ (group * levels)) / (importance @ np.square(levels))).astype(np.float32)


def _feed_errors(pending: Array, factor: Array, bits: int, size: int) -> tuple[Array, Array]:
    """Round `pending` [in, out] one input at a time, moving each error onto the inputs still to come.

    Returns the steps [groups, out] and the codes [in, out]. Steps are rounded to FP16 before codes are chosen.
    """
    columns, rows = pending.shape
    steps = np.empty((group_count(columns, size), rows), np.float32)
    codes = np.empty((columns, rows), np.uint8)
    pivots = factor.diagonal()
    span = size * max(1, PANEL // size)  # whole groups, so that a group's weights are current when it is fitted
    for first in range(0, columns, span):
        last = min(first + span, columns)
        errors = np.empty((last - first, rows), np.float32)
        for column in range(first, last):
            done = errors[: column - first]
            if column % size == 0:
                members = slice(column, min(column + size, columns))
                group = pending[members] - factor[first:column, members].T @ done
                step = steps[column // size] = _fit_steps(group, pivots[members] ** -2, bits)
            target = pending[column] - factor[first:column, column] @ done
            levels = _nearest_levels(target, step, bits)
            codes[column] = levels + _centre(bits)
            errors[column - first] = (target - step * levels) / pivots[column]
        pending[last:] -= factor[first:last, last:].T @ errors
    return steps, codes


@hookimpl
def eve_quantizers() -> list[Scalar]:
    return [Scalar()]
