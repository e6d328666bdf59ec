"""Other precisions, streamed blocks and CUDA, against the resident FP32 model and plain transformers."""

import numpy as np
import pytest
import studies
import tiny
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import eve_runner
from eve_runner import SpecError
from eve_runner.graph.trace import Trace
from eve_runner.hardware import placement
from eve_runner.study.records.stored import StudyReceipt

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def placements(store, run):
    trace = store.load(store.load(store.resolve(run.ref), StudyReceipt).trace, Trace)
    return {it.placement for it in trace.environments.values() if it.mode}  # decoding needs no model


def differences(store, spec):
    return np.array(
        eve_runner.inspect(eve_runner.run(spec, store=store).ref, store=store).patching.logit_difference[
            "residual-pre-attention"
        ]
    )


def in_bfloat16(model_type, folder):
    tiny.save_model(folder, model_type)
    AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "gemma3_text"])
def test_streamed_blocks_give_the_resident_models_bits(store, tmp_path, model_type):
    folder = in_bfloat16(model_type, tmp_path / "model")
    spec = studies.spec(folder, tmp_path, {"execution.mode": "reference"})
    resident = eve_runner.run(spec, store=store)
    spec["execution"]["blocks"] = "streamed"
    assert eve_runner.run(spec, store=store, replication="streamed").result == resident.result


def test_a_model_that_would_not_fit_is_streamed_unasked(tiny_model, patching, store, tmp_path, monkeypatch):
    resident = differences(store, patching(tiny_model()))
    monkeypatch.setattr(placement, "_device_memory", lambda device: 400_000)
    run = eve_runner.run(studies.spec(tiny_model(), tmp_path), store=store)
    assert placements(store, run) == {placement.Placement(blocks="streamed")}
    assert np.allclose(differences(store, patching(tiny_model())), resident, atol=1e-4)


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", "bfloat16"),
        ("cpu", "float16"),
        *(pytest.param("cuda", it, marks=cuda) for it in ("float32", "bfloat16")),
    ],
)
def test_a_precision_is_recorded_and_is_that_of_plain_transformers(
    tiny_model, patching, store, tmp_path, device, dtype
):
    folder, hardware = tiny_model("llama"), {"threads": 1, "device": device, "dtype": dtype}
    spec = studies.spec(folder, tmp_path, {"execution": hardware})
    run = eve_runner.run(spec, store=store)
    assert placements(store, run) == {placement.Placement(device, dtype)}
    assert eve_runner.run(spec, store=tmp_path / "again").result == run.result

    tokens = torch.tensor(AutoTokenizer.from_pretrained(folder)(tiny.words(1)).input_ids[64:320], device=device).view(
        8, 32
    )
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype)).to(device)
    with torch.no_grad():
        logits = model.model(tokens).last_hidden_state.float() @ model.lm_head.weight.float().T
    nll = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())
    assert run.summary.teacher.fresh_nll == pytest.approx(nll.item(), abs=1e-5)
    assert np.allclose(differences(store, patching(folder, **hardware)), differences(store, patching(folder)), atol=0.1)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
def test_an_absent_gpu_is_refused_before_any_journal(tiny_model, store, tmp_path):
    with pytest.raises(SpecError, match=r"execution\.device: .* no CUDA device"):
        eve_runner.run(studies.spec(tiny_model(), tmp_path, {"execution.device": "cuda"}), store=store)
    assert store.refs.names() == []
