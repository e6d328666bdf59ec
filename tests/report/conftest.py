import csv
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import studies

import eve_runner
from eve_store import Store

ARABIC = "الكلمة هي كِتَابها اليوم."
HOSTILE = '<script>document.title="x"</script><img src="x.png"> #panic("x") $a_b$ *b* &amp; ]]> \u202eevil \x07'


@pytest.fixture(scope="session")
def runs(tiny_model, tmp_path_factory):
    """One store with two studies and four experiments, by name."""
    folder = tmp_path_factory.mktemp("reported")
    store, model = Store(folder / "store"), tiny_model("gpt2")
    refs = {}

    def study(name, changes, **options):
        refs[name] = eve_runner.run(studies.spec(model, folder, changes), store=store, **options).ref

    def experiment(name, inputs, **tables):
        header = {"name": name, "description": HOSTILE}
        listed = [{"id": id, "text": text} for id, text in inputs.items()]
        spec = {"schema": "eve.experiment.v1", "experiment": header, "model": {"path": str(model)}, "inputs": listed}
        refs[name] = eve_runner.run(spec | tables, store=store).ref

    study("study", {"study.description": HOSTILE})
    study("retry", {"repairs[0].learning_rate": 30.0, "data.calibration.base_fit": "all"}, replication="retry")
    word = {"kind": "matched-span", "text": "كِتَاب", "subtokens": "all"}
    captures = [
        {"id": "word", "site": "residual-post-mlp", "tokens": word, "inputs": ["arabic"]},
        {"id": "last", "site": "residual-post-mlp", "tokens": {"kind": "prompt-final"}},
        {"id": "hidden", "site": "mlp-output", "tokens": {"kind": "prompt-final"}, "private": True},
    ]
    zero = {"id": "zero", "site": "mlp-output", "layers": [1], "tokens": {"kind": "prompt-final"}}
    zero["operation"] = {"kind": "zero"}
    inputs = {"arabic": ARABIC, "hostile": HOSTILE, "formula": "=1+1"}
    tables = {"captures": captures, "generation": {"max_new_tokens": 2}}
    experiment("plain", inputs, **tables, lens={"inputs": ["arabic"], "targets": ["a"]})
    experiment("edited", inputs, **tables, interventions=[zero])
    effect = {"targets": [{"input": id, "target": "a", "foil": "b"} for id in inputs]}
    experiment("swept", inputs, captures=captures, interventions=[zero], sweep={"layers": "all", "effect": effect})
    patching = {"clean": "clean", "corrupted": "corrupted", "target": "a", "foil": "b"}
    patching["sites"] = ["residual-pre-attention", "attention-heads"]
    experiment("patched", {"clean": "one <b> two", "corrupted": "one <i> two"}, patching=patching)
    return SimpleNamespace(store=store, arabic=ARABIC, hostile=HOSTILE, **refs)


@pytest.fixture(scope="session")
def report(runs, tmp_path_factory):
    """`report("study")`, or `report("study", "retry")`, each written once."""
    root, written = tmp_path_factory.mktemp("reports"), {}

    def of(*names):
        if names not in written:
            ref, *other = (getattr(runs, name) for name in names)
            options = {"other": other[0] if other else None, "store": runs.store, "csv": True}
            written[names] = eve_runner.write_report(ref, root / "-".join(names), **options)
        return written[names]

    return of


@pytest.fixture(scope="session")
def sheet():
    def rows(written, name):
        with (written.html.parent / "tables" / f"{name}.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return rows


@pytest.fixture(scope="session")
def poppler():
    """Runs one of Poppler's programs, which know nothing of how the PDF was made."""
    if not shutil.which("pdftotext"):
        pytest.skip("Poppler is not installed; `source .ci/browser` installs it")
    return lambda *command: subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout
