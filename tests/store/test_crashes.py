"""Each operation is crashed, and meets a full disk, at every one of its writes."""

import errno
import os
import shutil
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest
from store import independent
from store.disk import Crashes, at_write, before_each_write, restore
from store.samples import SECRET, Note, blob, damage, failed, noise, put_note, put_run, remember, write_folder

import eve_store as eve
from eve_store import Journal, RefExists, Store, UnknownRef, verify_all
from eve_store.maintenance.du import _disk_bytes
from eve_store.packs import pack_index

pytestmark = pytest.mark.usefixtures("unsynced")


def name_a_step(store):
    with store.transaction() as transaction:
        transaction.create_ref("step", store.memo.get("old") or remember(store, "old", b"cached"))


def merge_indexes(store):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pack_index, "_MERGE_AT", 2)
        put_note(store, "merged", b"merged")


OPERATIONS = {
    "add": lambda store: eve.add(store, Path("folder"), "added"),
    "remember": lambda store: remember(store, "new", b"output"),
    "name a step": name_a_step,
    "merge indexes": merge_indexes,
    "journal": lambda store: Journal(store, "a", "b").start("c", store.refs.get("kept")),
    "drop": lambda store: eve.drop(store, "spare"),
    "evict": lambda store: eve.evict(store, "kept", force=True, wait=0),
    "gc": lambda store: eve.gc(store, wait=0),
    "repack": eve.repack,
    "unpack": lambda store: eve.unpack(store, Path("other.evepack")),
    "pull": lambda store: eve.pull(store, "remote"),
}


@pytest.fixture
def scene(store, tmp_path):
    put_note(store, "garbage", b"garbage", b"shared")
    put_note(store, "kept", b"shared", private=[SECRET])
    put_note(store, "spare", b"spare")
    eve.drop(store, "garbage")
    remember(store, "old", b"cached")
    write_folder(tmp_path / "folder", {"a": b"shared", "b/c": b"new"})
    put_note(other := Store(tmp_path / "other"), "theirs", b"shared", b"theirs")
    eve.pack(other, ["theirs"], tmp_path / "other.evepack")
    eve.push(other, "remote", public=False)
    return store


def crash(root, operation):
    """What a crash could leave during the operation, and after it has returned."""
    with closing(Crashes(root)) as crashes:
        with before_each_write(crashes):
            operation()
        return list(crashes.states), crashes.now()


def targets(store):
    return {ref.name: ref.target.id for ref in store.refs.entries()}


def check_memo(store):
    for key, data in (("old", b"cached"), ("new", b"output")):
        if output := store.memo.get(key):
            assert store.read(store.load(output, Note).links[0]) == data


def check_recovery(path, before, after, operation):
    store = Store(path)
    assert not failed(verify_all(store))
    assert before.items() & after.items() <= independent.verify_store(path).items() <= before.items() | after.items()
    check_memo(store)
    with suppress(RefExists, UnknownRef):
        operation(store)
    assert not eve.gc(store, wait=0).deferred
    assert independent.verify_store(path).keys() == after.keys()
    assert not list(path.rglob(".tmp-*"))


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_crash_at_any_write_loses_nothing_acknowledged(scene, tmp_path, name):
    before = targets(scene)
    during, afterwards = crash(scene.path, lambda: OPERATIONS[name](scene))
    for number, state in enumerate(afterwards):
        assert independent.verify_store(restore(state, tmp_path / f"after{number}")) == targets(scene)
    # States that differ only in temporary files and leases are tried once.
    recovered = set()
    for number, state in enumerate(dict.fromkeys(during + afterwards)):
        lasting = frozenset(item for item in state if item[0].name[:1] != "." and item[0].parent.name != "leases")
        if lasting not in recovered:
            recovered.add(lasting)
            check_recovery(restore(state, tmp_path / str(number)), before, targets(scene), OPERATIONS[name])
    assert len(recovered) > 1


def test_the_crash_model_notices_a_missing_sync(store, tmp_path, monkeypatch):
    put_note(store, "first")
    publish = pack_index.StorePacks.publish
    monkeypatch.setattr(pack_index.StorePacks, "publish", lambda self, writer, draft: publish(self, writer, draft=True))
    _, afterwards = crash(store.path, lambda: put_note(store, "second"))
    assert failed(verify_all(Store(restore(afterwards[1], tmp_path / "cut")))) == {"objects"}


def test_a_crash_while_the_store_is_created(tmp_path):
    (root := tmp_path / "root").mkdir()
    during, afterwards = crash(root, lambda: put_note(Store(root / "store"), "first"))
    for number, state in enumerate(during + afterwards):
        store = Store(restore(state, tmp_path / str(number)) / "store")
        assert store.refs.names() == ["first"] or number < len(during)
        put_note(store, "second")
        assert not failed(verify_all(store))


def test_a_crash_in_an_import_never_leaves_a_run_without_its_journal(store, tmp_path):
    put_run(other := Store(tmp_path / "other"))
    eve.pack(other, ["demo"], tmp_path / "run.evepack", everything=True)
    put_note(store, "first")
    during, _ = crash(store.path, lambda: eve.unpack(store, tmp_path / "run.evepack"))
    by_refs = {frozenset(path for path, _ in state if path.match("refs/[!.]*")): state for state in during}
    assert len(by_refs) == 5
    for number, state in enumerate(by_refs.values()):
        assert not failed(verify_all(Store(restore(state, tmp_path / str(number)))))


def test_a_crash_in_a_repair_loses_nothing_more(scene, tmp_path):
    eve.pack(scene, ["spare"], source := tmp_path / "spare.evepack")
    damage(scene, blob(b"garbage"))
    damage(scene, blob(b"spare"))
    during, afterwards = crash(scene.path, lambda: eve.repair(scene, [source]))
    by_packs = {frozenset(item for item in state if item[0].match("packs/[!.]*")): state for state in during}
    for number, state in enumerate([*by_packs.values(), *afterwards]):
        store = Store(restore(state, tmp_path / str(number)))
        assert not failed(eve.verify(store, "kept"))
        assert not eve.repair(store, [source]).unrepaired
        assert not failed(verify_all(store))


def test_a_crash_in_a_push_to_a_folder_leaves_a_sound_remote(scene, tmp_path):
    during, afterwards = crash(tmp_path / "remote", lambda: eve.push(scene, "remote", public=False))
    for number, state in enumerate(during + afterwards):
        names = set(independent.verify_remote(remote := restore(state, tmp_path / str(number))))
        assert names == {"theirs", "kept", "spare"} or (names == {"theirs"} and number < len(during))
        eve.push(scene, remote, public=False)
        assert len(independent.verify_remote(remote)) == 3


def no_room():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_failure_of_any_write_leaves_a_sound_store(scene, tmp_path, name):
    before = targets(scene)
    for number in count():
        store = Store(shutil.copytree(scene.path, tmp_path / str(number)))
        try:
            with at_write(number, no_room) as reached:
                OPERATIONS[name](store)
        except OSError as error:
            assert error.errno == errno.ENOSPC
        if not reached:
            break
        assert not failed(verify_all(store)), reached
        assert targets(store).items() >= {item for item in before.items() if item[0] != "spare"}
        check_memo(store)
    assert number > 1


def disk_of(store, capacity):
    def hook(name, *arguments):
        if name == "pwrite" and _disk_bytes(store) + len(arguments[1]) > capacity:
            no_room()

    return before_each_write(hook)


def test_gc_makes_room_on_a_full_disk(store):
    put_note(store, "all-garbage", noise(50_000, 1))
    put_note(store, "half-garbage", noise(40_000, 2), noise(40_000, 3))
    put_note(store, "kept", noise(40_000, 3))
    for name in ("all-garbage", "half-garbage"):
        eve.drop(store, name)
    with disk_of(store, eve.du(store).disk_bytes):
        with pytest.raises(OSError, match="No space"):
            put_note(store, "more", noise(60_000, 4))
        assert eve.gc(store).bytes > 90_000
        put_note(store, "more", noise(60_000, 4))
    assert not failed(verify_all(store))


def test_gc_says_how_much_room_it_lacks(store):
    put_note(store, "half-garbage", b"garbage", noise(40_000))
    put_note(store, "kept", noise(40_000))
    with disk_of(store, eve.du(store).disk_bytes):
        eve.drop(store, "half-garbage")
        assert "needs 40,009 free bytes" in eve.gc(store).deferred[0]
    assert not failed(verify_all(store))


def test_a_swallowed_write_error_still_stops_the_commit(store):
    with pytest.raises(OSError, match="No space"), store.transaction() as transaction:
        transaction.put_blob(b"first")
        with suppress(OSError), at_write(0, no_room):
            transaction.put_blob(noise(2 << 20))
        transaction.create_ref("holed", transaction.put_blob(b"first"))
    assert not store.refs.names()


def test_an_error_in_a_background_sync_stops_the_commit(store, monkeypatch):
    put_note(store, "first")
    monkeypatch.setattr("eve_store.packs.packfile._SYNC_BYTES", 0)
    failures = [no_room]
    monkeypatch.setattr(os, "fsync", lambda fd: failures and failures.pop()())
    with pytest.raises(OSError, match="No space"):
        put_note(store, "second", noise(2 << 20))
    assert store.refs.names() == ["first"]


def test_objects_are_synced_before_their_ref_with_no_lock_or_link_across_folders(store, monkeypatch):
    put_note(store, "first")
    for lock in ("fcntl.flock", "fcntl.lockf", "fcntl.fcntl"):
        monkeypatch.setattr(lock, None)
    steps = []

    def note(name, *arguments):
        if name == "fsync":
            steps.append("sync folder" if os.path.isdir(arguments[0]) else "sync file")  # noqa: PTH112 (a descriptor)
        elif name in ("link", "rename", "replace"):
            assert Path(arguments[0]).parent == Path(arguments[1]).parent
            steps.append(Path(arguments[1]).parent.name)

    with before_each_write(note):
        put_note(store, "second")
        assert steps == ["sync file", "packs", "sync folder", "sync file", "refs", "sync folder"]
        eve.repack(store)


def test_a_file_system_without_hard_links_still_refuses_to_replace(store, monkeypatch):
    def no_links(*_):
        raise OSError(errno.EPERM, "no hard links")

    monkeypatch.setattr(os, "link", no_links)
    with pytest.raises(RefExists), store.transaction() as transaction:
        transaction.create_ref("name", transaction.put_blob(b"loser"))
        winner = put_note(store, "name")
        monkeypatch.setattr(store.refs, "refuse_if_taken", lambda name: None)
    assert store.refs.get("name") == winner
