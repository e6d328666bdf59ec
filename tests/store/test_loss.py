"""No command that tidies, mends or frees deletes the last copy of what a ref has had."""

import os
import shutil

import pytest
from store import independent
from store.samples import SECRET, blob, copy_over, damage, failed, flip, noise, place, put_note, put_run, write_folder

import eve_store as eve
from eve_store import Damage, InvalidInput, OnlyCopy, Store
from eve_store.transfer import evict as eviction

pytestmark = pytest.mark.usefixtures("unsynced")
FILES = {"weights": SECRET, "more.safetensors": noise(100)}


@pytest.fixture
def source(other, tmp_path):
    eve.add(other, folder := write_folder(tmp_path / "source", FILES), "data")
    return folder


def checked_out(store, tmp_path):
    out = eve.checkout(Store(store.path), "data", tmp_path / "out").path
    return {path.name: path.read_bytes() for path in out.iterdir()}


@pytest.fixture(params=["pull", "add"])
def completed(request, store, other, source):
    eve.pull(store, other.path, public=True)
    eve.pull(store, other.path) if request.param == "pull" else eve.add(store, source, "data")
    return store


@pytest.mark.parametrize("noted", [True, False], ids=["noted", "as earlier versions left it"])
def test_repair_fetches_what_came_after_the_public_part(completed, other, tmp_path, noted):
    if not noted:
        shutil.rmtree(completed.path / "held")
    damage(completed, blob(SECRET))
    for _ in range(2):
        alone = eve.repair(Store(completed.path))
        assert alone.unrepaired == ["data"] and alone.set_aside[0].exists()
    healed = eve.repair(Store(completed.path), [other.path])
    assert (healed.fetched, healed.unrepaired) == (1, [])
    assert checked_out(completed, tmp_path) == FILES


def test_losing_what_came_after_the_public_part_is_damage(completed):
    place(completed, blob(SECRET))[0].unlink()
    assert failed(eve.verify_all(Store(completed.path))) == {"objects"}
    with pytest.raises(independent.Bad):
        independent.verify_store(completed.path)
    with pytest.raises(Damage):
        eve.gc(Store(completed.path))


def test_losing_part_of_a_part_is_damage(store, other, source):
    eve.pull(store, other.path, public=True)
    put_note(other, "needs-one", private=[SECRET])
    eve.evict(other, "data", force=True)
    eve.pull(store, other.path, ["data"])
    assert (failed(report := eve.verify_all(store)), report.withheld) == (set(), 1)
    flip(store.path / "held" / "data", 20)
    assert failed(eve.verify_all(store)) == {"indexes"}
    assert not eve.repair(store).unrepaired
    place(store, blob(SECRET))[0].unlink()
    assert failed(eve.verify_all(Store(store.path))) == {"objects"}


@pytest.mark.parametrize("added_again", [True, False])
def test_gc_in_a_backup_keeps_what_the_original_evicted(store, source, tmp_path, added_again):
    eve.add(store, source, "data")
    backup = tmp_path / "backup"
    if added_again:
        eve.evict(store, "data", force=True)
        copy_over(store.path, backup)
        eve.add(store, source, "data")
    else:
        eve.evict(store, "data", copies=[copy_over(store.path, backup)])
    backup = Store(copy_over(store.path, backup))
    eve.gc(backup)
    eve.repack(backup)
    assert checked_out(backup, tmp_path) == FILES
    assert not failed(eve.verify_all(backup, complete=True))


def make_copy(kind, store, path, public=False):
    if kind == "store":
        eve.pull(Store(path), store.path, public=public)
    elif kind == "pack":
        eve.pack(store, ["data"], path, public=public)
    else:
        eve.push(store, path, ["data"], public=public)
    return path


@pytest.mark.parametrize("kind", ["store", "pack", "remote"])
def test_evict_reads_another_copy_first(store, source, tmp_path, cli, kind):
    eve.add(store, source, "data")
    good, spoiled = (make_copy(kind, store, tmp_path / name) for name in ("good", "spoiled"))
    for path in [spoiled] if kind == "pack" else spoiled.glob("packs/*"):
        path.write_bytes(path.read_bytes().replace(noise(100), bytes(100)))
    evict = ("--store", store.path, "evict", "data")
    assert "--force" in cli(*evict, status=1)["error"]
    for copy in (spoiled, make_copy(kind, store, tmp_path / "public", public=True)):
        assert cli(*evict, "--copy", copy, status=1)["type"] == "OnlyCopy"
    assert not failed(eve.verify_all(store, complete=True)) and not eve.list_refs(store)[0].withheld
    assert cli(*evict, "--copy", good)["objects"] == 3
    eve.pull(store, good)
    assert checked_out(store, tmp_path) == FILES


def test_the_store_itself_and_anothers_garbage_are_no_copies(store, other, source, tmp_path):
    eve.add(store, source, "data")
    eve.drop(other, "data")
    (tmp_path / "alias").symlink_to(store.path)
    for copy in (store.path, tmp_path / "alias", place(store, blob(SECRET))[0], other.path):
        with pytest.raises(OnlyCopy):
            eve.evict(store, "data", copies=[copy])


def test_a_copy_serves_without_its_indexes(store, other, source):
    eve.add(store, source, "data")
    shutil.rmtree(other.path / "indexes")
    assert eve.evict(store, "data", copies=[other.path]).objects == 3


def test_two_stores_cannot_evict_in_favour_of_each_other(store, other, source, tmp_path, monkeypatch):
    eve.add(store, source, "data")
    read_pack_contents = eviction.read_pack_contents

    def meanwhile(*arguments):
        monkeypatch.setattr(eviction, "read_pack_contents", read_pack_contents)
        assert eve.evict(other, "data", copies=[store.path]).objects == 3
        return read_pack_contents(*arguments)

    monkeypatch.setattr(eviction, "read_pack_contents", meanwhile)
    with pytest.raises(OnlyCopy):
        eve.evict(store, "data", copies=[other.path])
    eve.gc(store)
    assert checked_out(store, tmp_path) == FILES


def test_an_eviction_that_had_to_wait_is_finished_by_another(store, source):
    eve.add(store, source, "data")
    with store.hold():
        assert "run evict again" in eve.evict(store, "data", force=True, wait=0).deferred[0]
    assert eve.evict(store, "data", force=True).objects == 3


@pytest.mark.parametrize("name", ["attestations/0123-review", "reference/abc/attestations/0123-review"])
def test_an_attestation_cannot_be_dropped(store, name):
    link = put_note(store, name)
    for text in (name, "0123-review", link.id):
        with pytest.raises(InvalidInput, match="attestations cannot be dropped"):
            eve.drop(store, text)
    put_note(store, "runs/attestations/first")
    eve.drop(store, "runs/attestations/first")
    assert store.refs.names() == [name]


def test_the_journals_of_a_dropped_run_keep_only_their_public_part(store):
    put_run(store)
    eve.tag(store, "demo", "alias")
    eve.drop(store, "demo")
    eve.gc(store)
    assert store.has_all(store.resolve("alias"))
    eve.drop(store, "alias")
    assert eve.du(store).reclaimable == eve.gc(store).bytes
    assert not store.has(blob(SECRET[10:])) and not failed(eve.verify_all(store))
    assert len(independent.verify_store(store.path)) == 3


@pytest.fixture(params=["alias", "another name", "no markers"])
def unmarked(request, store, other, source):
    """Holds all of a ref that came as public, and no marker says so."""
    eve.pull(store, other.path, public=True, prefix="first" if request.param == "alias" else None)
    if request.param == "alias":
        eve.tag(store, "first/data", "data")
        eve.pull(store, other.path, prefix="first")
        eve.drop(store, "first/data")
    elif request.param == "another name":
        eve.add(store, source, "mine")
        eve.drop(store, "mine")
    else:
        eve.pull(store, other.path)
        shutil.rmtree(store.path / "held")
    return store


@pytest.mark.parametrize("harm", ["truncated", "frame and footer"])
def test_repair_keeps_a_pack_that_it_cannot_account_for_and_fetches_what_it_may_have_held(
    unmarked, other, tmp_path, cli, harm
):
    path, offset = place(unmarked, blob(SECRET))
    if harm == "truncated":
        os.truncate(path, offset + 3)
    else:
        flip(path, offset)
        flip(path, -1)
    for _ in range(2):
        alone = cli("--store", unmarked.path, "repair", status=3)
        assert alone["unrepaired"] == ["data"] and os.path.exists(alone["set_aside"][0])  # noqa: PTH110
    healed = eve.repair(Store(unmarked.path), [other.path])
    assert healed.fetched and not healed.unrepaired and not list(unmarked.path.glob("packs/*.damaged"))
    assert checked_out(unmarked, tmp_path) == FILES


def test_no_spoiled_bytes_make_repair_lose_a_private_file(store, other, source, tmp_path):
    eve.pull(store, other.path, public=True)
    eve.add(store, source, "mine")
    eve.drop(store, "mine")
    path, target = place(store, blob(SECRET))[0], store.resolve("data")
    for offset in range(0, path.stat().st_size - 4, 11):
        copy = shutil.copytree(store.path, tmp_path / str(offset))
        with (copy / "packs" / path.name).open("r+b") as file:
            os.pwrite(file.fileno(), b"ZZZZ", offset)
        assert not eve.repair(Store(copy), [other.path]).unrepaired
        assert Store(copy).has_all(target) and not failed(eve.verify_all(Store(copy), complete=True))


@pytest.mark.parametrize("offset", [0, 25, -60, -40, -1], ids=["header", "frame", "table", "counts", "checksum"])
def test_damage_that_is_accounted_for_does_not_touch_a_ref_that_came_as_public(store, other, source, offset):
    eve.pull(store, other.path, public=True)
    put_note(other, "note", b"unrelated")
    eve.pull(store, other.path, ["note"])
    flip(place(store, store.resolve("note"))[0], offset)
    assert not eve.repair(Store(store.path), [other.path]).unrepaired
    assert not Store(store.path).has(blob(SECRET)) and not list(store.path.glob("packs/*.damaged"))
