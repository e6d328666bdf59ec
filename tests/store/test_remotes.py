"""What holds for every kind of remote, and what the files of one can suffer."""

import hashlib
import random
import shutil
from contextlib import suppress
from functools import partial

import pytest
import windows
from store import independent
from store.samples import SECRET, Note, blob, damage, failed, flip, noise, put_note, put_run, read_folder, write_folder
from store.servers import Files, serving

import eve_store as eve
from eve_store import Damage, InvalidInput, Link, RefExists, Store, StoreError, VerificationFailed, limits
from eve_store.read.walk import walk
from eve_store.transfer.remotes import push
from eve_store.transfer.remotes.folder import FolderTransport


@pytest.fixture(params=["folder", "store", "s3"])
def remote(request, tmp_path):
    if request.param == "store":
        with Store(tmp_path / "remote").hold():
            pass
    return request.getfixturevalue("bucket").remote if request.param == "s3" else str(tmp_path / "remote")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "remote"


def test_a_run_travels_with_its_journal_and_signature(store, other, remote, tmp_path):
    link = put_run(store)
    key = eve.sign(store, "demo", eve.create_key(tmp_path / "key").private_file).key
    expected = independent.verify_store(store.path)
    put_note(store, "unrelated")
    assert eve.push(store, remote, ["demo"], public=False).created == sorted(expected)
    assert {ref.name: ref.id for ref in eve.remote_refs(remote)} == expected
    with pytest.raises(VerificationFailed, match="trusted-key"):
        eve.pull(other, remote, ["demo"], trusted_keys=[key[::-1]])
    assert not other.refs.names()
    eve.pull(other, remote, [link.id[:8]], trusted_keys=[key], expect=link.id)
    assert independent.verify_store(other.path) == expected


def test_only_what_is_missing_moves(store, other, remote):
    put_note(store, "first", noise(100_000, 1), private=[noise(100_000, 2)])
    put_note(store, "second", noise(100_000, 1), noise(1000, 3), private=[noise(100_000, 2)])
    for move in (lambda ref: eve.push(store, remote, [ref], public=False), lambda ref: eve.pull(other, remote, [ref])):
        first, second, again = map(move, ["first", "second", "second"])
        assert (first.objects, second.objects, again.objects, again.bytes, again.created) == (3, 2, 0, 0, [])
        assert first.bytes > 200_000 and second.bytes < 2000
    assert not failed(eve.verify_all(other))


def test_a_public_push_holds_nothing_private_until_everything_follows(store, other, remote, tmp_path):
    put_run(store)
    assert eve.push(store, remote, public=True, all_refs=True).withheld == eve.pull(other, remote).withheld == 1
    assert not any(
        SECRET[10:] in data for data in (read_folder(other.path) | read_folder(tmp_path / "remote")).values()
    )
    assert eve.push(store, remote, public=False).objects == eve.pull(other, remote).objects == 3
    eve.gc(other)
    assert eve.verify_all(other).withheld == 0
    assert eve.pull(third := Store(tmp_path / "third"), remote, public=True).withheld == 1
    assert not third.has(blob(SECRET[10:]))


def test_a_name_that_is_taken_refuses_the_whole_transfer(store, other, remote):
    put_run(store, "runs/ours")
    put_run(other, "runs/theirs")
    ours = eve.push(store, remote, public=False).refs
    for refused in (lambda: eve.push(other, remote, public=False), lambda: eve.pull(other, remote, ["ours"])):
        with pytest.raises(RefExists, match="--prefix"):
            refused()
    assert [ref.name for ref in eve.remote_refs(remote)] == ours
    assert not other.refs.get("runs/ours")
    eve.push(other, remote, public=False, prefix="lab2")
    assert eve.pull(store, remote, ["theirs"]).created == [f"lab2/{name}" for name in other.refs.names()]
    assert not failed(eve.verify_all(store))


def test_what_does_not_verify_is_not_pushed(store, remote):
    put_note(store, "sound")
    eve.push(store, remote, public=False)
    put_note(store, "run", b"leaf")
    damage(store, blob(b"leaf"))
    with pytest.raises(VerificationFailed):
        eve.push(store, remote, public=False)
    assert [ref.name for ref in eve.remote_refs(remote)] == ["sound"]


def test_a_transfer_hashes_each_blob_once_on_each_side(store, other, folder, monkeypatch):
    put_note(store, "run", data := noise(200_000))
    hashed, sha256 = [], hashlib.sha256
    monkeypatch.setattr(hashlib, "sha256", lambda given=b"": hashed.append(given == data) or sha256(given))
    for move in (lambda: eve.push(store, folder, public=False), lambda: eve.pull(other, folder)):
        move()
        assert sum(hashed) == 1
        hashed.clear()


def test_pulling_again_heals_what_is_damaged_here(store, other, remote):
    link = put_note(store, "run", b"leaf", b"sound")
    eve.push(store, remote, public=False)
    eve.pull(other, remote)
    damage(other, link)
    damage(other, blob(b"leaf"))
    assert eve.pull(other, remote).objects == 2
    assert not failed(eve.verify_all(other))


@pytest.mark.parametrize("lie", ["size", "past the limit"])
def test_a_blob_that_arrives_intact_must_still_fit_its_links(store, other, folder, monkeypatch, lie):
    data = b"x" if lie == "size" else bytes(limits.BLOB_BYTES + 1)
    links = (Link(blob(data).id, "blob", 2), blob(data)) if lie == "size" else (blob(data),)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "BLOB_BYTES", 8 << 20)
        with store.transaction() as transaction:
            transaction.put_blob(data)
            transaction.create_ref("run", transaction.put_record(Note("", links[::-1])))
        patch.setattr(push, "require_verified", lambda *_: None)
        eve.push(store, folder, public=False)
    for refused in (lambda: eve.pull(other, folder), lambda: eve.push(store, "elsewhere", public=False)):
        with pytest.raises(VerificationFailed):
            refused()
    assert not other.refs.names()


def test_of_racing_pushers_of_one_name_one_wins(other, remote, race, tmp_path):
    (winner,) = filter(None, race("push_ref", 8, tmp_path / "stores", remote, "prize"))
    eve.pull(other, remote)
    assert independent.verify_store(other.path) == {"prize": winner}


def test_racing_pushers_of_different_names_all_succeed(other, remote, race, tmp_path):
    ids = race("push_ref", 8, tmp_path / "stores", remote, "lab{}")
    eve.pull(other, remote)
    assert independent.verify_store(other.path) == {f"lab{number}": id for number, id in enumerate(ids)}


def test_push_makes_the_user_choose(store, cli):
    put_note(store, "run")
    for choice in ([], ["--public", "--everything"]):
        assert "--public or --everything" in cli("--store", store.path, "push", "remote", *choice, status=2)["error"]


def test_a_public_push_of_all_refs_has_to_be_asked_for(store, cli, tmp_path):
    put_note(store, "run")
    put_note(store, "draft")
    command = ["--store", store.path, "push", "remote", "--public"]
    for choice in ([], ["run", "--all"]):
        assert "--all" in cli(*command, *choice, status=2)["error"]
    with pytest.raises(eve.InvalidInput, match="all_refs"):
        eve.push(store, "remote", [], public=True)
    assert not (tmp_path / "remote").exists()
    assert cli(*command, "run")["refs"] == ["run"]
    assert cli(*command, "--all")["created"] == ["draft"]


def test_pulling_everything_passes_over_what_was_dropped(store, other, folder):
    for number in range(20):
        put_note(store, f"run{number}")
        eve.push(store, folder, public=False)
    assert len(independent.verify_remote(folder)) == len(eve.pull(other, folder).created) == 20
    eve.drop(other, "run3")
    assert len(eve.pull(other, folder).refs) == 19


def test_an_interrupted_push_resumes(store, folder, monkeypatch):
    monkeypatch.setattr(push, "PACK_BYTES", 1000)
    put_note(store, "run", *(noise(2000, seed) for seed in range(6)))
    put = FolderTransport.put

    def interrupted(self, name, data):
        if noise(2000, 5) in data:
            raise KeyboardInterrupt
        return put(self, name, data)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FolderTransport, "put", interrupted)
        eve.push(store, folder, public=False)
    assert not eve.remote_refs(folder)
    assert eve.push(store, folder, public=False).objects == 1
    assert list(independent.verify_remote(folder)) == ["run"]


@pytest.mark.parametrize("harm", ["removed", "cut short", "right size, wrong bytes"])
def test_a_damaged_remote_is_refused_and_a_push_mends_it(store, other, folder, harm):
    put_note(store, "run", noise(5000))
    eve.push(store, folder, public=False)
    (pack,) = folder.glob("packs/*")
    {"removed": pack.unlink, "cut short": lambda: pack.write_bytes(pack.read_bytes()[:3000])}.get(
        harm, lambda: flip(pack, 3000)
    )()
    with pytest.raises(VerificationFailed, match="damaged or gone"):
        eve.pull(other, folder)
    assert not other.refs.names()
    eve.push(store, folder, public=False, resend=harm.startswith("right"))
    assert eve.pull(other, folder).created == ["run"]


@pytest.mark.parametrize("harm", ["removed", "replaced", "moves a ref"])
def test_a_tampered_list_of_pushes_is_refused(store, other, folder, tmp_path, harm, monkeypatch):
    for name in ("first", "second"):
        put_note(store, name)
        eve.push(store, folder, public=False)
    put_note(other, "first", b"an imitation")
    if harm == "removed":
        (folder / "pushes/00000001").unlink()
    elif harm == "replaced":
        eve.push(other, tmp_path / "elsewhere", public=False)
        shutil.copy(tmp_path / "elsewhere/pushes/00000001", folder / "pushes")
    else:
        monkeypatch.setattr(push, "new_refs", lambda *_: [])
        monkeypatch.setattr(push, "_news", lambda ledger, refs: refs)
        eve.push(other, folder, public=False)
    with pytest.raises(Damage, match=harm.split()[0]):
        eve.pull(Store(tmp_path / "third"), folder)


def test_a_changed_byte_of_a_remote_is_caught_or_harmless(store, folder, tmp_path, unsynced, install):
    link, generator = put_note(store, "run", b"raw", b"zstd" * 50), random.Random(0)
    eve.push(store, folder, public=False)
    for number in range(150):
        name, data = generator.choice(sorted(read_folder(folder).items()))
        flip(folder / name, generator.randrange(len(data)), generator.randrange(1, 256))
        with suppress(StoreError):
            eve.pull(Store(tmp_path / str(number)), folder)
            assert independent.verify_store(tmp_path / str(number)) == {"run": link.id}
        (folder / name).write_bytes(data)


def test_a_pack_file_can_be_pulled_from(store, other, tmp_path):
    put_note(store, "wanted", b"leaf")
    put_note(store, "unwanted")
    assert eve.pull(other, eve.pack(store, store.refs.names(), tmp_path / "pack").path, ["wanted"]).objects == 2


def test_a_mistaken_location_is_named_and_left_alone(store, other, folder, tmp_path):
    put_note(store, "run")
    with pytest.raises(InvalidInput, match="nothing has been pushed"):
        eve.pull(other, folder)
    with pytest.raises(InvalidInput, match="other files"):
        eve.push(store, write_folder(tmp_path / "home", {"thesis": b""}), public=False)
    with pytest.raises(InvalidInput, match="give a folder"):
        eve.push(store, "", public=False)
    with pytest.raises(InvalidInput, match="not a kind of remote"):
        eve.push(store, "gopher://127.0.0.1/store", public=False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "store"]
    eve.push(store, folder, public=False)
    with pytest.raises(InvalidInput, match="is a remote"):
        Store(folder)


@pytest.mark.parametrize("remote", ["folder", "s3"], indirect=True)
def test_a_second_push_of_a_changed_study_sends_only_the_new_objects(store, other, remote, tiny_model, tmp_path):
    import studies

    import eve_runner

    def objects(ref):
        return {visit.link.id for visit in walk(store, [store.resolve(ref)])}

    runs = [
        eve_runner.run(studies.spec(tiny_model("llama"), tmp_path, changes), store=store, replication=replication).ref
        for replication, changes in (("first", {}), ("second", {"roles": [{"id": "primary", "cap": "binary"}]}))
    ]
    first, second = (eve.push(store, remote, [ref], public=False) for ref in runs)
    assert second.objects == len(objects(runs[1]) - objects(runs[0]))
    assert second.bytes < first.bytes / 4
    eve.pull(other, remote, expect=store.resolve(runs[1]).id)
    assert not failed(eve.verify_all(other))
    assert other.refs.entries() == store.refs.entries()


def test_what_desktops_leave_in_a_folder_remote_does_no_harm(store, other, folder):
    litter = dict.fromkeys(["Thumbs.db", "desktop.ini", ".DS_Store"], b"[.ShellClassInfo]")
    write_folder(folder, litter)
    for name in ("first", "second"):
        put_note(store, name, name.encode())
        eve.push(store, folder, public=False)
        for inner in ("packs", "pushes"):
            write_folder(folder / inner, litter)
    eve.pull(other, folder)
    assert independent.verify_store(other.path) == independent.verify_store(store.path)


def test_pack_and_pull_work_without_what_windows_lacks(store, tmp_path):
    eve.add(store, write_folder(tmp_path / "source", {"lines": b"a\r\nb\n\x1a"}), "data", public=True)
    eve.push(store, "site", public=False)
    commands = [["pull", "site"], ["pack", "data", "--public", "-o", "pack"], ["verify", "pack"]]
    with serving(partial(Files, directory=tmp_path / "site"), ranges=False) as site:
        results = windows.eve_store(tmp_path, *commands, ["pull", site.url, "--prefix", "web"])
    assert [status for status, _ in results] == [0] * 4, results
    assert independent.verify_store(tmp_path / "reviewer").keys() == {"data", "web/data"}
