import json
import runpy
import tomllib

import jsonschema
import pytest
from manual import ROOT

import eve_runner
from eve_store import open_pack, unpack, verify
from eve_store.walking import walk

SCHEMAS = ROOT / "schemas"
FROZEN = SCHEMAS / "runner/v1"


def schema(name):
    (path,) = SCHEMAS.glob(f"*/{name}.schema.json")
    return json.loads(path.read_text())


def test_the_schemas_are_current():
    generated = runpy.run_path(SCHEMAS / "generate.py")["schemas"]()
    stored = {path.relative_to(SCHEMAS).as_posix(): path.read_bytes() for path in SCHEMAS.glob("*/*.schema.json")}
    assert stored == generated, "run `make schemas`"


@pytest.mark.parametrize("example", eve_runner.examples(), ids=lambda example: example.name)
def test_a_shipped_spec_fits_its_schema(example):
    table = tomllib.loads(example.spec)
    jsonschema.validate(table, schema("study-spec" if "study" in table else "experiment-spec"))


def test_the_frozen_records_fit_their_schemas():
    with open_pack(FROZEN / "runs.evepack") as pack:
        visits = walk(pack, [ref.target for ref in pack.refs.entries()])
        public = (visit for visit in visits if visit.link.type == "record" and not visit.link.private)
        by_kind = {visit.kind: json.loads(pack.read(visit.link)) for visit in public}
    assert {"eve.study-receipt.v1", "eve.experiment-receipt.v1"} <= by_kind.keys()
    for kind, record in by_kind.items():
        jsonschema.validate(record, schema(kind))


def test_runs_stored_in_the_first_formats_still_open(store, tmp_path):
    unpack(store, FROZEN / "runs.evepack")
    expected = json.loads((FROZEN / "contents.json").read_text())
    for number, (ref, result) in enumerate(expected["results"].items()):
        assert verify(store, ref, expect=result).verdict == "verified"
        assert eve_runner.inspect(ref, store=store).text()
        assert eve_runner.export(ref, tmp_path / str(number), store=store).files
    study = eve_runner.inspect("runs/small/original", store=store)
    assert {row.name: row.fresh_kl for row in study.candidates} == expected["fresh_kl"]
