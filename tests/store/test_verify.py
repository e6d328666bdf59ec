import json
import os
import shutil
import subprocess

import msgspec
import pytest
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
    place,
    put_note,
    put_run,
    read_folder,
    remember,
    write_folder,
)

import eve_store as eve
from eve_store import Check, CheckFailed, Content, InvalidInput, Link, Report, Store, Tensor, Withheld, run_check


def statuses(report):
    return {check.name: check.status for check in report.checks}


def test_every_fault_is_named_by_its_path_and_nothing_changes(store, tmp_path):
    files = {"a/small": b"small", "large": noise(5 << 20), "sound": b"sound"}
    eve.add(store, write_folder(tmp_path / "source", files), "data")
    damage(store, blob(b"small"))
    damage(store, blob(files["large"][4 << 20 :]))
    before = read_folder(store.path)
    assert {check.path for check in eve.verify(store, "data").failures} == {"data/a/small", "data/large/parts/1"}
    assert read_folder(store.path) == before


@pytest.mark.parametrize("lost", ["target", "leaf", "private leaf"])
def test_a_missing_object_fails_wherever_it_is(store, lost):
    put_note(store, "a", b"leaf")
    put_note(store, "b", SECRET)
    link = put_note(store, "run", b"leaf", private=[SECRET])
    place(store, {"target": link, "leaf": blob(b"leaf"), "private leaf": blob(SECRET)}[lost])[0].unlink()
    assert failed(eve.verify(store, "run")) == failed(eve.verify_all(store)) == {"objects"}


def test_a_flipped_byte_in_any_file_of_a_store_is_caught(store, monkeypatch, install):
    monkeypatch.setattr("eve_store.packs.pack_index._MERGE_AT", 3)
    put_note(store, "dropped", b"garbage")
    put_note(store, "kept", b"public", private=[SECRET])
    remember(store, "key", b"cached")
    eve.drop(store, "dropped")
    files = {name: data for name, data in read_folder(store.path).items() if data}
    assert {name.split("/")[0] for name in files} == {"format", "packs", "indexes", "refs", "memo"}
    for name, data in files.items():
        for offset in range(0, len(data), 3):
            flip(store.path / name, offset)
            assert failed(eve.verify_all(Store(store.path))), (name, offset)
            flip(store.path / name, offset)
    assert not failed(eve.verify_all(store))


def test_many_missing_objects_do_not_each_search_the_store(store, monkeypatch):
    blobs = [b"%d" % number for number in range(200)]
    put_note(store, "first", *blobs)
    put_note(store, "second", *blobs)
    place(store, blob(b"0"))[0].unlink()
    listings, pack_names = [], store.packs.pack_names
    monkeypatch.setattr(store.packs, "pack_names", lambda *suffixes: listings.append(1) or pack_names(*suffixes))
    assert len(eve.verify(store, "second").failures) == 200
    assert len(listings) < 50


def test_a_renamed_ref_fails(store):
    put_note(store, "real")
    shutil.copy(store.refs.path("real"), store.refs.path("imitation"))
    assert failed(eve.verify(store, "imitation")) == failed(eve.verify_all(store)) == {"refs"}


@pytest.mark.parametrize(
    "target",
    [
        Content(2, "0" * 64, (blob(b"x"), blob(b"x"))),
        Content(1, "0" * 64, (blob(b"x"),)),
        Note("", (blob(b"x"), Link(blob(b"x").id, "blob", 2))),
        Note("", (blob(b"x"), Link(blob(b"x").id, "record", 1))),
        Note("", (Link(blob(b"x").id, "blob", 1 << 60),)),
        eve.canonical(Tensor("uint8", (1,), (blob(b"x"),))).replace(b"[1]", b"[2]"),
        eve.canonical(Tensor("uint8", (1,), (blob(b"x"),))).replace(b".v1", b".v2"),
        eve.canonical(eve.Directory(1, 2, {"x": blob(b"x")}, {}, (), {})),
        eve.canonical(eve.Directory(1, 1, {"x": blob(b"x")}, {}, (), {})).replace(b'"size":1}', b'"size": 1}'),
    ],
    ids=["joined hash", "hash", "size", "type", "huge", "shape", "version", "folder's size", "spacing"],
)
def test_a_record_that_lies_fails_here_and_independently(tmp_path, target):
    path = forge_pack(tmp_path / "forged.evepack", target, b"x")
    assert failed(eve.verify_pack(path)) == {"records"}
    with pytest.raises((independent.Bad, json.JSONDecodeError)):
        independent.verify_pack(path)


def test_expect_takes_the_target_or_a_record_just_below_it(store):
    link = put_run(store)
    result = store.load(link, Note).links[0]
    deeper = store.load(result, eve.JournalEntry).evidence
    assert not failed(eve.verify(store, "demo", expect=[link.id.upper(), result.id]))
    assert failed(eve.verify(store, "demo", expect=deeper.id)) == {"expect"}
    with pytest.raises(InvalidInput, match="all 64"):
        eve.verify(store, "demo", expect=link.id[:12])


def test_a_trusted_key_must_have_signed_every_target(store, tmp_path):
    ours, theirs = eve.create_key(tmp_path / "ours"), eve.create_key(tmp_path / "theirs")
    put_run(store)
    put_note(store, "extra")
    assert eve.sign(store, "demo", ours.private_file) == eve.sign(store, "demo", ours.private_file)
    eve.sign(store, "extra", theirs.private_file)
    alone, both = (eve.pack(store, refs, tmp_path / refs[-1], True).path for refs in (["demo"], ["demo", "extra"]))
    assert not failed(eve.verify_pack(alone, trusted_keys=[ours.public_file]))
    assert not failed(eve.verify_pack(both, trusted_keys=[ours.key, theirs.key]))
    assert failed(eve.verify_pack(both, trusted_keys=[ours.key])) == {"trusted-key"}
    assert failed(eve.verify(store, "demo", trusted_keys=[theirs.key])) == {"trusted-key"}
    assert len(independent.verify_pack(alone)) == 5
    assert ours.private_file.stat().st_mode & 0o777 == 0o600


def test_a_public_key_may_have_been_saved_by_a_windows_editor(store, tmp_path):
    key = eve.create_key(tmp_path / "key")
    put_note(store, "run")
    eve.sign(store, "run", key.private_file)
    key.public_file.write_text("\n" + key.public_file.read_text(), "utf-8-sig", newline="\r\n")
    assert not failed(eve.verify(store, "run", trusted_keys=[key.public_file]))


@pytest.mark.parametrize("option", [{"expect": "0123"}, {"trusted_keys": ["absent.pub"]}])
def test_a_mistyped_anchor_is_refused_before_anything_is_fetched(store, other, option):
    put_note(store, "run")
    with pytest.raises((InvalidInput, FileNotFoundError)):
        eve.pull(other, store.path, **option)
    assert not other.exists()


def test_a_signature_cannot_be_moved_to_another_subject(store, tmp_path):
    key = eve.create_key(tmp_path / "key")
    put_note(store, "signed")
    other = put_note(store, "other")
    signature = store.load(store.resolve(eve.sign(store, "signed", key.private_file).signature_ref), eve.Signature)
    with store.transaction() as transaction:
        moved = transaction.put_record(msgspec.structs.replace(signature, subject=other.id))
        transaction.create_ref(f"signatures/{other.id}/{key.key}", moved)
    assert failed(eve.verify(store, "other", trusted_keys=[key.key])) == {"signatures", "trusted-key"}


def test_what_does_not_verify_is_not_signed(store, tmp_path):
    put_note(store, "run", b"leaf")
    damage(store, blob(b"leaf"))
    with pytest.raises(eve.VerificationFailed):
        eve.sign(store, "run", eve.create_key(tmp_path / "key").private_file)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_a_key_from_openssl_signs(store, tmp_path):
    make = "openssl genpkey -algorithm ed25519 -aes256 -pass pass:word -out key"
    subprocess.run(f"{make} && openssl pkey -in key -passin pass:word -pubout -out key.pub", shell=True, check=True)
    put_note(store, "run")
    with pytest.raises(InvalidInput, match="cannot be read"):
        eve.sign(store, "run", tmp_path / "key", "wrong")
    eve.sign(store, "run", tmp_path / "key", "word")
    assert not failed(eve.verify(store, "run", trusted_keys=["key.pub"]))


def test_a_target_without_a_checker_is_taken_on_trust(store):
    put_note(store, "run")
    assert statuses(eve.verify(store, "run"))["lab.note"] == "not-checked"
    assert failed(eve.verify(store, "run", complete=True)) == {"complete"}


def test_a_checker_passes_fails_or_lacks_its_input(store, install):
    def refute():
        raise CheckFailed("untrue")

    def checker(context, link):
        (secret,) = context.store.load(link, Note).links
        yield run_check("reads", lambda: context.store.read(secret).decode())
        yield run_check("refutes", refute)
        raise KeyError("a bug")

    install("eve_store.checkers", "lab.note", checker)
    put_note(store, "run", private=[SECRET])
    assert statuses(eve.verify(store, "run"))["reads"] == "passed"
    eve.evict(store, "run", force=True)
    assert statuses(report := eve.verify(store, "run"))["reads"] == "not-checked"
    assert failed(report) == {"refutes", "lab.note"}


def test_whatever_is_behind_a_private_link_is_withheld_and_not_missing(tmp_path):
    inner = Note("inner", (blob(SECRET),))
    outer = Note("outer", (eve.link_to(inner),))
    path = forge_pack(tmp_path / "pack", Note("", (eve.link_to(outer).as_private(),)), outer, inner, withheld=True)
    assert eve.verify_pack(path).withheld == 1
    with eve.open_pack(path) as view:
        link = view.resolve("forged")
        for _ in range(3):
            (link,) = view.load(link, Note).links
        assert link == blob(SECRET)
        with pytest.raises(Withheld):
            view.read(link)


def test_a_public_object_is_never_excused(tmp_path):
    links = (blob(b"x").as_private(), blob(b"x"))
    assert failed(eve.verify_pack(forge_pack(tmp_path / "pack", Note("", links), withheld=True))) == {"objects"}


def test_a_file_that_is_not_a_pack_goes_to_the_openers(tmp_path, install, cli):
    def opener(path, **options):
        if path.read_bytes() != b"other":
            return Report(
                "verified", [Check("release", "passed", f"{int(path.read_text())} {options['complete']}")], 0, [], 0, 0
            )
        return None

    install("eve_store.openers", "a-stranger", lambda path, **options: None)
    install("eve_store.openers", "release", opener)
    write_folder(tmp_path, {"known": b"7", "other": b"other", "broken": b"?"})
    assert cli("verify", "known", "--complete")["checks"][0]["detail"] == "7 True"
    assert "not a pack" in cli("verify", "other", status=3)["checks"][0]["detail"]
    assert cli("verify", "broken", status=3)["checks"][0]["name"] == "release"
    os.mkfifo("pipe")
    with pytest.raises(InvalidInput):
        eve.verify_file(tmp_path / "pipe")
