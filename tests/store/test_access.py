"""Who can read a store's files, and what is checked out of it."""

import os
import stat

import pytest
from store import independent
from store.samples import SECRET, blob, damage, failed, noise, put_note, put_run, read_folder, remember, write_folder

import eve_store as eve
from eve_store import InvalidInput, Store
from eve_store.packs import pack_index

pytestmark = pytest.mark.usefixtures("unsynced")
FILES = {
    "open": b"for anyone",
    "empty": b"",
    "key": SECRET,
    "weights.safetensors": noise(100),
    "closed/inner": b"behind a folder",
    "team": b"for the group",
}
MODES = {
    "open": 0o644,
    "empty": 0o644,
    "key": 0o700,
    "weights.safetensors": 0o600,
    "closed/inner": 0o600,
    "team": 0o640,
}


@pytest.fixture(autouse=True)
def _umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def source(tmp_path):
    folder = write_folder(tmp_path / "source", FILES)
    for name, bits in (MODES | {"closed": 0o700, "closed/inner": 0o644}).items():
        (folder / name).chmod(bits)
    return folder


def readers(store, data):
    """The read permissions of the files that hold it."""
    return {mode(store.path / name) & 0o444 for name, content in read_folder(store.path).items() if data in content}


def heal(store):
    eve.pack(store, ["data"], "copy.evepack")
    damage(store, blob(SECRET))
    assert eve.repair(store, ["copy.evepack"]).fetched


def collect(store):
    eve.repack(store)
    eve.drop(store, "garbage")
    assert eve.gc(store).objects


def import_again(store):
    eve.unpack(store, eve.pack(store, ["data"], "copy.evepack").path, "again")


@pytest.mark.parametrize("pin", [False, True])
@pytest.mark.parametrize("then", [eve.du, collect, heal, import_again])
def test_no_file_gains_readers_in_the_store_or_a_checkout(store, source, tmp_path, then, pin):
    put_note(store, "garbage", b"garbage")
    eve.add(store, source, "data", pin=pin)
    then(store)
    for name, data in FILES.items():
        assert not data or readers(store, data) == {MODES[name] & 0o444}
    out = eve.checkout(Store(store.path), "data", tmp_path / "out").path
    assert {name: mode(out / name) for name in FILES} == MODES and read_folder(out) == FILES
    assert "data" in independent.verify_store(store.path)


def test_modes_are_in_no_id_and_an_open_twin_does_not_open_a_checkout(store, source, tmp_path):
    twin = write_folder(tmp_path / "twin", FILES)
    (twin / "key").chmod(0o755)
    assert eve.add(store, twin, "twin").id == eve.add(store, source, "data").id
    eve.repack(store)
    assert mode(eve.checkout(store, "data", tmp_path / "out").path / "key") == 0o700


def test_a_closed_pack_stays_closed_when_it_is_unpacked(store, other, source, tmp_path):
    eve.add(other, source, "data")
    (path := eve.pack(other, ["data"], tmp_path / "pack").path).chmod(0o600)
    eve.unpack(store, path)
    assert readers(store, SECRET) == {0o400}
    assert mode(eve.checkout(store, "data", tmp_path / "out").path / "key") == 0o700
    eve.share(shared := Store(tmp_path / "shared"))
    with pytest.raises(InvalidInput, match="only its owner"):
        eve.unpack(shared, path)


def test_a_single_file_keeps_its_readers(store, source):
    with store.transaction() as transaction:
        transaction.remember("key", transaction.put_file(source / "key"))
    assert readers(store, SECRET) == {0o400}


@pytest.mark.parametrize("everyone", [False, True])
def test_no_umask_locks_others_out_of_a_shared_store(store, other, monkeypatch, everyone):
    monkeypatch.setattr(pack_index, "_MERGE_AT", 3)
    os.umask(0o077)
    put_note(store, "before", private=[b"one"])
    assert not eve.share(store, everyone=everyone).unchanged
    (store.path / "dropped").rmdir()
    store = Store(store.path)
    put_run(store)
    remember(store, "key", b"cached")
    store.memo.pin(["key"], "later")
    put_note(other, "theirs", private=[b"two"])
    for public in (True, False):
        eve.pull(store, other.path, public=public)
    eve.evict(store, "before", force=True)
    eve.drop(store, "demo")
    eve.gc(store)
    with store.hold():
        modes = {(path.is_dir(), mode(path)) for path in [store.path, *store.path.rglob("*")]}
    assert modes == ({(True, 0o2775), (False, 0o664)} if everyone else {(True, 0o2770), (False, 0o660)})


def test_sharing_opens_a_closed_file_only_by_force(store, source):
    eve.add(store, source, "data")
    with pytest.raises(InvalidInput, match="--force"):
        eve.share(store, everyone=True)
    assert readers(store, SECRET) == {0o400}
    eve.share(store, everyone=True, force=True)
    assert (readers(store, SECRET), readers(store, FILES["team"])) == ({0o444}, {0o440})
    assert not failed(eve.verify_all(Store(store.path), complete=True))
    with pytest.raises(InvalidInput, match=r"only its owner can read .*key"):
        eve.add(store, source / "key", "more")
