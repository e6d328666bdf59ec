"""What a pipeline's author may get wrong, and the private text that a step may copy."""

import hashlib
import sys
from types import SimpleNamespace

import pytest

import eve_runner
from eve_plugins import PluginError
from eve_plugins.registry import forget_installed
from eve_runner import EveError, ResultTable
from eve_runner.graph.code import forget_source
from eve_runner.release.leaks import Scanner
from eve_runner.report.csv import render_sheet
from eve_runner.report.html import render_page
from eve_runner.runs.document import Document, typeset
from eve_store import LeakFound, Publication, pack, verify

SOURCE = """
import json, os
from eve_plugins import hookimpl
from eve_runner import Pipeline, PipelineSpec, ResultTable, Step, Table, pipeline_kind
from eve_store import Record

class Spec(PipelineSpec, frozen=True, kw_only=True):
    data: str
    other: str

class Other(Table, frozen=True):
    path: str

class Out(Record, tag="lab.out.v1", frozen=True):
    x: float
    text: str = ""
    raw: bytes = b""

def op(job, parameters):
    text = job.store.read_bytes(job.inputs["data"]).decode()
    return {result}

@hookimpl
def eve_run_kinds():
    return [pipeline_kind(Pipeline(
        name={name}, schema="lab.k.v1", receipt="lab.k-receipt.v1", spec=Spec, files=lambda spec: {files},
        steps=lambda spec, files: {steps}, tables=lambda store, result: {tables},
    ))]
"""
RIGHT = {
    "result": "Out(len(text))",
    "name": "'k'",
    "files": "{'data': spec.data}",
    "steps": "Step('only', __name__ + ':op', Other(spec.other), files)",
    "tables": "[ResultTable('t', 'T.', ['x'], [[store.load(result, Out).x]])]",
}
PRIVATE = "".join(f'{n}\t"Zoë\x1b" <{hashlib.sha256(bytes(n)).hexdigest()[:9]}> & \\ 😀\r\n' for n in range(40))
SHORT = "name,dose\nAda,12\n"


@pytest.fixture
def lab(tmp_path, monkeypatch, store):
    data, other = tmp_path / "data.csv", tmp_path / "other.txt"
    data.write_bytes(PRIVATE.encode())
    spec = {"schema": "lab.k.v1", "run": {"name": "k"}, "data": str(data), "other": "other.txt"}
    monkeypatch.chdir(tmp_path)

    def run(**mistakes):
        (tmp_path / "mistaken.py").write_text(SOURCE.format(**RIGHT | mistakes))
        monkeypatch.setenv("EVE_PLUGINS", str(tmp_path / "mistaken.py"))
        return eve_runner.run(spec, store=store)

    yield SimpleNamespace(run=run, spec=spec, data=data, other=other)
    sys.modules.pop("eve_local_mistaken", None)
    forget_installed()
    forget_source()


@pytest.mark.parametrize(
    ("content", "copy"), [(PRIVATE, "text[100:900]"), (PRIVATE, "json.dumps([text])"), (SHORT, "text")], ids=range(3)
)
def test_escapes_in_a_record_hide_no_private_text(lab, store, tmp_path, content, copy):
    lab.data.write_bytes(content.encode())
    with pytest.raises(LeakFound, match="holds the file of data"):
        pack(store, [lab.run(result=f"Out(1, {copy})").ref], tmp_path / "public.pack", public=True)


@pytest.mark.parametrize("result", [f"Out(1, {SHORT * 8!r})", f"Out(1, raw={SHORT.encode() * 8!r})"], ids=range(2))
def test_a_record_hides_no_copy_of_another_refs_private_file(lab, store, tmp_path, result):
    ref = lab.run(result=result).ref
    pack(store, [ref], tmp_path / "before.pack", public=True)
    with store.transaction() as tx:
        tx.create_ref("doses", tx.put_bytes(SHORT.encode() * 8).as_private())
    with pytest.raises(LeakFound, match="added as private under doses"):
        pack(store, [ref], tmp_path / "public.pack", public=True)


def test_a_page_and_a_sheet_hide_no_private_text(lab, store):
    ref = store.refs.entry(lab.run().ref)
    scanner = Scanner(Publication(store, (ref,), ()))
    for text, expected in ((PRIVATE, {"the file of data"}), (PRIVATE[::-1], set())):
        table = ResultTable("t", "T.", ["text"], [[text]])
        for member in (render_sheet(table), render_page(typeset(Document("", "", "", [], [table])))):
            assert set(scanner.findings(member)) == expected


@pytest.mark.parametrize("path", ["parameters.path", "'other.txt'"])
def test_a_step_that_opens_a_path_is_stopped(lab, path):
    lab.other.write_text("1")
    with pytest.raises(EveError, match=r"step only: it opened .*other\.txt.*job\.store"):
        lab.run(result=f"Out(os.fstat(os.open({path}, os.O_RDONLY)).st_size)")


def test_the_memo_does_not_serve_a_step_whose_file_has_appeared(lab, store):
    result = "Out(os.path.exists(parameters.path) and len(open(parameters.path).read()) or 0)"
    assert [lab.run(result=result).reused for _ in range(2)] == [0, 1]
    lab.other.write_text("1")
    with pytest.raises(EveError, match="its parameter `path` names"):
        lab.run(result=result)


def test_a_parameter_may_happen_to_name_the_store(lab, store):
    lab.spec["other"] = str(store.path / "packs")
    assert verify(store, lab.run().ref).verdict == "verified"


@pytest.mark.parametrize("rows", ["[]", "[[None]]"])
def test_an_empty_table_is_reported(lab, store, tmp_path, rows):
    ref = lab.run(tables=f"[ResultTable('t', 'T.', ['dose'], {rows})]").ref
    report = eve_runner.write_report(ref, tmp_path / "report", store=store)
    assert ">dose</th>" in report.html.read_text() and report.pdf.read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("key", ["text", "other", "data[0]"])
def test_a_key_of_files_is_the_field_that_holds_the_path(lab, key):
    for call in (lambda: lab.run(files=f"{{{key!r}: spec.data}}"), lambda: eve_runner.validate(lab.spec)):
        with pytest.raises(EveError, match=r"is no field of the spec that holds .*'?data"):
            call()


@pytest.mark.parametrize(
    ("part", "source", "message"),
    [
        ("name", "'study'", "'study' is claimed by more than one kind"),
        ("result", "{'x': 1}", "step only: it returned a dict, not a Record"),
        ("result", "None", "step only: it returned None"),
        ("result", "Out(float('nan'))", "step only: the Out .* nan cannot be stored"),
        ("result", "Out('abc')", r"step only: the Out .* got `str` - at `\$.x`"),
        ("steps", "Step('only', op)", 'step only: .* "module:function"'),
        ("steps", "Step('only', __name__ + ':opp')", "step only: .*:opp' cannot be imported"),
        ("steps", "Step('only', __name__ + ':op', {})", "step only: its parameters must be a Table"),
        ("steps", "Step('only', __name__ + ':op', inputs={'data': spec.data})", "its input 'data' is a str"),
        ("steps", "[Step('only', __name__ + ':op')]", "`steps` of k returned a list"),
        ("tables", "[ResultTable('t', '', ['x', 'y'], [[1]])]", r"'t' has 2 columns, but 1 cell in rows\[0\]"),
        ("tables", "[ResultTable('steps', '', ['x'], [])]", "'steps' is not; Eve's own are"),
        ("tables", "ResultTable('t', '', ['x'], [])", "`tables` of k must return a list"),
    ],
)
def test_a_mistake_is_named_and_no_run_is_stored(lab, store, part, source, message):
    with pytest.raises((EveError, PluginError), match=message):
        lab.run(**{part: source})
    assert not store.refs.names()
