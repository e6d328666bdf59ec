"""Quantizes to a binary trunk whose costliest groups fork into four levels.

weight = row scale * sign  +  flag * group scale * second sign
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from eve_plugins import Array, FrameReader, FrameWriter, Options, Quantizer, Rescalable, Statistics, hookimpl
from eve_plugins.quantizers.binary import read_signs, write_signs
from eve_plugins.quantizers.groups import GroupSize, group_count, group_sums, spread
from eve_plugins.wire import rescaled, to_half

SCALE_BITS = 16


class HybridForkOptions(Options, frozen=True):
    group_size: GroupSize = 128
    fork_fraction: Annotated[float, Meta(ge=0, le=1)] = 0.05
    """The budget for forks, as a share of what forking every group would cost."""


class HybridFork(Quantizer[HybridForkOptions], Rescalable):
    """A binary trunk, with a second sign plane on the groups where it pays most."""

    name = "hybrid-fork"
    options = HybridForkOptions
    needs = ("second_moment",)

    def encode(self, weight: Array, statistics: Statistics, options: HybridForkOptions) -> bytes:
        rows, columns = weight.shape
        size = min(options.group_size, columns)
        trunk = to_half(np.abs(weight).mean(axis=1, dtype=np.float64, keepdims=True)).astype(np.float32)
        residual = weight - np.where(weight >= 0, trunk, -trunk)

        # A fork of scale b removes 2 b sum(h |r|) - b^2 sum(h) of the Hessian-weighted squared error.
        hessian_diagonal = statistics["second_moment"].diagonal()
        mass, pull = group_sums(hessian_diagonal, size), group_sums(hessian_diagonal * np.abs(residual), size)
        scales = to_half(np.divide(pull, mass, out=np.zeros_like(pull), where=mass > 0)).astype(np.float64)
        removed = 2 * scales * pull - scales**2 * mass
        cost = np.broadcast_to(group_sums(np.ones(columns), size) + SCALE_BITS, removed.shape)
        flags = _best_within(removed, cost, options.fork_fraction * cost.sum())

        writer = FrameWriter()
        writer.integers(rows, columns, size)
        writer.halves(trunk)
        write_signs(writer, weight)
        writer.codes(flags.view(np.uint8), 1)
        writer.halves(scales[flags])
        write_signs(writer, residual[spread(flags, size, columns)])
        return writer.finish()

    def decode(self, frame: bytes) -> Array:
        reader = FrameReader(frame)
        rows, columns = reader.shape()
        (size,) = reader.integers(1)
        weight: Array = reader.halves(rows, 1) * read_signs(reader, rows, columns)
        flags = reader.codes(1, rows, group_count(columns, size)).view(bool)
        scales = np.zeros(flags.shape, np.float32)
        scales[flags] = reader.halves(int(flags.sum()))
        forked = spread(flags, size, columns)
        weight[forked] += spread(scales, size, columns)[forked] * read_signs(reader, int(forked.sum()))
        reader.finish()
        return weight

    def scale_groups(self, frame: bytes) -> Array:
        return np.zeros(FrameReader(frame).shape()[1], np.int64)

    def rescale(self, frame: bytes, gains: Array) -> bytes:
        """A row's gain goes to its trunk and to each of its forks."""
        reader = FrameReader(frame)
        rows, columns = reader.shape()
        (size,) = reader.integers(1)
        trunk = reader.offset
        reader.halves(rows)
        reader.codes(1, rows, columns)
        flags = reader.codes(1, rows, group_count(columns, size)).view(bool)
        return rescaled(rescaled(frame, trunk, gains), reader.offset, np.broadcast_to(gains, flags.shape)[flags])


def _best_within(gain: Array, cost: Array, budget: float) -> Array:
    """Flag the entries of highest gain for their cost, until the budget is spent."""
    order = np.argsort(-(gain / cost), axis=None, kind="stable")
    flags = np.zeros(gain.size, bool)
    flags[order[np.cumsum(cost.ravel()[order]) <= budget]] = True
    return flags.reshape(gain.shape) & (gain > 0)


@hookimpl
def eve_quantizers() -> list[HybridFork]:
    return [HybridFork()]
