"""Each check fails on a run that was forged consistently in every other way."""

import json
import shutil

import numpy as np
import pytest
from experiment.specs import TEXT, capture, current, edit, span
from msgspec.structs import replace

from eve_runner.experiment import records
from eve_runner.experiment.recorded import Recorded
from eve_runner.graph.trace import Trace
from eve_store import verify


class Forger:
    """Changes one record of a run, and links everything above it anew."""

    def __init__(self, store, tx, ref):
        self.store, self.tx, self.run = store, tx, Recorded(store, store.resolve(ref))
        self.prompt, self.first, _ = next(self.run.answers())

    def receipt(self, **changes):
        return self.tx.put_record(replace(self.run.receipt, **changes))

    def result(self, **changes):
        return self.receipt(result=self.tx.put_record(replace(self.run.result, **changes)))

    def protocol(self, **changes):
        link = self.tx.put_record(replace(self.run.protocol, **changes))
        return self.receipt(protocol=link, result=self.tx.put_record(replace(self.run.result, protocol=link)))

    def output(self, **changes):
        link = self.tx.put_record(records.Outputs([replace(self.first, **changes)]))
        return self.result(shards=[replace(self.run.result.shards[0], outputs=link)])

    def capture(self, **changes):
        return self.output(captures=[replace(self.first.captures[0], **changes)])

    def selection(self, **changes):
        selections = self.prompt.selections | {"rows": replace(self.prompt.selections["rows"], **changes)}
        return self.protocol(
            prompts=[self.tx.put_record(records.Prompts([replace(self.prompt, selections=selections)]))]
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
    ("result schema", lambda it: it.result(sweep=it.tx.put_record(records.SweepResult([])))),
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
    rows = store.read_bytes(next(Recorded(store, store.resolve(ref)).answers()).output.captures[0].tensor)
    for pack in store.path.glob("packs/*"):
        pack.chmod(0o644)
        pack.write_bytes(pack.read_bytes().replace(rows, bytes([rows[0] ^ 1]) + rows[1:]))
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
