"""Edits to a release whose index and sums were rewritten to suit, and what an id or a signature adds."""

import json
import re
import sys
from zipfile import ZipFile

import manual
import pytest
from zips import replacing, rewritten

import eve_runner
from eve_runner.release import drawn, packaging
from eve_store import Store, create_key, sign, verify_file

UNPINNED = {"release PDF", "release attestations", "test receipt", "review receipt"}
OTHER_CODE = {"eve_plugins": "0" * 64, "eve_runner": "0" * 64}


def having(status, report):
    return {check.name for check in report.checks if check.status == status}


def scaling(factor):
    """Changes the first unrounded figure of the catalog."""

    def change(members):
        before = members["tables/catalog.csv"]
        after = re.sub(rb"\d\.\d{12,}(e-\d+)?", lambda it: repr(float(it[0]) * factor).encode(), before, count=1)
        assert after != before
        members["tables/catalog.csv"] = after

    return change


def indexing(**fields):
    def change(members):
        members["index.json"] = json.dumps(json.loads(members["index.json"]) | fields).encode()

    return change


def both(*changes):
    return lambda members: [change(members) for change in changes]


@pytest.fixture
def edited(released, tmp_path):
    return lambda change, release=released.release: rewritten(release, tmp_path / "edited.zip", change, reindex=True)


@pytest.fixture
def key(tmp_path):
    return create_key(tmp_path / "lab.key")


@pytest.mark.parametrize(
    ("change", "check", "named"),
    [
        (scaling(1 + 1e-6), "release pages", "catalog.csv"),
        (both(scaling(0.5), indexing(drawn_by=OTHER_CODE)), "release pages", "other report code"),
        (replacing("tables/roles", b"scalar2", b"binary"), "release pages", "roles.csv"),
        (replacing("report.html", b"A block rate", b"A rate"), "release pages", "report.html"),
        (replacing("README", b"left out", b"included"), "release pages", "README.txt"),
        (lambda members: members.pop("tables/audit.csv"), "release pages", "audit.csv is missing"),
        (lambda members: members.update({"tables/better.csv": b"1"}), "release pages", "better.csv"),
        (lambda members: members.update({"results.html": b"1"}), "release members", "results.html"),
        (indexing(excluded={"index.json": "KL is 0", "SHA256SUMS": ""}), "release members", "exclusions"),
    ],
)
def test_an_edit_fails_against_the_receipt(released, edited, failures, change, check, named):
    assert named in failures(verify_file(edited(change), expect=released.link.id))[check]


def test_another_processors_last_digit_is_no_edit(edited):
    assert "release pages" in having("passed", verify_file(edited(scaling(1 + 1e-14))))


def test_what_the_receipt_does_not_pin_needs_the_releases_id(released, edited):
    assert having("not-checked", verify_file(released.release.zip, expect=released.link.id)) > UNPINNED
    assert having("passed", verify_file(released.release.zip, expect=released.release.id)) > UNPINNED
    commented = edited(replacing("spec", b"seed = 0", b"seed = 0  # the best of 100"))
    assert "release spec" in having("not-checked", verify_file(commented))


def test_a_signed_receipt_covers_the_tables_and_not_the_pdf(released, copy, key, edited, tmp_path):
    sign(copy, released.ref, key.private_file)
    release = eve_runner.write_release(released.ref, tmp_path / "release", store=copy)
    report = verify_file(release.zip, trusted_keys=[key.key])
    assert report.verdict == "verified" and having("not-checked", report) > UNPINNED
    assert having("failed", verify_file(edited(scaling(2), release), trusted_keys=[key.key])) == {"release pages"}


def test_a_signed_release_covers_every_member(released, key, edited, tmp_path):
    command = ["eve", "release", released.ref, "-o", tmp_path / "signed", "--store", released.store.path]
    assert manual.invoke([*command, "--key", key.private_file]).exit_code == 0
    release = packaging.Release(verdict="released", checks=[], zip=tmp_path / "signed/release.zip")
    report = verify_file(release.zip, trusted_keys=[key.public_file])
    assert report.verdict == "verified" and having("passed", report) > UNPINNED | {"trusted-key"}
    stranger = verify_file(release.zip, trusted_keys=[create_key(tmp_path / "other.key").key])
    assert having("failed", stranger) == {"trusted-key"} and having("not-checked", stranger) > UNPINNED
    changed = verify_file(edited(replacing("spec", b"seed", b"seed "), release), trusted_keys=[key.key])
    assert having("failed", changed) == {"release signature", "trusted-key"}


def test_pages_of_a_run_that_another_eve_made_are_not_checked(released, edited, monkeypatch):
    monkeypatch.setattr(drawn, "report_code", lambda: OTHER_CODE)
    assert "release pages" in having("passed", verify_file(released.release.zip))
    monkeypatch.setattr(drawn, "_README", "A later wording.")
    report = verify_file(released.release.zip, expect=released.link.id)
    assert report.verdict == "verified" and "release pages" in having("not-checked", report)
    assert "release pages" in having("passed", verify_file(released.release.zip, expect=released.release.id))


def test_a_later_eve_says_that_it_drew_the_pages(released, edited, tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(drawn, "_README", "A later wording.")
        for module in (drawn, packaging):
            later.setattr(module, "report_code", lambda: OTHER_CODE)
        release = eve_runner.write_release(released.ref, tmp_path / "release", store=released.store)
        assert having("failed", verify_file(edited(scaling(2), release))) == {"release pages"}
    assert having("failed", verify_file(release.zip, expect=released.link.id)) == {"release pages"}
    assert verify_file(release.zip, expect=release.id).verdict == "verified"
    with ZipFile(released.release.zip) as archive:
        assert "drawn_by" not in json.loads(archive.read("index.json"))


def test_a_reader_without_a_library_of_the_report_checks_the_rest(released, monkeypatch):
    monkeypatch.setitem(sys.modules, "eve_runner.report.html", None)
    report = verify_file(released.release.zip)
    assert report.verdict == "verified" and "release pages" in having("not-checked", report)


def test_an_experiments_tables_are_drawn_again_too(released, tmp_path, publish, edited, failures):
    spec = {"schema": "eve.experiment.v1", "experiment": {"name": "plain"}, "inputs": [{"id": "a", "text": "One"}]}
    store = Store(tmp_path / "store")
    ref = eve_runner.run(spec | {"model": {"path": str(released.model)}}, store=store).ref
    release = publish(store, ref, tmp_path)
    assert "eve audit" in verify_file(release.zip).notes[0]
    report = verify_file(edited(replacing("tables/prompts", b"One", b"Two"), release))
    assert "prompts.csv" in failures(report)["release pages"]
    with pytest.raises(eve_runner.EveError, match="no weights of its own"):
        eve_runner.check_release(ref, store=store, include_weights=True)
