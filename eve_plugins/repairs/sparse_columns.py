"""Adds a dense FP16 correction to a few columns of the weight."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import numpy as np
from msgspec import Meta

from eve_plugins import (
    Array,
    Correction,
    FrameError,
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
from eve_plugins.wire import index_bits

if TYPE_CHECKING:
    from torch import Tensor


class SparseColumnsOptions(reserve.ReserveOptions, frozen=True):
    columns: Annotated[int, Meta(ge=1)] = 16


class SparseColumns(Repair[SparseColumnsOptions]):
    """An FP16 correction to the columns that carry the most error, and a bias."""

    name = "sparse-columns"
    options = SparseColumnsOptions
    needs = ("second_moment",)

    def check(self, shape: Shape, options: SparseColumnsOptions) -> None:
        if options.columns > shape[1]:
            raise PluginError(f"columns = {options.columns} is more than the projection's {shape[1]}")

    def initialize(
        self, error: Array, statistics: Statistics, options: SparseColumnsOptions, rng: np.random.Generator
    ) -> Mapping[str, Parameter]:
        hessian = statistics["second_moment"]
        column_errors = hessian.diagonal() * np.square(error).sum(axis=0)
        ids = np.sort(np.argsort(-column_errors, kind="stable")[: options.columns])
        size = reserve.output_error(error, hessian)
        scale = np.outer(size, 1 / reserve.input_size(hessian)[ids]) / len(ids) ** 0.5
        return {
            "width": Parameter(np.array([error.shape[1]])),
            "ids": Parameter(ids),
            "values": Parameter(np.zeros_like(scale), scale),
            **reserve.bias_parameter(size, options),
        }

    def effect(self, inputs: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        return reserve.add_bias(inputs[..., parameters["ids"]] @ parameters["values"].T, parameters)

    def encode(self, parameters: Mapping[str, Array]) -> bytes:
        rows, count = parameters["values"].shape
        columns = int(parameters["width"][0])
        writer = FrameWriter()
        writer.integers(rows, columns, count)
        writer.halves(parameters["values"])
        writer.codes(parameters["ids"], index_bits(columns))
        reserve.write_bias(writer, parameters)
        return writer.finish()

    def decode(self, frame: bytes) -> Correction:
        reader = FrameReader(frame)
        rows, columns, count = reserve.read_sizes(reader)
        values = reader.halves(rows, count)
        ids = reader.codes(index_bits(columns), count).astype(np.int64)
        if (np.diff(ids) <= 0).any() or ids[-1] >= columns:
            raise FrameError("the frame's column ids are unsorted, repeated or out of range")
        bias = reserve.read_bias(reader, rows)
        reader.finish()
        weight = np.zeros((rows, columns), np.float32)
        weight[:, ids] = values
        return Correction(weight, bias)


@hookimpl
def eve_repairs() -> list[SparseColumns]:
    return [SparseColumns()]
