import hashlib

import numpy as np
import pytest
import tiny
import torch
from experiment import plain
from experiment.plain import assert_close
from experiment.specs import EVERY, TEXT, bundle, capture, current, edit, span, vector
from safetensors.torch import save_file

import eve_runner
from eve_runner import SpecError
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_store import Store, pack, unpack

OUT = capture("out", "logits")


@pytest.fixture
def rows(store):
    def read(ref, index=0):
        return store.read_array(
            next(RecordedExperiment(store, store.resolve(ref)).answers()).output.captures[index].tensor
        )

    return read


def test_a_current_run_source_pairs_rows_in_order_and_takes_each_targets_own_layer(run, rows, source, session):
    mary = capture(tokens=span("Mary", subtokens="all"))
    replace = edit("replace", tokens=span("went", subtokens="all"), layers=[0, 1], source=current())
    edits = {("residual-post-mlp", layer): lambda it: it[19:23].copy_(it[5:9]) for layer in (0, 1)}
    logits, _ = plain.forward(
        plain.load(source("llama")), [it.id for it in session().tokenize(TEXT).tokens], edits=edits
    )
    assert_close(rows(run(captures=[OUT, mary], interventions=[replace]))[0], logits[-1:])


def test_a_source_from_another_layer_of_this_run_a_ref_or_a_pack(run, rows, store, tmp_path):
    baseline = run(name="baseline", captures=[capture()])
    pack(store, [baseline], tmp_path / "baseline.pack", everything=True)
    sources = [
        vector(rows(baseline)[0, 0]),
        current(layer=0),
        bundle("baseline", layer=0),
        bundle(tmp_path / "baseline.pack", layer=0),
    ]
    refs = [run(captures=[OUT, capture()], interventions=[edit("replace", source=it)]) for it in sources]
    assert all(np.array_equal(rows(ref), rows(refs[0])) for ref in refs)
    assert not np.array_equal(rows(refs[0]), rows(run(captures=[OUT])))
    assert eve_runner.compare(refs[2], refs[3], store=store).same_result

    pack(store, [refs[2]], tmp_path / "alone.pack", everything=True)
    unpack(elsewhere := Store(tmp_path / "elsewhere"), tmp_path / "alone.pack")
    assert eve_runner.reproduce(refs[2], store=elsewhere).verdict == "exact-semantic"


@pytest.mark.parametrize(
    ("taken", "source", "field"),
    [
        ({}, {"id": "other"}, ".capture_id"),
        ({}, {"input": "other"}, ".input_id"),
        ({}, {"semantic_hash": "0" * 64}, ".semantic_hash"),
        ({"layers": [0]}, {}, ".layer"),
        ({"site": "mlp-output"}, {}, ".capture_id"),
        ({"storage": "summary-only"}, {}, ".capture_id"),
        ({"tokens": EVERY}, {}, ""),
        ({"dtype": "f16"}, {}, ""),
    ],
)
def test_a_bundle_source_that_does_not_fit(run, taken, source, field):
    ref = run(captures=[capture(**taken)])
    with pytest.raises(SpecError) as refusal:
        run(interventions=[edit("replace", source=bundle(ref, **source))])
    assert refusal.value.field == f"interventions[0].source{field}"


def test_an_ambiguous_bundle_lists_its_choices(run):
    refs = [run(captures=[capture()]) for _ in range(2)]
    with pytest.raises(SpecError, match=r"bundle_path.*ambiguous") as refusal:
        run(interventions=[edit("replace", source=bundle("trial"))])
    assert all(ref in str(refusal.value) for ref in refs)


def test_another_model_or_dtype_is_taken_only_when_allowed(run, tiny_model):
    source = bundle(run(tiny_model("gpt2"), captures=[capture(dtype="f16")]))
    with pytest.raises(SpecError, match="allow_model_mismatch"):
        run(interventions=[edit("replace", source=source)])
    allowed = {"compatibility": {"allow_model_mismatch": True}, "shape_policy": "allow-dtype-cast"}
    assert run(interventions=[edit("replace", source=source, **allowed)])


def test_vector_files(run, rows, store, tmp_path):
    direction = torch.linspace(-1, 1, 32).bfloat16()
    np.save(tmp_path / "v.npy", direction.double().numpy())
    save_file({"v": direction, "w": -direction}, tmp_path / "v.safetensors")

    def steered(**source):
        source = {"kind": "vector-file", **source}
        return run(captures=[OUT], interventions=[edit("add-delta", source=source)])

    inline = rows(run(captures=[OUT], interventions=[edit("add-delta", source=vector(direction))]))
    ref = steered(path=str(tmp_path / "v.npy"), sha256=hashlib.sha256((tmp_path / "v.npy").read_bytes()).hexdigest())
    assert np.array_equal(rows(ref), inline)
    assert np.array_equal(rows(steered(path=str(tmp_path / "v.safetensors"), tensor="v")), inline)
    with pytest.raises(SpecError, match=r"source\.tensor: .*v, w"):
        steered(path=str(tmp_path / "v.safetensors"))
    with pytest.raises(SpecError, match=r"source\.sha256"):
        steered(path=str(tmp_path / "v.npy"), sha256="0" * 64)
    moved = (tmp_path / "v.npy").rename(tmp_path / "moved.npy")
    assert eve_runner.reproduce(ref, store=store).verdict == "inputs-differ"
    assert eve_runner.reproduce(ref, store=store, inputs=[moved]).verdict == "exact-semantic"


def test_a_contrastive_source_is_the_difference_of_two_means(run, rows, source, session):
    sides = {"positive": [tiny.words(seed, 2) for seed in range(130)], "negative": ["bad", "worse"]}
    model, key = plain.load(source("llama")), ("residual-post-mlp", 1)

    def forward(text, **more):
        return plain.forward(model, [it.id for it in session().tokenize(text).tokens], **more)

    positive, negative = (
        torch.stack([forward(it, read=[key])[1][key][-1] for it in side]).mean(0) for side in sides.values()
    )
    logits, _ = forward(TEXT, edits={key: lambda it: it[-1].add_(2 * (positive - negative))})
    steer = edit("steer", options={"alpha": 2}, source={"kind": "contrastive", **sides})
    assert_close(rows(run(captures=[OUT], interventions=[steer]))[0], logits[-1:])


def test_rows_taken_from_a_private_capture_stay_private(run, store):
    ref = run(interventions=[edit("replace", source=bundle(run(captures=[capture(private=True)])))])
    assert RecordedExperiment(store, store.resolve(ref)).protocol.bundle_rows["edit"].private
