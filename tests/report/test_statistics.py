"""What is shown of effects, of intervals over few samples, and of a sweep's outputs."""

import csv
import json

import numpy as np
import pytest
import scipy.stats
import studies
from experiment.specs import at, edit, span, spec

import eve_runner
from eve_runner.experiment.resolve import resolution
from eve_runner.experiment.spec import validation
from eve_runner.intervals import FEWEST, bootstrap
from eve_store import verify

TEXTS = {f"t{number}": f"{chr(65 + number)} met {chr(97 + number)}." for number in range(21)}


@pytest.fixture
def session(tiny_model, store):
    with eve_runner.Session(tiny_model("llama"), store=store) as opened:
        yield opened


def shown(result, store, folder):
    """The inspection, the page, a reader of the report's sheets, and the export's folder."""
    ref = result.save().ref
    written = eve_runner.write_report(ref, folder / "report", store=store, csv=True)
    eve_runner.export(ref, folder / "export", store=store)

    def sheet(name):
        return list(csv.DictReader((folder / f"report/tables/{name}.csv").read_text("utf-8-sig").splitlines()))

    return eve_runner.inspect(ref, store=store), written.html.read_text(), sheet, folder / "export"


def patched(session, count, method="noising"):
    pairs = [{"clean": f"t{it}", "corrupted": f"t{it + 1}", "target": 40, "foil": 70} for it in range(count)]
    table = {"method": method, "pairs": pairs, "sites": ["attention-heads"], "layers": [1], "heads": [2]}
    return session.run(inputs=TEXTS, patching=table | {"positions": ["end"]})


@pytest.mark.parametrize(("method", "start"), [("noising", "clean"), ("denoising", "corrupted")])
def test_a_patchs_interval_is_that_of_its_paired_effect(session, store, tmp_path, method, start):
    result = patched(session, 20, method)
    found = result.patching().squeeze(["layer", "position", "head"])
    samples = found.logit_difference.values.astype(float), found[start].values
    low, high = scipy.stats.bootstrap(
        samples, lambda one, other, axis: (one - other).mean(axis), paired=True, method="percentile", rng=0
    ).confidence_interval
    figures = [found[name].item() for name in ("effect", "effect_low", "effect_high")]
    assert figures == pytest.approx([np.subtract(*samples).mean(), low, high], abs=0.05 * (high - low))
    assert found.pair_effect.values.tolist() == np.subtract(*samples).tolist()

    inspection, page, sheet, export = shown(result, store, tmp_path)
    (row,), summary = sheet("patching"), json.loads((export / "patching/summary.json").read_text())
    assert [float(row[name].lstrip("'")) for name in ("change", "change low", "change high")] == figures
    assert [summary[name]["attention-heads"][0][0][0] for name in ("effect", "effect_low", "effect_high")] == figures
    assert eve_runner.terminal.table(["", "", ""], [figures]).split() == inspection.text().splitlines()[-2].split()[-3:]
    assert "95% paired bootstrap" in page


def test_too_few_pairs_give_no_interval_and_say_why(session, store, tmp_path):
    result = patched(session, 9)
    inspection, page, sheet, _ = shown(result, store, tmp_path)
    view, found = inspection.patching, result.patching()
    assert view.low is view.high is view.effect_low is view.effect_high is None
    assert sheet("patching")[0]["change low"] == "" and np.isnan(found.effect_low).all() and np.isnan(found.low).all()
    assert all("it needs 10 pairs, and with 9" in it for it in (inspection.text(), page, found.no_interval))


@pytest.mark.parametrize("count", [9, 10])
def test_a_sweeps_effect_has_an_interval_from_ten_inputs_on(session, store, tmp_path, count):
    targets = [{"input": id, "target": 40, "foil": 70} for id in list(TEXTS)[:count]]
    result = session.run(inputs=TEXTS, interventions=[edit()], sweep={"layers": [0, 1], "effect": {"targets": targets}})
    inspection, page, sheet, export = shown(result, store, tmp_path)
    exported = json.loads((export / "sweep/points.jsonl").read_text().splitlines()[0])
    absent = [
        inspection.sweep[0].effect.low is None,
        exported["effect"]["high"] is None,
        sheet("sweep")[0]["low"] == "",
    ]
    absent += [np.isnan(result.sweep().low).all(), "Bars are" not in page]
    absent += ["it needs 10 inputs" in it for it in (inspection.text(), page)]
    assert set(map(bool, absent)) == {count == 9}


def test_a_study_and_a_try_over_few_contexts_give_no_interval_and_say_why(runs, tiny_model, store, tmp_path):
    summary = eve_runner.inspect(runs.study, store=runs.store)
    assert {(it.fresh["fresh"].kl_difference.low, it.development_difference.high) for it in summary.candidates} == {
        (None, None)
    }
    assert "it needs 10 contexts, and with 8" in summary.text() and "95%" not in summary.text()
    tried = eve_runner.try_study(studies.spec(tiny_model(), tmp_path, {"repairs": []}), store=store).text()
    assert "it needs 10 development contexts, and with 8" in tried and "95%" not in tried


def test_the_coverage_that_the_manual_gives_as_its_reason():
    def coverage(count):
        low, high = bootstrap(np.random.default_rng(0).normal(size=(count, 20_000)), resamples=1000)
        return ((low <= 0) & (high >= 0)).mean()

    assert [coverage(it) for it in (2, 5, FEWEST)] == pytest.approx([0.50, 0.84, 0.90], abs=0.01)


def test_a_sweep_shows_its_baseline_as_such_and_each_points_own_text(session, store, tmp_path):
    tables = {"inputs": {"a": "Ann met Bob"}, "generation": {"max_new_tokens": 4}}
    scaled = [edit("scale", layers=[layer], tokens=at(10), options={"factor": -3}) for layer in (0, 1)]
    result = session.run(
        **tables, interventions=[scaled[0] | {"tokens": at(0)}], sweep={"layers": [0, 1], "positions": [10]}
    )
    alone = [session.run(**tables, interventions=[it]).generated["a"] for it in scaled]
    assert result.generated["a"] not in alone
    inspection, page, sheet, _ = shown(result, store, tmp_path)
    assert [it.generated_text for it in inspection.sweep_outputs] == alone
    assert result.sweep().generated.values.ravel().tolist() == alone
    assert [it["point"] for it in sheet("sweep-outputs")] == ["layer=0,position=10", "layer=1,position=10"]
    assert "after any intervention" not in page
    assert all("baseline, without any intervention" in it for it in (page, inspection.text()))
    assert [(it["layers"], it["positions"]) for it in sheet("selections")] == [("0-1 in turn", "10 in turn")]


def test_a_stored_sweep_that_collapsed_a_window_still_verifies_and_reproduces(tiny_model, store, monkeypatch):
    window = edit(layers=[0, 1], tokens=span("Mary and", subtokens="all"))
    table = spec(tiny_model("llama"), interventions=[window], sweep={"layers": [2], "positions": [1]})
    with monkeypatch.context() as earlier:
        earlier.setattr(validation, "refuse_collapse", lambda *_: None)
        earlier.setattr(resolution, "refuse_collapsed_positions", lambda *_: None)
        ref = eve_runner.run(table, store=store).ref
    assert verify(store, ref, complete=True).verdict == "verified"
    assert eve_runner.reproduce(ref, store=store).verdict == "exact-semantic"
