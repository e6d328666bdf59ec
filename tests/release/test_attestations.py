import hashlib
import json
import shlex
import sys

import manual
import pytest
from pypdf import PdfWriter

import eve_runner
from eve_runner.release import packaging
from eve_runner.release.attestations import attestations
from eve_store import verify_all


def test_a_report_and_a_check_attest_nothing(released, copy, tmp_path, failures):
    for name in copy.refs.names("attestations/"):
        copy.refs.path(name).unlink()
    eve_runner.write_report(released.ref, tmp_path / "report", store=copy)
    assert failures(eve_runner.check_release(released.ref, store=copy)).keys() == {"test receipt", "review receipt"}
    assert not copy.refs.names("attestations/")


def test_a_review_names_the_pdfs_hash_and_pages(released):
    tests, review = attestations(released.store, released.link)
    assert (review.reviewer, review.pages > 1) == ("test suite", True)
    assert review.pdf_sha256 == hashlib.sha256(released.release.pdf.read_bytes()).hexdigest()
    assert "/" not in tests.command and tests.exit_status == 0
    assert released.store.resolve("small") == released.link == released.store.resolve(released.link.id[:16])
    assert verify_all(released.store, complete=True).verdict == "verified"


def test_a_changed_pdf_makes_the_review_stale_until_it_is_reviewed_again(released, copy, tmp_path):
    pdf = tmp_path / "paper.pdf"
    pdf.write_bytes(released.release.pdf.read_bytes())
    eve_runner.attest_review(released.ref, pdf, "test suite", store=copy)
    pdf.write_bytes(pdf.read_bytes() + b"\n")
    outcome = manual.invoke(["eve", "release", released.ref, "-o", tmp_path / "out", "--store", copy.path])
    assert outcome.exit_code == 3 and "review receipt: it is stale" in outcome.output
    assert not (tmp_path / "out").exists()
    eve_runner.attest_review(released.ref, pdf, "test suite", store=copy)
    assert eve_runner.write_release(released.ref, tmp_path / "out", store=copy).pdf.read_bytes() == pdf.read_bytes()


def test_a_failing_command_is_recorded_as_it_ended(released, copy, failures):
    command = shlex.join([sys.executable, "-c", "print('2 failed'); raise SystemExit(7)"])
    outcome = manual.invoke(["eve", "attest", released.ref, "--tests", command, "--store", copy.path, "--json"])
    assert outcome.exit_code == 3 and json.loads(outcome.stdout)["passed"] is False
    last = attestations(copy, released.link)[-1]
    assert last.exit_status == 7 and last.log.private and copy.read_bytes(last.log).endswith(b"2 failed\n")
    assert "status 7" in failures(eve_runner.check_release(released.ref, store=copy))["test receipt"]


def test_changed_code_makes_the_tests_stale(released, monkeypatch, failures):
    monkeypatch.setattr("eve_runner.release.attestations.package_id", lambda package: "0" * 64)
    detail = failures(eve_runner.check_release(released.ref, store=released.store))["test receipt"]
    assert "stale: eve_plugins, eve_runner changed" in detail


def test_a_pdf_that_changes_during_the_build_stops_the_release(released, tmp_path, monkeypatch):
    pdf, write_zip = tmp_path / "paper.pdf", packaging._write_zip
    pdf.write_bytes(released.release.pdf.read_bytes())
    monkeypatch.setattr(packaging, "_write_zip", lambda *args: pdf.write_bytes(b"edited") and write_zip(*args))
    with pytest.raises(eve_runner.ReleaseRefused, match=r"stable sources: .*paper\.pdf changed meanwhile"):
        eve_runner.write_release(released.ref, tmp_path / "out", store=released.store, pdf=pdf)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("command", "cause"),
    [("no-such-program", "could not start"), ("", "is empty"), ("a 'b", "cannot be split"), ("true && false", "shell")],
)
def test_a_command_that_cannot_run_has_no_outcome(released, command, cause):
    with pytest.raises(eve_runner.EveError, match=cause):
        eve_runner.attest_tests(released.ref, command, store=released.store)
    assert len(attestations(released.store, released.link)) == 2


def test_only_a_readable_pdf_of_this_run_can_be_reviewed(released, tmp_path):
    other = PdfWriter(clone_from=released.release.pdf)
    other.add_metadata({"/Keywords": "eve-receipt-" + "1" * 64})
    other.write(tmp_path / "other.pdf")
    (tmp_path / "cut.pdf").write_bytes(released.release.pdf.read_bytes()[:5000])
    (tmp_path / "page.html").write_text("<html>")
    causes = {"other.pdf": "another run", "cut.pdf": "cannot be read", "page.html": "not a PDF", "absent": "not a file"}
    for name, cause in causes.items():
        with pytest.raises(eve_runner.EveError, match=cause):
            eve_runner.attest_review(released.ref, tmp_path / name, "test suite", store=released.store)
    with pytest.raises(eve_runner.EveError, match="needs the name"):
        eve_runner.attest_review(released.ref, released.release.pdf, " ", store=released.store)
    assert manual.invoke(["eve", "attest", released.ref, "--pdf", released.release.pdf]).exit_code == 2
