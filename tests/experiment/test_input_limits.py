"""Small inputs that stand for far too much. One process, capped in memory and time, is given them all."""

import json
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pyarrow as pa
import pytest
import tomli_w
from experiment.specs import spec
from pyarrow import parquet

from eve_runner.inputs.corpus import read_dataset, read_file
from eve_runner.spec.reading import read_document

CAPPED = """
import json, resource, sys
from functools import reduce
from pathlib import Path
import datasets, pyarrow.parquet
import eve_runner
from eve_runner.inputs.corpus import read_dataset, read_file

used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**31,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
nested = lambda depth: reduce(lambda inner, _: [inner], range(depth), [])
(cycle := []).append(cycle)
given = lambda **tables: eve_runner.validate({"schema": "eve.experiment.v1", **tables})
read_folder = lambda name: read_dataset("data", Path(), name, None, "train", None, "text")
outcomes = {}
for name, call in json.load(sys.stdin).items():
    try:
        outcomes[name] = f"accepted {type(eval(call))}"
    except eve_runner.EveError as error:
        outcomes[name] = str(error)
    except Exception as error:
        outcomes[name] = f"crashed with {type(error)}"
print(json.dumps(outcomes))
"""
DEEP, LONG = "[" * 5000 + "]" * 5000, "9" * 5000
SPECS = {
    "a dotted key": ("a." * 40_000 + "a = 1", "dotted key that nests deeper"),
    "a quoted one": ("x = {" + "'a' . \"b\"." * 20_000 + "a = 1}", "dotted key that nests deeper"),
    "a heading": ("[" + "a." * 40_000 + "a]", "dotted key that nests deeper"),
    "deep arrays": (f"a = {DEEP}", "nests deeper"),
    "deep tables": ("a = " + "{a = " * 5000 + "1" + "}" * 5000, "nests deeper"),
    "a long integer": (f"a = {LONG}", "64 bits"),
    "a hexadecimal one": (f"schema = 0x{LONG}", "schema: must fit in 64 bits"),
}
DICTS = {
    "a deep list": ("given(schema=nested(5000))", "nests deeper"),
    "a cycle": ("given(inputs=cycle)", "nests deeper"),
    "shared lists": ("given(schema=[[0.5] * 100_000] * 100_000)", "past the limit of 8,388,608 values"),
    "an integer": ("given(generation={'max_new_tokens': 10**5000})", "generation.max_new_tokens: must fit in 64"),
    "an integer as a key": ("given(model={10**5000: 1})", "model: has a key that is not text"),
}


def repeated(count, text):
    return pa.DictionaryArray.from_arrays(np.zeros(count, "i4"), pa.array([text]))


def write(path, columns, **options):
    path.parent.mkdir(exist_ok=True)
    settings = {"compression": "zstd", "store_schema": False, "write_statistics": False, "row_group_size": 2**26}
    parquet.write_table(pa.table(columns), path, **settings | options)
    return path


def parquet_files(folder):
    text = repeated(60_000, "a" * 10**6)
    files = {
        "60 GB": write(folder / "words/train.parquet", {"text": text}),
        "as a dictionary": write(folder / "typed/train.parquet", {"text": text}, store_schema=True),
        "empty rows": write(folder / "empty/train.parquet", {"text": repeated(10**7, "")}),
        "in one row": write(folder / "list/train.parquet", {"text": pa.ListArray.from_arrays([0, len(text)], text)}),
    }
    delta = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    files["as prefixes"] = write(folder / "delta/train.parquet", {"text": ["a" * 10**5] * 1000}, **delta)
    assert files["60 GB"].stat().st_size < 1000
    return files


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_each_is_refused_quickly_and_by_name(tiny_model, tmp_path):
    def planned(name, model=None, **tables):
        (path := tmp_path / f"{name}.toml").write_text(tomli_w.dumps(spec(model or tiny_model("llama"), **tables)))
        return f"eve_runner.plan({str(path)!r}, store={str(tmp_path / 'store')!r})"

    cases = dict(DICTS)
    for name, (text, words) in SPECS.items():
        (tmp_path / name).write_text(text)
        cases[name] = f"eve_runner.validate({str(tmp_path / name)!r})", words
    for name, value, words in (("deep", DEEP, "nests"), ("long", LONG, "out of range")):
        (rows := tmp_path / f"{name}.jsonl").write_text(f'{{"text": "a", "id": {value}}}\n')
        cases[f"{name} row"] = planned(f"{name}-row", inputs=[{"file": str(rows)}]), words
    for name, value, words in (("deep", DEEP, "nests"), ("long", LONG, "out of range"), ("big", "9" * 99, "128 bits")):
        config = shutil.copytree(tiny_model("llama"), tmp_path / name) / "config.json"
        config.write_text(config.read_text().replace("{", f'{{"extra": {value},', 1))
        cases[f"{name} config"] = planned(f"{name}-config", config.parent), words
    for name, path in parquet_files(tmp_path).items():
        words = "has no text in its column" if name == "in one row" else "holds more than 64 MiB"
        cases[f"corpus {name}"] = f"read_file('data', Path({str(path)!r}), 'text')", words
        cases[f"folder {name}"] = f"read_folder({str(path.parent)!r})", words
        cases[f"prompts {name}"] = planned(f"prompts-{path.parent.name}", inputs=[{"file": str(path)}]), words
    beside = write(tmp_path / "beside/train.parquet", {"text": ["a"] * 60_000, "other": repeated(60_000, "a" * 10**6)})
    cases["another column"] = f"read_folder({str(beside.parent)!r})", "accepted"

    calls = json.dumps({name: call for name, (call, _) in cases.items()})
    done = subprocess.run([sys.executable, "-c", CAPPED], input=calls, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert not {name: outcomes[name][:300] for name, (_, words) in cases.items() if words not in outcomes[name]}
    assert max(map(len, outcomes.values())) < 500


def test_dots_in_strings_comments_and_numbers_are_no_keys(tmp_path):
    dots = "a." * 99
    quoted = [f'"\\"{dots}"', f"'{dots}\\'", f'"""\n""{dots}\\"""\n{dots}""""', f"'''\n''{dots}\n{dots}''''", "0.5"]
    text = f"# it's {dots}\n" + "".join(f"k{at}.b = [{f'{it}, ' * 40}]\n" for at, it in enumerate(quoted))
    (tmp_path / "spec.toml").write_text(text)
    assert read_document(tmp_path / "spec.toml").table == tomllib.loads(text)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())], ids=str)
def test_ordinary_parquet_is_read_whole_and_in_order(tmp_path, kind):
    rows = [f"row {number % 700} é" for number in range(5000)]
    columns = {"tags": [[1]] * len(rows), "text": pa.array(rows).cast(kind)}
    path = write(tmp_path / "set/train.parquet", columns, row_group_size=1234, store_schema=True)
    assert read_file("data", path, "text").text == "\n\n".join(rows)
    assert read_dataset("data", tmp_path, "set", None, "train", None, "text").text == "\n\n".join(rows)
