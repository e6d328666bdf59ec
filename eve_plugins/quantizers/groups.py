"""Groups of neighbouring columns within a row. The last group may be short."""

from typing import Annotated, TypeAlias

import numpy as np
from msgspec import Meta

from eve_plugins import Array, FrameError

GroupSize: TypeAlias = Annotated[int, Meta(ge=1, lt=2**32)]


def group_count(columns: int, group_size: int) -> int:
    if not 1 <= group_size <= columns:
        raise FrameError(f"a group of {group_size} does not fit {columns} columns")
    return -(-columns // group_size)


def group_sums(values: Array, group_size: int) -> Array:
    """[..., columns] -> [..., groups]"""
    return np.add.reduceat(values, np.arange(0, values.shape[-1], group_size), axis=-1, dtype=np.float64)


def spread(per_group: Array, group_size: int, columns: int) -> Array:
    """[rows, groups] -> [rows, columns]"""
    return np.repeat(per_group, group_size, axis=1)[:, :columns]
