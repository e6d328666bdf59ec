"""Operations, metrics and export formats from a plugin: the example's, and some that break their contract."""

import json
import re
import shutil
import subprocess
import sys
import zipfile

import manual
import msgspec
import numpy as np
import pytest
import studies
import torch
from experiment import plain
from experiment.specs import EVERY, MODES, capture, current, edit, spec, vector
from release.conftest import attest_and_release

import eve_plugins
import eve_runner
from eve_plugins import PluginError, installed, use_plugin
from eve_plugins.conformance import check_plugin
from eve_plugins.registry import KINDS
from eve_runner import EveError, SpecError
from eve_runner.experiment.operations import patching
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_runner.runs.temporary_plugins import _forget
from eve_store import verify

EXAMPLE = manual.ROOT / "examples/plugin/eve_example"
INPUTS = [{"id": "a", "text": "Mary went"}, {"id": "b", "text": "Anna went"}]
DIRECTION, TARGET, FOIL = np.linspace(-1, 2, 32), 40, 41
METRIC = {"kind": "probability-difference", "temperature": 0.5}
PAIR = {"clean": "a", "corrupted": "b", "target": TARGET, "foil": FOIL, "layers": [0], "positions": [1, 8]}
TARGETS = [{"input": "a", "target": TARGET, "foil": FOIL}]


@pytest.fixture
def example(plugin_file):
    files = [plugin_file((EXAMPLE / f"{name}.py").read_text(), name) for name in ("clamp", "probability", "npz")]
    for file in files:
        use_plugin(file)
    return files


def swept(model, options=None, metric=METRIC, **tables):
    clamp = edit("clamp-projection", options=options, layers=[0], tokens=EVERY, source=vector(DIRECTION))
    sweep = {"alphas": [-2.0, 3.0], "effect": {"targets": TARGETS, "metric": metric}}
    return spec(model, "swept", INPUTS, interventions=[clamp], sweep=sweep, **tables)


def patched(model, metric=METRIC, **tables):
    return spec(model, "patched", INPUTS, patching=PAIR | ({"metric": metric} if metric else {}), **tables)


def plain_metric(model, ids, edits=None):
    probabilities = (2 * plain.forward(plain.load(model), ids, edits=edits)[0][-1].double()).softmax(-1)
    return float(probabilities[TARGET] - probabilities[FOIL])


@pytest.mark.parametrize("mode", MODES)
def test_the_examples_numbers_are_those_of_plain_hooks(example, tiny_model, store, mode):
    model, unit = tiny_model("llama"), torch.tensor(DIRECTION / np.linalg.norm(DIRECTION)).float()
    found = eve_runner.inspect(eve_runner.run(swept(model, execution={"mode": mode}), store=store).ref, store=store)
    clean, corrupted = (it.token_ids for it in found.inputs)
    expected = []
    for value in (-2, 3):
        edits = {("residual-post-mlp", 0): lambda rows, value=value: rows.add_(torch.outer(value - rows @ unit, unit))}
        expected.append(plain_metric(model, clean, edits) - plain_metric(model, clean))
    plain.assert_close([it.effect.mean for it in found.sweep], expected)

    found = eve_runner.inspect(eve_runner.run(patched(model, execution={"mode": mode}), store=store).ref, store=store)
    key, expected = ("residual-pre-attention", 0), []
    rows = plain.forward(plain.load(model), clean, read=[key])[1][key]
    for at in PAIR["positions"]:
        expected.append(plain_metric(model, corrupted, {key: lambda it, at=at: it[at].copy_(rows[at])}))
    assert expected[0] != expected[1]
    plain.assert_close(found.patching.logit_difference[key[0]][0], expected)


@pytest.mark.parametrize("make", [swept, patched])
def test_a_run_is_verified_audited_reproduced_and_released(example, tiny_model, store, tmp_path, monkeypatch, make):
    model = tiny_model("llama")
    ref = eve_runner.run(make(model), store=store).ref
    assert {it.status for it in verify(store, ref).checks} == {"passed"}
    assert eve_runner.audit(ref, store=store).passed
    release = attest_and_release(store, ref, tmp_path, include_plugins=True)
    with zipfile.ZipFile(tmp_path / "release/release.zip") as archive:
        assert any(name.endswith("probability.py") for name in archive.namelist()), release
        assert "probability difference (temperature=0.5)" in archive.read("report.html").decode()

    monkeypatch.setenv("EVE_PLUGINS", "")
    assert {it.name: it.status for it in verify(store, ref).checks if it.status != "passed"} == {
        "operations and metrics": "not-checked"
    }
    assert "probability difference (temperature=0.5)" in eve_runner.inspect(ref, store=store).text()
    assert "eve_local_probability" in str(eve_runner.reproduce(ref, store=store).reasons)
    again = eve_runner.reproduce(tmp_path / "release/release.zip", store=tmp_path / "other", inputs=[model, *example])
    assert again.verdict == "exact-semantic"


@pytest.mark.parametrize(
    ("kind", "name", "method"), [("operation", "clamp-projection", "apply"), ("metric", METRIC["kind"], "measure")]
)
def test_an_audit_measures_with_the_plugin(example, tiny_model, store, monkeypatch, kind, name, method):
    plugin = installed().find(kind, name).value
    honest = getattr(plugin, method)
    with monkeypatch.context() as patch:
        patch.setattr(plugin, method, lambda *given: honest(*given) + 0.5)
        ref = eve_runner.run(swept(tiny_model("llama")), store=store).ref
    assert not eve_runner.audit(ref, store=store).passed


@pytest.mark.parametrize(("member", "fault"), [("takes_source", "wrong kind of source"), ("options", "its options")])
def test_verify_holds_a_recorded_operation_to_its_plugin(example, tiny_model, store, monkeypatch, member, fault):
    ref = eve_runner.run(swept(tiny_model("llama")), store=store).ref
    zero, clamp = (installed().find("operation", name).value for name in ("zero", "clamp-projection"))
    wider = msgspec.defstruct("Wider", [("more", int, 1)], bases=(clamp.options,), frozen=True)
    monkeypatch.setattr(clamp, member, {"takes_source": zero.takes_source, "options": wider}[member])
    (failed,) = (it for it in verify(store, ref).checks if it.status == "failed")
    assert failed.name == "operations and metrics" and fault in failed.detail


def test_patching_asks_the_head_only_for_the_metrics_tokens(tiny_model, store, monkeypatch):
    asked, honest = set(), patching.logits_of
    monkeypatch.setattr(patching, "logits_of", lambda *given: asked.add(tuple(given[2])) or honest(*given))
    eve_runner.run(patched(tiny_model("llama"), metric=None), store=store)
    assert asked == {(TARGET, FOIL)}


def test_the_protocol_holds_name_version_and_options(example, tiny_model, store):
    table = swept(tiny_model("llama"), metric={"kind": METRIC["kind"]})
    defaults = {it.field: it.value for it in eve_runner.validate(table).defaults}
    assert (defaults["interventions[0].operation.value"], defaults["sweep.effect.metric.temperature"]) == (0, 1)
    protocol = RecordedExperiment(store, store.resolve(eve_runner.run(table, store=store).ref)).protocol
    assert protocol.interventions[0].operation == {"kind": "clamp-projection", "version": 1, "value": 0.0}
    assert protocol.sweep_metric == {"kind": METRIC["kind"], "version": 1, "temperature": 1.0}


def test_the_default_metric_may_be_written_and_another_is_not_compared_with_it(example, tiny_model, store):
    metrics = None, {"kind": "logit-difference"}, METRIC
    left_out, written, other = (eve_runner.run(patched(tiny_model("llama"), it), store=store) for it in metrics)
    assert left_out.result == written.result and b"metric" not in store.read(store.resolve(written.protocol))
    assert eve_runner.compare(left_out.ref, other.ref, store=store).patching == {"residual-pre-attention": None}


def test_verifying_validating_and_listing_load_no_torch(example, tiny_model, store):
    table = swept(tiny_model("llama"))
    ref = eve_runner.run(table, store=store).ref
    script = f"""
import sys, eve_runner, eve_store
eve_runner.validate({table!r})
assert eve_store.verify(eve_store.Store({str(store.path)!r}), {ref!r}).verdict == "verified"
assert not {{"torch", "transformers"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    listed = {(it["kind"], it["name"]) for it in json.loads(manual.invoke("eve plugins --json").stdout)["plugins"]}
    assert {("operation", "steer"), ("metric", "logit-difference"), ("format", "eeb1"), ("format", "npz")} <= listed


@pytest.mark.parametrize(
    ("changes", "field", "message"),
    [
        ({"options": {"valu": 1}}, "interventions[0].operation.valu", "did you mean 'value'"),
        ({"options": {"value": "1"}}, "interventions[0].operation.value", "expected `float`"),
        ({"options": {"kind": "clamp-projecton"}}, "interventions[0].operation.kind", "mean 'clamp-projection'"),
        ({"options": {"kind": 3}}, "interventions[0].operation.kind", "expected `str`"),
        ({"options": {"version": 2}}, "interventions[0].operation.kind", "no version 2"),
        ({"metric": {}}, "sweep.effect.metric.kind", "is required; choose from: logit-difference"),
        ({"metric": METRIC | {"temperature": 0}}, "sweep.effect.metric.temperature", "> 0"),
    ],
)
def test_a_bad_table_is_named_by_its_field(example, changes, field, message):
    with pytest.raises(SpecError, match=message) as caught:
        eve_runner.validate(swept("model", **changes))
    assert caught.value.field == field


MINE = """
from typing import Annotated
from msgspec import Meta
from eve_plugins import *

class Settings(Options, frozen=True):
    share: Annotated[float, Meta(ge=0, le=1)] = 0.5
    {option}

class Mine({base}):
    name, options = "mine", Settings
    {member}

    def apply(self, rows, source, original, options):
        import torch
        return {result}

    def measure(self, logits, answers, options):
        return {result}

class Newer(Mine):
    version = 2

    def apply(self, rows, source, original, options):
        return 2 * rows

@hookimpl
def {hook}():
    return [{listed}]
"""


@pytest.fixture
def mine(plugin_file):
    def write(result="rows", member="", option="", listed="Mine()"):
        base, hook = ("Metric", "eve_metrics") if "logits" in result else ("Operation", "eve_operations")
        use_plugin(plugin_file(MINE.format(**locals())))

    return write


@pytest.mark.parametrize(
    ("result", "member", "failed"),
    [
        ("rows - rows.mean(0)", "", "independent rows"),
        ("rows + torch.randn_like(rows)", "", "determinism"),
        ("rows[:, 1:]", "", "shape and finite values"),
        ("rows.log()", "", "shape and finite values"),
        ("rows @ torch.eye(rows.shape[1])", "", "half precision"),
        ("rows + len(source)", "takes_source = True", "one source row"),
        ("rows", "strength = 'share'", "strength"),
        ("rows * len(open('absent.txt').read())", "", "only pinned files"),
        ("logits[:, 0] - logits.mean()", "", "independent rows"),
        ("logits.exp().sum(-1).log()", "", "large logits"),
        ("logits[:, 0]", "tokens = lambda *_: [-1]", "shape and finite values"),
    ],
)
def test_the_kit_finds_a_broken_contract(mine, result, member, failed):
    mine(result, member)
    assert failed in [it.check for it in check_plugin("mine").findings if it.problem]


@pytest.mark.parametrize("result", ["rows.log()", "rows / 0"])
def test_the_kit_blames_values_that_are_not_finite_on_nothing_else(mine, result):
    mine(result)
    assert {it.check for it in check_plugin("mine").findings if it.problem} == {
        "shape and finite values",
        "half precision",
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"member": "strength = 'shar'"}, "names no option of the type float"),
        ({"member": "version = '2'"}, "must be an integer from 1"),
        ({"option": "kind: str = ''"}, "a key of Eve's"),
        ({"option": "files: dict[str, list[PinnedFile]] = {}"}, "only quantizers and repairs"),
    ],
)
def test_a_wrong_declaration_is_refused_at_loading(mine, changes, message):
    with pytest.raises(PluginError, match=message):
        mine(**changes)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("rows.div_(0)", "the operation 'mine' returned a value that is not finite"),
        ("rows.long()", "the operation 'mine' returned a tensor of torch.int64"),
        ("rows[0]", r"the operation 'mine' returned the shape \(32,\)"),
        ("rows * len(open('absent.txt').read())", "absent.txt, which is neither pinned"),
        ("logits", "the input a: the metric 'mine' returned the shape"),
        ("logits[:, 0] / 0", "not finite"),
    ],
)
def test_a_run_stops_at_an_unusable_result(mine, tiny_model, store, result, message):
    mine(result)
    is_metric = "logits" in result
    effect = {"targets": TARGETS} | ({"metric": {"kind": "mine"}} if is_metric else {})
    tables = {"interventions": [edit("zero" if is_metric else "mine")], "sweep": {"layers": [1], "effect": effect}}
    with pytest.raises(EveError, match=message):
        eve_runner.run(spec(tiny_model("llama"), **tables), store=store)


def test_alphas_are_held_to_the_bounds_of_the_strength(mine):
    mine(member="strength = 'share'")
    with pytest.raises(SpecError, match="<= 1") as caught:
        eve_runner.validate(spec("model", interventions=[edit("mine")], sweep={"alphas": [1, 1.5]}))
    assert caught.value.field == "sweep.alphas[1]"


def test_an_operation_that_works_in_place_changes_no_capture(mine, tiny_model, store):
    mine("rows.add_(source.zero_() + original.zero_())", "takes_source = True")
    outputs = []
    for hook in (edit("mine", source=current()), edit("replace", source=current())):
        ref = eve_runner.run(spec(tiny_model("llama"), captures=[capture()], interventions=[hook]), store=store).ref
        (found,) = eve_runner.inspect(ref, store=store).inputs
        outputs.append((found.captures[0].tensor, found.events[0].snapshot))
    assert outputs[0] == outputs[1]


def test_an_edited_plugin_is_computed_anew_and_an_old_run_keeps_its_version(mine, tiny_model, store, tmp_path):
    table = spec(tiny_model("llama"), interventions=[edit("mine")])
    mine()
    old = eve_runner.run(table, store=store)
    _forget("eve_local_mine")
    mine(listed="Mine(), Newer()")
    assert eve_runner.run(table, store=store).protocol != old.protocol
    pinned = eve_runner.run(table | {"interventions": [edit("mine", options={"version": 1})]}, store=store)
    assert (pinned.result, pinned.reused) == (old.result, 0)
    assert eve_runner.reproduce(old.ref, store=store).verdict == "exact-semantic"
    _forget("eve_local_mine")


def test_the_examples_format_writes_the_scored_weights_without_the_model(example, tiny_model, store, tmp_path):
    model = shutil.copytree(tiny_model("llama"), tmp_path / "model")
    changes = {"bases": [{"id": "b", "family": "rtn"}], "repairs": [], "roles": []}
    ref = eve_runner.run(studies.spec(model, tmp_path, changes), store=store).ref
    eve_runner.export(ref, tmp_path / "dense", store=store, candidate="b")
    shutil.rmtree(model)

    def export(format, **options):
        return eve_runner.export(ref, tmp_path / "out", store=store, candidate="b", format=format, options=options)

    with pytest.raises(EveError, match="unknown format 'nzp'; did you mean 'npz'"):
        export("nzp")
    with pytest.raises(EveError, match=r"options\.compres: unknown key; did you mean 'compress'"):
        export("npz", compres=True)
    flags = ["--store", store.path, "--candidate", "b", "--format", "npz", "--option", "compress=true", "--json"]
    outcome = manual.invoke(["eve", "export", ref, tmp_path / "out", *flags])
    assert json.loads(outcome.stdout)["format"] == {"kind": "npz", "version": 1, "compress": True}
    with np.load(tmp_path / "out/weights.npz") as arrays:
        name = next(it for it in arrays if it.endswith("down.weight"))
        dense = plain.load(tmp_path / "dense").model.layers[int(name.split(".")[0])].mlp.down_proj.weight
        assert np.array_equal(arrays[name], dense.detach().numpy())
        assert {it.compress_type for it in arrays.zip.infolist()} == {zipfile.ZIP_DEFLATED}


def test_the_page_on_these_contracts(plugin_file, tiny_model, tmp_path, monkeypatch):
    monkeypatch.delenv("EVE_STORE", raising=False)
    (_, plugin), (_, table), (_, commands) = manual.blocks("docs/plugin-contracts.md")
    export, _, commands = commands.partition("\n")
    plugin_file(plugin)
    monkeypatch.setenv(*export.split()[1].replace("$PWD", str(tmp_path)).split("="))
    (tmp_path / "clipping.toml").write_text(table.replace('id = "distilbert/distilgpt2"', f'path = "{tiny_model()}"'))
    manual.run_blocks([("sh", commands)], tmp_path)
    found = eve_runner.inspect("clipping", store=tmp_path / ".eve")
    assert found.sweep_metric["kind"] == "surprise" and found.sweep[0].effect.mean != found.sweep[1].effect.mean


@pytest.mark.parametrize("page", ["plugins.md", "plugin-contracts.md"])
def test_every_name_that_a_page_on_plugins_uses_is_exported(page):
    text = (manual.ROOT / "docs" / page).read_text()
    names = set(re.findall(r"`([A-Z][a-z]+(?:[A-Z][a-z]+)*)[`.(]", text)) - {"None"}
    names |= {it for line in re.findall(r"from eve_plugins import (.*)", text) for it in line.split(", ")}
    names |= set(re.findall(r"`eve_plugins\.(\w+)[`(]", text))
    assert len(names) > 10 and [name for name in names if not hasattr(eve_plugins, name)] == []


def test_every_class_that_a_hook_returns_is_exported():
    assert all(getattr(eve_plugins, it.__name__) is it for _, classes in KINDS.values() for it in classes)
