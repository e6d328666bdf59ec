"""That a window was seen before is published, and by whom is not."""

import pytest
import studies

import eve_runner
from eve_runner.study.run import running
from eve_store import Store, pack, unpack, verify
from eve_store.read.walk import walk

SECRET = "unannounced-idea"


@pytest.fixture
def study(tiny_model, store, tmp_path):
    def run(name):
        return eve_runner.run(
            studies.spec(tiny_model(), tmp_path, {"study.name": name, "repairs": []}), store=store
        ).ref

    return run


def report_files(ref, store, folder):
    eve_runner.write_report(ref, folder, store=store, csv=True)
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_the_owner_learns_who_saw_a_window(study, store, tmp_path):
    study(SECRET)
    ref, theirs = study("announced"), Store(tmp_path / "theirs")
    assert f"seen before (by {SECRET}/original)" in eve_runner.inspect(ref, store=store).text()
    unpack(theirs, pack(store, [ref], tmp_path / "public.pack", public=True).path)
    links = [it.link for it in walk(theirs, [entry.target for entry in theirs.refs.entries()])]
    assert SECRET.encode() not in b"".join(theirs.read(link) for link in links if theirs.has(link))
    (window,) = eve_runner.inspect(ref, store=theirs).windows
    assert (window.seen_before, window.seen_count, window.seen_by) == (True, 1, [])
    files = report_files(ref, store, tmp_path / "ours")
    assert files == report_files(ref, theirs, tmp_path / "drawn")
    assert b"by 1 earlier run" in files["report.html"] and SECRET.encode() not in b"".join(files.values())


def test_a_run_that_stored_the_names_opens_and_its_report_leaves_them_out(study, store, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "seen_by", lambda *_: {"fresh": [f"{SECRET}/original"]})
    ref = study("older")
    assert verify(store, ref).verdict == "verified"
    assert eve_runner.inspect(ref, store=store).windows[0].seen_by == [f"{SECRET}/original"]
    files = report_files(ref, store, tmp_path / "report")
    assert b"by 1 earlier run" in files["report.html"] and SECRET.encode() not in b"".join(files.values())
