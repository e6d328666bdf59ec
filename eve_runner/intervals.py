"""Computes percentile bootstrap intervals of means, with the same bits on every machine and under every numpy."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from eve_plugins import Array

FEWEST = 10
"""From this many normal samples on, a 95% interval holds their true mean nine times in ten. From two, half the time."""
DRAWS_KEPT = 2**21
DRAWS_AT_ONCE = 2**15
MEANS_AT_ONCE = 2**18, 2**23
"""A group's means fit the processor's cache where the draws are kept, and are more where each group draws again."""


def too_few(count: int, noun: str) -> str | None:
    """Say why no interval is shown over so many samples, or None if one is."""
    if count >= FEWEST:
        return None
    return f"No interval: it needs {FEWEST} {noun}s, and with {count} it would miss the true value too often."


def bootstrap(samples: Array, confidence: float = 0.95, resamples: int = 10_000, seed: int = 0) -> tuple[Array, Array]:
    """Return the lower and upper bounds of the mean along the first axis.

    Every column is resampled by the same draws, so a column of differences gives a paired interval.
    """
    count = len(samples)
    columns = _summable(samples.reshape(count, -1).T.astype(np.float64))
    kept, bounds = resamples * count <= DRAWS_KEPT, []
    for group in np.array_split(columns, max(1, -(-len(columns) * resamples // MEANS_AT_ONCE[0 if kept else 1]))):
        counts = (_cached_resample_counts if kept else _resample_counts)(count, resamples, seed)
        sums = np.concatenate([group @ part.T for part in counts], axis=1)
        sums.sort()
        bounds.append([_quantile(sums, count, share) for share in ((1 - confidence) / 2, (1 + confidence) / 2)])
    low, high = np.concatenate(bounds, axis=1)
    return low.reshape(samples.shape[1:]), high.reshape(samples.shape[1:])


def _summable(columns: Array) -> Array:
    """Round off the last few bits, so that any resample's sum is exact, in whatever order a BLAS takes it."""
    _, exponent = np.frexp(np.abs(columns).max(axis=1, keepdims=True))
    shift = 53 - columns.shape[1].bit_length() - exponent
    return np.asarray(np.ldexp(np.rint(np.ldexp(columns, shift)), -shift))


def _quantile(sums: Array, count: int, share: float) -> Array:
    """Return a quantile of the means, from rows of ascending sums. numpy's would search them, at thrice the cost."""
    below, between = divmod((sums.shape[1] - 1) * share, 1)
    left, right = (sums[:, min(int(at), sums.shape[1] - 1)] / count for at in (below, below + 1))
    return np.asarray(left + (right - left) * between if between < 0.5 else right - (right - left) * (1 - between))


def _resample_counts(count: int, resamples: int, seed: int) -> Iterator[Array]:
    """Yield how often each resample holds each sample, as [resamples, count] in parts.

    numpy promises that PCG64's bits never change, but not what `Generator.integers` makes of them, and stored intervals
    must recompute. So the draws are made here, as it makes them in numpy 2: by Lemire's method, from 32 bits each.
    """
    bits, drawn = np.random.PCG64(seed), np.empty(0, np.int64)
    step = max(1, DRAWS_AT_ONCE // count)
    for rows in (min(step, resamples - done) for done in range(0, resamples, step)):
        while (lacking := rows * count - len(drawn)) > 0:
            scaled = bits.random_raw(-(-lacking // 2)).astype("<u8", copy=False).view("<u4") * np.int64(count)
            drawn = np.concatenate([drawn, scaled[scaled.astype(np.uint32) >= 2**32 % count] >> 32])
        draws, drawn = np.split(drawn, [rows * count])
        places = draws.reshape(rows, count) + count * np.arange(rows)[:, None]
        yield np.bincount(places.ravel(), minlength=places.size).reshape(places.shape).astype(np.float64)


@lru_cache(maxsize=1)
def _cached_resample_counts(count: int, resamples: int, seed: int) -> list[Array]:
    """Keep the latest draws, since every point of a sweep, and every site of a patching, is resampled alike."""
    return list(_resample_counts(count, resamples, seed))
