"""Corrects a weight by the product of two thin FP16 factors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import numpy as np
from msgspec import Meta

from eve_plugins import (
    Array,
    Correction,
    FrameReader,
    FrameWriter,
    Parameter,
    PluginError,
    Repair,
    Shape,
    Statistics,
    hookimpl,
)
from eve_plugins.repairs import reserve

if TYPE_CHECKING:
    from torch import Tensor

ROWS_IN_CACHE = 32


class LowRankOptions(reserve.ReserveOptions, frozen=True):
    rank: Annotated[int, Meta(ge=1)] = 3


class LowRank(Repair[LowRankOptions]):
    """An FP16 low-rank correction, and a bias."""

    name = "low-rank"
    options = LowRankOptions
    needs = ("second_moment",)

    def check(self, shape: Shape, options: LowRankOptions) -> None:
        if options.rank > min(shape):
            raise PluginError(f"rank = {options.rank} is more than a {shape[0]} x {shape[1]} projection has")

    def initialize(
        self, error: Array, statistics: Statistics, options: LowRankOptions, rng: np.random.Generator
    ) -> Mapping[str, Parameter]:
        # The right factor starts on the leading components of the output error, each of unit size.
        # The left starts at zero, so epoch zero is the bare base.
        hessian = statistics["second_moment"]
        energy, directions = np.linalg.eigh((error @ hessian @ error.T).astype(np.float64))
        energy, directions = energy[::-1][: options.rank], directions[:, ::-1][:, : options.rank]
        right = directions.T @ error / np.sqrt(np.maximum(energy, 1e-4 * energy[0] or 1.0))[:, None]
        size = reserve.output_error(error, hessian)
        return {
            "left": Parameter(np.zeros((len(error), options.rank), np.float32), size[:, None] / options.rank**0.5),
            "right": Parameter(right.astype(np.float32), 1 / (reserve.input_size(hessian) * len(hessian) ** 0.5)),
            **reserve.bias_parameter(size, options),
        }

    def effect(self, inputs: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        return reserve.add_bias(inputs @ parameters["right"].T @ parameters["left"].T, parameters)

    def encode(self, parameters: Mapping[str, Array]) -> bytes:
        left, right = parameters["left"], parameters["right"]
        writer = FrameWriter()
        writer.integers(len(left), right.shape[1], len(right))
        writer.halves(left)
        writer.halves(right)
        reserve.write_bias(writer, parameters)
        return writer.finish()

    def decode(self, frame: bytes) -> Correction:
        reader = FrameReader(frame)
        rows, columns, rank = reserve.read_sizes(reader)
        left, right = reader.halves(rows, rank), reader.halves(rank, columns)
        bias = reserve.read_bias(reader, rows)
        reader.finish()
        return Correction(_ordered_matmul(left, right), bias)


def _ordered_matmul(left: Array, right: Array) -> Array:
    """Compute left @ right with the same bits on every machine, which BLAS does not promise.

    A product of two FP16 values is exact in FP32, so fixing the order of the sum fixes the result.
    """
    product = np.zeros((len(left), right.shape[1]), np.float32)
    for first in range(0, len(left), ROWS_IN_CACHE):
        rows = slice(first, first + ROWS_IN_CACHE)
        for component, direction in enumerate(right):
            product[rows] += left[rows, component, None] * direction
    return product


@hookimpl
def eve_repairs() -> list[LowRank]:
    return [LowRank()]
