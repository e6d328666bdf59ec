import shutil

import pytest
from store import independent
from store.samples import (
    SECRET,
    blob,
    damage,
    failed,
    flip,
    noise,
    place,
    put_note,
    put_run,
    read_folder,
    remember,
    write_folder,
)

import eve_store as eve
from eve_store import Damage, Store, Withheld


def on_disk(store, data):
    return any(data in content for content in read_folder(store.path).values())


def test_du_and_a_dry_run_say_what_gc_then_frees(store):
    put_note(store, "dropped", noise(1000, 1), noise(2000, 2))
    link = put_note(store, "kept", noise(2000, 2), private=[noise(4000, 3)])
    remember(store, "key", noise(2000, 2))
    eve.drop(store, "dropped")
    eve.repack(store)
    usage, before = eve.du(store), read_folder(store.path)
    (kept,) = usage.refs
    assert (kept.objects, kept.private, kept.exclusive) == (3, 4009, 4009 + link.size + 9)
    assert usage.disk_bytes == sum(map(len, before.values()))
    planned = eve.gc(store, dry_run=True)
    assert read_folder(store.path) == before
    assert planned.bytes == usage.reclaimable == eve.gc(store).bytes > 1000
    assert not on_disk(store, noise(1000, 1))
    assert store.memo.get("key") and not failed(eve.verify_all(store))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda store: damage(store, store.resolve("kept")),
        lambda store: flip(store.refs.path("kept"), 20),
        lambda store: place(store, blob(b"leaf"))[0].unlink(),
        lambda store: flip(place(store, blob(b"garbage"))[0], -1),
        lambda store: shutil.rmtree(store.refs.folder),
    ],
    ids=["record", "ref", "leaf", "table", "refs folder"],
)
def test_any_error_in_marking_stops_gc(store, spoil):
    put_note(store, "dropped", b"garbage")
    put_note(store, "first", b"leaf")
    put_note(store, "kept", b"leaf")
    eve.drop(store, "dropped")
    eve.drop(store, "first")
    spoil(store)
    before = read_folder(store.path)
    with pytest.raises(Damage):
        eve.gc(Store(store.path))
    assert read_folder(store.path) == before


@pytest.mark.parametrize("collect", [eve.gc, eve.repack])
def test_the_only_copy_of_a_damaged_object_is_not_thrown_away(store, collect):
    put_note(store, "dropped", b"garbage", b"precious")
    put_note(store, "kept", b"precious")
    eve.drop(store, "dropped")
    damage(store, blob(b"precious"))
    assert "damaged" in collect(store).deferred[0]
    assert on_disk(store, b"recious")


def test_evict_deletes_private_bytes_and_the_run_still_verifies(store):
    put_run(store)
    remember(store, "key", SECRET[10:])
    assert len(eve.evict(store, "demo", force=True).refs) == 4
    assert not on_disk(store, SECRET[10:])
    report = eve.verify_all(store)
    assert (failed(report), report.withheld, store.memo.get("key")) == (set(), 1, None)
    assert len(independent.verify_store(store.path)) == 4


def test_evict_spares_what_another_ref_needs_and_adding_again_undoes_it(store, tmp_path):
    source = write_folder(tmp_path / "source", {"shared": b"shared", "own": SECRET})
    eve.add(store, source, "data")
    put_note(store, "other", private=[b"shared"])
    evicted = eve.evict(store, "data", force=True)
    assert (evicted.objects, evicted.kept) == (1, 1)
    with pytest.raises(Withheld):
        eve.checkout(store, "data", tmp_path / "out")
    eve.add(store, source, "data")
    eve.gc(store)
    assert read_folder(eve.checkout(store, "data", tmp_path / "out").path) == read_folder(source)


def test_repack_keeps_every_object_named_or_not(store):
    put_run(store)
    with store.transaction() as transaction:
        unnamed = transaction.put_blob(b"unnamed")
    before = independent.verify_store(store.path)
    assert eve.repack(store).packs_after == len(list(store.packs.packs_folder.iterdir())) == 1
    assert independent.verify_store(store.path) == before
    assert Store(store.path).read(unnamed) == b"unnamed"


DAMAGE = {
    "blob": (lambda store: damage(store, blob(b"leaf")), ["first", "second"]),
    "record": (lambda store: damage(store, store.resolve("second")), ["second"]),
    "pack": (lambda store: place(store, blob(b"leaf"))[0].unlink(), ["first", "second"]),
    "emptied pack": (lambda store: place(store, blob(b"leaf"))[0].write_bytes(b""), ["first", "second"]),
    "ref": (lambda store: flip(store.refs.path("second"), 30), ["second"]),
}


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize("source", ["store", "pack"])
def test_repair_names_the_refs_affected_and_heals_them(store, tmp_path, kind, source):
    for name, data in (("first", b"leaf"), ("second", b"leaf"), ("spared", b"other")):
        put_note(store, name, data)
    before, backup = independent.verify_store(store.path), tmp_path / "backup"
    shutil.copytree(store.path, backup) if source == "store" else eve.pack(store, list(before), backup)
    spoil, affected = DAMAGE[kind]
    spoil(store)
    damaged = read_folder(store.path)
    assert eve.repair(Store(store.path), dry_run=True).affected == affected
    assert read_folder(store.path) == damaged
    assert eve.repair(Store(store.path)).unrepaired == affected
    healed = eve.repair(Store(store.path), [backup])
    assert (healed.affected, healed.unrepaired, healed.set_aside) == (affected, [], [])
    assert independent.verify_store(store.path) == before
    assert not failed(eve.verify_all(Store(store.path)))


@pytest.mark.parametrize("pattern", ["packs/*.pack", "indexes/*.index", "format", "memo/*", "packs/*.draft"])
@pytest.mark.parametrize("offset", [13 + 32, -40, -60])
def test_what_holds_no_object_is_repaired_without_a_source(store, pattern, offset):
    put_note(store, "first", b"leaf")
    put_note(store, "second")
    eve.repack(store)
    remember(store, "key", b"cached")
    flip(next(store.path.glob(pattern)), 3 if offset > 0 and pattern == "packs/*.pack" else offset)
    repaired = eve.repair(Store(store.path))
    assert repaired.found and not repaired.unrepaired
    assert not failed(eve.verify_all(Store(store.path)))


def test_a_source_with_the_wrong_bytes_heals_nothing(store, tmp_path):
    put_note(store, "run", b"leaf")
    damage(store, blob(b"leaf"))
    repaired = eve.repair(store, [shutil.copytree(store.path, tmp_path / "copy")])
    assert repaired.unrepaired == ["run"]
    assert b"meaf" in repaired.set_aside[0].read_bytes()


def test_a_damaged_ref_can_be_given_up(store):
    put_note(store, "lost", b"leaf")
    flip(store.refs.path("lost"), 30)
    eve.drop(store, "lost")
    assert eve.gc(store).objects == 2
    assert not eve.repair(store).unrepaired
    assert not failed(eve.verify_all(store))
