import json
import os
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

import eve_runner
from eve_plugins import installed
from eve_runner.graph.trace import Trace
from eve_runner.study.equivalence import losses_agree, other_winners
from eve_runner.study.records import StudyReceipt
from eve_runner.study.spec import Tolerances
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
    assert reproduction.reasons[0].startswith("binary: train KL")
    assert "at step base/binary/0.q: nondeterminism" in reproduction.reasons[-1]


@pytest.mark.parametrize(("winner", "same"), [("binary+sparse@0", True), ("scalar2", False), (None, False)])
def test_winners_must_be_the_same_up_to_ties(finished, winner, same):
    summary = finished.run.summary
    other = replace(summary, roles=summary.roles | {"extreme": winner})
    assert (not list(other_winners(summary, other, Tolerances()))) == same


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
    assert losses_agree([1.0] * len(new), new, 0.1, Tolerances(scatter=scatter)) == agree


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
