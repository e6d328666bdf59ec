"""What cannot work fails before inference, with the field's path."""

import numpy as np
import pytest
import tiny
from experiment.specs import EVERY, TEXT, at, bundle, capture, current, edit, span, spec, step, vector

import eve_runner
from eve_runner import SpecError

WRONG = "0" * 64
TWO = [{"id": "a", "text": "one"}, {"id": "b", "text": "two"}, {"id": "c", "text": "three"}]
PAIR = {"clean": "a", "corrupted": "b", "target": "x", "foil": "y"}


def captures(**fields):
    return {"captures": [capture(**fields)]}


def replacing(source, taken=None, **fields):
    return {"captures": [capture(**taken or {})], "interventions": [edit("replace", source=source, **fields)]}


def patching(**fields):
    return {"inputs": TWO, "patching": PAIR | fields}


def sweeping(*edits, **fields):
    return {"interventions": list(edits) or [edit()], "sweep": fields}


CASES = [
    (captures(tokens=span("Sue")), "captures[0].tokens.text", "in the input a, 'Sue' does not occur"),
    (captures(tokens=span("John")), "captures[0].tokens.occurrence", "0 (bytes 14:18), 1 (bytes 38:42)"),
    (captures(tokens=span("John", occurrence=2)), "captures[0].tokens.occurrence", "0 to 1"),
    (captures(tokens=span("Mary")), "captures[0].tokens.subtokens", "first, final, all"),
    (captures(tokens=span("")), "captures[0].tokens.text", "length"),
    (captures(tokens={"kind": "byte-span", "start": 2, "end": 99}), "captures[0].tokens.end", "past the end"),
    (captures(tokens={"kind": "byte-span", "start": 2, "end": 2}), "captures[0].tokens.end", "above"),
    (captures(tokens=at(len(TEXT))), "captures[0].tokens.index", "out of range"),
    (captures(tokens=step(1)), "captures[0].tokens.step", "never reached"),
    (captures(tokens=step(0)), "captures[0].tokens.step", ">= 1"),
    (captures(tokens={"kind": "prompt-final", "index": 1}), "captures[0].tokens.index", "unknown key"),
    (captures(tokens=EVERY | {"generated": True}), "captures[0].tokens.generated", "only an intervention"),
    (captures(layers=[3]), "captures[0].layers", "layers 0 to 2"),
    (captures(layers=[]), "captures[0].layers", "length"),
    (captures(layers=1), "captures[0].layers", "got `int`"),
    (captures(layers={"start": 2, "end": 2}), "captures[0].layers", "empty"),
    (captures(layers={"start": 0, "end": 10**18}), "captures[0].layers", "out of range"),
    (captures(site="logits", layers=[0]), "captures[0].layers", "has no layers"),
    (captures(site="residual-post"), "captures[0].site", "did you mean 'residual-post-mlp'"),
    (captures(storage="summary-only", private=True), "captures[0].private", "a summary has none"),
    (captures(heads=[0]), "captures[0].heads", "has no heads"),
    (captures(site="attention-heads", heads=[4]), "captures[0].heads", "heads 0 to 3"),
    (captures(inputs=["z"]), "captures[0].inputs[0]", "no input"),
    ({"captures": [capture()], "interventions": [edit(id="rows")]}, "interventions[0].id", "already used"),
    ({"interventions": [edit("replace")]}, "interventions[0].source", "needs a source"),
    ({"interventions": [edit(source={"kind": "zero"})]}, "interventions[0].source", "takes no source"),
    ({"interventions": [edit("scale", options={"factor": np.inf})]}, "interventions[0].operation.factor", "finite"),
    ({"interventions": [edit("ablate-projection", source=vector([0] * 32))]}, "interventions[0].source.values", "zero"),
    (replacing(vector([1, 2])), "interventions[0].source", "2 values"),
    (replacing(vector([1e300] * 32)), "interventions[0].source.values", "not finite"),
    (replacing(current("row")), "interventions[0].source.capture_id", "did you mean 'rows'"),
    (replacing(current(), {"layers": [0]}), "interventions[0].source.layer", "written out"),
    (replacing(current(layer=2)), "interventions[0].source", "has not fired yet"),
    (replacing(current(), {"site": "mlp-output"}), "interventions[0].source.capture_id", "taken at mlp-output"),
    (replacing(current(), {"storage": "summary-only"}), "interventions[0].source.capture_id", "summary"),
    (replacing(current(), {"tokens": EVERY}), "interventions[0].source", "changes 1"),
    (replacing(current(), {"inputs": ["a"]}) | {"inputs": TWO}, "interventions[0].source.capture_id", "the input b"),
    (
        replacing(current(), {"tokens": step(1)}) | {"generation": {"max_new_tokens": 1}},
        "interventions[0].source",
        "not fired",
    ),
    (replacing(bundle("absent")), "interventions[0].source.bundle_path", "no ref"),
    (replacing({"kind": "vector-file", "path": "absent.npy"}), "interventions[0].source.path", "absent.npy"),
    ({"generation": {"temperature": 1.0}}, "experiment.seed", "needs a seed"),
    ({"generation": {"max_new_tokens": 100}}, "inputs[0]", "128 positions"),
    ({"inputs": [{"id": "a", "text": ""}]}, "inputs[0]", "no tokens"),
    ({"inputs": [{"id": "a", "text": "x" * 10**7}]}, "inputs[0]", "far longer"),
    ({"inputs": [{"id": "a"}]}, "inputs[0].text", "required"),
    ({"inputs": [{"id": "a", "text": "x", "chat": True}]}, "inputs[0].chat", "no chat template"),
    ({"inputs": TWO + TWO}, "inputs[3].id", "already used"),
    (patching(corrupted="c"), "patching.corrupted", "do not line up"),
    (patching(target="xy"), "patching.target", "2 tokens"),
    (patching(target=999), "patching.target", "vocabulary"),
    (patching(foil="x"), "patching.foil", "same token"),
    (patching(positions=[3]), "patching.positions[0]", "out of range"),
    (patching(positions=["subject"]), "patching.spans", "no span named"),
    (patching(sites=["logits"]), "patching.sites[0]", "no layers"),
    (patching(method="teacher"), "patching.method", "model.candidate"),
    (
        {"inputs": TWO, "patching": {"pairs": [PAIR, PAIR | {"clean": "c", "corrupted": "c"}]}},
        "patching.pairs[1]",
        "line up",
    ),
    (sweeping(), "sweep", "at least one"),
    (sweeping(layers=[7]), "sweep.layers", "out of range"),
    (sweeping(positions=[99]), "sweep.positions", "out of range"),
    (sweeping(alphas=[1.0]), "sweep.alphas", "strength"),
    (sweeping(edit(layers=[0, 1]), layers=[2]), "sweep.layers", "collapse"),
    (sweeping(edit(layers={"start": 0, "end": 2}), layers=[2]), "sweep.layers", "collapse"),
    (sweeping(edit(layers=[0]), edit(id="next", layers=[1]), layers=[2]), "sweep.layers", "edit, next"),
    (sweeping(edit(site="attention-heads", heads=[0, 1]), heads=[2]), "sweep.heads", "collapse"),
    (sweeping(edit(tokens=EVERY), positions=[1]), "sweep.positions", "all tokens"),
    (sweeping(edit(tokens=span("Mary and", subtokens="all")), positions=[1]), "sweep.positions", "collapse"),
    (sweeping(edit(tokens=at(0)), edit(id="next"), positions=[1]), "sweep.positions", "collapse"),
    (
        sweeping(*(edit("scale", f"by{it}", options={"factor": it}) for it in (1, -1)), alphas=[2]),
        "sweep.alphas",
        "collapse",
    ),
    (sweeping(positions=[0] * 9000, layers="all"), "sweep", "limit"),
    ({"lens": {"layers": [3]}}, "lens.layers", "out of range"),
]


@pytest.fixture(autouse=True)
def no_inference(monkeypatch):
    monkeypatch.setattr("eve_runner.graph.workspace.Workspace.model", lambda *_: pytest.fail("the model was loaded"))


@pytest.mark.parametrize(("tables", "field", "problem"), CASES, ids=[f"{it[1]}: {it[2]}" for it in CASES])
def test_a_faulty_spec(run, store, tables, field, problem):
    with pytest.raises(SpecError) as refusal:
        run(**tables)
    assert refusal.value.field == field and problem in refusal.value.problem
    assert not store.exists()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("expected_sha256", WRONG),
        ("tokenizer_expected_sha256", WRONG),
        ("arch", "gpt2"),
        ("candidate", {"ref": "x", "name": "y"}),
    ],
)
def test_a_wrong_pin(run, tiny_model, key, value):
    with pytest.raises(SpecError) as refusal:
        run({"path": str(tiny_model("llama")), key: value})
    assert refusal.value.field == f"model.{key}"


def test_a_site_that_the_architecture_lacks(run, tiny_model):
    with pytest.raises(SpecError, match=r"captures\[0\]\.site: no module of phi3"):
        run(tiny_model("phi3"), **captures(site="mlp-pre-activation"))


def test_a_prompt_past_the_length_at_which_longrope_switches(run, tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [2.0] * 4}
    folder = tiny.save_model(tmp_path / "phi", "phi3", original_max_position_embeddings=32, rope_parameters=rope)
    with pytest.raises(SpecError, match="past the model's 32 positions"):
        run(folder)


def test_a_plan_computes_and_writes_nothing(tiny_model, store):
    plan = eve_runner.plan(spec(tiny_model("llama"), **captures()), store=store)
    assert [(it.name, it.cached) for it in plan.steps] == [("inputs/0", False)]
    assert plan.disk_bytes == 3 * 32 * 4 and not store.exists()
