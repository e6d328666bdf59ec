"""Going on after an upgrade or on another processor."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import studies
from msgspec import UNSET
from msgspec.structs import replace

import eve_plugins
import eve_runner
from eve_runner import Refused
from eve_runner.graph import code
from eve_runner.hardware import environment
from eve_runner.study.operations import scoring
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.records.stored import Freeze
from eve_runner.study.run import moving
from eve_runner.study.run.replication import Replication
from eve_store import Journal, verify

REF = "runs/small/original"
FITS = ("base/", "fit/", "envelope/")


@pytest.fixture
def upgrade(monkeypatch):
    """Adds a comment to one of Eve's files, as far as this process reads them."""
    files_under = code.files_under

    def edit(path="eve_runner/engine/model.py"):
        monkeypatch.setattr(
            code, "files_under", lambda root: {it: data + b"#" * (it == path) for it, data in files_under(root).items()}
        )
        code.forget_source()

    yield edit
    code.forget_source()


@pytest.fixture
def other_processor(monkeypatch):
    return lambda: monkeypatch.setattr(environment, "_processor", lambda: ("x86_64 Another", []))


def doubts(store, ref=REF):
    return {it.name: (it.status, it.detail) for it in verify(store, ref).checks if it.status != "passed"}


def recorded(store):
    return RecordedStudy(store, store.resolve(REF))


def test_a_study_goes_on_through_an_upgrade_and_a_processor_without_fitting_again(
    small, store, upgrade, other_processor, tmp_path
):
    spec = small({"data.fresh": {"sampled": True, "tokens": 64, "context": 32}})
    eve_runner.run(spec, store=store, until="bases")
    upgrade()
    with pytest.raises(Refused, match=r"(?s)has started.*code\.eve_runner.*--resume"):
        eve_runner.run(spec, store=store)
    frozen = eve_runner.run(spec, store=store, until="freeze", resume=True)
    other_processor()
    shutil.rmtree(store.path / "memo")
    run = eve_runner.run(spec, store=store, resume=True, freeze_id=frozen.freeze)

    trace = recorded(store).trace
    assert not [it.name for it in trace.steps if it.name.startswith((*FITS, "sample/")) and not it.is_carried]
    assert len({it.processor for it in trace.environments.values()}) == 2
    for stage in "repairs", "evaluate":
        assert [it.event for _, it in Journal(store, "small", "original").entries(stage)] == [
            "start",
            "resume",
            "result",
        ]
    assert (
        "at the repairs stage, to other software (code.eve_runner); at the evaluate stage, to other hardware"
        in run.text()
    )
    assert doubts(store) == {}
    eve_runner.write_report(REF, tmp_path / "report", store=store)
    assert "It moved at the repairs stage" in (tmp_path / "report/report.html").read_text()
    audit = eve_runner.audit(REF, store=store)
    assert audit.passed and any("the run's move" in it for it in audit.not_excluded)
    assert eve_runner.reproduce(REF, store=store).reproduced


def test_a_freeze_binds_the_code_that_computes_and_its_threads(small, store, upgrade, monkeypatch):
    spec = small({"execution.threads": 0})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    eve_runner.run(spec, store=store, until="freeze")
    for path in "eve_runner/study/records/selection.py", "eve_runner/study/steps/graph.py":
        upgrade(path)
        with pytest.raises(Refused, match=r"is frozen, and this run differs in code\.eve_runner"):
            eve_runner.run(spec, store=store, resume=True)
    upgrade("eve_runner/experiment/operations/passes.py")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    eve_runner.run(spec, store=store, resume=True)
    assert {it.threads for it in recorded(store).trace.environments.values()} == {1}


def test_an_engine_that_scores_otherwise_is_refused_and_cannot_hide_it(small, store, upgrade, monkeypatch):
    eve_runner.run(small(), store=store, until="audit")
    upgrade()
    refs, score = store.refs.names(), scoring.score

    def skewed(job, parameters):
        losses = score(job, parameters)
        return replace(losses, kl=[it + 0.01 * ("envelope" in job.inputs) for it in losses.kl])

    monkeypatch.setattr(scoring, "score", skewed)
    with pytest.raises(Refused, match=r"(?s)scalar2 no longer scores as recorded.* off by 0\.01,.*retry-1"):
        eve_runner.run(small(), store=store, resume=True)
    assert store.refs.names() == refs
    monkeypatch.setattr(moving, "measure_again", lambda *_: [])
    eve_runner.run(small(), store=store, resume=True)
    assert doubts(store) == {"moves": ("failed", "a move did not check all that had been recorded before it")}


def test_an_upgrade_that_is_forced_past_the_freeze_fails_verify(small, store, upgrade, monkeypatch):
    frozen = store.load(store.resolve(eve_runner.run(small(), store=store, until="freeze").freeze), Freeze)
    upgrade()
    with monkeypatch.context() as patch:
        patch.setattr(Replication, "_admit_changes", lambda self, *_: setattr(self, "is_moving", True))
        patch.setattr("eve_runner.study.run.stages.Stages.freeze", lambda *_: frozen)
        eve_runner.run(small(), store=store, resume=True)
    found = doubts(store)
    assert found["moves"] == ("failed", "code.eve_runner changed after the freeze")
    assert "is not the code that ran" in found["freeze before evaluation"][1]


def test_a_start_that_stored_no_source_is_resumed_and_says_so(small, store, upgrade, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("eve_runner.study.run.replication.put_code", lambda *_: UNSET)
        eve_runner.run(small(), store=store, until="selection")
    upgrade()
    eve_runner.run(small(), store=store, resume=True)
    ((name, (status, detail)),) = doubts(store).items()
    assert (name, status) == ("source closure", "not-checked") and "whose source it did not store" in detail


def test_a_report_edited_in_a_copy_of_eve_strands_nothing(small, store, tmp_path):
    path = studies.save(small(), tmp_path / "spec.toml")
    frozen = eve_runner.run(path, store=store, until="freeze")
    copy = tmp_path / "upgraded"
    for package in eve_runner, eve_plugins:
        shutil.copytree(Path(package.__file__).parent, copy / package.__name__)

    def edit(*names):
        for name in names:
            with (copy / name).open("a") as file:
                file.write("/* a comment */\n" if name.endswith(".css") else "# a comment\n")

    def eve(command):
        variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(copy), os.environ.get("PYTHONPATH", "")])}
        words = [sys.executable, "-P", "-m", "eve_runner.cli", command, path, "--store", store.path, "--json"]
        return json.loads(subprocess.run(words, env=variables, capture_output=True).stdout)

    edit("eve_runner/report/page.css", "eve_runner/study/results/report.py", "eve_runner/study/verify/checks.py")
    run = eve("run")
    assert run["freeze"] == frozen.freeze and run["reused"] == frozen.computed and run["summary"]["moves"] == []
    assert doubts(store) == {} and eve_runner.run(path, store=store).receipt == run["receipt"]
    for name in "eve_runner/engine/model.py", "eve_plugins/quantizers/binary.py":
        original = (copy / name).read_bytes()
        edit(name)
        assert not any(it["cached"] for it in eve("plan")["steps"])
        (copy / name).write_bytes(original)
