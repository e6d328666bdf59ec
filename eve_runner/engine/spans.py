"""Cutting a count into batches."""


def spans(count: int, size: int) -> list[slice]:
    """Consecutive slices of `size`, of which the last may be shorter."""
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]
