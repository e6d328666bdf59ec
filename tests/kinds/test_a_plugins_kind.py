"""The example plugin's kind of run, through every command."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import manual
import pytest
from msgspec.structs import replace

import eve_runner
from eve_plugins import PluginError
from eve_plugins.registry import forget_installed
from eve_runner import EveError
from eve_runner.graph.code import forget_source
from eve_store import LeakFound, Link, Record, Store, VerificationFailed, pack, share, unpack, verify, verify_file

EXAMPLE = manual.ROOT / "examples/plugin/eve_example/word_count.py"
FIRST, SECOND = "the cat saw the dog and THE bird", "a dog met the other dog"


def forget():
    sys.modules.pop("eve_local_word_count", None)
    forget_installed()
    forget_source()


@pytest.fixture(autouse=True)
def plugin(monkeypatch):
    monkeypatch.setenv("EVE_PLUGINS", str(EXAMPLE))
    yield
    forget()


def uninstall(monkeypatch):
    monkeypatch.setenv("EVE_PLUGINS", "")
    forget()


def spec(folder, **changes):
    for name, text in {"a.txt": FIRST, "b.txt": SECOND}.items():
        (folder / name).write_text(text)
    texts = [str(folder / "a.txt"), str(folder / "b.txt")]
    return {"schema": "example.word-count.v1", "run": {"name": "words"}, "texts": texts, "top": 2, **changes}


def statuses(report):
    return {check.name: check.status for check in report.checks}


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    """A run and its release. Tests leave both as they are."""
    folder = tmp_path_factory.mktemp("counted")
    store = Store(folder / "store")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVE_PLUGINS", str(EXAMPLE))
        ref = eve_runner.run(spec(folder), store=store).ref
        report = eve_runner.write_report(ref, folder / "report", store=store, csv=True)
        eve_runner.attest_tests(ref, [sys.executable, "-c", "pass"], store=store)
        eve_runner.attest_review(ref, report.pdf, "test suite", store=store)
        release = eve_runner.write_release(ref, folder / "release", store=store, include_plugins=True)
    return SimpleNamespace(folder=folder, store=store, ref=ref, report=report, zip=release.zip)


@pytest.fixture
def copy(counted, tmp_path):
    return Store(shutil.copytree(counted.store.path, tmp_path / "copy"))


def test_one_table_is_printed_drawn_and_written(counted):
    inspection = eve_runner.inspect(counted.ref, store=counted.store)
    assert inspection.tables[0].rows == [("the", 4, 4 / 14), ("dog", 3, 3 / 14)]
    assert "the       4  0.2857" in inspection.text() and "0.2857" in counted.report.html.read_text()
    with (counted.folder / "report/tables/words.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[:2] == [["word", "count", "share"], ["the", "4", repr(4 / 14)]]


def test_it_is_validated_planned_memoized_compared_and_exported(counted, copy, tmp_path):
    other = spec(tmp_path, top=3)
    assert eve_runner.validate(other).counts == {"files": 2}
    assert [step.cached for step in eve_runner.plan(other, store=copy).steps] == [True, True, False]
    run = eve_runner.run(other, store=copy)
    comparison = eve_runner.compare(counted.ref, run.ref, store=copy)
    assert (run.computed, run.reused) == (1, 2)
    assert (comparison.protocol_differences, comparison.parting.step) == (["settings.top"], "rank")
    assert "result.json" in eve_runner.export(run.ref, tmp_path / "out", store=copy).files


def test_bad_input_is_named(counted, tmp_path):
    with pytest.raises(EveError, match="topp: unknown key"):
        eve_runner.validate(spec(tmp_path, topp=1))
    with pytest.raises(EveError, match=r"texts\[0\]: .* is not a file"):
        eve_runner.run(spec(tmp_path, texts=["absent.txt"]), store=tmp_path / "store")
    with pytest.raises(EveError, match="--against does not apply to a run of the kind 'word-count'"):
        eve_runner.inspect(counted.ref, store=counted.store, against="x")
    with pytest.raises(EveError, match="--execution does not apply"):
        eve_runner.reproduce(counted.ref, store=counted.store, execution={"threads": 1})


def test_verify_makes_the_common_checks_and_the_kinds_own(counted):
    found = statuses(verify(counted.store, counted.ref, complete=True))
    assert set(found.values()) == {"passed"} and {"step graph", "source closure", "spec", "ranking"} <= found.keys()


def forged(store, ref, words, in_trace):
    """Stores a run that claims these counts."""

    class Counts(Record, tag="example.word-counts.v1", frozen=True):
        total: int
        words: list

    class Forged(eve_runner.Receipt, tag="example.word-count-receipt.v1", frozen=True, kw_only=True):
        pass

    receipt = store.load(store.resolve(ref), Forged)
    trace = store.load(receipt.trace, eve_runner.Trace)
    with store.transaction() as tx:
        result: Link = tx.put_record(Counts(14, words))
        last = replace(trace.steps[-1], output=result.id) if in_trace else trace.steps[-1]
        trace = replace(trace, steps=[*trace.steps[:-1], last])
        return eve_runner.put_run(tx, replace(receipt, result=result, trace=tx.put_record(trace)), trace).ref


@pytest.mark.parametrize(
    ("words", "in_trace", "check"), [([("the", 5)], False, "step outputs"), ([("the", 15)], True, "ranking")]
)
def test_verify_fails_a_forged_result(counted, copy, words, in_trace, check):
    assert [it.name for it in verify(copy, forged(copy, counted.ref, words, in_trace)).failures] == [check]


def test_a_forgery_that_verifies_fails_its_audit_and_its_reproduction(counted, copy):
    ref, refs = forged(copy, counted.ref, [("the", 5), ("dog", 3)], True), copy.refs.names()
    assert verify(copy, ref).verdict == "verified"
    assert eve_runner.audit(counted.ref, store=copy).passed and not eve_runner.audit(ref, store=copy).passed
    assert copy.refs.names() == refs
    assert eve_runner.reproduce(ref, store=copy).verdict == "differs"


def test_without_its_plugin_it_is_named_and_not_checked(counted, tmp_path, monkeypatch):
    uninstall(monkeypatch)
    with pytest.raises(EveError, match=r"no installed plugin provides .*example\.word-count-receipt\.v1"):
        eve_runner.inspect(counted.ref, store=counted.store)
    for report in (verify(counted.store, counted.ref), verify_file(counted.zip)):
        found = statuses(report)
        assert (report.verdict, found["kind of run"], found["step graph"]) == ("verified", "not-checked", "passed")
    assert found["release contents"] == "not-checked"
    (reason,) = eve_runner.reproduce(counted.ref, store=counted.store).reasons
    assert reason.startswith("plugin eve_local_word_count: it is not installed")


def test_a_stranger_audits_and_reproduces_the_release_with_the_plugin_in_it(counted, tmp_path, monkeypatch):
    assert statuses(verify_file(counted.zip))["release pages"] == "passed"
    uninstall(monkeypatch)
    with ZipFile(counted.zip) as release:
        release.extractall(tmp_path, [it for it in release.namelist() if it.startswith("plugins/")])
    inputs = [tmp_path / "plugins", *spec(tmp_path)["texts"]]
    assert eve_runner.audit(counted.zip, inputs=inputs).passed
    assert eve_runner.reproduce(counted.zip, store=tmp_path / "store", inputs=inputs).verdict == "exact"


def test_a_lent_kind_makes_its_own_checks_first(counted, copy, monkeypatch):
    ref = forged(copy, counted.ref, [("the", 15)], True)
    uninstall(monkeypatch)
    with pytest.raises(VerificationFailed, match="'ranking' failed"):
        eve_runner.audit(ref, store=copy, inputs=[EXAMPLE])


def test_its_input_files_are_not_published(counted, copy, tmp_path):
    with copy.transaction() as tx:
        tx.create_ref("notes", tx.put_bytes(FIRST.encode()))
    with pytest.raises(LeakFound, match=r"holds the file of texts\[0\]"):
        pack(copy, [counted.ref, "notes"], tmp_path / "public.pack", public=True)


def test_its_archive_holds_its_files(tmp_path):
    table, restored = spec(tmp_path), Store(tmp_path / "restored")
    ref = eve_runner.run(table, store=tmp_path / "store").ref
    archived = eve_runner.write_archive(ref, tmp_path / "words.pack", store=tmp_path / "store")
    for path in table["texts"]:
        Path(path).unlink()
    unpack(restored, archived.path)
    assert eve_runner.reproduce(ref, store=restored).verdict == "exact"


def test_it_is_as_closed_as_its_files(store, tmp_path):
    table = spec(tmp_path)
    (tmp_path / "a.txt").chmod(0o600)
    eve_runner.run(table, store=store)
    assert {path.stat().st_mode & 0o777 for path in store.path.glob("packs/*")} == {0o600}


def test_an_archive_is_reproduced_in_a_shared_store(store, tmp_path):
    ref = eve_runner.run(spec(tmp_path), store=store).ref
    eve_runner.write_archive(ref, tmp_path / "all.evepack", store=store)
    (tmp_path / "a.txt").unlink()
    unpack(shared := Store(tmp_path / "shared"), tmp_path / "all.evepack")
    share(shared)
    assert eve_runner.reproduce(ref, store=shared.path).verdict == "exact"


def test_the_page_on_kinds_of_run_loads_no_torch(tmp_path):
    script = "import manual, sys; manual.run_page('docs/run-kinds.md', '.'); assert 'torch' not in sys.modules"
    paths = os.pathsep.join([str(manual.ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "PYTHONPATH": paths, "EVE_PLUGINS": "", "EVE_STORE": str(tmp_path / "store")}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment, cwd=tmp_path)
    assert (tmp_path / "report/tables/lines.csv").read_text("utf-8-sig") == "lines\n2\n"


@pytest.mark.parametrize("claim", ["example.word-count.v1", "eve.study.v1"])
def test_a_schema_that_two_kinds_claim_is_refused(tmp_path, monkeypatch, claim):
    source = (
        EXAMPLE.read_text().replace("word-count", "rival").replace('schema="example.rival.v1"', f"schema={claim!r}")
    )
    (tmp_path / "rival.py").write_text(source)
    monkeypatch.setenv("EVE_PLUGINS", os.pathsep.join([str(EXAMPLE), str(tmp_path / "rival.py")]))
    try:
        with pytest.raises(PluginError, match=f"'{claim}' is claimed by more than one kind"):
            eve_runner.validate(spec(tmp_path))
    finally:
        del sys.modules["eve_local_rival"]
