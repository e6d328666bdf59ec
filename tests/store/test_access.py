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


@pytest.fixture
def another_group():
    groups = [4242] if os.geteuid() == 0 else [group for group in os.getgroups() if group != os.getegid()]
    return groups[0] if groups else pytest.skip("this user is in only one group")


def test_sharing_hands_the_group_of_the_top_folder_down(store, another_group):
    put_note(store, "before", b"one")
    os.chown(store.path, -1, another_group)
    eve.share(store)
    put_note(store, "after", b"two")
    assert {path.stat().st_gid for path in store.path.rglob("*")} == {another_group}


def test_one_who_is_not_in_the_group_still_opens_the_modes(store, another_group, monkeypatch):
    def refuse(*_):
        raise PermissionError

    put_note(store, "before", b"one")
    os.chown(store.path, -1, another_group)
    monkeypatch.setattr(os, "chown", refuse)
    assert store.path / "format" in eve.share(store).unchanged and mode(store.path / "format") == 0o664


def test_a_file_of_one_group_is_not_opened_to_another(store, other, source, tmp_path, another_group):
    eve.add(other, source / "team", "data")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    os.chown(elsewhere, -1, another_group)
    elsewhere.chmod(0o2755)
    assert mode(eve.checkout(other, "data", elsewhere / "out").path / "team") == 0o600
    os.chown(other.path, -1, another_group)
    with pytest.raises(InvalidInput, match="another group"):
        eve.share(other)
    eve.share(shared := Store(elsewhere / "shared"))
    with pytest.raises(InvalidInput, match="a group that is not the store's"):
        eve.add(shared, source / "team", "data")
    os.chown(source / "team", -1, another_group)
    eve.add(shared, source / "team", "data")
    eve.add(store, source / "team", "data")
    assert (readers(shared, FILES["team"]), readers(store, FILES["team"])) == ({0o440}, {0o400})


@pytest.mark.parametrize("route", ["folder", "file", "link to the folder", "link to the file", "put_file", "unpack"])
@pytest.mark.parametrize("store_is_behind_it", [False, True])
def test_a_closed_folder_above_a_file_counts_unless_the_store_is_behind_it(tmp_path, other, route, store_is_behind_it):
    data = write_folder(tmp_path / "home/data", {"f": SECRET})
    data.parent.chmod(0o700)
    store = Store((data.parent if store_is_behind_it else tmp_path) / "project")
    if route == "put_file":
        with store.transaction() as transaction:
            transaction.put_file(data / "f")
    elif route == "unpack":
        put_note(other, "data", private=[SECRET])
        eve.unpack(store, eve.pack(other, ["data"], data / "pack", everything=True).path)
    else:
        path = data if route.endswith("folder") else data / "f"
        if route.startswith("link"):
            (write_folder(tmp_path / "links", {}) / "link").symlink_to(path)
        eve.add(store, tmp_path / "links" if route.startswith("link") else path, "data", follow_symlinks=True)
    assert readers(store, SECRET) == {0o444 if store_is_behind_it else 0o400}


def test_what_is_derived_is_no_more_readable_than_its_narrowest_source(store, source):
    with store.derived_from(source / "open", source / "team"):
        remember(store, "first", b"from the group's")
        with store.derived_from(source / "closed"):
            link = put_note(store, "second", b"from the owner's")
    with store.derived_from(link):
        put_note(store, "third", b"from an object")
    put_note(store, "fourth", b"from nothing")
    found = [readers(store, b"from " + data) for data in (b"the group's", b"the owner's", b"an object", b"nothing")]
    assert found == [{0o440}, {0o400}, {0o400}, {0o444}]


@pytest.mark.parametrize("merged", [False, True])
def test_another_user_is_told_that_it_is_a_matter_of_permission(store, source, cli, monkeypatch, merged):
    def as_another_user(path, *arguments, open=os.open):
        if "f" * 16 in str(path):
            raise PermissionError(13, "Permission denied", path)
        return open(path, *arguments)

    eve.add(store, source, "data")
    if merged:
        store.packs.rebuild_indexes()
    monkeypatch.setattr(os, "open", as_another_user)
    for command in (["cat", "data", "key"], ["checkout", "data", "out"], ["repair"]):
        assert "you lack permission" in cli("--store", store.path, *command, status=1)["error"]
    usage = cli("--store", store.path, "du")
    assert (usage["closed_packs"], usage["reclaimable"], usage["refs"][0]["name"]) == (1, 0, "data")
    assert not list(store.path.glob("packs/*.retired"))
