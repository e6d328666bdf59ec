"""Each code id in a run's steps is held to the source that the run stored, whatever Eve is installed."""

import pytest
from msgspec import UNSET
from msgspec.structs import replace

from eve_runner.graph import code
from eve_runner.runs.checks import check_run
from eve_runner.runs.provenance import Package
from eve_runner.study.records.finished import RecordedStudy
from eve_store import CheckContext

ENGINE, STYLE = "eve_runner/engine/model.py", "eve_runner/report/page.css"


def status(run, provenance):
    with run.store.transaction() as tx:
        receipt = replace(run.receipt, provenance=tx.put_record(provenance))
    return {it.name: it.status for it in check_run(CheckContext(run.store), receipt)}["source closure"]


def edited(store, package, path):
    with store.transaction() as tx:
        return tx.put_record(Package(store.load(package, Package).files | {path: tx.put_bytes(b"other")}))


@pytest.mark.parametrize(("path", "expected"), [(ENGINE, "failed"), (STYLE, "passed")])
def test_the_whole_source_must_hold_the_part_that_computed(finished, monkeypatch, path, expected):
    run = RecordedStudy(finished.store, finished.link)
    monkeypatch.setattr(code, "source_files", lambda package: pytest.fail("the installed source was read"))
    whole = run.provenance.packages["eve_runner"]
    assert path in run.store.load(whole, Package).files
    packages = run.provenance.packages | {"eve_runner": edited(run.store, whole, path)}
    assert status(run, replace(run.provenance, packages=packages)) == expected


def test_a_part_can_be_neither_changed_nor_left_out(finished):
    run = RecordedStudy(finished.store, finished.link)
    id, parts = run.trace.steps[0].recipe.code["eve_runner"], run.provenance.code
    for forged in parts | {id: edited(run.store, parts[id], STYLE)}, UNSET:
        assert status(run, replace(run.provenance, code=forged)) == "failed"
