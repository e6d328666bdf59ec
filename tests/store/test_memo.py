import os

import pytest
from store.disk import before_each_write
from store.samples import Note, blob, damage, failed, noise, place, put_note, remember

import eve_store as eve
from eve_store import InvalidInput, Nondeterminism, Store


def test_two_outputs_for_one_key_are_nondeterminism(store):
    link = remember(store, "key", b"one")
    assert remember(store, "key", b"one") == Store(store.path).memo.get("key") == link
    with pytest.raises(Nondeterminism, match=link.id):
        remember(store, "key", b"two")


def test_of_racing_outputs_the_second_is_reported(store):
    with pytest.raises(Nondeterminism), store.transaction() as transaction:
        transaction.remember("key", transaction.put_blob(b"slow"))
        remember(Store(store.path), "key", b"quick")


@pytest.mark.parametrize("size", [10, 300_000], ids=["draft", "synced"])
def test_a_hit_needs_its_outputs(store, size):
    link = remember(store, "key", noise(size))
    place(store, link)[0].unlink()
    assert store.memo.get("key") is None
    assert remember(store, "key", noise(size)) == store.memo.get("key")


def test_a_small_step_needs_no_sync(store):
    put_note(store, "first")
    calls = []
    with before_each_write(lambda name, *_: calls.append(name)):
        remember(store, "key", b"output")
    assert "link" in calls and "fsync" not in calls


def test_damage_to_a_draft_is_a_miss_that_verify_still_reports(store):
    remember(store, "key", b"output")
    damage(store, blob(b"output"))
    assert store.memo.get("key") is None
    assert failed(eve.verify_all(store)) == {"memo"}
    eve.gc(store)
    assert not failed(eve.verify_all(store))


def test_a_ref_takes_its_objects_out_of_drafts(store, unsynced):
    links = [remember(store, str(number), b"%d" % number) for number in range(40)]
    reader = Store(store.path)
    assert reader.memo.get("0")
    with store.transaction() as transaction:
        transaction.create_ref("run", transaction.put_record(Note("", tuple(links[:-1]))))
    assert sorted(path.suffix for path in store.packs.packs_folder.iterdir()) == [".draft", ".pack"]
    assert [reader.memo.get(str(number)) for number in range(40)] == links
    assert not failed(eve.verify_all(reader))


def test_few_indexes_and_no_descriptors_are_kept_open(store, unsynced):
    before = os.dup(0)
    os.close(before)
    for number in range(500):
        remember(store, str(number), b"%d" % number)
    assert len(store.packs.index_files()) < 20
    assert all(map(Store(store.path).memo.get, map(str, range(500))))
    os.close(after := os.dup(0))
    assert after <= before


def test_the_least_recently_used_entries_go_first(store, monkeypatch):
    for age, key in enumerate("abc"):
        remember(store, key, noise(100_000, key))
        os.utime(store.memo._path(key), (age, age))
    assert store.memo.get("a")
    monkeypatch.setenv("EVE_MEMO_LIMIT", "320K")
    remember(store, "d", noise(100_000, "d"))
    assert [key for key in "abcd" if store.memo.get(key)] == ["a", "c", "d"]
    assert eve.gc(store).bytes > 100_000


def test_an_entry_past_the_limit_goes_alone(store, monkeypatch):
    remember(store, "small", b"shared")
    monkeypatch.setenv("EVE_MEMO_LIMIT", "100K")
    remember(store, "huge", noise(200_000))
    eve.gc(store)
    assert [entry.key for entry in store.memo.entries()] == ["small"]


@pytest.mark.parametrize("ending", ["finished", "forgotten"])
def test_pinned_entries_outlast_the_limit_and_take_no_room_until_their_ref_exists(store, monkeypatch, ending):
    monkeypatch.setenv("EVE_MEMO_LIMIT", "100K")
    remember(store, "other", b"small")
    store.memo.pin(["a", "b"], until="runs/a")
    for key in "ab":
        remember(store, key, noise(200_000, key))
    put_note(store, "sharing", private=[noise(200_000, "a")])
    assert eve.evict(store, "sharing", force=True).kept == 1
    eve.gc(Store(store.path))
    assert all(map(store.memo.get, ["a", "b", "other"]))
    if ending == "finished":
        put_note(store, "runs/a")
    eve.gc(store, forget_memo=ending == "forgotten")
    assert not any(map(store.memo.get, "ab")) and not list((store.path / "pins").iterdir())


def test_a_limit_that_is_not_a_size_is_named(store, monkeypatch):
    monkeypatch.setenv("EVE_MEMO_LIMIT", "lots")
    with pytest.raises(InvalidInput, match="EVE_MEMO_LIMIT"):
        remember(store, "key", b"")


def test_an_import_never_feeds_the_memo(store, tmp_path):
    eve.tag(store, remember(store, "key", b"output"), "run")
    eve.unpack(other := Store(tmp_path / "other"), eve.pack(store, ["run"], tmp_path / "run.evepack").path)
    eve.pull(other, store.path)
    assert other.memo.get("key") is None
