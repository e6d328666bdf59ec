"""The once-only rules, and what the memo may and may not save."""

import shlex
import shutil
import subprocess
import sys
import time

import pytest
import studies
import tiny

import eve_runner
from eve_runner import Refused
from eve_runner.graph import code
from eve_runner.graph.trace import Trace
from eve_runner.study.records.stored import StudyReceipt
from eve_runner.study.spec.tables import STAGES
from eve_store import Journal, Store, pack, unpack, verify


def computed(store, run):
    trace = store.load(store.load(store.resolve(run.ref), StudyReceipt).trace, Trace)
    return {step.name for step in trace.steps if not step.reused}


def test_two_empty_stores_give_one_result(small, store, finished):
    run = eve_runner.run(small(), store=store)
    assert (run.protocol, run.freeze, run.result) == (finished.run.protocol, finished.run.freeze, finished.run.result)
    assert run.receipt != finished.run.receipt


def test_a_finished_study_is_only_printed(finished):
    refs = finished.store.refs.names()
    again = eve_runner.run(finished.spec, store=finished.store)
    assert (again.receipt, again.computed, again.reused) == (finished.run.receipt, 0, finished.run.computed)
    assert finished.store.refs.names() == refs


def test_the_plan_lists_what_the_run_computes(small, store, finished):
    steps = eve_runner.plan(small(), store=store).steps
    assert {step.name for step in steps if not step.cached} == computed(finished.store, finished.run)
    assert {step.cached for step in eve_runner.plan(finished.spec, store=finished.store).steps} == {True}


def test_a_second_evaluation_is_refused_with_the_way_forward(small, finished, tmp_path):
    path = studies.save(small({"repairs[0].epochs": 3}), tmp_path / "my spec.toml")
    with pytest.raises(Refused, match=r"has been evaluated.*protocol\.repairs\[0\]\.epochs") as caught:
        eve_runner.run(path, store=finished.store, resume=True)
    command = shlex.split(str(caught.value).splitlines()[-1])
    assert command == ["eve", "run", str(path), "--replication", "retry-1", "--store", str(finished.store.path)]


def test_changed_code_is_refused(finished, monkeypatch):
    monkeypatch.setattr(code, "package_id", lambda package: "0" * 64)
    with pytest.raises(Refused, match=r"code\.eve_plugins"):
        eve_runner.run(finished.spec, store=finished.store)


def test_one_more_repair_computes_only_what_it_needs(small, store):
    spec = small()
    eve_runner.run(spec, store=store)
    spec["repairs"].insert(0, {"id": "rank", "family": "low-rank", "bases": ["scalar2"], "epochs": 1})
    run = eve_runner.run(spec, store=store, replication="Second")

    afresh = ("audit/", "fresh/", "evaluate/")
    own = {f"{kind}/scalar2+rank@{epoch}" for kind in ("fit", "envelope") for epoch in (0, 1)} | {
        "score/scalar2+rank@1"
    }
    assert {name for name in computed(store, run) if not name.startswith(afresh)} == own
    assert {"audit/decode", "audit/replay/0", "evaluate/fresh/binary"} <= computed(store, run)
    assert (run.summary.label, run.summary.attempts) == ("retry", ["original"])
    assert run.result == eve_runner.run(spec, store=store.path.with_name("empty")).result
    assert verify(store, run.ref, complete=True).verdict == "verified"


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_cut_short_is_refused_until_resumed(small, store, finished, monkeypatch, stage):
    finish = Journal.finish

    def interrupt(journal, name, evidence):
        if name == stage:
            raise KeyboardInterrupt
        return finish(journal, name, evidence)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "finish", interrupt)
        eve_runner.run(small(), store=store)
    with pytest.raises(Refused, match=f"the {stage} stage .* has no result"):
        eve_runner.run(small(), store=store)
    with pytest.raises(Refused, match=r"has started.*execution\.threads"):
        eve_runner.run(small({"execution.threads": 2}), store=store, resume=True)
    run = eve_runner.run(small(), store=store, resume=True)
    assert run.result == finished.run.result
    assert [it.event for _, it in Journal(store, "small", "original").entries(stage)] == ["start", "resume", "result"]
    assert verify(store, run.ref).verdict == "verified"


def test_a_killed_process_resumes_to_the_same_result(small, store, tmp_path):
    path = studies.save(small({"repairs[0].epochs": 15}), tmp_path / "spec.toml")
    child = subprocess.Popen([sys.executable, "-m", "eve_runner.cli", "run", path, "--store", store.path])
    while child.poll() is None and not Journal(store, "small", "original").entries("repairs"):
        time.sleep(0.005)
    child.kill()
    assert child.wait() == -9
    with pytest.raises(Refused, match="--resume"):
        eve_runner.run(path, store=store)
    resumed = eve_runner.run(path, store=store, resume=True)
    assert resumed.reused and resumed.result == eve_runner.run(path, store=tmp_path / "other").result


def test_an_announced_freeze_binds_the_evaluation(small, store, finished):
    stopped = eve_runner.run(small(), store=store, until="freeze")
    assert (stopped.ref, stopped.freeze) == (None, finished.run.freeze)
    with pytest.raises(Refused, match="not the announced"):
        eve_runner.run(small(), store=store, freeze_id="0" * 64)
    assert not Journal(store, "small", "original").entries("evaluate")
    shutil.rmtree(store.path / "memo")
    assert eve_runner.run(small(), store=Store(store.path), freeze_id=stopped.freeze).result == finished.run.result


@pytest.mark.parametrize(
    ("text", "start", "seen"),
    [(tiny.words(1), 319, True), (tiny.words(1), 320, False), (tiny.words(9, 9) + tiny.words(1)[200:], 0, True)],
    ids=["one token", "adjacent", "another file"],
)
def test_an_imported_evaluation_has_seen_its_tokens(small, store, finished, tmp_path, text, start, seen):
    pack(finished.store, [finished.run.ref], tmp_path / "public.pack", public=True)
    unpack(store, tmp_path / "public.pack", prefix="theirs")
    (tmp_path / "mine.txt").write_text(text)
    run = eve_runner.run(small({"data.fresh.path": str(tmp_path / "mine.txt"), "data.fresh.start": start}), store=store)
    (window,) = run.summary.windows
    assert (window.seen_before, window.seen_by) == (seen, ["small/original"] if seen else [])
    assert ("no earlier evaluation in this store" in run.text()) != seen


def test_a_try_leaves_no_ref_opens_no_fresh_data_and_stands_beside_the_last(small, store, finished):
    first = eve_runner.try_study(small({"data.fresh.path": "absent.txt"}), store=store)
    assert store.refs.names() == first.previous == []
    assert [it.development_kl for it in first.candidates] == [
        it.development_kl for it in finished.run.summary.candidates
    ]
    second = eve_runner.try_study(small({"bases[0].bits": 3}), store=store)
    assert second.previous == first.candidates and second.computed == 8
    assert {name.partition("/")[0] for name in computed(store, eve_runner.run(small(), store=store))} == {
        "audit",
        "fresh",
        "evaluate",
    }
