import hashlib
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save
from store import independent
from store.samples import blob, damage, failed, forge_pack, noise, read_folder, write_folder

import eve_store as eve
from eve_store import Directory, InvalidInput, InvalidRecord, LimitExceeded, RefExists, Store, link_to, open_pack
from eve_store.disk.source_files import SourceFile

ODD = ["a b", "A", "a", "$link", "%41", "é", "e\u0301", "-rf", "new\nline", 'q"\\', ".hidden", "\udcff", "x" * 255]


def folder_of(files=(), folders=(), count=1, size=1, executable=(), shards=()):
    return Directory(count, size, dict(files), dict(folders), executable, dict(shards))


def test_a_folder_comes_back_as_it_was(store, tmp_path):
    files = {name: os.fsencode(name) for name in ODD} | {"deep/er/empty": b"", "large": noise(9 << 20)}
    source = write_folder(tmp_path / "source", files)
    (source / "hollow").mkdir()
    (source / "a").chmod(0o755)
    added = eve.add(store, source, "odd")
    eve.checkout(store, "odd", out := tmp_path / "out")
    assert read_folder(out) == files
    assert (out / "hollow").is_dir()
    assert [path.name for path in out.iterdir() if path.is_file() and os.access(path, os.X_OK)] == ["a"]
    assert (added.entries, added.bytes) == (len(files) + 3, sum(map(len, files.values())))
    assert all(b"".join(eve.cat(store, "odd", name)) == data for name, data in files.items())
    assert independent.verify_store(store.path) == {"odd": added.id}
    assert eve.add(Store(tmp_path / "other"), out, "again").id == added.id


def test_a_pin_is_the_sha256_of_the_whole_file(store, tmp_path):
    source = write_folder(tmp_path / "source", {"large": (data := noise(5 << 20))})
    eve.add(store, source / "large", "pinned", pin=True)
    assert eve.show(store, "pinned", "large").record["sha256"] == hashlib.sha256(data).hexdigest()


def test_variants_of_a_safetensors_file_share_their_tensors(store, tmp_path):
    shared = np.frombuffer(noise(300_000), np.float32)
    for name, length in (("first", 3), ("second", 500)):
        data = save({"a": np.ones(length, np.float32), "b": shared}, {"variant": name})
        eve.add(store, write_folder(tmp_path / name, {"model.safetensors": data}), name)
        assert b"".join(eve.cat(store, name, "model.safetensors")) == data
    assert eve.du(store).disk_bytes < 310_000


@pytest.mark.parametrize("header", [b"{", b'{"a":{"data_offsets":[-5,99999]}}', b'{"a":1}', b"{" + b"[" * 5000])
def test_a_broken_safetensors_file_is_stored_as_it_is(store, tmp_path, header):
    data = len(header).to_bytes(8, "little") + header + b"tail"
    eve.add(store, write_folder(tmp_path / "source", {"x.safetensors": data}), "x")
    assert b"".join(eve.cat(store, "x", "x.safetensors")) == data


def test_many_files_make_one_pack_and_one_change_reads_few_records(store, tmp_path, monkeypatch):
    source = write_folder(tmp_path / "source", {f"{number}": b"%d" % number for number in range(1500)})
    eve.add(store, source, "first")
    assert len(list(store.path.rglob("*.pack"))) == 1
    assert len(eve.show(store, "first").record["shards"]) == 16
    write_folder(source, {"77": b"changed"})
    eve.add(store, source, "second")
    assert len(independent.verify_store(store.path)) == 2
    assert read_folder(eve.checkout(store, "second", tmp_path / "out").path) == read_folder(source)
    fetched, fetch = set(), store.fetch
    monkeypatch.setattr(store, "fetch", lambda id, private: fetched.add(id) or fetch(id))
    assert [found.path for found in eve.diff(store, store.resolve("first"), store.resolve("second"))] == ["77"]
    assert len(fetched) == 4


def test_memory_does_not_grow_with_a_file(store, tmp_path, monkeypatch):
    monkeypatch.setattr("eve_store.disk.parallel.thread_count", lambda: 2)
    with (tmp_path / "large").open("wb") as file:
        file.truncate(200 << 20)
    tracemalloc.start()
    try:
        eve.add(store, tmp_path / "large", "large", pin=True)
        assert not failed(eve.verify(store, "large"))
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


def test_content_decides_and_not_the_modification_time(store, tmp_path):
    source = write_folder(tmp_path / "source", {"f": b"old"})
    before = (source / "f").stat()
    eve.add(store, source, "first")
    write_folder(source, {"f": b"new"})
    os.utime(source / "f", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(RefExists):
        eve.add(store, source, "first")
    eve.add(store, source, "second")
    assert b"".join(eve.cat(store, "second", "f")) == b"new"


@pytest.mark.parametrize("emptied", [False, True])
def test_adding_the_same_bytes_again_heals_them(store, tmp_path, emptied):
    source = write_folder(tmp_path / "source", {"f": b"precious"})
    eve.add(store, source, "data")
    next(store.path.rglob("*.pack")).write_bytes(b"") if emptied else damage(store, blob(b"precious"))
    assert "objects" in failed(eve.verify(Store(store.path), "data"))
    assert not eve.add(Store(store.path), source, "data").created
    assert not failed(eve.verify(Store(store.path), "data"))
    assert failed(eve.verify_all(Store(store.path))) == ({"packs"} if emptied else set())


def test_the_store_is_skipped(tmp_path):
    source = write_folder(tmp_path / "source", {"f": b"x"})
    store = Store(source / ".eve")
    assert eve.add(store, source, "all").entries == 1
    with pytest.raises(InvalidInput, match="store itself"):
        eve.add(store, store.path / "packs", "packs")


def test_links_are_followed_only_on_request(store, tmp_path):
    source = write_folder(tmp_path / "source", {})
    (source / "link").symlink_to(write_folder(tmp_path / "blobs", {"f": b"x"}) / "f")
    with pytest.raises(InvalidInput, match="--follow-symlinks"):
        eve.add(store, source, "snapshot")
    eve.add(store, source, "snapshot", follow_symlinks=True)
    assert b"".join(eve.cat(store, "snapshot", "link")) == b"x"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "not a regular file"),
        (lambda path: path.symlink_to("nowhere"), "link to nothing"),
        (lambda path: path.symlink_to("."), "contains it"),
    ],
)
def test_what_is_not_a_file_is_refused_by_name(store, tmp_path, make, cause):
    make(write_folder(tmp_path / "source", {"f": b"x"}) / "odd")
    with pytest.raises(InvalidInput, match=f"odd.*{cause}"):
        eve.add(store, tmp_path / "source", "x", follow_symlinks=True)
    assert not store.refs.names()


@pytest.mark.parametrize("new", [b"longer", b"s", b"ABC"])
def test_a_file_that_changes_while_it_is_read_is_refused(store, tmp_path, monkeypatch, new):
    source, read = write_folder(tmp_path / "source", {"f": b"abc"}), SourceFile.read

    def read_during_a_write(self, start, stop):
        changed = (source / "f").stat().st_ctime_ns
        while (source / "f").stat().st_ctime_ns == changed:
            write_folder(source, {"f": new})
        return read(self, start, stop)

    monkeypatch.setattr(SourceFile, "read", read_during_a_write)
    with pytest.raises(InvalidInput, match="changed while"):
        eve.add(store, source, "x")


def test_checkout_replaces_nothing_and_is_whole_or_absent(store, tmp_path):
    source = write_folder(tmp_path / "source", {"a": b"sound", "b": b"spoiled"})
    eve.add(store, source, "data")
    (tmp_path / "link").symlink_to(write_folder(tmp_path / "empty", {}))
    for taken in (source, source / "a", tmp_path / "link"):
        with pytest.raises(InvalidInput, match="already exists"):
            eve.checkout(store, "data", taken)
    damage(store, blob(b"spoiled"))
    with pytest.raises(eve.Damage, match="b cannot be checked out"):
        eve.checkout(store, "data", tmp_path / "new" / "out")
    assert not list((tmp_path / "new").iterdir())


def test_checkout_does_not_merge_names_that_differ_in_case(store, tmp_path, monkeypatch):
    eve.add(store, write_folder(tmp_path / "source", {"Readme": b"1", "README": b"2"}), "data")
    monkeypatch.setattr("eve_store.commands.checkout.file_name", str.lower)
    with pytest.raises(InvalidInput, match="cannot tell"):
        eve.checkout(store, "data", tmp_path / "out")


@pytest.mark.parametrize("name", ["../out", "..", ".", "", "a/b", "%2e%2e", "..%2fout", "a\0", "%61", "ABSOLUTE"])
def test_checkout_writes_nothing_outside_its_folder(tmp_path, name):
    name = name.replace("ABSOLUTE", str(tmp_path / "out"))
    path = forge_pack(tmp_path / "forged.evepack", folder_of({name: blob(b"x")}), b"x")
    assert failed(eve.verify_pack(path)) == {"records"}
    with open_pack(path) as view, pytest.raises(InvalidRecord, match="illegal name"):
        eve.checkout(view, "forged", tmp_path / "inside")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("honest", [True, False])
def test_a_few_records_cannot_unfold_into_an_enormous_tree(tmp_path, honest):
    levels = [folder_of(count=0, size=0)]
    for _ in range(40):
        count = 2 * levels[0].count + 2 if honest else 2
        levels.insert(0, folder_of(folders=dict.fromkeys("ab", link_to(levels[0])), count=count, size=0))
    path = forge_pack(tmp_path / "forged.evepack", *levels)
    assert failed(eve.verify_pack(path)) == {"records"}
    with open_pack(path) as view, pytest.raises(LimitExceeded if honest else InvalidRecord):
        eve.checkout(view, "forged", Path("out"))


def test_a_name_in_the_wrong_shard_fails(tmp_path):
    shard = folder_of({"name": blob(b"x")})
    for digit, faults in ((hashlib.sha256(b"name").hexdigest()[0], set()), ("f", {"records"})):
        path = forge_pack(tmp_path / "forged.evepack", folder_of(shards={digit: link_to(shard)}), shard, b"x")
        assert failed(eve.verify_pack(path)) == faults


def test_diff_names_each_change(store, tmp_path):
    source = write_folder(tmp_path / "source", {"same": b"1", "sub/changed": b"2", "removed": b"3"})
    eve.add(store, source, "first")
    (write_folder(source, {"sub/changed": b"4", "added": b"5"}) / "removed").unlink()
    (source / "same").chmod(0o755)
    eve.add(store, source, "second")
    found = eve.diff(store, store.resolve("first"), store.resolve("second"))
    assert {one.path: one.change for one in found} == {
        "added": "added",
        "removed": "removed",
        "same/executable": "changed",
        "sub/changed": "changed",
    }
