"""Copying one copy of a store over another loses nothing, even where both made the same name."""

import shutil

import pytest
from store import independent
from store.samples import SECRET, blob, copy_over, failed, put_note, put_run

import eve_store as eve
from eve_store import Store

pytestmark = pytest.mark.usefixtures("unsynced")


@pytest.mark.parametrize("history", ["plain", "theirs is untraced", "ours is traced by gc", "theirs was dropped"])
def test_an_overwritten_ref_is_kept_reported_and_named_again(store, other, history):
    ours, theirs = put_note(store, "x", b"ours", private=[SECRET]), put_note(other, "x", b"theirs")
    if history == "theirs is untraced":
        shutil.rmtree(other.path / "traces")
    elif history == "ours is traced by gc":
        shutil.rmtree(store.path / "traces")
        eve.gc(store)
    elif history == "theirs was dropped":
        eve.drop(other, "x")
    store = Store(copy_over(other.path, store.path))
    name = f"overwritten/{ours.id[:12]}/x"
    assert name in eve.gc(store).deferred[0] and store.has_all(ours) and not eve.du(store).reclaimable
    assert store.has(theirs) == (history != "theirs was dropped")
    assert not failed(report := eve.verify_all(store)) and name in report.notes[0]
    assert eve.repair(store).renamed == [name] and store.refs.get(name) == ours
    assert name in independent.verify_store(store.path) and not eve.verify_all(store, complete=True).notes
    eve.drop(store, name)
    eve.gc(store)
    assert not store.has(blob(SECRET))


def test_a_dropped_ref_is_not_taken_for_an_overwritten_one(store, other):
    ours = put_note(store, "x", b"ours")
    eve.drop(store, "x")
    theirs = put_note(other, "x", b"theirs")
    earlier = put_note(store, "y", b"dropped by an earlier version")
    store.refs.mark_dropped("y")
    store = Store(copy_over(other.path, store.path))
    eve.gc(store)
    assert (store.has(ours), store.has(earlier), store.has_all(theirs)) == (False, False, True)


def test_an_overwritten_run_verifies_again_with_its_journal(store, other):
    ours = put_run(store)
    put_run(other)
    store = Store(copy_over(other.path, store.path))
    eve.gc(store)
    done = eve.repair(store)
    assert (len(done.renamed), done.unrepaired) == (4, [])
    assert not failed(eve.verify(store, f"overwritten/{ours.id[:12]}/runs/demo")) | failed(eve.verify_all(store))
