import csv
import hashlib
import io
import json
import math
import subprocess
import sys

import manual
import pytest
import studies
from hypothesis import given, settings
from hypothesis import strategies as st

import eve_runner
from eve_runner.report.charts.axes import linear, loss
from eve_runner.report.csv import render_sheet
from eve_runner.runs.document import ResultTable
from eve_store import InvalidInput, Store, pack, unpack


def test_the_catalog_has_inspects_figures_with_aliases_and_exclusions(report, runs, sheet):
    candidates = eve_runner.inspect(runs.retry, store=runs.store).candidates
    rows = sheet(report("retry"), "catalog")
    assert [(it["candidate"], int(it["bytes"]), float(it["fresh KL"])) for it in rows] == [
        (it.name, it.bytes, it.fresh_kl) for it in candidates
    ]
    notes = {it["candidate"]: it["note"] for it in rows}
    assert (notes["binary+sparse@0"], notes["binary+sparse@1"]) == ("alias of binary", "not admitted")


def test_the_limits_of_the_claim_follow_the_run(report, sheet):
    first, retry = (report(name).html.read_text() for name in ("study", "retry"))
    assert "A block rate" in first and "1 of 3 blocks" in first
    assert "No earlier evaluation in this store" in first and "Seen before" not in first and "in-sample" not in first
    assert "Seen before" in retry and "1 earlier run" in retry and "in-sample" in retry and "Retry." in retry
    journal = [(it["replication"], it["stage"]) for it in sheet(report("retry"), "journal")]
    assert journal[:2] == [("original", "evaluate"), ("retry", "inputs")] and len(journal) == 9


def test_a_whole_model_study_with_no_roles_or_repairs_and_two_windows(tiny_model, store, tmp_path, sheet):
    target = {"blocks": "all", "embeddings": True, "head": True}
    changes = {"target": target, "bases": [{"id": "binary", "family": "binary"}], "repairs": [], "roles": []}
    spec = studies.spec(tiny_model("llama"), tmp_path, changes)
    near = spec["data"]["fresh"]
    spec["data"]["fresh"] = [near | {"id": "near", "tokens": 320}, near | {"id": "far", "start": 999, "tokens": 288}]
    written = eve_runner.write_report(eve_runner.run(spec, store=store).ref, tmp_path / "it", store=store, csv=True)
    page = written.html.read_text()
    assert "The whole model." in page and "A block rate" not in page and "Training" not in page
    assert [(it["window"], it["low"]) for it in sheet(written, "intervals")][::2] == [("near", "0.0"), ("far", "")]
    assert page.count("No interval: it needs 10 contexts, and with 9 ") == page.count("Bars are 95%") == 1


def test_the_pins_are_the_files_hashes(report, sheet, tiny_model):
    pins = {it["part"]: it["SHA-256"] for it in sheet(report("study"), "pins")}
    assert pins["model.safetensors"] == hashlib.sha256((tiny_model() / "model.safetensors").read_bytes()).hexdigest()


@pytest.mark.parametrize("name", ["study", "retry", "plain", "swept"])
def test_a_public_pack_gives_the_same_bytes_so_nothing_private_is_drawn(report, runs, tmp_path, name):
    ref, elsewhere = getattr(runs, name), Store(tmp_path / "store")
    unpack(elsewhere, pack(runs.store, [ref], tmp_path / "public.pack", public=True).path)
    again = eve_runner.write_report(ref, tmp_path / "report", store=elsewhere)
    assert again.pdf.read_bytes() == report(name).pdf.read_bytes()
    assert again.html.read_bytes() == report(name).html.read_bytes()


def test_the_command_prints_json_and_loads_no_torch(runs, tmp_path):
    script = (
        "import sys; from eve_runner.cli import main; main(standalone_mode=False); assert 'torch' not in sys.modules"
    )
    for ref in (runs.study, runs.patched):
        arguments = ["report", ref, "-o", tmp_path / ref[-8:], "--store", runs.store.path, "--json"]
        written = json.loads(subprocess.run([sys.executable, "-c", script, *arguments], stdout=-1, check=True).stdout)
        assert written["pdf_sha256"] == hashlib.sha256((tmp_path / ref[-8:] / "report.pdf").read_bytes()).hexdigest()


def test_refusals_name_their_cause_and_overwrite_nothing(runs, tmp_path):
    (tmp_path / "report.pdf").write_text("reviewed")
    with pytest.raises(InvalidInput, match="nothing is overwritten"):
        eve_runner.write_report(runs.study, tmp_path, store=runs.store)
    with pytest.raises(eve_runner.EveError, match="cannot be compared"):
        eve_runner.write_report(runs.study, tmp_path / "new", other=runs.plain, store=runs.store)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["reviewed"]


def test_prompts_come_back_whole_from_their_sheet(report, runs, sheet):
    assert [it["text"] for it in sheet(report("plain"), "prompts")] == [runs.arabic, runs.hostile, "'=1+1"]
    assert sheet(report("plain"), "selections")[0]["tokens"] in ("كِتَاب", ".")


def cell(value):
    return list(csv.reader(io.StringIO(render_sheet(ResultTable("t", "", ["a"], [[value]])).decode("utf-8-sig"), "")))[
        1
    ][0]


@pytest.mark.parametrize(
    "text",
    [
        "=A1",
        " =A1",
        "+1",
        "-x",
        "@SUM(A1)",
        "\tx",
        "＝1",
        "007",
        "1e5",
        "3-7",
        "1/2",
        "12:30 pm",
        "TRUE",
        "SEPT2",
        "'x",
    ],
)
def test_text_that_a_spreadsheet_would_interpret_gets_an_apostrophe(text):
    assert cell(text) == f"'{text}"


@pytest.mark.parametrize("value", ["binary+sparse@1", "3bdf067e", 'a,"b"\nc', "may", "كتاب", -0.5, 12])
def test_other_cells_are_left_alone(value):
    assert cell(value) == str(value)


@settings(max_examples=200, derandomize=True)
@given(st.lists(st.floats(-(2.0**40), 2.0**40, width=32), min_size=1, max_size=4), st.sampled_from([linear, loss]))
def test_a_scale_holds_its_values_and_has_a_few_distinct_ticks(values, scale_of):
    scale = scale_of(values)
    assert all(0 < scale.share(value) < 1 for value in values)
    assert 2 <= len({scale.label(tick) for tick in scale.ticks}) == len(scale.ticks) <= 15
    assert all(math.isfinite(scale.share(tick)) for tick in scale.ticks)


def test_the_manual(tmp_path, tiny_model, monkeypatch):
    monkeypatch.delenv("EVE_STORE", raising=False)
    manual.run_page("docs/reports.md", tmp_path, {'id = "distilbert/distilgpt2"': f'path = "{tiny_model()}"'})
    assert "Every step that both runs took gave the same output" in (tmp_path / "compared/report.html").read_text()
    assert "less that of binary," in (tmp_path / "against-binary/report.html").read_text()
