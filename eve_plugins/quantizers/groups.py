"""Cuts a row into groups of neighbouring columns. The last group may be short."""

from typing import Annotated, TypeAlias

import numpy as np
from msgspec import Meta

from eve_plugins import Array, FrameError, FrameReader

MAX_BITS = 8

Bits: TypeAlias = Annotated[int, Meta(ge=1, le=MAX_BITS)]
GroupSize: TypeAlias = Annotated[int, Meta(ge=1, lt=2**32)]


def read_sizes(reader: FrameReader) -> tuple[int, int, int, int]:
    """Read the rows, the columns, the bits of a code and the size of a group."""
    rows, columns = reader.shape()
    bits, size = reader.integers(2)
    if not 1 <= bits <= MAX_BITS:
        raise FrameError(f"a frame's codes have 1 to {MAX_BITS} bits, not {bits}")
    return rows, columns, bits, size


def group_count(columns: int, group_size: int) -> int:
    if not 1 <= group_size <= columns:
        raise FrameError(f"a group of {group_size} does not fit {columns} columns")
    return -(-columns // group_size)


def group_sums(values: Array, group_size: int) -> Array:
    """Sum each group's values, from [..., columns] to [..., groups]."""
    return np.add.reduceat(values, np.arange(0, values.shape[-1], group_size), axis=-1, dtype=np.float64)


def spread(per_group: Array, group_size: int, columns: int) -> Array:
    """Repeat each group's value over its columns, from [rows, groups] to [rows, columns]."""
    return np.repeat(per_group, group_size, axis=1)[:, :columns]
