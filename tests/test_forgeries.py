"""Each leaf of each kind of result is altered in turn, every id is sealed again, and the run must then fail."""

import pytest
import studies
from experiment.specs import capture, edit, spec, vector
from forgery import Forger

import eve_runner
from eve_runner import AuditFailed
from eve_store import verify

INPUTS = [
    {"id": f"in{number}", "text": f"When {name} and John went"} for number, name in enumerate(["Mary", "Anna"] * 5)
]


def study(model, folder):
    changes = {
        "data.calibration.tokens": 96,
        "data.calibration.development_contexts": 1,
        "data.fresh": {"sampled": True, "tokens": 64, "context": 32},
        "repairs[0].epochs": 1,
    }
    return studies.spec(model, folder, changes)


def sweep(model, folder):
    targets = [{"input": it["id"], "target": "M", "foil": "A"} for it in INPUTS]
    return spec(
        model,
        inputs=INPUTS,
        generation={"max_new_tokens": 2},
        captures=[capture(), capture("brief", storage="summary-only")],
        interventions=[edit("steer", options={"alpha": 1.0}, source=vector(range(32)))],
        sweep={"alphas": [0.5], "effect": {"targets": targets}},
        lens={"targets": ["M"], "top_k": 2},
    )


def patching(model, folder):
    pairs = [{"clean": f"in{at}", "corrupted": f"in{9 - at}", "target": "M", "foil": "A"} for at in range(10)]
    return spec(model, inputs=INPUTS, patching={"pairs": pairs, "positions": [5, "end"], "sites": ["attention-heads"]})


def catcher(store, ref):
    if verify(store, ref).verdict == "failed":
        return "verify"
    try:
        return None if eve_runner.audit(ref, store=store, whole=True).passed else "audit"
    except AuditFailed:
        return "audit"


MEASUREMENTS = {
    study: "evaluation.windows.fresh.candidates.*.kl.*.float",
    sweep: "shards.*.points.*.outputs.*.final_top1.logit.float",
    patching: "patching.pieces.*.baselines.*.*.float",
}


@pytest.mark.parametrize("make", MEASUREMENTS)
def test_no_leaf_of_a_result_can_be_altered(make, tiny_model, store, tmp_path):
    table = make(tiny_model(), tmp_path) | {"execution": {"threads": 1}}
    forger = Forger(store, eve_runner.run(table, store=store).ref)
    leaves = forger.leaves()
    caught = {name: catcher(*forger.forge(tmp_path / str(at), *leaves[name])) for at, name in enumerate(leaves)}
    assert len(caught) > 50 and [name for name, by in caught.items() if by is None] == []

    # The sealing is sound: only the model can show up a false measurement, and nothing a false peak of memory.
    assert caught[MEASUREMENTS[make]] == "audit"
    provenance = forger.records[forger.root.id]["provenance"]["$link"]
    assert catcher(*forger.forge(tmp_path / "harmless", provenance, ["peak_memory"])) is None
