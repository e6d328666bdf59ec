import json
import os
import shutil
import subprocess
import sys
from statistics import fmean

import numpy as np
import pytest
from msgspec.structs import replace

import eve_runner
from eve_plugins import installed
from eve_runner.graph.trace import Trace
from eve_runner.graph.workspace import Workspace
from eve_runner.study.audit.equivalence import Standard, compare_fits, compare_winners, loss_gap
from eve_runner.study.operations import sampling, scoring, teacher
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.records.stored import StudyReceipt
from eve_runner.study.records.windows import put_window
from eve_store import pack, unpack, verify

SAMPLED = {"sampled": True, "tokens": 256, "context": 32}


def test_a_reproduction_is_a_labelled_replication_that_reuses_only_sampled_text(small, store):
    run = eve_runner.run(small({"data.fresh": SAMPLED}), store=store)
    reproduction = eve_runner.reproduce(run.ref, store=store)
    assert (reproduction.verdict, reproduction.ref) == ("exact", "runs/small/reproduction-1")
    receipt = store.load(store.resolve(reproduction.ref), StudyReceipt)
    steps = store.load(receipt.trace, Trace).steps
    assert (receipt.label, receipt.reproduces) == ("reproduction", run.receipt)
    assert len(steps) == run.computed - 1 and not any(step.reused for step in steps)
    assert verify(store, reproduction.ref, complete=True).verdict == "verified"


def test_a_stranger_gives_the_inputs_by_path(finished, store, tiny_model, tmp_path):
    pack(finished.store, [finished.run.ref], tmp_path / "study.pack", public=True)
    unpack(store, tmp_path / "study.pack", prefix="published")
    ref, refs = f"published/{finished.run.ref}", store.refs.names()
    lacking = eve_runner.reproduce(ref, store=store, inputs=[tiny_model()])
    assert (lacking.verdict, len(lacking.reasons), store.refs.names()) == ("inputs-differ", 2, refs)

    renamed = shutil.copy(finished.spec["data"]["fresh"]["path"], tmp_path / "renamed.txt")
    inputs = [tiny_model(), finished.spec["data"]["calibration"]["path"], renamed]
    assert eve_runner.reproduce(ref, store=store, inputs=inputs).verdict == "exact"


def test_other_kernels_give_an_equivalent_result(small, store):
    run = eve_runner.run(small(), store=store)
    capped = os.environ | {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41"}
    command = [sys.executable, "-m", "eve_runner.cli", "reproduce", run.ref, "--json", "--store", store.path]
    reproduction = json.loads(subprocess.run(command, env=capped, stdout=subprocess.PIPE, check=True).stdout)
    assert reproduction["verdict"] == "equivalent" and "environment: overrides" in reproduction["reasons"][-1]


def test_another_quantizer_under_the_same_name_differs(small, store, monkeypatch):
    run = eve_runner.run(small({"data.fresh": SAMPLED}), store=store)
    binary = installed().quantizer("binary").value
    encode = binary.encode
    monkeypatch.setattr(binary, "encode", lambda weight, *rest: encode(weight / 4, *rest))
    reproduction = eve_runner.reproduce(run.ref, store=store)
    assert (reproduction.verdict, reproduction.reproduced) == ("differs", False)
    assert any(it.startswith("binary: train KL") for it in reproduction.reasons)
    assert "at step base/binary/0.q: nondeterminism" in reproduction.reasons[-1]


@pytest.mark.parametrize(("winner", "same"), [("binary+sparse@0", True), ("scalar2", False), (None, False)])
def test_winners_must_be_the_same_up_to_ties(finished, winner, same):
    catalog = RecordedStudy(finished.store, finished.link).catalog
    other = replace(
        catalog, choices=[replace(it, winner=winner) if it.role == "extreme" else it for it in catalog.choices]
    )
    assert all(it.passed for it in compare_winners(catalog, other, Standard())) == same


@pytest.mark.parametrize(
    ("new", "scatter", "agree"),
    [
        ([1.05] * 4, 1, True),
        ([1.2] * 4, 3, False),
        ([0.8] * 4, 3, False),
        ([1.2], 3, False),
        ([0.7, 1.9, 0.8, 1.4], 3, True),
        ([0.7, 1.9, 0.8, 1.4], 1, False),
        ([1.0, 1.0, 1.0, 9.0], 3, False),
    ],
)
def test_only_scatter_excuses_a_loss_and_only_so_far(new, scatter, agree):
    gap, allowed = loss_gap([1.0] * len(new), new, 0.1, scatter)
    assert (gap <= allowed) == agree


def test_the_labels_luck_seldom_fails_an_honest_fit_and_hides_no_steady_shift():
    luck, contexts = 0.01, 8
    draws = np.random.default_rng(0).normal(0, luck * contexts**0.5, (1000, contexts))
    honest = [loss_gap([0.0] * contexts, it, luck / 20, 3, luck) for it in draws]
    assert sum(gap > allowed for gap, allowed in honest) <= 10
    for shifted in ([luck] * contexts, draws[0] - draws[0].mean() + 3.1 * luck):
        gap, allowed = loss_gap([0.0] * contexts, shifted, luck / 20, 3, luck)
        assert gap > allowed


def forged(spec, store, module, name, edit):
    """A run in which `edit` has changed what one operation gave."""
    with pytest.MonkeyPatch.context() as patch:
        honest = getattr(module, name)
        patch.setattr(module, name, lambda job, parameters: edit(honest(job, parameters), job))
        return eve_runner.run(spec, store=store).ref


def test_in_the_recorded_environment_only_the_same_result_passes(small, store):
    ref = forged(
        small({"repairs": []}), store, scoring, "evaluate", lambda it, _: replace(it, kl=[x + 1e-7 for x in it.kl])
    )
    again = eve_runner.reproduce(ref, store=store)
    assert (again.verdict, again.tolerance) == ("differs", 0) and again.largest_gap == pytest.approx(1e-7)
    assert any("only the same result id passes" in it for it in again.reasons)

    elsewhere = eve_runner.reproduce(ref, store=store, execution={"threads": 2})
    assert (elsewhere.verdict, elsewhere.tolerance) == ("equivalent", 1e-4) and 0 < elsewhere.largest_gap < 1e-5
    assert f"{elsewhere.largest_gap:.3g}" in elsewhere.text() and "0.0001" in elsewhere.text()
    strict = eve_runner.reproduce(ref, store=store, execution={"threads": 2}, tolerances={"kl": 0, "audit": 0})
    assert strict.verdict == "differs"


@pytest.mark.parametrize(
    ("changes", "module", "name", "edit", "figure"),
    [
        (
            {"tolerances": {"kl": 1.0, "audit": 1.0}},
            scoring,
            "evaluate",
            lambda it, _: replace(it, kl=[x / 100 for x in it.kl]),
            "KL on fresh",
        ),
        ({}, scoring, "evaluate", lambda it, _: replace(it, nll=[x - 0.002 for x in it.nll]), "NLL on fresh"),
        ({}, teacher, "hash_weights", lambda it, _: replace(it, other_bytes=it.other_bytes // 8), "bytes besides"),
        (
            {"data.fresh": SAMPLED},
            sampling,
            "sample",
            lambda it, job: put_window(job.tx, np.arange(256).reshape(8, 32), True),
            "follows its seed",
        ),
    ],
)
def test_a_false_figure_differs_in_any_environment(small, store, changes, module, name, edit, figure):
    ref = forged(small({"repairs": []} | changes), store, module, name, edit)
    again = eve_runner.reproduce(ref, store=store, execution={"threads": 2})
    assert again.verdict == "differs" and figure in again.figure and again.largest_gap > again.tolerance


def test_a_spec_tightens_the_tolerances_and_never_widens_them(finished):
    def standard(chosen=None, **asked):
        protocol = RecordedStudy(finished.store, finished.link).protocol
        return Standard.of(replace(protocol, tolerances=replace(protocol.tolerances, **asked)), chosen or {})

    assert standard() == standard(kl=1.0, nll=0.5, audit=0.1, bytes=0.5, scatter=9.0) == Standard()
    assert standard(kl=0.02, scatter=1.0, nll=0.001) == Standard(kl=0.02, scatter=1.0, whole_nll=0.001)
    assert standard({"kl": 0.3}, kl=0.02).kl == 0.3


def test_the_tolerance_of_the_nll_is_a_share_of_the_excess(finished):
    run = RecordedStudy(finished.store, finished.link)
    losses = {id: run.losses("binary", id) for id in ("calibration", "fresh")}
    excess = max(fmean(losses["fresh"].nll) - fmean(run.losses(None, "fresh").nll), fmean(losses["fresh"].kl))

    def passes(share):
        moved = losses | {"fresh": replace(losses["fresh"], nll=[it + share * excess for it in losses["fresh"].nll])}
        return all(it.passed for it in compare_fits(run, "binary", run.envelope("binary").size, moved, Standard()))

    assert 0.2 * excess < 0.01 * fmean(losses["fresh"].nll)  # which a share of the whole NLL would let through
    assert passes(0.05) and not passes(0.2)


def test_a_run_of_a_gpu_is_reproduced_on_a_processor(small, store, monkeypatch):
    import torch

    from eve_runner.hardware import environment
    from eve_runner.study.run import running

    portable = running._portable_spec

    def on_a_gpu(study):
        stored = portable(study)
        stored.table["execution"] |= {"device": "cuda", "tf32": True}
        return stored

    def described_as_one(*asked, describe=environment.describe):
        found = describe(*asked)
        return replace(found, placement=found.placement and replace(found.placement, device="cuda", tf32=True))

    def loaded_here(workspace, mode, placement, load=Workspace.model):
        return load(workspace, mode, replace(placement, device="cpu", tf32=False))

    with monkeypatch.context() as patch:
        patch.setattr(running, "_portable_spec", on_a_gpu)
        patch.setattr(Workspace, "model", loaded_here)
        patch.setattr(environment, "describe", described_as_one)
        ref = eve_runner.run(small({"repairs": []}), store=store).ref
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(eve_runner.SpecError, match="--execution KEY=VALUE"):
        eve_runner.reproduce(ref, store=store)
    assert eve_runner.reproduce(ref, store=store, execution={"device": "cpu"}).reproduced
    assert eve_runner.audit(ref, store=store).passed


def test_compare_finds_the_first_step_that_parts(small, store):
    first = eve_runner.run(small(), store=store).ref
    second = eve_runner.run(small({"repairs[0].learning_rate": 0.001}), store=store, replication="slow").ref
    comparison = eve_runner.compare(first, second, store=store)
    assert (comparison.same_protocol, comparison.same_result, comparison.same_data) == (False, False, True)
    assert comparison.protocol_differences == ["repairs[0].learning_rate"]
    assert (comparison.parting.step, comparison.parting.reasons) == (
        "fit/binary+sparse@1",
        ["parameter: learning_rate"],
    )

    third = eve_runner.run(small({"data.fresh.context": 16}), store=store, replication="short").ref
    assert "not comparable" in eve_runner.compare(first, third, store=store).text()
