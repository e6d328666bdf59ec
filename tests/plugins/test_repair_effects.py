"""A repair must store what it trains, give or take its frame's rounding, however coarse that is."""

import zlib
from contextlib import nullcontext

import numpy as np
import pytest
import studies

import eve_runner
from eve_plugins import PluginError, installed
from eve_plugins.conformance.families import family_checks
from eve_runner import EveError

REPAIRS = {
    "sparse-columns": ({"columns": 4}, "values"),
    "low-rank": ({"rank": 2}, "left"),
    "scales": ({}, "changes"),
}


def levels(count):
    def rounded(values):
        step = abs(values).max() / count or 1
        return np.rint(values / step) * step

    return rounded


ROUNDINGS = {
    "four bits": levels(7),
    "ternary": levels(1),
    "signs": lambda values: np.sign(values) * abs(values).mean(),
    "a fixed step": lambda values: np.rint(values * 100) / 100,
    "a step that all fall short of": lambda values: np.rint(values * 16) / 16,
    "the largest tenth": lambda values: values * (abs(values) >= np.quantile(abs(values), 0.9)),
}
FAULTS = {
    "negated": np.negative,
    "halved": lambda values: values / 2,
    "a fifth too large": lambda values: values * 1.2,
    "left out": np.zeros_like,
    "rows reversed": lambda values: values[::-1],
    "negated in four bits": lambda values: -levels(7)(values),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("effects")


@pytest.fixture
def storing(tiny_model, folder, monkeypatch, request):
    """`storing(family, change)` is a try of a built-in repair that changes one parameter as it encodes it."""

    def prepare(name, change, parameter=None):
        family, (options, main) = installed().repair(name).value, REPAIRS[name]
        honest, key = family.encode, parameter or main
        monkeypatch.setattr(family, "encode", lambda *it: honest(*it[:-1], {**it[-1], key: change(it[-1][key])}))
        # The patch is in no key, so each case has a seed of its own; the teacher and the base come from the memo.
        repair = {"id": "r", "family": name, "epochs": 2, **options}
        changes = {"bases": [{"id": "b", "family": "binary"}], "repairs": [repair], "roles": []}
        spec = studies.spec(tiny_model(), folder, changes | {"study.seed": zlib.crc32(request.node.name.encode())})
        return lambda: eve_runner.try_study(spec, store=folder / "store")

    return prepare


@pytest.mark.parametrize("name", REPAIRS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_repair_that_stores_something_else_is_stopped(storing, name, fault):
    with pytest.raises(EveError, match=rf"step fit/b\+r@1: on projection 0.down: the repair '{name}' trains one thing"):
        storing(name, FAULTS[fault])()


def test_a_bias_is_held_to_account_by_itself(storing):
    with pytest.raises(EveError, match="through the bias is 100% away"):
        storing("low-rank", np.zeros_like, "bias")()


@pytest.mark.parametrize("name", REPAIRS)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_coarse_rounding_is_no_fault(storing, name, rounding):
    bare, *_, trained = storing(name, ROUNDINGS[rounding])().candidates
    assert trained.train_kl <= bare.train_kl


@pytest.mark.parametrize(("change", "passes"), [(levels(1), True), (FAULTS["halved"], False)])
def test_the_kit_judges_as_a_run_does(storing, change, passes):
    storing("sparse-columns", change)
    family = installed().repair("sparse-columns").value
    with nullcontext() if passes else pytest.raises(PluginError, match="50% away"):
        family_checks(family, family.options())["effect matches frame"]()
