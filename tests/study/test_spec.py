from pathlib import Path

import msgspec
import pytest
import studies
from manual import ROOT

import eve_runner
from eve_runner import SpecError
from eve_runner.spec.reading import SpecDocument
from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.stored import StudyReceipt
from eve_runner.study.steps.resolution import resolve
from eve_store import canonical, link_to, open_pack


@pytest.mark.parametrize(
    ("changes", "field", "message"),
    [
        ({"schema": "eve.study.v2"}, "schema", "did you mean 'eve.study.v1'"),
        ({"study.sead": 1}, "study.sead", "did you mean 'seed'"),
        ({"study.name": "a b"}, "study.name", "is not an id"),
        ({"model.id": "gpt2"}, "model", "exactly one of"),
        ({"bases[0].family": "scaler"}, "bases[0].family", "did you mean 'scalar'"),
        ({"bases[0].family": "SCALAR"}, "bases[0].family", "did you mean 'scalar'"),
        ({"data.fresh.tokens": "256"}, "data.fresh.tokens", "without quotes"),
        ({"bases[0].bit": 2}, "bases[0].bit", "did you mean 'bits'"),
        ({"bases[0].bits": 0}, "bases[0].bits", ">= 1"),
        ({"bases[0].bits": "2"}, "bases[0].bits", "got `str`"),
        ({"bases[0].damping": float("nan")}, "bases[0].damping", "finite"),
        ({"bases[1].id": "scalar2"}, "bases[1].id", "already used"),
        ({"repairs[0].epoch": 2}, "repairs[0].epoch", "did you mean 'epochs'"),
        ({"repairs[0].bases": ["binari"]}, "repairs[0].bases[0]", "did you mean 'binary'"),
        ({"repairs[0].bases": ["binary", "binary"]}, "repairs[0].bases[1]", "already used"),
        ({"roles[0].cap": "scalar3"}, "roles[0].cap", "no base has the id"),
        ({"data.calibration.tokens": 770}, "data.calibration.tokens", "multiple of the context"),
        ({"data.calibration.development_contexts": 24}, "data.calibration.development_contexts", "none to train on"),
        ({"data.calibration.sampled": True}, "data.calibration", "exactly one of"),
        ({"data.fresh.split": "test"}, "data.fresh.split", "goes with `dataset`"),
        ({"data.fresh.expected_sha256": "AB"}, "data.fresh.expected_sha256", "not a SHA-256"),
        ({"execution.mode": "fused"}, "execution.mode", "unknown value"),
        ({"execution.stage_threads": {"teachers": 2}}, "execution.stage_threads.teachers", "did you mean 'teacher'"),
        ({"target.blocks": []}, "target.blocks", "length >= 1"),
    ],
)
def test_a_fault_is_named_by_its_field(small, changes, field, message):
    with pytest.raises(SpecError, match=message) as caught:
        eve_runner.validate(small(changes))
    assert caught.value.field == field


def test_defaults_are_recorded_with_a_familys_own(small):
    defaults = {it.field: it.value for it in eve_runner.validate(small()).defaults}
    assert defaults["data.calibration.base_fit"] == "train"
    assert defaults["bases[0].damping"] == 0.1
    assert "bases[0].bits" not in defaults


def test_the_protocol_ignores_names_places_defaults_and_execution(small, tiny_model, tmp_path, store):
    def protocol(spec):
        return eve_runner.plan(spec, store=store).protocol

    same = {"study.name": "other", "study.description": "x", "execution.threads": 2, "bases[0].damping": 0.1}
    assert protocol(small()) == protocol(studies.spec(tiny_model(), tmp_path / "elsewhere é", same))
    assert protocol(small()) != protocol(small({"study.seed": 1})) != protocol(small({"data.fresh.start": 65}))
    assert not store.exists()


def test_a_protocol_keeps_its_id_with_or_without_scatter(small):
    with open_pack(ROOT / "schemas/runner/v1/runs.evepack") as pack:
        link = pack.load(pack.resolve("runs/small/original"), StudyReceipt).protocol
        old = pack.load(link, StudyProtocol)
    assert link_to(old) == link
    assert old.tolerances.filled().scatter == 3

    document = SpecDocument(small(), None, Path.cwd())
    new = resolve(document).protocol
    assert canonical(new.tolerances) == b'{"audit":0.0001,"bytes":0.005,"kl":0.1,"nll":0.01,"scatter":3}'
    assert resolve(document, recorded=new).protocol == new
    assert resolve(document, recorded=old).protocol == msgspec.structs.replace(new, tolerances=old.tolerances)


@pytest.mark.parametrize("encode", [lambda it: it.encode("utf-8-sig"), lambda it: it.replace("\n", "\r\n").encode()])
def test_a_spec_as_editors_save_it_gives_the_same_protocol(small, tmp_path, store, encode):
    clean = studies.save(small({"data.fresh.path": "data/test.txt"}), tmp_path / "clean.toml")
    (tmp_path / "saved.toml").write_bytes(encode("# a comment\n" + clean.read_text()))
    assert eve_runner.plan(tmp_path / "saved.toml", store=store) == eve_runner.plan(clean, store=store)


def test_a_spec_in_another_encoding_is_refused_by_name(small, tmp_path):
    path = studies.save(small(), tmp_path / "spec.toml")
    path.write_text(path.read_text(), encoding="utf-16")
    with pytest.raises(SpecError, match="save it as UTF-8"):
        eve_runner.validate(path)


@pytest.mark.parametrize("name", ["gpt2", "opt-125m"])
def test_the_full_protocols_have_sixty_checkpoints(tmp_path, name):
    counts = eve_runner.validate(eve_runner.write_example(name, tmp_path / "spec.toml")).counts
    assert counts == {"bases": 4, "checkpoints": 60, "roles": 2}


def test_an_example_overwrites_nothing(tmp_path):
    path = eve_runner.write_example("demo", tmp_path / "demo.toml")
    assert eve_runner.write_example("demo", path) == path
    path.write_text("mine")
    with pytest.raises(FileExistsError):
        eve_runner.write_example("demo", path)
    assert path.read_text() == "mine"
