"""Quantizes by GPTQ onto 2^bits evenly spaced levels a group, centred on zero.

    weight = group step * (code - (2^bits - 1) / 2)

Columns are grouped in the order in which they are taken, which the frame pays for.
"""

from typing import Annotated, cast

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
from eve_plugins.quantizers.groups import Bits, GroupSize, group_count, read_sizes, spread
from eve_plugins.quantizers.hessian import factorize
from eve_plugins.wire import SMALLEST_HALF, index_bits, rescaled, to_half

PANEL = 32  # columns that the errors before them reach in one product
CLIPS = np.geomspace(1, 0.15, 12, dtype=np.float32)  # shares of a group's largest weight that its grid may span
STRETCHES = np.float32(1.1) ** np.arange(-2, 4, dtype=np.float32)  # multiples of a fitted step that are tried
SIZE_POWER = 2.5  # of a column's mean squared weight in its priority; chosen on held-out text, among 0 to 6


class ScalarOptions(Options, frozen=True):
    bits: Bits = 2
    group_size: GroupSize = 128
    damping: Annotated[float, Meta(gt=0)] = 0.1
    """Added to the moment's diagonal: this share of each entry, and of their median. Never raised silently."""


class Scalar(Quantizer[ScalarOptions], Rescalable):
    """GPTQ error feedback onto 2^bits levels a group, their spacing fitted to the data."""

    name = "scalar"
    options = ScalarOptions
    needs = ("second_moment",)

    def encode(self, weight: Array, statistics: Statistics, options: ScalarOptions) -> bytes:
        rows, columns = weight.shape
        size = min(options.group_size, columns)
        hessian = statistics["second_moment"]
        order = _column_order(weight, hessian.diagonal(), options.damping)
        ordered = hessian[order].take(order, axis=1)
        steps, codes = _gptq(weight.T[order], ordered, options.damping, options.bits, size)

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
    """Read the rows, the bits, the group's size, and each column's place in the frame's order."""
    rows, columns, bits, size = read_sizes(reader)
    order = reader.codes(index_bits(columns), columns)
    place = np.argsort(order)
    if not np.array_equal(order[place], np.arange(columns)):
        raise FrameError("the frame's column order is not a permutation")
    return rows, bits, size, place


def _column_order(weight: Array, hessian_diagonal: Array, damping: float) -> Array:
    """Order the columns as GPTQ's act-order does, but by small weights as well as by a large Hessian diagonal.

    Errors then move onto coarser grids that matter less, and a group has weights of like size, which one step suits.
    """
    squares, tiny = np.square(weight, dtype=np.float64), np.finfo(np.float32).tiny
    sizes = 1 / (squares.mean(axis=1) + tiny) @ squares / len(weight)
    return np.argsort(
        -(hessian_diagonal + damping * np.median(hessian_diagonal)) / (sizes + tiny) ** SIZE_POWER, kind="stable"
    )


def _centre(bits: int) -> np.float32:
    return np.float32((2**bits - 1) / 2)


def _nearest_levels(values: Array, steps: Array, bits: int) -> Array:
    """Return the half-integer multiple of its step that is nearest to each value."""
    levels: Array = np.floor(values / np.maximum(steps, SMALLEST_HALF))
    levels += 0.5
    top = _centre(bits)
    np.minimum(levels, top, out=levels)  # np.clip takes longer to call than these two take to run
    return np.maximum(levels, -top, out=levels)


def _fit_steps(group: Array, importance: Array, bits: int) -> Array:
    """Find, for each row of the weight, the step with the least weighted rounding error. `group` is [size, out]."""
    candidates = CLIPS[:, None] * (np.abs(group).max(axis=0) / _centre(bits))
    errors = [importance @ np.square(group - step * _nearest_levels(group, step, bits)) for step in candidates]
    best = np.take_along_axis(candidates, np.argmin(errors, axis=0)[None], axis=0)[0]
    # One least-squares step closes the gap between candidates, and is the exact answer at one bit.
    levels = _nearest_levels(group, best, bits)
    steps: Array = (importance @ (group * levels)) / (importance @ np.square(levels))
    return steps


def _gptq(weight: Array, hessian: Array, damping: float, bits: int, size: int) -> tuple[Array, Array]:
    """Quantize `weight` [in, out] by GPTQ, and return the steps [groups, out] and the codes [in, out].

    Feedback within a group moves its weights after its step is fitted. So several steps are carried through it,
    already rounded to FP16, and each row keeps the one that ends with the least loss.
    """
    from scipy.linalg import lapack

    unit, pivots, _ = factorize(hessian, damping, "damping")
    # [i, j]: the share of input i's error that input j takes over
    feedback = lapack.strtri(cast(Array, unit).T, lower=True, unitdiag=True, overwrite_c=True)[0].T
    importance, rows = np.square(pivots), np.arange(weight.shape[1])
    steps, codes, errors = [], np.empty(weight.shape, np.uint8), np.empty_like(weight)
    for first in range(0, len(weight), size):
        members = slice(first, first + size)
        group = weight[members] - feedback[:first, members].T @ errors[:first]
        tried = to_half(STRETCHES[:, None] * _fit_steps(group, importance[members], bits)).astype(np.float32)
        levels, residuals = _round_columns(np.tile(group, len(tried)), tried.ravel(), feedback[members, members], bits)
        best = (importance[members] @ np.square(residuals)).reshape(tried.shape).argmin(axis=0) * len(rows) + rows
        steps.append(tried.ravel()[best])
        codes[members], errors[members] = levels[:, best] + _centre(bits), residuals[:, best]
    return np.array(steps), codes


def _round_columns(pending: Array, steps: Array, feedback: Array, bits: int) -> tuple[Array, Array]:
    """Round `pending` [size, n] an input at a time, and return the levels and the errors, which overwrite it."""
    levels = np.empty_like(pending)
    for first in range(0, len(pending), PANEL):
        panel = slice(first, first + PANEL)
        pending[panel] -= feedback[:first, panel].T @ pending[:first]
        for column in range(len(pending))[panel]:
            pending[column] -= feedback[first:column, column] @ pending[first:column]
            levels[column] = _nearest_levels(pending[column], steps, bits)
            pending[column] -= steps * levels[column]
    return levels, pending


@hookimpl
def eve_quantizers() -> list[Scalar]:
    return [Scalar()]
