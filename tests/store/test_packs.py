import random
import tracemalloc

import numpy as np
import pytest
from blake3 import blake3
from store import independent
from store.samples import (
    SECRET,
    Note,
    blob,
    damage,
    failed,
    flip,
    forge_pack,
    noise,
    put_note,
    put_run,
    read_folder,
    write_folder,
)

import eve_store as eve
from eve_store import Damage, Leak, LeakFound, RefExists, Store, VerificationFailed
from eve_store.packs import codecs, packfile
from eve_store.packs.packfile import PackWriter

WEIGHTS = np.random.default_rng(0).normal(0, 0.02, 40_000)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.evepack"


def test_a_run_travels_with_its_journal(store, other, path):
    put_run(store)
    put_note(store, "unrelated")
    names = eve.pack(store, ["demo"], path, everything=True).refs
    assert eve.unpack(other, path).created == names == store.refs.names()[:-1]
    assert eve.unpack(other, path).created == []
    assert independent.verify_pack(path) == independent.verify_store(other.path)
    assert other.refs.entries() == store.refs.entries()[:-1]
    with pytest.raises(eve.InvalidInput, match="already exists"):
        eve.pack(store, ["demo"], path)


@pytest.mark.parametrize(
    ("data", "codec", "share"),
    [
        (WEIGHTS.astype("<f4").tobytes(), 4, 0.84),
        (WEIGHTS.astype("<f4").view("<u2")[1::2].tobytes(), 2, 0.68),
        (WEIGHTS.tobytes(), 8, 0.91),
        (b"the quick brown fox " * 5000, 1, 0.01),
        (noise(100_000), 0, 1),
    ],
    ids=["FP32", "BF16", "FP64", "text", "noise"],
)
def test_each_kind_of_data_gets_its_codec(data, codec, share):
    found, stored = codecs.compress(data)
    assert found == codec and len(stored) <= share * len(data)
    assert independent.decode(codec, stored, len(data)) == data


def test_a_public_pack_holds_no_private_object_and_can_be_completed(store, other, path, tmp_path):
    put_run(store)
    eve.pack(store, ["demo"], path, public=True)
    objects = independent.read_pack(path.read_bytes())[0]
    assert not any(SECRET[10:] in data or b"eve.content" in data for data in objects.values())
    assert failed(eve.verify_pack(path, complete=True)) == {"complete"}
    assert eve.unpack(other, path).withheld == eve.verify_all(other).withheld == 1
    eve.tag(other, "demo", "alias")
    eve.gc(other)
    assert not failed(eve.verify_pack(eve.pack(other, ["alias"], tmp_path / "onward").path))
    eve.unpack(other, eve.pack(store, ["demo"], tmp_path / "whole", everything=True).path)
    eve.gc(other)
    assert eve.verify_all(other).withheld == 0


def test_added_files_are_private_by_default(store, path, tmp_path):
    eve.add(store, write_folder(tmp_path / "source", {"small": SECRET, "x.safetensors": SECRET * 2}), "data")
    assert (eve.pack(store, ["data"], path, public=True).objects, eve.verify_pack(path).withheld) == (1, 2)


def test_private_objects_of_a_run_are_packed_only_on_request(store, path, tmp_path, cli):
    put_run(store)
    eve.tag(store, "demo", "alias")
    eve.add(store, write_folder(tmp_path / "source", {"file": SECRET[:10]}), "data")
    for refs in (["demo"], ["alias"], ["data", "demo"], store.refs.names("journals/")[:1]):
        with pytest.raises(eve.InvalidInput, match="--public or --everything"):
            eve.pack(store, refs, path)
    command = ["--store", store.path, "pack", "demo", "-o", path]
    for choice in ([], ["--public", "--everything"]):
        assert "--public or --everything" in cli(*command, *choice, status=2)["error"]
    assert not path.exists()
    assert cli(*command, "--everything")["withheld"] == eve.verify_pack(path).withheld == 0
    assert (
        SECRET[:10] in independent.read_pack(eve.pack(store, ["data"], tmp_path / "data").path.read_bytes())[0].values()
    )


def test_a_leak_scanner_stops_a_public_pack_or_push(store, path, install):
    def scanner(publication):
        assert [ref.name for ref in publication.refs] == ["run"]
        return [Leak(link, "a token") for link in publication.links if b"token" in publication.store.read(link)]

    install("eve_store.leak_scanners", "tokens", scanner)
    put_note(store, "run", b"harmless", b"a token", private=[b"a private token"])
    for publish in (lambda: eve.pack(store, ["run"], path, True), lambda: eve.push(store, path, ["run"], public=True)):
        with pytest.raises(LeakFound, match=r"no-scan\n  run/links/1: a token \(tokens\)$"):
            publish()
        assert not path.exists()
    assert eve.pack(store, ["run"], path.with_name("private"), everything=True).objects == 4
    assert eve.pack(store, ["run"], path, True, scan=False).objects == 3


def test_a_scanner_that_breaks_is_a_refusal(store, path, install, cli):
    install("eve_store.leak_scanners", "broken", lambda publication: 1 / 0)
    put_note(store, "run")
    command = ["--store", store.path, "pack", "run", "--public", "-o", path]
    assert "broken failed" in cli(*command, status=1)["error"]
    assert cli(*command, "--no-scan")["refs"] == ["run"]


@pytest.mark.parametrize("base", ["ref", "pack", "store"])
def test_an_incremental_pack_holds_only_what_the_receiver_lacks(store, other, path, tmp_path, base):
    put_note(store, "first", b"shared", private=[SECRET])
    link = put_note(store, "second", b"shared", b"new", private=[SECRET])
    eve.unpack(other, first := eve.pack(store, ["first"], tmp_path / "first", everything=True).path)
    eve.pack(
        store, ["second"], path, without=[{"ref": "first", "pack": first, "store": other.path}[base]], everything=True
    )
    assert independent.read_pack(path.read_bytes())[0].keys() == {link.id, blob(b"new").id}
    with pytest.raises(VerificationFailed, match="incremental"):
        eve.unpack(Store(tmp_path / "third"), path)
    eve.unpack(other, path)
    eve.drop(other, "first")
    eve.gc(other)
    assert independent.verify_store(other.path) == {"second": link.id}


def test_a_conflict_refuses_the_whole_import_and_a_prefix_avoids_it(store, other, path):
    put_run(store, "runs/published")
    put_run(other, "runs/replication")
    eve.pack(store, ["published"], path, everything=True)
    before = other.refs.entries()
    with pytest.raises(RefExists, match="--prefix"):
        eve.unpack(other, path)
    assert other.refs.entries() == before
    assert {name.partition("/")[0] for name in eve.unpack(other, path, "theirs").refs} == {"theirs"}
    assert not failed(eve.verify_all(other))
    assert len(list(eve.journal_entries(other, "fit"))) == 6


def test_nothing_enters_until_the_whole_pack_verifies(store, other, path):
    link = put_note(store, "run", b"first", b"last")
    eve.pack(store, ["run"], path)
    with pytest.raises(VerificationFailed, match="expect"):
        eve.unpack(other, path, expect=link.id[::-1])
    flip(path, path.read_bytes().index(b"last"))
    with pytest.raises(VerificationFailed, match="run/links/1"):
        eve.unpack(other, path)
    assert list(read_folder(other.path)) == ["format"]


def test_unpacking_again_heals_what_is_damaged_here(store, other, path):
    put_note(store, "run", b"leaf")
    eve.unpack(other, eve.pack(store, ["run"], path).path)
    damage(other, blob(b"leaf"))
    eve.unpack(other, path)
    assert not failed(eve.verify_all(other))


def test_a_compressor_that_spoils_data_publishes_nothing(store, path, monkeypatch):
    put_note(store, "run", b"a" * 1000)
    encode = codecs._encode
    monkeypatch.setattr(codecs, "_encode", lambda codec, data: encode(codec, data.replace(b"aa", b"ab", 1)))
    with pytest.raises(Damage, match="compressor"):
        eve.pack(store, ["run"], path)
    assert list(path.parent.iterdir()) == [store.path]


@pytest.mark.parametrize("declared", [100, 2**32 - 1], ids=["by zstd", "by the pack"])
def test_a_declared_size_is_checked_before_memory_is_allocated(path, declared):
    frame = bytes.fromhex("28b52ffd e0") + (1 << 40).to_bytes(8, "little")
    with PackWriter(path) as writer:
        writer.add(bytes(32), blake3(frame).digest(16) + frame, codecs.ZSTD, declared)
        writer.finish()
        writer.file.publish()
    tracemalloc.start()
    report = eve.verify_pack(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "declares" in report.failures[0].detail and peak < 16 << 20


def test_a_pack_past_the_object_limit_is_refused_unread(path):
    with path.open("wb") as file:
        file.write(packfile.HEADER)
        file.seek(40 * 10_000_001, 1)
        file.write(packfile.COUNTS.pack(10_000_001, 0) + bytes(32))
    assert "past the limits" in eve.verify_pack(path).failures[0].detail


def test_a_later_version_is_named_and_not_called_damage(store, path, monkeypatch):
    put_note(store, "run")
    with monkeypatch.context() as patch:
        patch.setattr(packfile, "HEADER", packfile.MAGIC + b"\2\0\0\0")
        forge_pack(path, Note(""))
    with pytest.raises(eve.UnsupportedFormat, match="newer Eve"):
        eve.verify_pack(path)
    line = b'{"kind":"eve.store.v2"}'
    (store.path / "format").write_bytes(b"%s\n%s\n" % (line, blake3(line).hexdigest().encode()))
    with pytest.raises(eve.UnsupportedFormat, match=r"eve\.store\.v2"):
        Store(store.path)


def test_every_change_of_one_byte_and_every_truncation_is_caught(store, path, monkeypatch, install):
    planes = np.arange(256, dtype="<u4").tobytes()
    body = codecs._encode(4, planes)
    forced = {planes: (4, blake3(body).digest(16) + body)}  # Nothing so small would get byte planes by itself.
    monkeypatch.setattr("eve_store.transfer.pack.compress", lambda data: forced.get(data) or codecs.compress(data))
    put_note(store, "run", b"raw", b"zstd" * 50, planes, private=[SECRET])
    data = eve.pack(store, ["run"], path, public=True).path.read_bytes()
    assert b"raw" in data and body in data and b"zstd" * 50 not in data
    generator = random.Random(0)
    for offset in range(len(data)):
        for mask in (1, 0x80, 0xFF, generator.randrange(1, 256)):
            flip(path, offset, mask)
            assert failed(eve.verify_pack(path)), (offset, mask)
            flip(path, offset, mask)
    assert not failed(eve.verify_pack(path))
    with path.open("r+b") as file:
        for length in reversed(range(len(data))):
            file.truncate(length)
            assert failed(eve.verify_pack(path)), length
