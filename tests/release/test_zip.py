import json
import shutil
import subprocess
import sys
import tomllib
import warnings
from zipfile import ZipFile

import manual
import pytest
from zips import replacing, rewritten, sha256

import eve_runner
from eve_runner.release import container
from eve_store import VerificationFailed, open_pack, verify_file
from eve_store.read.walk import walk


def test_ordinary_tools_can_check_it(released, tmp_path):
    shutil.unpack_archive(released.release.zip, tmp_path)
    subprocess.run(["sha256sum", "--check", "--strict", "--quiet", "SHA256SUMS"], cwd=tmp_path, check=True)
    files = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    index = json.loads((tmp_path / "index.json").read_text())
    assert files == {*index["files"], *index["excluded"]} and index["excluded"].keys() == {"index.json", "SHA256SUMS"}
    assert sha256((tmp_path / "index.json").read_bytes()) == released.release.id
    assert sha256((tmp_path / "receipts/receipt.json").read_bytes()) == released.link.id
    assert (tmp_path / "report.pdf").read_bytes() == released.release.pdf.read_bytes()
    assert {"source/eve_runner/api/runs.py", "report.html", "tables/catalog.csv"} <= files
    assert tomllib.loads((tmp_path / "spec.toml").read_text())["data"]["fresh"]["path"] == "test.txt"
    assert eve_runner.validate(tmp_path / "spec.toml").name == "small"
    with open_pack(tmp_path / "run.pack") as pack:
        private = [it.link for it in walk(released.store, [released.link]) if it.link.private]
        assert private and not any(map(pack.has, private))


def test_it_is_the_same_bytes_from_another_process_which_loads_no_torch(released, copy, tmp_path):
    script = (
        "import sys, eve_runner, eve_store\n"
        "release = eve_runner.write_release(sys.argv[1], 'again', store=sys.argv[2])\n"
        "assert eve_store.verify_file(release.zip).verdict == 'verified' and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, released.ref, copy.path], cwd=tmp_path, check=True)
    assert (tmp_path / "again/release.zip").read_bytes() == released.release.zip.read_bytes()


def test_verify_counts_what_is_withheld_and_holds_it_to_an_id(released, failures):
    outcome = manual.invoke(["eve-store", "verify", released.release.zip, "--json", "--expect", released.release.id])
    report = json.loads(outcome.stdout)
    assert (outcome.exit_code, report["verdict"], report["withheld"]) == (0, "verified", released.release.withheld)
    assert report["withheld"] > 10 and {"review receipt", "role selection"} <= {it["name"] for it in report["checks"]}
    assert verify_file(released.release.zip, expect=released.link.id).verdict == "verified"
    assert failures(verify_file(released.release.zip, expect="1" * 64)).keys() == {"expect"}
    assert failures(verify_file(released.release.zip, complete=True)).keys() == {"complete"}


@pytest.mark.parametrize(
    ("change", "reindex", "check", "named"),
    [
        (lambda members: members.update({"notes.txt": b"x"}), False, "release members", "notes.txt"),
        (lambda members: members.update({"../up": b"x"}), True, "release members", "../up"),
        (lambda members: members.pop("report.html"), False, "release members", "report.html"),
        (lambda members: members.pop("run.pack"), True, "release members", "run.pack"),
        (lambda members: members.pop("index.json"), False, "release index", "index.json"),
        (replacing("SHA256SUMS", b"README", b"readme"), False, "release hashes", "SHA256SUMS"),
        (replacing("receipts/receipt", b"original", b"retry"), False, "release hashes", "receipts/receipt.json"),
        (replacing("receipts/catalog", b"true", b"false"), True, "release receipts", "receipts/catalog.json"),
        (replacing("source/eve_runner/api/runs", b"def", b"fed"), True, "release source", "eve_runner/api/runs.py"),
        (replacing("spec", b"seed = 0", b"seed = 1"), True, "release spec", "spec.toml"),
        (replacing("attestations/", b"test suite", b"test-suite"), True, "release attestations", "was changed"),
        (replacing("report.pdf", b"%%EOF", b"%%EOF\n"), True, "review receipt", "stale"),
        (replacing("index", b'"ref": "runs/', b'"ref": "other/'), True, "release run", "index"),
    ],
)
def test_a_changed_zip_fails_by_name(released, tmp_path, failures, change, reindex, check, named):
    report = verify_file(rewritten(released.release, tmp_path / "release.zip", change, reindex))
    assert report.verdict == "failed" and named in failures(report)[check]


def test_repacking_alone_fails_nothing(released, tmp_path):
    assert (
        verify_file(rewritten(released.release, tmp_path / "it.zip", lambda _: None, reindex=True)).verdict
        == "verified"
    )


def test_damage_a_doubled_member_and_a_bomb_fail_by_name(released, tmp_path, failures, monkeypatch):
    data, path = released.release.zip.read_bytes(), tmp_path / "release.zip"
    with ZipFile(released.release.zip) as archive:
        at = archive.getinfo("run.pack").header_offset + 5000
    path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
    assert "run.pack" in failures(verify_file(path))["release CRCs"]
    path.write_bytes(data[:-100])
    assert "truncated" in failures(verify_file(path))["release index"]
    path.write_bytes(data)
    with ZipFile(path, "a") as archive, warnings.catch_warnings(action="ignore"):
        archive.writestr("README.txt", archive.read("README.txt"))
    assert "more than once" in failures(verify_file(path))["release members"]
    monkeypatch.setattr(container, "MOST_BYTES", 1000)
    assert "past the limit" in failures(verify_file(released.release.zip))["release index"]


def test_a_changed_zip_is_not_imported(released, store, tmp_path):
    path = rewritten(released.release, tmp_path / "release.zip", lambda members: members.update({"extra": b""}))
    with pytest.raises(VerificationFailed, match="release members"):
        eve_runner.reproduce(path, store=store)
    assert not store.exists()


def test_check_notices_a_swapped_pdf_beside_the_zip(released, tmp_path, failures):
    folder = shutil.copytree(released.release.zip.parent, tmp_path / "release")
    assert eve_runner.check_release(released.ref, folder, store=released.store).verdict == "ready"
    (folder / "report.pdf").write_bytes(b"%PDF-")
    outcome = eve_runner.check_release(released.ref, folder, store=released.store)
    assert "report.pdf" in failures(outcome)["existing release"]


def test_a_damaged_run_is_not_released(released, copy, failures):
    for pack in (copy.path / "packs").iterdir():
        pack.write_bytes(pack.read_bytes().replace(b'"admitted":true', b'"admitted":TRUE'))
    assert failures(eve_runner.check_release(released.ref, store=copy)).keys() == {"verify"}
