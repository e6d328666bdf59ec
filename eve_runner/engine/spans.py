"""Cuts work into batches. Loads no torch."""

CACHE_ROWS = 8192  # tokens whose keys and values are kept at once, for sequences that generate together


def spans(count: int, size: int) -> list[slice]:
    """Cover `count` items with consecutive slices of `size`, of which the last may be shorter."""
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]
