"""What verify makes of a study's list of earlier evaluations of its fresh tokens."""

import pytest

import eve_runner
from eve_store import Store, pack, unpack, verify, verify_all

QUICK = {"repairs": [], "bases": [{"id": "binary", "family": "binary"}], "roles": []}


def doubts(report):
    return [
        (it.status, it.path, it.detail) for it in report.checks if it.name == "seen before" and it.status != "passed"
    ]


@pytest.fixture
def deny(monkeypatch):
    return lambda: monkeypatch.setattr("eve_runner.study.run.running.seen_by", lambda *_: {"fresh": []})


def test_a_denial_shows_in_the_whole_store_or_by_its_own_links(small, store, deny):
    eve_runner.run(small(QUICK), store=store)
    deny()
    other = eve_runner.run(small(QUICK | {"study.name": "other"}), store=store)
    ((status, path, detail),) = doubts(verify_all(store))
    assert (status, path) == ("not-checked", other.ref) and "does not list small/original" in detail
    ((status, _, detail),) = doubts(verify(store, eve_runner.run(small(QUICK), store=store, replication="two").ref))
    assert status == "failed" and "denies that small/original" in detail


def test_an_import_is_no_denial_in_either_direction(small, store, finished, tmp_path):
    ours = eve_runner.run(small(QUICK | {"study.name": "ours"}), store=store)
    pack(finished.store, [finished.run.ref], tmp_path / "earlier.pack", everything=True)
    pack(store, [ours.ref], tmp_path / "later.pack", everything=True)
    unpack(store, tmp_path / "earlier.pack")
    both = Store(tmp_path / "both")
    unpack(both, tmp_path / "earlier.pack"), unpack(both, tmp_path / "later.pack", prefix="theirs")
    assert doubts(verify_all(store)) == doubts(verify_all(both)) == []
