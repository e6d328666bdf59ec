"""The bootstrap's draws and bits, which stored intervals rest on."""

import numpy as np
import pytest

from eve_runner.intervals import bootstrap


@pytest.mark.parametrize(("count", "resamples"), [(2, 100), (7, 10_000), (40, 10_000), (99_999, 101)])
def test_the_draws_are_those_that_stored_intervals_were_made_with(count, resamples):
    """Should numpy change `integers`, this reference must be pinned; `bootstrap` must not follow it."""
    samples = np.sin(np.arange(count))
    means = samples[np.random.default_rng(3).integers(count, size=(resamples, count))].mean(1)
    assert np.allclose(bootstrap(samples, 0.9, resamples, 3), np.quantile(means, [0.05, 0.95]), rtol=0, atol=1e-11)


def test_a_columns_bits_do_not_depend_on_the_kernel_that_sums_it():
    samples = np.random.default_rng(0).normal(size=(40, 33))
    alone = np.transpose([bootstrap(column) for column in samples.T])
    assert np.array_equal(bootstrap(samples), alone)
