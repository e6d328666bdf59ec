import json
import runpy
import tomllib

import jsonschema
import pytest
from manual import ROOT

import eve_runner
import eve_store
from eve_store import link_to, open_pack, unpack, verify
from eve_store.objects.kinds import kind_of
from eve_store.read.walk import walk

SCHEMAS = ROOT / "schemas"
FROZEN = SCHEMAS / "runner/v1"
PACKS = ["runs.evepack", "released.evepack"]  # from before and after `tolerances.scatter`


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


@pytest.mark.parametrize("name", PACKS)
def test_every_frozen_record_encodes_to_its_id_again(name):
    """A key that was added with a default would be written into an old record, and move its id."""
    records = runpy.run_path(SCHEMAS / "generate.py")["records"]
    types = {kind_of(it): it for package in (eve_store, eve_runner) for it in records(package)}
    with open_pack(FROZEN / name) as pack:
        visits = walk(pack, [ref.target for ref in pack.refs.entries()], unfollowed=[])
        links = {visit.link: visit.kind for visit in visits if visit.link.type == "record"}
        assert len(set(links.values())) > 25
        assert [kind for link, kind in links.items() if link_to(pack.load(link, types[kind])).id != link.id] == []


@pytest.mark.parametrize("name", PACKS)
def test_the_frozen_runs_are_audited_and_reproduced(name, store):
    inputs = list((FROZEN / "inputs").iterdir())
    runs = [it for it in unpack(store, FROZEN / name).refs if it.startswith("runs/")]
    assert runs
    for ref in runs:
        assert eve_runner.audit(ref, store=store, inputs=inputs).passed
        again = eve_runner.reproduce(ref, store=store, inputs=inputs)
        assert again.reproduced, again.text()
        assert eve_runner.compare(ref, again.ref, store=store).same_protocol
