"""Each check fails on a run that was forged consistently in every other way."""

import json
import shutil
import subprocess
import sys

import msgspec
import numpy as np
import pytest
import scipy.special
from experiment.specs import TEXT, capture, current, edit, span
from msgspec.structs import replace

from eve_runner.experiment.records import stored
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_runner.experiment.verify.figures import counted_tail
from eve_runner.graph.trace import Trace
from eve_store import pack, verify, verify_pack
from eve_store.verification.checks import Report


class Forger:
    """Changes one record of a run, and links everything above it anew."""

    def __init__(self, store, tx, ref):
        self.store, self.tx, self.run = store, tx, RecordedExperiment(store, store.resolve(ref))
        self.prompt, self.first, _ = next(self.run.answers())

    def receipt(self, **changes):
        return self.tx.put_record(replace(self.run.receipt, **changes))

    def result(self, **changes):
        return self.receipt(result=self.tx.put_record(replace(self.run.result, **changes)))

    def protocol(self, **changes):
        link = self.tx.put_record(replace(self.run.protocol, **changes))
        return self.receipt(protocol=link, result=self.tx.put_record(replace(self.run.result, protocol=link)))

    def output(self, **changes):
        link = self.tx.put_record(stored.Outputs([replace(self.first, **changes)]))
        return self.result(shards=[replace(self.run.result.shards[0], outputs=link)])

    def capture(self, **changes):
        return self.output(captures=[replace(self.first.captures[0], **changes)])

    def selection(self, **changes):
        selections = self.prompt.selections | {"rows": replace(self.prompt.selections["rows"], **changes)}
        return self.protocol(
            prompts=[self.tx.put_record(stored.Prompts([replace(self.prompt, selections=selections)]))]
        )

    def steps(self, change):
        trace = self.store.load(self.run.receipt.trace, Trace)
        return self.receipt(trace=self.tx.put_record(replace(trace, steps=[change(it) for it in trace.steps])))


def misnamed(forger):
    forger.tx.create_ref(f"runs/other/{forger.run.receipt_link.id}", forger.receipt(name="other"))
    return forger.run.receipt_link


FORGERIES = [
    ("receipt schema", lambda it: it.receipt(route=None)),
    ("record kinds", lambda it: it.receipt(trace=it.run.receipt.protocol)),
    ("required objects", lambda it: it.protocol(pairs=[replace(it.run.protocol.prompts[0], id="0" * 64)])),
    ("run complete", lambda it: it.steps(lambda step: replace(step, name="other"))),
    ("result schema", lambda it: it.result(sweep=it.tx.put_record(stored.SweepResult([])))),
    ("result complete", lambda it: it.result(shards=[])),
    ("result complete", lambda it: it.output(generated=[1, 2, 3])),
    ("capture index", lambda it: it.capture(positions=[0])),
    ("tensor payload", lambda it: it.capture(tensor=it.tx.put_array(np.zeros((3, 2, 32), np.float32)))),
    ("token selection records", lambda it: it.selection(span=(4, 9))),
    ("intervention references", lambda it: it.output(events=[])),
    ("intervention references", lambda it: it.protocol(captures=[])),
    ("step graph", lambda it: it.steps(lambda step: replace(step, key="0" * 64))),
    ("semantic hash", lambda it: it.receipt(protocol=it.tx.put_record(replace(it.run.protocol, seed=1)))),
    ("semantic hash", lambda it: it.protocol(seed=1)),
    ("payload hash", misnamed),
    ("route", lambda it: it.receipt(route=replace(it.run.receipt.route, notes=["Checked by a reviewer."]))),
    ("step outputs", lambda it: it.capture(tensor=it.tx.put_array(np.zeros((3, 1, 32), np.float32)))),
]


@pytest.fixture
def ref(run):
    word = capture(tokens=span("Mary", subtokens="final"))
    return run(captures=[word], interventions=[edit("replace", source=current())], generation={"max_new_tokens": 2})


def failed(report):
    return {check.name for check in report.failures}


@pytest.mark.parametrize(("name", "forge"), FORGERIES, ids=[name for name, _ in FORGERIES])
def test_a_forgery_fails_its_check(store, ref, name, forge):
    assert {it.name: it.status for it in verify(store, ref).checks}[name] == "passed"
    with store.transaction() as tx:
        link = forge(Forger(store, tx, ref))
    assert name in failed(verify(store, link))


def test_a_flipped_byte_in_a_capture_is_named(store, ref):
    rows = store.read_bytes(next(RecordedExperiment(store, store.resolve(ref)).answers()).output.captures[0].tensor)
    for file in store.path.glob("packs/*"):
        file.chmod(0o644)
        file.write_bytes(file.read_bytes().replace(rows, bytes([rows[0] ^ 1]) + rows[1:]))
    (failure,) = [it for it in verify(store, ref).failures if it.name == "objects"]
    assert "captures" in failure.path


def test_the_deep_checks(store, ref, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model("llama"), tmp_path / "model")
    report = verify(store, ref, model=model, tokenizer=model / "tokenizer.json", complete=True)
    assert report.verdict == "verified" and sum(it.name.startswith("deep") for it in report.checks) == 4
    assert failed(verify(store, ref, model=tiny_model("gpt2"))) == {"deep model sha256", "deep model architecture"}
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    (model / "tokenizer.json").write_text(TEXT)
    expected = {"deep model sha256", "deep model layer count", "deep tokenizer sha256"}
    assert failed(verify(store, ref, model=model, tokenizer=model)) == expected


def unchecked(report):
    return {check.name: check.detail for check in report.checks if check.status == "not-checked"}


def swept(run, **more):
    inputs = [{"id": it, "text": TEXT + it} for it in "abc"]
    sweep = {"layers": [0], "effect": {"targets": [{"input": it, "target": 5, "foil": 6} for it in "abc"]}}
    return run(inputs=inputs, interventions=[edit()], sweep=sweep, **more)


def with_effect(store, ref, change):
    with store.transaction() as tx:
        forger = Forger(store, tx, ref)
        points = [replace(it, effect=change(it.effect)) for it in forger.run.sweep.points]
        link = forger.result(sweep=tx.put_record(stored.SweepResult(points)))
        tx.create_ref(f"forged/{link.id}", link)
    return f"forged/{link.id}"


def test_a_figure_may_differ_in_its_last_bits(store, run):
    def rounded(effect):
        names = ("mean", "standard_deviation", "standard_error", "low", "high", "sign_test")
        return replace(effect, **{name: getattr(effect, name) * (1 + 1e-14) for name in names})

    assert verify(store, with_effect(store, swept(run), rounded), complete=True).verdict == "verified"


def test_a_withheld_capture_leaves_only_what_rests_on_it_unchecked(store, run, tmp_path):
    ref = swept(run, captures=[capture(private=True)])
    pack(store, [ref], tmp_path / "honest", public=True)
    report = verify_pack(tmp_path / "honest")
    assert report.verdict == "verified"
    assert unchecked(report).keys() == {"withheld", "tensor payload", "sweep distances"}
    pack(store, [with_effect(store, ref, lambda it: replace(it, mean=4.2))], tmp_path / "forged", public=True)
    assert failed(verify_pack(tmp_path / "forged")) == {"sweep figures"}


SITE = """
from eve_plugins import hookimpl
from eve_plugins.sites.site import Descriptor, HookSite, Location

class Stream(HookSite):
    descriptor = Descriptor(name="stream", order=5, tensor="The block's input.")

    def locate(self, architecture):
        return Location("input")

    def width(self, dimensions):
        return dimensions.width

@hookimpl
def eve_sites():
    return [Stream()]
"""


def test_a_missing_or_changed_plugin_leaves_its_site_unchecked(store, run, tmp_path, monkeypatch):
    plugin = tmp_path / "stream_site.py"
    plugin.write_text(SITE)
    monkeypatch.setenv("EVE_PLUGINS", str(plugin))
    ref = run(captures=[capture(site="stream")])
    assert verify(store, ref, complete=True).verdict == "verified"
    plugin.write_text(SITE.replace("dimensions.width", "1"))
    changed = verified_afresh(store, ref)
    monkeypatch.setenv("EVE_PLUGINS", "")
    for report, reason in ((changed, "is not the code that ran"), (verify(store, ref), "unknown site 'stream'")):
        assert report.verdict == "verified" and unchecked(report).keys() == {"hook sites", "route"}
        assert reason in unchecked(report)["hook sites"]


def verified_afresh(store, ref):
    """In a process of its own, which must not load a slow library."""
    script = f"""
import sys, msgspec, eve_store
print(msgspec.json.encode(eve_store.verify(eve_store.Store({str(store.path)!r}), {ref!r})).decode())
assert not {{"torch", "scipy"}} & sys.modules.keys()"""
    return msgspec.json.decode(subprocess.check_output([sys.executable, "-c", script]), type=Report)


def test_verify_loads_neither_torch_nor_scipy(store, run):
    report = verified_afresh(store, swept(run))
    assert {it.name: it.status for it in report.checks}["sweep figures"] == "passed"


@pytest.mark.parametrize(("most", "count"), [(0, 1), (3, 40), (20, 40), (400, 1000), (9_800, 20_000)])
def test_the_counted_sign_test_is_scipys(most, count):
    assert counted_tail(most, count) == pytest.approx(scipy.special.bdtr(most, count, 0.5), rel=1e-9, abs=0)


@pytest.mark.parametrize("public", [True, False])
def test_what_a_receipt_notes_of_a_file_of_prompts_verifies(store, run, tmp_path, public):
    (tmp_path / "prompts.csv").write_text("text\nOne\n")
    ref = run(inputs=[{"file": str(tmp_path / "prompts.csv"), "public": public}])
    assert verify(store, ref, complete=True).verdict == "verified"
