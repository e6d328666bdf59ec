"""Percentile bootstrap intervals of means."""

import numpy as np

from eve_plugins import Array

DRAWS_AT_ONCE = 2**21


def bootstrap(samples: Array, confidence: float = 0.95, resamples: int = 10_000, seed: int = 0) -> tuple[Array, Array]:
    """The lower and upper bounds of the mean along the first axis.

    Every column is resampled by the same draws, so a column of differences gives a paired interval.
    """
    count = len(samples)
    flat = samples.reshape(count, -1).astype(np.float64)
    rng = np.random.default_rng(seed)
    means = np.empty((resamples, flat.shape[1]))
    for part in np.array_split(means, -(-resamples * count // DRAWS_AT_ONCE)):
        draws = rng.integers(count, size=(len(part), count)) + count * np.arange(len(part))[:, None]
        part[:] = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape) @ flat / count
    low, high = np.quantile(means, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
    return low.reshape(samples.shape[1:]), high.reshape(samples.shape[1:])
