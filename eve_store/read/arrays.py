"""Reads tensors into numpy and torch. Torch is never imported: whoever holds a tensor has loaded it already."""

import math
import operator
import sys
from functools import lru_cache
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eve_store import limits
from eve_store.errors import InvalidInput
from eve_store.objects.chunking import cut
from eve_store.objects.kinds import Tensor
from eve_store.objects.records import Link
from eve_store.read.objects import ObjectReader

ArrayIndex = int | slice | EllipsisType | tuple[int | slice | EllipsisType, ...]
CARRIERS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}  # dtypes that numpy lacks


def read_array(source: ObjectReader, link: Link, index: ArrayIndex) -> NDArray[Any]:
    dtype, array = _read(source, link, index)
    if dtype == "bfloat16":
        widened = array.astype(np.uint32)
        widened <<= 16
        return widened.view(np.float32)
    if dtype in CARRIERS:
        raise InvalidInput(f"numpy has no {dtype}; use read_tensor")
    return array


def read_tensor(source: ObjectReader, link: Link, index: ArrayIndex) -> Any:
    torch = sys.modules.get("torch")
    if torch is None:
        raise InvalidInput("import torch before calling read_tensor")
    dtype, array = _read(source, link, index)
    return torch.from_numpy(array).view(getattr(torch, dtype))


def _read(source: ObjectReader, link: Link, index: ArrayIndex) -> tuple[str, NDArray[Any]]:
    tensor = source.load(link, Tensor)
    dtype = np.dtype(CARRIERS.get(tensor.dtype, tensor.dtype)).newbyteorder("<")
    axes, shape = _select(tensor.shape, index)
    whole = source.stream(link) if axes == [range(length) for length in tensor.shape] else None
    if not whole and source.budget:
        source.budget.select(link, tensor.parts, _blobs_spanned(tensor.shape, axes, dtype.itemsize))
    out = np.empty([len(axis) for axis in axes], dtype)
    if whole:
        raw = out.reshape(-1).view(np.uint8).data
        for data, (start, stop) in zip(whole, cut(tensor.size), strict=True):
            raw[start:stop] = data
    elif out.size:
        _Gatherer(source, source.parts(link), tensor.shape, dtype.itemsize).fill(out, axes)
    return tensor.dtype, out.reshape(shape)


def _blobs_spanned(shape: tuple[int, ...], axes: list[range], item_bytes: int) -> int:
    """Return an upper bound on the blobs that a selection has to read."""
    if not all(axes):
        return 0
    span = sum(abs(axis[-1] - axis[0]) * math.prod(shape[number + 1 :]) for number, axis in enumerate(axes))
    return min(math.prod(map(len, axes)), span * item_bytes // limits.BLOB_BYTES + 2)


def _select(shape: tuple[int, ...], index: ArrayIndex) -> tuple[list[range], list[int]]:
    """Return the positions taken along each axis, and the shape of the result."""
    items = list(index) if isinstance(index, tuple) else [index]
    if not all(isinstance(item, int | np.integer | slice | EllipsisType) and type(item) is not bool for item in items):
        raise InvalidInput(f"a stored tensor is indexed by integers, slices and '...', not by {index}")
    if ... not in items:
        items.append(...)
    at = items.index(...)
    items[at : at + 1] = [slice(None)] * (len(shape) - len(items) + 1)
    axes, kept = [], []
    try:
        for length, item in zip(shape, items, strict=True):
            if isinstance(item, slice):
                axes.append(range(length)[item])
                kept.append(len(axes[-1]))
            else:
                position = range(length)[operator.index(item)]  # type: ignore[arg-type]
                axes.append(range(position, position + 1))
    except (IndexError, TypeError, ValueError) as error:
        raise InvalidInput(f"{index} does not index a tensor of shape {shape} with integers and slices") from error
    return axes, kept


class _Gatherer:
    """Halves a selection until it lies within one blob, so blobs that it skips are never read."""

    def __init__(self, source: ObjectReader, parts: tuple[Link, ...], shape: tuple[int, ...], item_bytes: int) -> None:
        self._part = lru_cache(maxsize=4)(lambda number: source.read(parts[number]))
        self._strides = [item_bytes * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]

    def fill(self, out: NDArray[Any], axes: list[range]) -> None:
        pairs = list(zip(axes, self._strides, strict=True))
        low = sum(min(axis[0], axis[-1]) * stride for axis, stride in pairs) // limits.BLOB_BYTES
        high = sum(max(axis[0], axis[-1]) * stride for axis, stride in pairs) // limits.BLOB_BYTES
        if low == high:
            offset = sum(axis[0] * stride for axis, stride in pairs) % limits.BLOB_BYTES
            strides = [axis.step * stride if len(axis) > 1 else 0 for axis, stride in pairs]
            out[...] = np.ndarray(out.shape, out.dtype, self._part(low), offset, strides)
            return
        longer = next(number for number, axis in enumerate(axes) if len(axis) > 1)
        middle = len(axes[longer]) // 2
        for half in (slice(None, middle), slice(middle, None)):
            self.fill(out[(slice(None),) * longer + (half,)], [*axes[:longer], axes[longer][half], *axes[longer + 1 :]])
