"""Holds what the built-in reserves share: an optional FP16 bias, and the size of the error that they correct."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from eve_plugins import Array, FrameError, FrameReader, FrameWriter, Options, Parameter

if TYPE_CHECKING:
    from torch import Tensor


class ReserveOptions(Options, frozen=True, kw_only=True):
    bias: bool = True
    """Also pay for a bias. A projection without one gains one."""


def output_error(error: Array, hessian: Array) -> Array:
    """Return the root mean square of each output's error on the calibration inputs, [out]."""
    rms: Array = np.sqrt(np.maximum(np.einsum("oi,oi->o", error @ hessian, error), 0))
    return rms


def input_size(hessian: Array) -> Array:
    """Return the root mean square of each input, [in], floored so that a dead one can be divided by."""
    rms: Array = np.sqrt(hessian.diagonal())
    return np.maximum(rms, 0.01 * rms.mean() or 1.0)


def bias_parameter(size: Array, options: ReserveOptions) -> dict[str, Parameter]:
    return {"bias": Parameter(np.zeros_like(size), size)} if options.bias else {}


def add_bias(outputs: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
    return outputs + parameters["bias"] if "bias" in parameters else outputs


def read_sizes(reader: FrameReader) -> tuple[int, int, int]:
    """Read the projection's rows and columns, and the reserve's count of columns or its rank."""
    rows, columns = reader.shape()
    (count,) = reader.integers(1)
    if not 1 <= count <= columns:
        raise FrameError(f"a reserve of size {count} on {rows} x {columns} weights is out of range")
    return rows, columns, count


def write_bias(writer: FrameWriter, parameters: Mapping[str, Array]) -> None:
    writer.integers("bias" in parameters)
    if "bias" in parameters:
        writer.halves(parameters["bias"])


def read_bias(reader: FrameReader, rows: int) -> Array | None:
    (flag,) = reader.integers(1)
    if flag > 1:
        raise FrameError(f"the frame's bias flag is {flag}, not 0 or 1")
    return reader.halves(rows) if flag else None
