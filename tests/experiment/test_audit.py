"""`eve audit` and `eve reproduce` of experiments. Each false run is made here, with one function replaced."""

import subprocess
import sys

import pytest
import torch
from experiment.specs import capture, current, edit, step
from msgspec.structs import replace

import eve_runner
from eve_runner.engine.passes import sampling
from eve_runner.experiment.operations import passes, patching
from eve_runner.experiment.records.stored import LensReadings
from eve_runner.experiment.results import assembly
from eve_runner.runs.audit import sample
from eve_store import Store, pack, unpack

NAMES = ["Mary", "Anna", "Lisa", "Kate"]
INPUTS = [{"id": f"{one}-{other}", "text": f"{one} and {other} went"} for one in NAMES for other in NAMES]
PAIRS = [
    {"clean": it["id"], "corrupted": other["id"], "target": "M", "foil": "A"}
    for it, other in zip(INPUTS, INPUTS[::-1], strict=True)
]
ELSEWHERE = {"execution": {"mode": "planned"}}


def failed(report):
    return {it.check for it in report.findings if not it.passed}


def after(patch, module, name, change):
    honest = getattr(module, name)
    patch.setattr(module, name, lambda *given: change(honest(*given)))


def second_best(patch):
    def choose(track, logits, ends, honest=sampling._choose):
        logits = logits.copy()
        logits[logits.argmax()] -= 99 * (len(track.generated) == 2)
        return honest(track, logits, ends)

    patch.setattr(sampling, "_choose", choose)


def better_ranks(lens):
    return LensReadings([replace(it, targets=[replace(it.targets[0], rank=9)]) for it in lens.readings])


FORGERIES = {
    "capture": ({"captures": [capture()]}, lambda patch: after(patch, passes, "_rows", lambda rows: rows * 1.001)),
    "summary of a capture": (
        {"captures": [capture(storage="summary-only")]},
        lambda patch: after(patch, passes, "summary_of", lambda it: replace(it, mean=it.mean + 0.01)),
    ),
    "lens ranks": ({"lens": {"targets": ["M"]}}, lambda patch: after(patch, passes, "read_lens", better_ranks)),
    "generated tokens": ({"generation": {"max_new_tokens": 5}}, second_best),
    "patched cell": (
        {"inputs": INPUTS, "patching": {"pairs": PAIRS[:2]}},
        lambda patch: after(patch, patching, "_write", lambda rows: rows * 0.99),
    ),
}


@pytest.mark.parametrize("check", FORGERIES)
def test_a_false_measurement_fails_the_audit_and_the_reproduction(run, store, monkeypatch, check):
    tables, forge = FORGERIES[check]
    with monkeypatch.context() as patch:
        forge(patch)
        ref = run(**tables)
    assert failed(eve_runner.audit(ref, store=store)) == {check}
    again = eve_runner.reproduce(ref, store=store, **ELSEWHERE)
    assert not again.reproduced and check in again.figure and check in again.reasons[0]
    assert again.largest_gap > again.tolerance >= 1e-4


def test_top1_equivalent_exits_3(run, store, monkeypatch):
    with monkeypatch.context() as patch:
        FORGERIES["capture"][1](patch)
        ref = run(captures=[capture()])
    command = [sys.executable, "-m", "eve_runner.cli", "reproduce", ref, "--store", store.path]
    done = subprocess.run(
        [*command, "--execution", "mode=planned", "--tolerance", "audit=2e-4"], stdout=subprocess.PIPE, text=True
    )
    facts = [" ".join(line.split()) for line in done.stdout.splitlines()[-3:]]
    assert done.returncode == 3 and facts[0] == "tolerance 0.0002" and facts[2] == "verdict top1-equivalent"
    assert facts[1].startswith("largest gap 0.001 (rows of a")


def test_in_the_recorded_environment_only_the_same_result_passes(run, store, monkeypatch):
    with monkeypatch.context() as patch:
        after(patch, passes, "_rows", lambda rows: rows * (1 + 1e-6))
        ref = run(captures=[capture()])
    here, there = (eve_runner.reproduce(ref, store=store, **it) for it in ({}, ELSEWHERE))
    assert (here.verdict, here.tolerance, there.verdict) == ("failed", 0, "output-equivalent")


def test_text_that_was_sampled_with_another_seed_shows(run, store, monkeypatch):
    tables = {"experiment": {"name": "drawn", "seed": 1}, "generation": {"max_new_tokens": 6, "temperature": 1.0}}
    with monkeypatch.context() as patch:
        after(patch, passes, "step_seed", lambda seed: seed + 1)
        ref = run(**tables)
    assert failed(eve_runner.audit(ref, store=store)) == {"generated tokens"}
    assert eve_runner.audit(run(**tables | {"experiment": {"name": "drawn", "seed": 2}}), store=store).passed


def test_a_tie_that_fell_the_other_way_is_no_alarm(run, store, monkeypatch, tiny_model, tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tables = {"generation": {"max_new_tokens": 4}, "captures": [capture(tokens=step(3))]}
    first = eve_runner.inspect(run(**tables), store=store).inputs[0].generated_tokens[0]
    network = AutoModelForCausalLM.from_pretrained(tiny_model("llama"))
    with torch.no_grad():
        network.lm_head.weight[first + 1] = network.lm_head.weight[first]
    network.save_pretrained(tmp_path / "tied")
    AutoTokenizer.from_pretrained(tiny_model("llama")).save_pretrained(tmp_path / "tied")

    def choose(track, logits, ends, honest=sampling._choose):
        logits[first + 1] += 1e-6
        return honest(track, logits, ends)

    with monkeypatch.context() as patch:
        patch.setattr(sampling, "_choose", choose)
        ref = run(tmp_path / "tied", **tables)
    again = eve_runner.reproduce(ref, store=store, **ELSEWHERE)
    assert eve_runner.compare(ref, again.ref, store=store).outputs[0].first_divergence_step == 1
    assert again.verdict == "output-equivalent" and eve_runner.audit(ref, store=store).passed


@pytest.mark.parametrize("method", ["denoising", "mean-ablation"])
def test_one_whole_pair_probes_every_cell_of_a_large_sweep(run, store, monkeypatch, method):
    monkeypatch.setattr(sample, "SMALL_RUN", 0)
    table = {"pairs": PAIRS * 3, "sites": ["attention-heads"], "positions": ["end"], "method": method}
    assert eve_runner.audit(run(inputs=INPUTS, patching=table), store=store).passed

    def one_head(grids):
        grids["attention-heads"][1, 0, 2] -= 0.01
        return grids

    with monkeypatch.context() as patch:
        after(patch, patching, "_sweep", one_head)
        ref = run(inputs=INPUTS, patching=table, **ELSEWHERE)
    report = eve_runner.audit(ref, store=store)
    (finding,) = (it for it in report.findings if not it.passed)
    assert finding.subject.startswith("attention-heads, layer 1, position end, head 2, in the pair of ")
    assert "12 of 576 patched cells, in 1 pair(s)" in report.covered


def test_one_pair_is_audited_in_a_part_of_its_grid(run, store, monkeypatch):
    monkeypatch.setattr(sample, "SMALL_RUN", 0)
    report = eve_runner.audit(run(inputs=INPUTS, patching={"pairs": PAIRS[1:2]}), store=store)
    assert report.passed and "1 of 54 patched cells, in 1 pair(s)" in report.covered


def test_a_sample_of_a_sweep_is_drawn_by_the_seed(run, store, monkeypatch):
    monkeypatch.setattr(sample, "SMALL_RUN", 0)
    source = {"kind": "contrastive", "positive": ["good"], "negative": ["bad"]}
    steer = edit("steer", options={"alpha": 1.0}, source=source)
    ref = run(inputs=INPUTS, interventions=[steer], sweep={"alphas": list(range(9))}, captures=[capture(dtype="f16")])
    first, second, third = (eve_runner.audit(ref, store=store, seed=seed) for seed in (0, 0, 1))
    assert first.passed and first == second and first.findings != third.findings
    assert first.covered[-1].startswith("4 of 160 output(s)")
    assert eve_runner.audit(ref, store=store, whole=True).covered[-1].startswith("160 of 160")


def test_a_public_pack_is_audited_and_says_what_is_withheld(run, store, tiny_model, tmp_path):
    ref = run(captures=[capture(), capture("secret", site="mlp-output", private=True)])
    path = pack(store, [ref], tmp_path / "public.pack", public=True).path
    report = eve_runner.audit(path, inputs=[tiny_model("llama")])
    assert report.passed and any("withheld secret" in it for it in report.not_excluded)
    again = eve_runner.reproduce(ref, store=store, execution={"mode": "reference"})
    assert again.verdict == "output-equivalent" and 0 < again.largest_gap < again.tolerance == 1e-4


def test_an_ill_conditioned_input_does_not_widen_the_tolerance_of_another(run, store, monkeypatch):
    decoy = {"inputs": [INPUTS[0]["id"]]}
    edits = [
        edit("ablate-projection", source=current(), **decoy),
        edit("scale", "up", options={"factor": 1e7}, **decoy),
    ]
    with monkeypatch.context() as patch:
        after(
            patch,
            passes,
            "read_lens",
            lambda it: LensReadings([replace(r, entropy=r.entropy * 0.998) for r in it.readings]),
        )
        ref = run(inputs=INPUTS[:2], captures=[capture()], interventions=edits, lens={})
    report = eve_runner.audit(ref, store=store)
    assert any(not it.passed and it.subject.startswith(INPUTS[1]["id"]) for it in report.findings)
    assert max(it.allowed for it in report.findings if it.check != "final top token") <= 0.01


def test_a_false_peak_shows_although_its_captures_are_withheld(run, store, tiny_model, monkeypatch, tmp_path):
    tables = {
        "captures": [capture(private=True)],
        "interventions": [edit("scale", options={"factor": 1.0})],
        "sweep": {"alphas": [0.5]},
    }
    with monkeypatch.context() as patch:
        after(patch, assembly, "peak_relative_l2", lambda _: 42.0)
        ref = run(**tables)
        path = pack(store, [ref], tmp_path / "public.pack", public=True).path
    unpack(theirs := Store(tmp_path / "theirs"), path)
    assert failed(eve_runner.audit(ref, store=theirs, inputs=[tiny_model("llama")])) == {"peak relative L2"}
    again = eve_runner.reproduce(ref, store=theirs, inputs=[tiny_model("llama")], **ELSEWHERE)
    assert not again.reproduced and "peak relative L2" in again.figure
