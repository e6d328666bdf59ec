"""Ember's example specs, on SmolLM2-135M."""

import tomllib

import pytest
import tiny
from experiment.specs import REAL, bundle, edit

import eve_runner
from eve_store import verify

NAMES = ["layerwise-capture", "intervention", "restoration"]


@pytest.fixture
def table(data):
    return lambda name: tomllib.loads((data / "ember-specs" / f"morphology-{name}.toml").read_text())


def exact_layers(comparison, capture="prompt-final"):
    return [it.layer for it in comparison.captures if it.capture == capture and it.exact]


def test_the_specs_validate_unchanged_and_run_with_another_model_table(data, table, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = tiny.save_model(tmp_path / "model", "llama", num_hidden_layers=10)
    for name in NAMES:
        assert eve_runner.validate(data / "ember-specs" / f"morphology-{name}.toml").counts["captures"] == 2
    refs = [eve_runner.run(table(name) | {"model": {"path": str(model)}}, store=store).ref for name in NAMES]
    assert exact_layers(eve_runner.compare(refs[0], refs[1], store=store)) == list(range(8))
    assert exact_layers(eve_runner.compare(refs[0], refs[2], store=store)) == list(range(10))
    assert (tmp_path / "runs/morphology-baseline/captures/tensors.safetensors").is_file()


def test_baseline_intervention_restoration_and_a_source_from_another_run(session, table):
    loaded = session("smollm2")

    def run(name, **changes):
        tables = table(name) | {"model": {"id": REAL["smollm2"]}, "execution": {}, "output": {}} | changes
        ref = loaded.run(tables).save().ref
        assert verify(loaded.store, ref, complete=True).verdict == "verified"
        return ref

    baseline = run("layerwise-capture")
    across = edit("replace", layers=[8], source=bundle(baseline, "prompt-final", "example-001", layer=3))
    back = edit("restore-original", "back", layers=[8])
    for ref, layer in ((run("intervention"), 7), (run("intervention", interventions=[across]), 8)):
        changed = eve_runner.compare(baseline, ref, store=loaded.store)
        assert exact_layers(changed) == list(range(layer + 1))
        assert exact_layers(changed, "target-final-subtoken") == list(range(30))
        assert changed.outputs[0].first_divergence_step == 1
    for ref in (run("restoration"), run("restoration", interventions=[across, back])):
        restored = eve_runner.compare(baseline, ref, store=loaded.store)
        assert sum(it.exact for it in restored.captures) == 60
        assert restored.outputs[0].generated_tokens_equal and restored.outputs[0].final_top1_equal
        assert [it.event_counts for it in restored.interventions] == [(0, 1), (0, 1)]
