"""What must hold to the bit."""

import json
import random

import numpy as np
import pytest
import tiny
import torch
from experiment.specs import EVERY, MODES, TEXT, at, capture, current, edit, span, step

import eve_runner
from eve_runner.engine.kernels.packed_linear import Epilogue, PackedLinear, activate
from eve_runner.engine.passes import decode

NAMES = ["tiny-gpt2", "opt-projected", "gpt_neox", "llama", "mistral", "gemma2", "gemma3_text", "phi3"]


def neighbours(count, longest=70):
    """Of all lengths, and some with a prefix in common with the text."""
    rng = random.Random(0)
    texts = ["".join(rng.choices("abc ", k=rng.randint(1, longest))) for _ in range(count)]
    return {f"n{at}": text for at, text in enumerate([*texts, TEXT, TEXT[:17], TEXT[:30] + "xyz"])}


def outputs(result):
    """Outputs hold the ids of their tensors, so equal outputs are equal bits."""
    return {answer.prompt.id: answer.output for answer in result.findings.answers()}


@pytest.mark.parametrize("threads", [1, 2, 3, 5])
@pytest.mark.parametrize("name", NAMES)
def test_an_input_does_not_depend_on_the_others(session, name, threads):
    tables = {
        "experiment": {"seed": 5},
        "execution": {"threads": threads},
        "generation": {"max_new_tokens": 5, "temperature": 0.8},
        "captures": [capture(inputs=["a"]), capture("late", "logits", step(2), inputs=["a"])],
        "interventions": [edit("scale", tokens=at(20), options={"factor": 2}, inputs=["a"])],
        "lens": {"inputs": ["a"]},
    }
    alone = session(name).run(inputs={"a": TEXT}, **tables)
    among = session(name).run(inputs={**neighbours(12), "a": TEXT}, **tables)
    assert outputs(among)["a"] == outputs(alone)["a"]


@pytest.mark.parametrize(("name", "threads"), [("gpt2", 2), ("pythia", 5), ("smollm2", 3)])
def test_nor_in_a_real_model(session, name, threads):
    tables = {"execution": {"threads": threads}, "generation": {"max_new_tokens": 2}, "captures": [capture()]}
    texts = {"a": TEXT, "one": "Hi", "long": f"{TEXT} her. " * 3}
    among = outputs(session(name).run(inputs=texts, **tables))
    for id in ("a", "one"):
        assert outputs(session(name).run(inputs={id: texts[id]}, **tables))[id] == among[id]


def test_nor_on_how_they_fall_into_batches(session, monkeypatch):
    tables = {"inputs": neighbours(20), "captures": [capture(tokens=EVERY)], "generation": {"max_new_tokens": 3}}
    whole = session().run(**tables)
    monkeypatch.setattr(decode, "BATCH_ROWS", 90)
    assert session().run(**tables).id == whole.id
    monkeypatch.setattr(decode, "CACHE_ROWS", 300)
    assert session().run(**tables).id == whole.id


def test_nor_on_which_of_them_have_ended(tmp_path, store):
    folder = tiny.save_model(tmp_path / "model", "mistral")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": list(range(0, 256, 12))}))
    session, inputs = eve_runner.Session(folder, store=store), neighbours(14)
    tables = {"experiment": {"seed": 1}, "generation": {"max_new_tokens": 20, "temperature": 1.0}}
    among = outputs(session.run(inputs=inputs, **tables))
    assert len({len(output.generated) for output in among.values()}) > 5
    assert among == {id: outputs(session.run(inputs={id: text}, **tables))[id] for id, text in inputs.items()}


def test_nor_on_a_platform_without_invariant_kernels(source, store, monkeypatch):
    for module in ("model", "kernels.routing", "kernels.packed_linear"):
        monkeypatch.setattr(f"eve_runner.engine.{module}.has_onednn", lambda: False)
    session = eve_runner.Session(source("llama"), store=store)
    alone, among = (session.run(inputs={**more, "a": TEXT}, captures=[capture()]) for more in ({}, neighbours(5)))
    assert outputs(among)["a"] == outputs(alone)["a"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["tiny-gpt2", "llama"])
def test_captures_change_no_arithmetic(session, name, mode):
    tables = {"inputs": {"a": TEXT}, "generation": {"max_new_tokens": 4}}
    few = [capture(), capture("late", "logits", step(2))]
    sites = ["mlp-pre-activation", "attention-heads", "mlp-output", "final-norm-output", "logits"]
    many = [*few, *(capture(site, site, EVERY) for site in sites), capture("last", tokens=step(4))]
    bare, hooked = (outputs(session(name, mode).run(captures=it, **tables))["a"] for it in (few, many))
    assert (hooked.captures[:2], hooked.generated, hooked.final_top1) == (
        bare.captures,
        bare.generated,
        bare.final_top1,
    )


@pytest.mark.parametrize("name", NAMES)
def test_fusing_changes_no_bit(session, name):
    tables = {"inputs": neighbours(3), "captures": [capture()], "generation": {"max_new_tokens": 3}}
    assert session(name, "planned").run(**tables).id == session(name, "planned-fused").run(**tables).id


@pytest.mark.parametrize("epilogue", [Epilogue("gelu", "tanh"), Epilogue("gelu", "none"), Epilogue("swish")])
def test_an_epilogue_alone_gives_the_fused_bits(epilogue):
    generator = torch.Generator().manual_seed(0)
    product, rows = PackedLinear(torch.randn(77, 40, generator=generator)), torch.randn(9, 40, generator=generator) / 4
    assert torch.equal(activate(product.forward(rows), epilogue), product._kernel(rows, epilogue))


def test_a_hook_on_a_fused_tensor_is_recorded_with_its_reason(run, store):
    route = eve_runner.inspect(run(captures=[capture("inner", "mlp-pre-activation", layers=[2])]), store=store).route
    ((fusion, layers, reason),) = [(it.fusion, it.layers, it.reason) for it in route.unfused]
    assert (fusion, layers) == ("activation epilogue", [2])
    assert "inner is at mlp-pre-activation" in reason
    assert not eve_runner.inspect(run(captures=[capture()]), store=store).route.unfused


@pytest.mark.parametrize("mode", MODES)
def test_upstream_of_an_edit_and_after_a_restoration_is_the_baseline(session, mode):
    def rows(*interventions):
        captures = [capture("all", tokens=EVERY), capture(tokens=span("Mary", subtokens="final"))]
        result = session("llama", mode).run(inputs={"a": TEXT}, captures=captures, interventions=interventions)
        return result.capture("all", "a").values

    replace = edit("replace", tokens=at(20), source=current())
    baseline, changed = rows(), rows(replace)
    same = (baseline == changed).all(-1)
    assert same[:2].all() and same[2, :20].all() and not same[2, 20:].any()
    assert np.array_equal(rows(replace, edit("restore-original", "back", tokens=at(20))), baseline)
    assert np.array_equal(rows(edit("restore-original", "back", tokens=at(20)), replace), changed)
    assert np.array_equal(rows(replace, edit("restore-original", "back", tokens=at(20), layers=[2])), changed)
