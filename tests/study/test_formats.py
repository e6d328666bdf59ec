"""A candidate as an EEB1 file and as compressed-tensors: each must give the logits of the dense export."""

import shutil
from types import SimpleNamespace

import manual
import pytest
import studies
import torch
from transformers import AutoModelForCausalLM

import eve_runner
from eve_plugins import FrameError
from eve_runner import EveError

IDS = torch.arange(40).view(2, 20)
BASES = [
    {"id": "rtn4", "family": "rtn", "bits": 4, "group_size": 8},
    {"id": "rtn3", "family": "rtn", "bits": 3, "group_size": 8},
    {"id": "ragged", "family": "rtn", "group_size": 16},
    {"id": "entropy", "family": "entropy", "bits_per_weight": 5, "drift": False},
]
REPAIRS = [
    {"id": "rank", "family": "low-rank", "bases": ["entropy"], "epochs": 1},
    {"id": "scales", "family": "scales", "bases": ["rtn3"], "projection": "all", "epochs": 1},
]


@pytest.fixture(scope="module", params=["llama", "gpt_neox"])
def study(request, tiny_model, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("formats"), tiny_model(request.param)
    changes = {"bases": BASES, "repairs": REPAIRS, "roles": [], "target.blocks": [0, 2]}
    run = eve_runner.run(studies.spec(model, folder, changes), store=folder / "store")

    def export(candidate, format):
        if not (place := folder / f"{candidate}-{format}").exists():
            eve_runner.export(run.ref, place, store=folder / "store", candidate=candidate, format=format)
        return place

    return SimpleNamespace(run=run, model=model, export=export, store=folder / "store")


def logits(folder):
    return AutoModelForCausalLM.from_pretrained(folder)(IDS).logits


def test_one_call_loads_an_envelope_whose_size_is_its_cost(study):
    file = study.export("entropy+rank@1", "eeb1") / "model.eeb1"
    assert [it.bytes for it in study.run.summary.candidates if it.name == "entropy+rank@1"] == [file.stat().st_size]
    loaded = eve_runner.load_model(file, study.model)
    assert torch.equal(loaded(IDS).logits, logits(study.export("entropy+rank@1", "dense")))
    assert not torch.equal(loaded(IDS).logits, logits(study.model))
    assert loaded.generate(IDS[:1], max_new_tokens=3, min_new_tokens=3).shape == (1, 23)


def test_a_file_of_eves_own_families_loads_alone_but_not_beside_anothers_description(study, tmp_path):
    file = shutil.copy(study.export("rtn4", "eeb1") / "model.eeb1", tmp_path)
    assert torch.equal(eve_runner.load_model(file, study.model)(IDS).logits, logits(study.export("rtn4", "dense")))
    shutil.copy(study.export("rtn3", "eeb1") / "model.eeb1.json", tmp_path)
    with pytest.raises(EveError, match="describes another envelope"):
        eve_runner.load_model(file, study.model)
    (tmp_path / "model.eeb1.json").write_text("{}")
    with pytest.raises(EveError, match="not the description of an envelope"):
        eve_runner.load_model(file, study.model)


def test_an_envelope_is_refused_for_another_model_or_when_damaged(study, tiny_model, tmp_path):
    file = study.export("rtn4", "eeb1") / "model.eeb1"
    with pytest.raises(EveError, match="fitted to another model"):
        eve_runner.load_model(file, tiny_model("qwen2"))
    (tmp_path / "short.eeb1").write_bytes(file.read_bytes()[:-1])
    with pytest.raises(FrameError, match="truncated"):
        eve_runner.load_model(tmp_path / "short.eeb1", study.model)


@pytest.mark.parametrize("candidate", ["rtn4", "rtn3+scales@1"])
def test_compressed_tensors_reads_the_very_weights_that_were_scored(study, candidate):
    packed, dense = study.export(candidate, "compressed-tensors"), study.export(candidate, "dense")
    assert torch.equal(logits(packed), logits(dense))
    assert (packed / "model.safetensors").stat().st_size < 0.9 * (dense / "model.safetensors").stat().st_size


@pytest.mark.parametrize(("candidate", "message"), [("entropy", "plain integer grids"), ("ragged", "does not divide")])
def test_what_compressed_tensors_cannot_hold_is_refused_and_leaves_nothing(study, tmp_path, candidate, message):
    line = ["eve", "export", study.run.ref, tmp_path / "out", "--store", study.store, "--candidate", candidate]
    outcome = manual.invoke([*line, "--format", "compressed-tensors"])
    assert outcome.exit_code == 1 and message in outcome.output
    assert not list(tmp_path.iterdir())


def test_the_page_on_families(tiny_model, tmp_path, monkeypatch):
    monkeypatch.delenv("EVE_STORE", raising=False)
    manual.run_page(
        "docs/families.md", tmp_path, {"distilbert/distilgpt2": str(tiny_model()), "model.id": "model.path"}
    )
    entropy, rtn, *_ = eve_runner.inspect("families", store=tmp_path / ".eve").candidates
    assert entropy.bytes == (tmp_path / "small/model.eeb1").stat().st_size < rtn.bytes
