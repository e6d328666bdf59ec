"""A file that was added as private, and then turns up in a public ref."""

import itertools

import numpy as np
import pytest
from safetensors.numpy import save
from store.samples import flip, noise, write_folder

import eve_store as eve
from eve_store import LeakFound, Store

SECRET = b"Ann,positive\n"


def checkpoint(seed, size=100):
    return save({"frozen": np.arange(50.0), "tuned": np.random.default_rng(seed).normal(size=size)})


@pytest.fixture
def add(store, tmp_path):
    return lambda ref, files, **options: eve.add(store, write_folder(tmp_path / ref, files), ref, **options)


@pytest.fixture
def publish(store, tmp_path):
    numbers = itertools.count()
    return lambda ref: eve.pack(Store(store.path), [ref], tmp_path / f"{next(numbers)}.pack", public=True)


@pytest.mark.parametrize(
    ("data", "first", "second"),
    [
        (SECRET, "a.csv", "deep/b.txt"),
        (bytes(5000) + SECRET, "a", "b"),
        (checkpoint(0), "a.safetensors", "b.bin"),
        (checkpoint(0), "a.bin", "b.safetensors"),
        (noise(5 << 20), "a", "b"),
    ],
    ids=["text", "zeros first", "no longer cut", "now cut", "large"],
)
@pytest.mark.parametrize("pinned", [None, "secret", "open"])
def test_a_copy_is_refused_however_it_is_stored(store, add, publish, tmp_path, data, first, second, pinned):
    add("secret", {first: data}, pin=pinned == "secret")
    add("open", {second: data}, public=True, pin=pinned == "open")
    for attempt in (lambda: publish("open"), lambda: eve.push(store, tmp_path / "site", ["open"], public=True)):
        with pytest.raises(LeakFound, match=f"open/{second}: holds a copy of a file .* private under secret"):
            attempt()
    assert not (tmp_path / "site").exists()
    eve.drop(store, "secret")
    assert publish("open").objects


def test_files_that_share_only_a_header_a_tensor_or_nothing_telling_pass(add, publish):
    plain = {"empty": b"", "settings.json": b"{}\n"}
    add("secret", {"a.safetensors": checkpoint(0), **plain})
    add("open", {"a.safetensors": checkpoint(1), **plain}, public=True)
    assert publish("open").objects


def test_other_refs_are_read_once_and_newer_ones_are_noticed(store, add, publish, monkeypatch):
    def fill(ref, count):
        add(ref, {str(number): f"{ref} has the file {number}".encode() for number in range(count)})

    def reads():
        ids, fetch = [], Store.fetch
        with monkeypatch.context() as patch:
            patch.setattr(Store, "fetch", lambda self, id, **options: ids.append(id) or fetch(self, id, **options))
            publish("open")
        return ids

    add("open", {"table": b"loss,4.48"}, public=True)
    alone = reads()
    for number in range(8):
        fill(f"old-{number}", 70)
        assert store.resolve(f"old-{number}").id in reads()
        assert len(reads()) <= len(alone)
    lists = list(store.path.glob("indexes/*.private"))
    assert 1 <= len(lists) <= 2
    assert eve.verify_all(store).verdict == "verified"
    fill("new", 1)
    for ref in ("old-0", "old-7", "new"):
        add(f"copy-{ref}", {"x": f"{ref} has the file 0".encode()}, public=True)
        with pytest.raises(LeakFound, match=f"private under {ref};"):
            publish(f"copy-{ref}")
    for path in lists:
        for offset in range(20, path.stat().st_size, 36):
            flip(path, offset)
    with pytest.raises(LeakFound, match="private under old-0;"):
        publish("copy-old-0")


def test_a_store_that_cannot_be_written_is_scanned_all_the_same(add, publish, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    add("secret", {str(number): SECRET * number for number in range(70)})
    add("open", {"x": SECRET}, public=True)
    monkeypatch.setattr("eve_store.transfer.private_files.create_file", refuse)
    with pytest.raises(LeakFound, match="private under secret"):
        publish("open")
