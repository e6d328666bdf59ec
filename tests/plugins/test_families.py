"""What the built-in families promise, among it the faults that users of other quantizers have met."""

import random
import subprocess
import sys

import msgspec
import numpy as np
import pytest

from eve_plugins import PluginError, installed
from eve_plugins.conformance import assert_conforms
from eve_plugins.conformance.samples import FamilyTrial, SampleWeight, base_of, sample
from eve_plugins.quantizers.hessian import factorize

BUILT_IN = [it.name for it in installed().provided if it.package == "eve_plugins" and it.kind != "architecture"]
QUANTIZERS = {"binary": {}, "hybrid-fork": {}, "scalar": {"bits": 4}, "rtn": {}, "entropy": {"bits_per_weight": 4}}


def trial(name, kind="quantizer", **options):
    family = installed().find(kind, name).value
    return FamilyTrial(family, msgspec.convert(options, family.options))


def fitted(name, given, **options):
    it = trial(name, **options)
    encoded = it.encode(given)
    return it.decode(encoded).weight, len(encoded.frame)


def output_error(given, decoded):
    error = given.weight - decoded
    return np.trace(error @ given.statistics["second_moment"] @ error.T)


@pytest.mark.parametrize("name", BUILT_IN)
def test_it_conforms(name):
    assert_conforms(name)


def test_options_load_no_torch_and_no_compiler():
    code = "import sys, eve_plugins; eve_plugins.installed(); print({'torch', 'numba', 'scipy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_binary_is_signs_times_the_mean_magnitude():
    given = SampleWeight(np.array([[1, -3], [0.5, 0.25]], np.float32), {})
    assert fitted("binary", given)[0].tolist() == [[2, -2], [0.375, 0.375]]


def test_rtn_is_within_half_a_step_of_a_min_max_grid():
    given = sample((9, 64))
    groups = given.weight.reshape(9, 4, 16)
    steps = np.ptp(np.concatenate([groups, np.zeros((9, 4, 1))], -1), axis=-1, keepdims=True) / 15
    assert (abs(fitted("rtn", given, group_size=16)[0].reshape(9, 4, 16) - groups) <= 0.51 * steps).all()


def test_forks_go_where_the_curvature_is_and_their_flags_are_paid_for():
    given = sample((16, 256))
    given.statistics["second_moment"][:] = np.diag(np.where(np.arange(256) < 64, 100, 1))
    (trunk, plain), (forked, size) = (
        fitted("binary", given),
        fitted("hybrid-fork", given, group_size=64, fork_fraction=0.25),
    )
    assert (forked != trunk)[:, :64].all() and (forked == trunk)[:, 64:].all()
    assert size == plain + 4 + 16 * 4 // 8 + 16 * (2 + 64 // 8)  # the group's size, the flags, the forks


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_error_feedback_beats_rounding_and_never_turns_into_it(bits):
    given = sample((32, 192))
    blind = SampleWeight(given.weight, {"second_moment": np.eye(192, dtype=np.float32)})
    fed = output_error(given, fitted("scalar", given, bits=bits)[0])
    assert fed < 0.6 * output_error(given, fitted("scalar", blind, bits=bits)[0])
    assert fed < 0.5 * output_error(given, fitted("rtn", given, bits=bits)[0])


def test_one_massive_input_does_not_raise_the_damping_of_the_others():
    moment = sample((1, 48)).statistics["second_moment"]
    moment[0, 0] *= 1e6
    unit, pivots, size = factorize(moment, 0.1, "damping")
    expected = moment + 0.1 * np.diag(moment.diagonal() + np.median(moment.diagonal()))
    assert np.allclose(1.1 * 4**size * (unit * pivots**2) @ unit.T, expected, rtol=1e-3, atol=1e-3)


def test_scalar_groups_columns_of_like_size():
    weight = sample((64, 128)).weight * np.tile(np.float32([1, 30]), 64)
    decoded, _ = fitted("scalar", SampleWeight(weight, {"second_moment": np.eye(128, dtype=np.float32)}), group_size=64)
    # The best even grid of four levels leaves 0.119 of a Gaussian's variance.
    assert np.square(decoded - weight)[:, ::2].sum() < 0.125 * np.square(weight[:, ::2]).sum()


@pytest.mark.parametrize("name", ["scalar", "entropy"])
def test_a_moment_that_cannot_be_factored_is_an_error_and_no_fallback(name):
    given = sample((16, 16))
    for moment in ("second_moment", "student_moment"):
        given.statistics[moment][:] = 2 * np.eye(16) - 1
    with pytest.raises(PluginError, match="not positive definite at this `damping`"):
        fitted(name, given, **QUANTIZERS[name])


@pytest.mark.parametrize("name", ["scalar", "entropy"])
def test_singular_moments_still_give_a_good_fit(name):
    inputs = np.random.default_rng(0).normal(size=(20, 96)) * (np.arange(96) % 4 > 0)
    given = sample((64, 96), inputs)
    assert output_error(given, fitted(name, given, **QUANTIZERS[name])[0]) < 0.01 * output_error(given, 0)


@pytest.mark.parametrize("name", ["scalar", "rtn", "hybrid-fork"])
def test_a_ragged_last_group_is_as_good_as_the_others(name):
    given = SampleWeight(sample((64, 576)).weight, {"second_moment": np.eye(576, dtype=np.float32)})
    errors = np.square(fitted(name, given, group_size=128, **QUANTIZERS[name])[0] - given.weight)
    assert errors[:, 512:].mean() < 1.1 * errors[:, :512].mean()


@pytest.mark.parametrize("name", ["scalar", "rtn"])
def test_codes_are_chosen_for_the_scale_as_rounded_to_fp16(name):
    # Steps of about 1.5 of FP16's smallest value are a third off once rounded.
    weight = np.linspace(-1, 1, 512, dtype=np.float32).reshape(1, -1) * 190 * 2**-24
    decoded, _ = fitted(
        name, SampleWeight(weight, {"second_moment": np.eye(512, dtype=np.float32)}), bits=8, group_size=512
    )
    inner = abs(weight) < 120 * 2**-24
    assert abs(decoded - weight)[inner].max() <= 2**-24


@pytest.mark.parametrize("name", ["binary", "hybrid-fork", "scalar", "rtn"])
def test_a_scale_beyond_fp16_is_refused(name):
    with pytest.raises(PluginError, match="does not fit FP16"):
        fitted(name, sample((4, 16), size=1e7), **QUANTIZERS[name])


@pytest.mark.parametrize("name", QUANTIZERS)
def test_a_square_weight_keeps_its_orientation_and_no_generator_is_touched(name):
    given, before = sample((96, 96)), (random.getstate(), np.random.get_state()[1].tolist())
    decoded, _ = fitted(name, given, **QUANTIZERS[name])
    assert np.linalg.norm(decoded - given.weight) < 0.5 * np.linalg.norm(decoded.T - given.weight)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_sparse_columns_takes_the_columns_that_do_most_damage():
    given = sample((8, 40))
    given.statistics["second_moment"][[31, 5], [31, 5]] = 1e6
    assert trial("sparse-columns", "repair", columns=2).initial(given)["ids"].value.tolist() == [5, 31]


def test_low_rank_starts_on_the_leading_output_errors():
    given = sample((24, 40))
    error, moment = given.weight - base_of(given).weight, given.statistics["second_moment"]
    right = trial("low-rank", "repair", rank=3).initial(given)["right"].value
    assert np.allclose(right @ moment @ right.T, np.eye(3), atol=1e-3)
    best = np.linalg.svd(error @ np.linalg.cholesky(moment), compute_uv=False)[:3]
    assert np.allclose(np.linalg.norm(error @ moment @ right.T, axis=0), best, rtol=1e-3)


@pytest.mark.parametrize(("name", "options"), [("low-rank", {"rank": 9}), ("sparse-columns", {"columns": 41})])
def test_a_reserve_larger_than_its_projection_is_refused(name, options):
    it = trial(name, "repair", **options)
    with pytest.raises(PluginError, match="more than"):
        it.family.check((8, 40), it.options)


def test_the_protocols_reserves_cost_alike_at_768_by_3072():
    def size(name, **shapes):
        values = {key: np.zeros(shape, np.float32) for key, shape in shapes.items()}
        if name == "sparse-columns":
            values |= {"width": np.array([3072]), "ids": np.arange(shapes["values"][1])}
        return len(installed().repair(name).value.encode(values))

    for columns, rank in ((16, 3), (256, 51)):
        factors = size("low-rank", left=(768, rank), right=(rank, 3072), bias=768)
        assert 0.93 < factors / size("sparse-columns", values=(768, columns), bias=768) <= 1
