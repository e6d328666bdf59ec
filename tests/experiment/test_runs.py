"""Identity, the memo, compare, reproduce, export and privacy."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import studies
from experiment.specs import TEXT, at, capture, edit, span, spec
from safetensors.numpy import load_file

import eve_runner
from eve_runner import SpecError
from eve_runner.experiment.audit.equivalence import compare_figures
from eve_runner.experiment.audit.reproduction import grade
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_store import Store, StoreError, pack, unpack, verify

INPUTS = [{"id": "a", "text": TEXT}, {"id": "b", "text": TEXT.replace("Mary", "Anne")}]
PATCHING = {"clean": "a", "corrupted": "b", "target": "x", "foil": "y", "positions": [5, "end"]}


def test_names_paths_and_execution_are_no_part_of_the_question(tiny_model, store, tmp_path):
    tables = {"captures": [capture(layers={"start": 0, "end": 3})], "generation": {"max_new_tokens": 2}}
    first = eve_runner.run(spec(tiny_model("llama"), **tables), store=store)
    copy = shutil.copytree(tiny_model("llama"), tmp_path / "elsewhere")
    renamed = spec(copy, "other", **tables | {"captures": [capture(layers=[2, 1, 0, 0])]}, schema="ember.experiment.v1")
    second = eve_runner.run(renamed, store=store)
    assert (second.protocol, second.result) == (first.protocol, first.result) and second.receipt != first.receipt
    assert (first.computed, second.computed, second.reused) == (1, 0, 1)
    assert eve_runner.plan(renamed, store=store).steps[0].cached
    stock = eve_runner.run(renamed | {"execution": {"mode": "reference"}}, store=store)
    assert (stock.protocol, stock.computed) == (first.protocol, 1)


def test_compare_gives_distances_and_what_only_one_run_has(run, store):
    summary = capture("summary", storage="summary-only")
    first = run(captures=[capture(), summary, capture("extra", layers=[0])])
    second = run(captures=[capture(), summary], interventions=[edit("scale", options={"factor": 3})])
    comparison = eve_runner.compare(first, second, store=store)
    assert [it.exact for it in comparison.captures] == [True, True, False, True, True, False, False]
    assert comparison.captures[-1].present == "first"
    runs = [RecordedExperiment(store, store.resolve(ref)) for ref in (first, second)]
    ours, theirs = (store.read_array(next(it.answers()).output.captures[0].tensor)[2, 0] for it in runs)
    gap, norm = comparison.captures[2].distance, np.linalg.norm
    expected = np.abs(ours - theirs).max(), norm(ours - theirs) / norm(ours), ours @ theirs / norm(ours) / norm(theirs)
    assert (gap.max_abs, gap.relative_l2, gap.cosine) == pytest.approx(expected, rel=1e-4)
    assert "interventions" in comparison.parting.reasons[0] and "layers 0-1: bit-exact" in comparison.text()


def test_each_verdict(run, store):
    tables = {"captures": [capture()], "generation": {"max_new_tokens": 1}}
    baseline = run(**tables)

    def graded(first, second):
        comparison, runs = (
            eve_runner.compare(first, second, store=store),
            [RecordedExperiment(store, store.resolve(it)) for it in (first, second)],
        )
        return grade(comparison, list(compare_figures(*runs, comparison, 1e-4)))

    def verdict(**changes):
        return graded(baseline, run(**tables | changes))

    def scaled(factor):
        return [edit("scale", options={"factor": factor})]

    assert eve_runner.reproduce(baseline, store=store).verdict == "exact-semantic"
    assert verdict(interventions=scaled(1)) == "exact"
    assert verdict(interventions=scaled(1 + 1e-5)) == "output-equivalent"
    assert verdict(captures=[capture(layers=[0])]) == "captures-misaligned"
    assert verdict(interventions=scaled(1.01)) == "top1-equivalent"
    assert verdict(interventions=scaled(-9)) == "failed"
    patched = [run(inputs=INPUTS, patching=PATCHING | {"foil": foil}) for foil in "yz"]
    assert graded(*patched) == "failed"


def test_a_stranger_reproduces_a_public_pack_without_the_memo(run, store, tiny_model, tmp_path):
    ref = run(inputs=INPUTS, captures=[capture(), capture("secret", tokens=at(3), private=True)], patching=PATCHING)
    again = RecordedExperiment(store, store.resolve(eve_runner.reproduce(ref, store=store).ref))
    assert {step["reused"] for step in json.loads(store.read(again.receipt.trace))["steps"]} == {False}

    pack(store, [ref], tmp_path / "public.pack", public=True)
    unpack(theirs := Store(tmp_path / "theirs"), tmp_path / "public.pack")
    public, secret = next(again.answers()).output.captures
    assert theirs.has(public.tensor) and not theirs.has(secret.tensor)
    assert verify(theirs, ref).verdict == "verified" and "secret" in eve_runner.inspect(ref, store=theirs).text()
    wrong = eve_runner.reproduce(ref, store=theirs, inputs=[tiny_model("gpt2")])
    assert (wrong.verdict, wrong.reproduced, wrong.ref) == ("inputs-differ", False, None)
    assert eve_runner.reproduce(ref, store=theirs, inputs=[tiny_model("llama")]).verdict == "exact-semantic"


def test_a_private_run_publishes_only_its_hashes(run, store, tmp_path):
    tables = {"captures": [capture(tokens=span("Mary", subtokens="all"))], "generation": {"max_new_tokens": 2}}
    ref = run(**tables, output={"private": True})
    assert eve_runner.compare(ref, run(**tables), store=store).same_result
    pack(store, [ref], tmp_path / "public.pack", public=True)
    unpack(theirs := Store(tmp_path / "theirs"), tmp_path / "public.pack")
    report = verify(theirs, ref)
    assert (
        report.verdict == "verified" and {it.name: it.status for it in report.checks}["capture index"] == "not-checked"
    )
    with pytest.raises(StoreError, match="private"):
        eve_runner.inspect(ref, store=theirs)


def test_reproducing_with_an_older_instruction_set(run, store):
    """Each library is capped at SSE4.1 or plain C, which stands for another processor."""
    ref = run(captures=[capture()], generation={"max_new_tokens": 4})
    caps = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41"}
    command = [sys.executable, "-m", "eve_runner.cli", "reproduce", ref, "--store", store.path, "--json"]
    outcome = json.loads(subprocess.run(command, env=os.environ | caps, capture_output=True, check=True).stdout)
    assert outcome["verdict"] == "output-equivalent" and "environment: overrides" in outcome["reasons"][-1]


def test_export(run, store, tmp_path):
    captures = [capture("half", layers=[1], dtype="f16"), capture(), capture("out", "logits")]
    ref = run(inputs=INPUTS, captures=captures, patching=PATCHING)
    eve_runner.export(ref, tmp_path / "out", store=store)
    subprocess.run(["sha256sum", "-c", "--quiet", "checksums.sha256"], cwd=tmp_path / "out", check=True)
    recorded, tensors = (
        RecordedExperiment(store, store.resolve(ref)),
        load_file(tmp_path / "out/captures/tensors.safetensors"),
    )
    assert f"{recorded.receipt.result.id}  result.json" in (tmp_path / "out/checksums.sha256").read_text()
    assert len(tensors) == 10 and tensors["half/a/residual-post-mlp/1"].dtype == np.float16
    stored = store.read_array(list(recorded.answers())[1].output.captures[1].tensor)
    assert np.array_equal(tensors["rows/b/residual-post-mlp/2"], stored[2])
    grids = load_file(tmp_path / "out/patching/tensors.safetensors")
    assert np.array_equal(grids["residual-pre-attention"], recorded.patched("residual-pre-attention"))
    with pytest.raises(StoreError, match="nothing is overwritten"):
        eve_runner.export(ref, tmp_path / "out", store=store)


def test_an_output_directory_replaces_only_an_untouched_export(run, tmp_path):
    output = {"directory": str(tmp_path / "out")}
    run(output=output, interventions=[edit()], sweep={"layers": [0, 2]})
    assert (tmp_path / "out/sweep/1/outputs.jsonl").is_file()
    with pytest.raises(SpecError, match=r"output\.directory: .* already exists"):
        run(output=output)
    run(output=output | {"overwrite": True})
    assert not (tmp_path / "out/sweep").exists()
    (tmp_path / "out/notes.txt").write_text("mine")
    with pytest.raises(SpecError, match="not an untouched export"):
        run(output=output | {"overwrite": True})
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_reading_a_run_loads_no_torch(run, store, tiny_model, tmp_path):
    tables = {"inputs": INPUTS, "captures": [capture()], "lens": {}}
    refs = run(**tables, patching=PATCHING), run(**tables, interventions=[edit()], sweep={"layers": "all"})
    path = studies.save(spec(tiny_model("llama"), **tables), tmp_path / "spec.toml")
    program = f"""
import sys, eve_runner as eve, eve_store
store = eve_store.Store({str(store.path)!r})
eve.validate({str(path)!r}), eve.plan({str(path)!r}, store=store), eve.compare(*{refs}, store=store).text()
for ref in {refs}:
    eve.inspect(ref, store=store).text()
    assert eve_store.verify(store, ref, complete=True).verdict == "verified"
assert not {{"torch", "transformers"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_prompts_control_characters_do_not_reach_the_terminal(run, store):
    ref = run(inputs=[{"id": "a", "text": "\x1b[2J\r"}])
    assert '"\\x1b[2J\\r"' in eve_runner.inspect(ref, store=store).text()
