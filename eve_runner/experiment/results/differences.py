"""How far two outputs, or two tensors, are apart."""

from collections.abc import Sequence

import msgspec

from eve_plugins import Array


class Distance(msgspec.Struct, frozen=True, kw_only=True):
    """The distance between two arrays, over the values that are finite in both."""

    exact: bool
    max_abs: float = 0.0
    mean_abs: float = 0.0
    relative_l2: float | None = 0.0
    """Relative to the first, and None where that is zero and the second is not."""
    cosine: float | None = 1.0
    scale: float | None = None
    """The first's largest magnitude, where the two differ."""
    finiteness_mismatches: int = 0


EXACT = Distance(exact=True)


def distance(first: Array, second: Array) -> Distance:
    import numpy as np

    if first.dtype == second.dtype and first.tobytes() == second.tobytes():
        return EXACT
    finite = np.isfinite(first), np.isfinite(second)
    left, right = (it[finite[0] & finite[1]].astype(np.float64) for it in (first, second))
    gap = np.abs(left - right)
    lengths = [float(np.sqrt(np.square(it).sum())) for it in (left, right, gap)]
    return Distance(
        exact=False,
        max_abs=float(gap.max(initial=0)),
        mean_abs=float(gap.sum() / max(1, gap.size)),
        relative_l2=lengths[2] / lengths[0] if lengths[0] else None if lengths[2] else 0.0,
        cosine=float((left * right).sum()) / (lengths[0] * lengths[1]) if lengths[0] and lengths[1] else None,
        scale=float(np.abs(left).max(initial=0)),
        finiteness_mismatches=int((finite[0] != finite[1]).sum()),
    )


def first_divergence(first: Sequence[int], second: Sequence[int]) -> int | None:
    """The step, counted from one, at which two runs of tokens part. Where one is a prefix, the step after its end."""
    if first == second:
        return None
    pairs = enumerate(zip(first, second, strict=False), 1)
    return next((step for step, (one, other) in pairs if one != other), min(len(first), len(second)) + 1)
