"""Every site and operation against plain transformers hooks."""

import copy
import json
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
from experiment import plain
from experiment.plain import assert_close
from experiment.specs import EVERY, MODES, TEXT, at, capture, edit, span, step

import eve_runner
from eve_plugins import installed
from eve_plugins.registry import Provided
from eve_plugins.sites.site import Descriptor, HookSite, Location
from eve_plugins.sites.standard import SITES
from eve_runner.engine.model import Model
from eve_runner.engine.passes.decode import run_sequences
from eve_runner.engine.passes.hooks import HookPoint, Read, TokenSequence
from eve_runner.hardware.placement import Placement
from eve_runner.inputs.model import pin_model
from eve_runner.spec.tables import ModelTable

TINY = ["tiny-gpt2", "opt", "opt-projected", "gpt_neox", "neox-sequential", "llama", "mistral", "qwen2", "qwen3"]
TINY += ["olmo2", "gemma2", "gemma3_text", "phi3"]
MODELS = [(name, "planned-fused") for name in (*TINY, "gpt2", "smollm2")]
MODELS += [(name, "reference") for name in ("tiny-gpt2", "opt", "gpt_neox", "gemma2")]
HEAD_SITES = ("final-norm-output", "logits")


def sites_of(name):
    return [site.name for site in SITES if (name, site.name) != ("phi3", "mlp-pre-activation")]


def ids_of(session, text=TEXT):
    return [token.id for token in session.tokenize(text).tokens]


def unit(direction):
    return direction / direction.norm()


@pytest.mark.parametrize(("name", "mode"), MODELS)
def test_captures_of_the_prompt_and_of_generated_tokens(session, source, name, mode):
    sites, model = sites_of(name), plain.load(source(name))
    captures = [capture(site, site, storage="full-tensor") for site in sites]
    captures += [capture(f"{site}.late", site, step(3)) for site in sites]
    result = session(name, mode).run(inputs={"a": TEXT}, captures=captures, generation={"max_new_tokens": 3})
    (answer,) = result.findings.answers()
    ids = answer.prompt.tokens.ids + answer.output.generated
    keys = [(it.site, layer) for it in answer.output.captures for layer in it.layers]
    logits, seen = plain.forward(model, ids, keys)
    assert answer.output.generated == logits[-4:-1].argmax(-1).tolist()
    assert {site for site, _ in keys} == set(sites)
    for site, layer in set(keys):
        assert_close(result.capture(site, "a").sel(layer=layer), seen[site, layer][:-3])
        assert_close(result.capture(f"{site}.late", "a").sel(layer=layer), seen[site, layer][-1:])


def test_the_reference_route_gives_transformers_bits_on_pythia(session, source):
    sites, loaded = sites_of("pythia"), session("pythia", "reference")
    result = loaded.run(inputs={"a": TEXT}, captures=[capture(site, site, EVERY) for site in sites])
    keys = [(site, layer) for site in sites[:-1] for layer in ([0] if site in HEAD_SITES else range(6))]
    logits, seen = plain.forward(plain.load(source("pythia")), ids_of(loaded), keys)
    assert all(np.array_equal(result.capture(site, "a")[layer], seen[site, layer]) for site, layer in keys)
    assert_close(result.capture("logits", "a")[0], logits, 1e-5)


def test_the_planned_route_is_as_close_to_exact_on_pythia_as_transformers_is(session, source):
    """Its late layers have such large attention scores that FP32 itself is off by more than 1e-4 there."""
    sites, ids = sites_of("pythia")[:-2], ids_of(session("pythia"))
    result = session("pythia").run(inputs={"a": TEXT}, captures=[capture(site, site, EVERY) for site in sites])
    keys = [(site, layer) for site in sites for layer in range(6)]
    stock = plain.load(source("pythia"))
    single, double = (plain.forward(it, ids, keys)[1] for it in (stock, copy.deepcopy(stock).double()))
    error = max((single[key] - double[key]).abs().max() / double[key].abs().max() for key in keys).item()
    for site, layer in keys:
        assert_close(result.capture(site, "a")[layer], double[site, layer], 1e-4 if layer < 3 else 3 * error)


OPERATIONS = {
    "replace": ({}, lambda x, s: s),
    "zero": ({}, lambda x, s: 0 * x),
    "scale": ({"factor": -1.5}, lambda x, s: -1.5 * x),
    "interpolate": ({"alpha": 0.7}, lambda x, s: 0.3 * x + 0.7 * s),
    "add-delta": ({}, lambda x, s: x + s),
    "steer": ({"alpha": 2.0}, lambda x, s: x + 2 * s),
    "steer.unit": ({"alpha": 9.0, "normalize": "unit"}, lambda x, s: x + 9 * unit(s)),
    "steer.match": ({"alpha": 0.5, "normalize": "match-residual-norm"}, lambda x, s: x + 0.5 * x.norm() * unit(s)),
    "ablate-projection": ({}, lambda x, s: x - (x @ unit(s)) * unit(s)),
}


@pytest.mark.parametrize(("name", "mode"), [*MODELS, ("pythia", "reference")])
def test_every_operation_at_every_site(session, source, tmp_path, name, mode):
    """One input for each, so they also show that an intervention reaches only its own."""
    text = "John gave it to" if name in ("gpt2", "pythia", "smollm2") else "John gave it"
    model, ids, sites = plain.load(source(name)), ids_of(session(name, mode), text), sites_of(name)
    keys, final = [(site, 0 if site in HEAD_SITES else 1) for site in sites], ("final-norm-output", 0)
    baseline, seen = plain.forward(model, ids, keys)
    interventions, expected = [], {}
    for key in keys:
        position = len(ids) - 1 - (key[0] not in HEAD_SITES)
        given = seen[key][position].roll(1) + 0.5 * seen[key][position]
        np.save(path := tmp_path / f"{key[0]}.npy", given.numpy())
        for label, (options, function) in OPERATIONS.items():
            id, kind = f"{key[0]}.{label}", label.partition(".")[0]
            sourced = {} if kind in ("zero", "scale") else {"source": {"kind": "vector-file", "path": str(path)}}
            interventions.append(edit(kind, id, key[0], at(position), options=options, inputs=[id], **sourced))

            def change(rows, function=function, position=position, given=given):
                rows[position] = function(rows[position], given)

            logits, after = plain.forward(model, ids, [final], {key: change})
            expected[id] = logits[-1].max(), after[final]
    result = session(name, mode).run(
        inputs=dict.fromkeys(expected, text), interventions=interventions, captures=[capture("out", final[0], EVERY)]
    )
    for id, answer in zip(expected, result.findings.answers(), strict=True):
        top, hidden = expected[id]
        assert abs(answer.output.final_top1.logit - top) <= 1e-4 * max(abs(top), baseline.abs().max())
        assert_close(result.capture("out", id)[0], hidden)
        if not id.startswith(HEAD_SITES):  # whose edits come after this capture, and show in the top logit
            assert (hidden - seen[final]).abs().max() > 3e-4 * hidden.abs().max()  # or a no-op would pass


@pytest.mark.parametrize("name", [name for name in TINY if name != "opt-projected"])
def test_the_two_outputs_are_what_joins_the_residual_stream(session, name):
    sites = ["residual-pre-attention", "attention-output", "mlp-output", "residual-post-mlp"]
    result = session(name).run(inputs={"a": TEXT}, captures=[capture(site, site, EVERY) for site in sites])
    before, attention, mlp, after = (result.capture(site, "a").values for site in sites)
    assert_close(before + attention + mlp, after, 1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_chosen_heads_are_captured_and_changed_alone(session, source, mode):
    model, ids = plain.load(source("llama")), ids_of(session())
    result = session("llama", mode).run(
        inputs={"a": TEXT},
        captures=[capture("heads", "attention-heads", heads=[3, 1]), capture("out", "logits")],
        interventions=[edit("zero", site="attention-heads", tokens=span("Mary", subtokens="all"), heads=[2])],
    )
    logits, seen = plain.forward(
        model, ids, [("attention-heads", 2)], {("attention-heads", 1): lambda it: it[5:9, 16:24].zero_()}
    )
    assert_close(result.capture("out", "a")[0], logits[-1:])
    assert_close(result.capture("heads", "a").sel(layer=2, head=3), seen["attention-heads", 2][-1:, 24:])


def test_storages(session):
    tokens = span("Mary", subtokens="all")
    captures = [capture("rows", tokens=tokens), capture("half", tokens=tokens, dtype="f16")]
    captures += [capture(id, tokens=tokens, storage=id) for id in ("full-tensor", "summary-only")]
    result = session().run(inputs={"a": TEXT}, captures=captures)
    rows = result.capture("rows", "a")
    assert "".join(rows.token.values) == "Mary"
    assert rows.equals(result.capture("full-tensor", "a").sel(position=[5, 6, 7, 8]))
    assert np.array_equal(result.capture("half", "a"), rows.values.astype(np.float16))
    summary, values = next(result.findings.answers()).output.captures[3].summaries[2], rows.values[2]
    assert (summary.finite, summary.minimum, summary.maximum) == (values.size, values.min(), values.max())
    assert (summary.mean, summary.l2_norm) == pytest.approx((values.mean(), np.linalg.norm(values)), rel=1e-4)


def test_values_too_large_for_f16_are_refused(session):
    with pytest.raises(eve_runner.EveError, match="too large for f16"):
        session().run(
            inputs={"a": "x"}, captures=[capture(dtype="f16")], interventions=[edit("scale", options={"factor": 1e6})]
        )


@pytest.mark.parametrize("mode", MODES)
def test_a_hook_on_a_module_that_never_runs_is_an_error(source, mode):
    model = Model(pin_model(ModelTable(path=source("llama")), Path.cwd()), mode, Placement())
    model.blocks[0].add_module("unused", torch.nn.Identity())
    with pytest.raises(eve_runner.EveError, match="unused in layer 0 never fired"):
        list(
            run_sequences(model, [TokenSequence("a", [1, 2], [Read(HookPoint(0, Location("output", "unused")), [1])])])
        )


class Keys(HookSite):
    descriptor = Descriptor(name="keys", order=5, tensor="The keys, ahead of their rotation.")

    def locate(self, architecture):
        return Location("output", architecture.linear("k").path)

    def width(self, dimensions):
        return dimensions.shape("k")[0]


def test_a_plugins_site_ahead_of_attention_works_in_the_last_layer(session, monkeypatch):
    added = [*installed().provided, Provided("site", "keys", 1, "eve_plugins", Keys())]
    monkeypatch.setattr(installed(), "provided", added)

    def logits(mode, *interventions):
        tables = {"inputs": {"a": TEXT}, "captures": [capture("out", "logits")], "interventions": interventions}
        return session("llama", mode).run(**tables).capture("out").values

    scale = edit("scale", site="keys", layers=[2], tokens=at(3), options={"factor": -9})
    assert_close(logits("planned-fused", scale), logits("reference", scale))
    assert np.abs(logits("reference", scale) - logits("reference")).max() > 1e-3


@pytest.mark.parametrize(("execution", "tolerance"), [({"blocks": "streamed"}, 1e-4), ({"dtype": "bfloat16"}, 0.1)])
def test_other_placements(session, source, store, execution, tolerance):
    tables = {"inputs": {"a": TEXT, "b": TEXT.upper()}, "generation": {"max_new_tokens": 2}, "lens": {}}
    tables |= {"captures": [capture()], "patching": {"clean": "a", "corrupted": "b", "target": 1, "foil": 2}}
    found = eve_runner.Session(source("llama"), store=store, execution=execution).run(**tables)
    expected = session().run(**tables)
    assert_close(found.capture("rows"), expected.capture("rows"), tolerance)
    assert_close(found.patching()["mean"], expected.patching()["mean"], tolerance)


def test_the_descriptors_are_frozen():
    frozen = json.loads((Path(__file__).parents[2] / "schemas/experiment/hook-sites.json").read_text())
    assert msgspec.to_builtins([site.descriptor for site in SITES]) == frozen
