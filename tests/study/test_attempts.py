"""The order of a study's replications, under wrong clocks, in merged stores and against a denial."""

import shutil
from itertools import count

import pytest
from msgspec.structs import replace

import eve_runner
from eve_runner.study.records.stored import StudyReceipt
from eve_runner.study.run.replication import Replication
from eve_runner.study.verify.checks import check_study
from eve_store import CheckContext, Journal, Store, pack, unpack, verify, verify_all
from eve_store.store import journal

QUICK = {"repairs": [], "bases": [{"id": "binary", "family": "binary"}], "roles": []}


@pytest.fixture
def run(small, store):
    return lambda name, store=store, **options: eve_runner.run(small(QUICK), store=store, replication=name, **options)


def doubts(report):
    return {(check.status, check.path) for check in report.checks if check.status != "passed"}


def test_a_clock_that_runs_backwards_changes_no_order(run, store, monkeypatch):
    years = count(9000, -1)
    monkeypatch.setattr(journal, "now", lambda: f"{next(years)}-01-01T00:00:00+00:00")
    run("m", until="inputs"), run("z", until="inputs")
    third, first, second = (run(name).summary for name in "amz")
    assert [(it.label, it.attempts) for it in (first, second, third)] == [
        ("original", []),
        ("retry", ["m"]),
        ("retry", ["m", "z"]),
    ]
    assert Journal.replications(store, "small") == ["m", "z", "a"]
    assert not doubts(verify_all(store))


def test_a_receipt_cannot_deny_shorten_or_reorder_what_its_journal_follows(run, store):
    run("one", until="teacher"), run("two", until="inputs")
    receipt = store.load(store.resolve(run("three").ref), StudyReceipt)
    (one, two), (start, _) = receipt.attempts, Journal(store, "small", "one").entries("inputs")[0]
    for attempts, fault in [
        ([], "denies the attempt 'one'"),
        ([one], "denies the attempt 'two'"),
        ([start, two], "how far the attempt 'one'"),
        ([two, one], "'two' before 'one'"),
        ([one, one, two], "once each"),
    ]:
        with store.transaction() as tx:
            link = tx.put_record(replace(receipt, attempts=attempts, label="retry" if attempts else "original"))
        (check,) = (it for it in check_study(CheckContext(store), link) if it.status != "passed")
        assert (check.name, check.status) == ("attempts", "failed") and fault in check.detail


def test_a_run_whose_journal_denies_an_attempt_too_is_noticed(run, store, monkeypatch):
    run("first", until="freeze")
    monkeypatch.setattr(Replication, "earlier_attempts", lambda _: [])
    denying = run("second")
    assert denying.summary.label == "original" and not doubts(verify(store, denying.ref))
    assert doubts(verify_all(store)) == {("not-checked", denying.ref)}
    assert verify_all(store, complete=True).verdict == "failed"


def test_journals_without_links_are_ordered_by_their_receipts(run, store, monkeypatch):
    start = Journal.start
    monkeypatch.setattr(Journal, "start", lambda *given: start(*given[: 3 if given[1] == "inputs" else 4]))
    run("first"), run("second"), run("unfinished", until="inputs")
    assert not doubts(verify_all(store))


def test_imports_and_merged_copies_fail_nothing(run, store, tmp_path):
    other = Store(tmp_path / "other")
    pack(other, [run("theirs", other).ref], tmp_path / "theirs.pack", everything=True)
    run("ours")
    unpack(store, tmp_path / "theirs.pack", prefix="imported")
    assert not doubts(verify_all(store))
    shutil.copytree(other.path, store.path, dirs_exist_ok=True)
    assert sorted(run("later", Store(store.path)).summary.attempts) == ["ours", "theirs"]
    report = verify_all(Store(store.path))
    assert report.verdict == "verified" and "runs/small/later" not in {path for _, path in doubts(report)}
