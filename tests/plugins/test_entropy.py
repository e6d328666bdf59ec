"""The entropy family against what information theory allows, and its budget."""

import layouts
import numpy as np
import pytest

from eve_plugins import Group, PluginError
from eve_plugins.conformance.samples import SampleWeight, sample
from eve_plugins.quantizers.entropy import Entropy, EntropyOptions
from eve_plugins.quantizers.entropy.frame import read_frame

OPTIONS = EntropyOptions(max_bytes=1, damping=1e-4, sensitivity_damping=1e-4)


def encode(samples, budget, options=OPTIONS):
    surveys, frames = [Entropy().survey(*it, options) for it in samples], []
    for index, it in enumerate(samples):
        frames.append(Entropy().encode(*it, options, Group(b"", surveys[index:], budget - sum(map(len, frames)))))
    return frames


def white(shape, importance=1.0, seed=0):
    weight = np.random.default_rng(seed).normal(size=shape).astype(np.float32)
    moment, sensitivity = (np.eye(size, dtype=np.float32) for size in shape[::-1])
    return SampleWeight(weight, {"second_moment": moment, "sensitivity": importance * sensitivity})


def teacher_only(given):
    return SampleWeight(given.weight, {name: given.statistics[name] for name in ("second_moment", "sensitivity")})


def loss(given, frame):
    error = (given.weight - Entropy().decode(frame, b"")).astype(np.float64)
    return np.trace(given.statistics["sensitivity"] @ error @ given.statistics["second_moment"] @ error.T)


@pytest.mark.parametrize("rate", [0.4, 0.8, 1.133, 2.141, 4, 9])
def test_it_lands_within_half_a_percent_under_its_budget(rate):
    samples = [sample(shape, seed=seed) for seed, shape in enumerate([(200, 150), (130, 300), (270, 120)])]
    budget = int(rate * sum(it.weight.size for it in samples) / 8)
    assert 0.995 * budget <= sum(map(len, encode(samples, budget, EntropyOptions(max_bytes=1)))) <= budget


@pytest.mark.parametrize("rate", [2, 4])
def test_on_gaussian_weights_it_is_nearer_shannons_bound_than_any_scalar_quantizer(rate):
    given = white((512, 512))
    (frame,) = encode([given], rate * 512**2 // 8)
    assert 0 < 10 * np.log10(loss(given, frame) / 512**2 * 4**rate) < 0.95  # decibels; a scalar quantizer's is 1.5


def test_feedback_on_both_sides_reaches_the_geometric_means_of_both_statistics():
    given = teacher_only(sample((256, 256)))
    (frame,) = encode([given], 5 * 256**2 // 8)
    means = [np.exp(np.linalg.slogdet(it.astype(np.float64))[1] / 256) for it in given.statistics.values()]
    bound = 256**2 * given.weight.var() * np.prod(means) / 4**5
    assert 1 < loss(given, frame) / bound < 1.6
    assert all(np.trace(it) / 256 > 5 * mean for it, mean in zip(given.statistics.values(), means, strict=True))


def test_a_projection_that_matters_sixteen_times_more_gets_two_more_bits():
    frames = encode([white((256, 256), 16), white((256, 256), 1, seed=1)], 2 * 4 * 256**2 // 8)
    assert [8 * len(it) / 256**2 for it in frames] == pytest.approx([5, 3], abs=0.08)


def test_it_undoes_a_drift_that_its_inputs_explain():
    given = white((64, 64))
    change = 0.3 * white((64, 64), seed=1).weight
    statistics = {**given.statistics, "student_moment": 4 * np.eye(64, dtype=np.float32), "cross_moment": 4 * change}
    (frame,) = encode([SampleWeight(given.weight, statistics)], 64**2)
    assert abs(Entropy().decode(frame, b"") - (given.weight + change)).max() < 0.05


def test_a_diagonal_sensitivity_is_the_same_as_its_matrix():
    given, diagonal = white((300, 40)), np.geomspace(1, 100, 300, dtype=np.float32)
    dense, thin = (
        SampleWeight(given.weight, {**given.statistics, "sensitivity": it}) for it in (np.diag(diagonal), diagonal)
    )
    assert loss(dense, encode([thin], 6000)[0]) == pytest.approx(loss(dense, encode([dense], 6000)[0]), rel=0.05)


def test_an_outlier_is_not_clipped():
    given = white((40, 50))
    given.weight[3, 7] = 5000
    (frame,) = encode([given], 1500)
    assert abs(read_frame(frame).levels).max() > 5000
    assert abs(Entropy().decode(frame, b"") - given.weight).max() < 3
    assert np.array_equal(layouts.decode("entropy", frame)[0], Entropy().decode(frame, b""))


def test_a_budget_below_the_steps_own_cost_is_refused():
    with pytest.raises(PluginError, match="bytes short"):
        encode([white((64, 64))], 100)
