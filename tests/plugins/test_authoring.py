"""What a plugin's author meets: local files, the conformance kit, the tutorial, and a distribution of their own."""

import contextlib
import json
import os
import shutil
import subprocess
import sys

import manual
import pytest
import studies

import eve_runner
from eve_plugins import PluginError, Registry, installed, use_plugin
from eve_plugins.conformance import assert_conforms, check_plugin

HALVES = """
import random

import numpy as np
from eve_plugins import *

class Halves(Quantizer):
    name = "halves"
    needs = ("second_moment",)

    def encode(self, weight, statistics, options):
        writer = FrameWriter()
        writer.integers(*weight.shape)
        writer.halves(weight)
        return writer.finish()

    def decode(self, frame):
        reader = FrameReader(frame)
        weight = reader.halves(*reader.shape())
        reader.finish()
        return weight

@hookimpl
def eve_quantizers():
    return [Halves()]
"""
WRITE = "writer.halves(weight)"


@pytest.mark.parametrize(
    ("old", "new", "check"),
    [
        ("return weight", "return weight.astype(float)", "round trip"),
        (WRITE, "writer.halves(weight.T)", "closer than zero"),
        (WRITE, "writer.halves(weight * np.random.default_rng().uniform(0.9, 1))", "determinism"),
        (WRITE, f"random.random(); {WRITE}", "no side effects"),
        (WRITE, f"weight.round(2, out=weight); {WRITE}", "no side effects"),
        (WRITE, WRITE, None),
        ("reader.finish()", "pass", "strict decoding"),
        (WRITE, f"weight.reshape(-1, 128); {WRITE}", "odd shapes"),
        (WRITE, f"np.linalg.cholesky(statistics['second_moment']); {WRITE}", "singular moments"),
        (WRITE, f"1 / float(abs(weight).max()); {WRITE}", "extreme weights"),
    ],
)
def test_the_kit_finds_each_kind_of_fault(plugin_file, old, new, check):
    use_plugin(plugin_file(HALVES.replace(old, new)))
    failed = [it.check for it in check_plugin("halves").findings if it.problem]
    assert check in failed if check else not failed


def test_the_kit_finds_a_codebook_left_in_memory(plugin_file):
    source = HALVES.replace(WRITE, f"self.gain = 1.01; {WRITE}")
    use_plugin(plugin_file(source.replace("return weight", "return weight * getattr(self, 'gain', 1)")))
    with pytest.raises(AssertionError, match="FAILED  decoding in a fresh process"):
        assert_conforms("halves")


def test_the_kit_finds_a_repair_that_trains_one_thing_and_stores_another(plugin_file):
    source = (manual.ROOT / "examples/plugin/eve_example/bias.py").read_text()
    use_plugin(plugin_file(source.replace('writer.halves(parameters["bias"])', 'writer.halves(-parameters["bias"])')))
    assert [it.check for it in check_plugin("bias").findings if it.problem] == ["effect matches frame"]


def test_the_command_prints_findings_and_exits_with_3(plugin_file):
    path = plugin_file(HALVES.replace("reader.finish()", "pass"))
    outcome = manual.invoke(["eve", "plugins", "check", "halves", "--plugin", path, "--json"])
    assert outcome.exit_code == 3
    assert "trailing zero" in str(json.loads(outcome.stdout)["findings"])
    assert "did you mean 'binary'" in manual.invoke("eve plugins check binery").output
    assert "`int` <= 8" in manual.invoke("eve plugins check scalar --option bits=9").output


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("import absent_module", "absent_module"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit('no GPU')", "no GPU"),
        (HALVES.replace("[Halves()]", "[Halves]"), "no instance of Quantizer"),
        (HALVES.replace("def eve_quantizers", "def eve_quantisers"), "eve_quantisers"),
        (HALVES.replace('name = "halves"', ""), "has no `name`"),
        (HALVES.replace('("second_moment",)', '("second_moment")'), "must be a tuple"),
        (HALVES.replace('"second_moment"', '"second_moments"'), "did you mean 'second_moment'"),
        (HALVES.replace("def decode", "def decodes"), "abstract"),
    ],
)
def test_a_broken_plugin_is_named_and_breaks_nothing_else(plugin_file, monkeypatch, source, why):
    path = plugin_file(source)
    with pytest.raises(PluginError, match=f"mine.py failed to load.*{why}"):
        use_plugin(path)
    monkeypatch.setenv("EVE_PLUGINS", str(path))
    assert installed().quantizer("scalar").package == "eve_plugins"
    assert f"{path} failed to load" in manual.invoke("eve plugins").output
    with pytest.raises(PluginError, match=f"unknown quantizer 'halves'.*{why}"):
        installed().quantizer("halves")


def test_two_plugins_of_one_name_are_refused_and_not_raced(plugin_file):
    registry = Registry([], [plugin_file(HALVES, "one"), plugin_file(HALVES, "other")])
    with pytest.raises(PluginError, match="eve_local_one and eve_local_other"):
        registry.quantizer("halves")


def test_an_edit_computes_again_only_what_the_plugin_touches(plugin_file, tiny_model, tmp_path):
    bases = [{"id": "mine", "family": "halves"}, {"id": "binary", "family": "binary"}]
    spec = studies.spec(tiny_model(), tmp_path, {"bases": bases, "repairs": [], "roles": []})
    command = [sys.executable, "-m", "eve_runner.cli", "try", studies.save(spec, tmp_path / "spec.toml"), "--json"]
    command += ["--store", tmp_path / "store", "--plugin", tmp_path / "mine.py"]
    use_plugin(plugin_file(HALVES.replace(WRITE, "writer.halves(weight * 1.0)")))
    first = eve_runner.try_study(spec, store=tmp_path / "store")
    plugin_file(HALVES.replace(WRITE, "writer.halves(weight * 0.5)"))
    second = json.loads(subprocess.check_output(command))
    assert second["computed"] == 6 + 1 + 1  # its frames, its envelope and its score
    assert second["candidates"][0]["development_kl"] > 100 * first.candidates[0].development_kl


def test_the_tutorial(plugin_file, tiny_model, tmp_path, monkeypatch):
    monkeypatch.delenv("EVE_STORE", raising=False)
    (_, plugin), (_, spec), (_, commands), (_, test) = manual.blocks("docs/plugins.md")[:4]
    assert len((plugin + spec + commands).splitlines()) < 50
    plugin_file(plugin, "ternary")
    (tmp_path / "compare.toml").write_text(spec.replace('id = "distilbert/distilgpt2"', f'path = "{tiny_model()}"'))
    with contextlib.chdir(tmp_path):
        for line in commands.splitlines():
            if line.startswith("export "):
                monkeypatch.setenv(*line.split()[1].replace("$PWD", str(tmp_path)).split("="))
            else:
                outcome = manual.invoke(line)
                assert outcome.exit_code == 0, outcome.output
        exec(f"{test}\ntest_ternary()", {})
    assert "not-checked" not in outcome.output
    ternary, binary = eve_runner.inspect("compare", store=tmp_path / ".eve").candidates
    assert ternary.bytes > binary.bytes and ternary.fresh_kl < binary.fresh_kl


USE_THE_EXAMPLE = """
import json, sys
import eve_runner, eve_store, pytest

study, experiment, store, tests = json.loads(sys.argv[1])
assert pytest.main(["-q", "-p", "no:cacheprovider", tests]) == 0
for spec in (study, experiment):
    ref = eve_runner.run(spec, store=store).ref
    assert eve_store.verify(eve_store.Store(store), ref).verdict == "verified"
"""


def test_the_example_distribution_installs_and_runs(tiny_model, tmp_path):
    source, target = shutil.copytree(manual.ROOT / "examples/plugin", tmp_path / "source"), tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", target, source], check=True)
    shutil.rmtree(source / "eve_example")

    repairs = [{"id": "bias", "family": "bias", "epochs": 1}]
    changes = {"bases": [{"id": "book", "family": "codebook", "bits": 2}], "repairs": repairs, "roles": []}
    study = studies.spec(tiny_model(), tmp_path, changes)
    experiment = {
        "schema": "eve.experiment.v1",
        "experiment": {"name": "looks"},
        "model": {"path": str(tiny_model())},
        "inputs": [{"id": "a", "text": "a prompt"}],
        "captures": [{"id": "rows", "site": "mlp-input", "layers": [1], "tokens": {"kind": "prompt-final"}}],
    }
    arguments = json.dumps([study, experiment, str(tmp_path / "store"), str(source / "test_example.py")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(target), os.environ.get("PYTHONPATH", "")])}
    subprocess.run([sys.executable, "-c", USE_THE_EXAMPLE, arguments], check=True, env=environment, cwd=tmp_path)

    bare, untrained, trained = eve_runner.inspect("small", store=tmp_path / "store").candidates
    assert untrained.alias_of == "book" and trained.train_kl < bare.train_kl
    # Without the plugin its frames are not taken on trust, and nothing is imported to read them.
    report = json.loads(manual.invoke(["eve-store", "verify", "small", "--store", tmp_path / "store", "--json"]).stdout)
    assert [it["status"] for it in report["checks"] if it["name"] == "envelopes"] == ["not-checked"]
