import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
from store.disk import at_write
from store.samples import Note, blob, failed, put_note, remember

from eve_store import MissingObject, Store, StoreError, drop, evict, gc, repack, verify_all


@pytest.mark.parametrize(
    ("function", "ref"), [("create_ref", "prize"), ("start_stage", "journals/study/first/evaluate/start")]
)
def test_of_sixteen_processes_one_wins(store, race, function, ref):
    (winner,) = filter(None, race(function, 16, store.path))
    assert store.refs.get(ref).id == winner
    assert not failed(verify_all(store))


def test_processes_write_while_others_collect_and_repack(store, race):
    *_, repacked, freed, also_freed = race("write_or_collect", 6, store.path)
    assert repacked and freed + also_freed
    assert len(store.refs.names()) == 6 + 3 * 4
    assert not failed(verify_all(store))


def test_a_killed_writer_keeps_what_it_acknowledged(store):
    command = [sys.executable, Path(__file__).with_name("racers.py"), "write_for_ever", "1", store.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
        lines = [writer.stdout.readline() for _ in range(40)]
        writer.kill()
    assert all(store.refs.get(f"kept/{round}").id == id for round, id in map(str.split, lines))
    assert not gc(store, wait=0).deferred
    assert not failed(verify_all(store))


def test_threads_share_one_store(store, unsynced):
    with ThreadPoolExecutor(8) as pool:
        links = list(pool.map(lambda number: put_note(store, f"n{number}", b"shared", b"%d" % number), range(64)))
    assert [store.load(link, Note).text for link in links] == [f"n{number}" for number in range(64)]
    assert not failed(verify_all(store))


def store_again(store):
    put_note(store, "new", b"garbage", b"doomed")


def name_again(store):
    try:
        with store.transaction() as transaction:
            transaction.create_ref("new", transaction.put_record(Note("", (blob(b"garbage"), blob(b"cached")))))
    except MissingObject:
        assert not store.has(blob(b"garbage")) or not store.has(blob(b"cached"))


@pytest.mark.parametrize("write", [store_again, name_again])
@pytest.mark.parametrize(
    "collect",
    [lambda store: gc(store, wait=0, forget_memo=True), repack, lambda store: evict(store, "kept", force=True, wait=0)],
    ids=["gc", "repack", "evict"],
)
@pytest.mark.parametrize("writer_is_interrupted", [True, False])
def test_either_runs_whole_at_each_step_of_the_other(store, tmp_path, unsynced, write, collect, writer_is_interrupted):
    put_note(store, "old", b"garbage", b"shared")
    put_note(store, "kept", b"shared", private=[b"doomed"])
    remember(store, "key", b"cached")
    drop(store, "old")
    outer, inner = (write, collect) if writer_is_interrupted else (collect, write)
    for number in count():
        path = shutil.copytree(store.path, tmp_path / str(number))
        with at_write(number, lambda path=path: inner(Store(path))) as reached:
            outer(Store(path))
        if not reached:
            break
        assert not failed(verify_all(Store(path))), reached
        assert write is name_again or Store(path).refs.get("new")
    assert number > 8


def test_gc_spares_an_object_that_a_writer_has_just_deduplicated_against(store):
    put_note(store, "old", b"shared")
    drop(store, "old")
    with store.transaction() as transaction:
        link = transaction.put_blob(b"shared")
        assert gc(Store(store.path), wait=0).deferred
        transaction.create_ref("new", link)
    gc(store)
    assert Store(store.path).read(link) == b"shared"


def test_a_hold_spares_objects_that_have_no_ref_yet(store):
    with store.hold():
        with store.transaction() as transaction:
            link = transaction.put_blob(b"early")
        gc(Store(store.path), wait=0)
        assert store.read(link) == b"early"
    gc(store)
    assert not store.has(link)


def test_a_writer_whose_lease_was_ended_creates_no_ref(store):
    with pytest.raises(StoreError, match="lease"), store.transaction() as transaction:
        transaction.create_ref("late", transaction.put_blob(b"x"))
        next((store.path / "leases").iterdir()).unlink()
    assert not store.refs.names()


def test_a_reader_finds_objects_that_have_moved(store):
    put_note(store, "a", b"one")
    put_note(store, "b", b"two")
    repack(Store(store.path))
    assert store.read(blob(b"one")) == b"one"
