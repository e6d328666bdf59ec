"""An experiment on a study's candidate, in the hands of somebody who has only files."""

import sys
from types import SimpleNamespace

import pytest
import studies

import eve_runner
from eve_store import Store, pack, unpack


@pytest.fixture(scope="module")
def made(tiny_model, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("resting"), tiny_model()
    store = Store(folder / "store")
    changes = {"bases": [{"id": "binary", "family": "binary"}], "repairs": [], "roles": []}
    study = eve_runner.run(studies.spec(model, folder, changes), store=store).ref
    spec = {
        "schema": "eve.experiment.v1",
        "experiment": {"name": "looks"},
        "model": {"path": str(model), "candidate": {"ref": study, "name": "binary"}},
        "inputs": [{"id": "a", "text": "a prompt"}],
        "captures": [{"id": "rows", "site": "residual-post-mlp", "tokens": {"kind": "prompt-final"}}],
    }
    ref = eve_runner.run(spec, store=store).ref
    eve_runner.export(study, folder / "envelope", store=store, candidate="binary", format="eeb1")

    def release(ref, name, **options):
        pdf = eve_runner.write_report(ref, folder / f"{name}-report", store=store).pdf
        eve_runner.attest_tests(ref, [sys.executable, "-c", "pass"], store=store)
        eve_runner.attest_review(ref, pdf, "test suite", store=store)
        return eve_runner.write_release(ref, folder / name, store=store, **options).zip

    return SimpleNamespace(
        store=store,
        model=model,
        ref=ref,
        envelope=folder / "envelope",
        both=pack(store, [ref, study], folder / "both.pack", public=True).path,
        release=release(ref, "experiment"),
        study_release=release(study, "study", include_weights=True),
    )


def test_a_file_with_both_runs_is_audited_as_the_experiment(made, tmp_path):
    archive = eve_runner.write_archive(made.ref, tmp_path / "archive.pack", store=made.store).path
    for file, inputs in ((made.both, [made.model, made.envelope]), (archive, [])):
        report = eve_runner.audit(file, store=tmp_path / "none", inputs=inputs)
        assert report.passed and "every prompt" in report.covered[0]


def test_its_release_finds_the_study_in_the_store_or_in_a_given_file(made, tmp_path):
    assert eve_runner.audit(made.release, store=made.store, inputs=[made.model]).passed
    for inputs in ([made.study_release], [made.both, made.envelope]):
        assert eve_runner.audit(made.release, store=tmp_path / "none", inputs=[made.model, *inputs]).passed
    assert not (tmp_path / "none").exists()


def test_a_missing_study_is_named_with_the_remedy(made, tmp_path):
    with pytest.raises(eve_runner.EveError, match=r"rests on the run \w{12}, .* with --input"):
        eve_runner.audit(made.release, store=tmp_path / "none", inputs=[made.model])
    outcome = eve_runner.reproduce(made.release, store=tmp_path / "store", inputs=[made.model])
    assert outcome.verdict == "inputs-differ" and "rests on the run" in outcome.reasons[0]
    refs = (store := Store(tmp_path / "store")).refs.names()
    assert eve_runner.audit("looks", store=store, inputs=[made.model, made.study_release]).passed
    assert store.refs.names() == refs


def test_a_reproduction_takes_the_envelope_from_a_file_or_the_studys_release(made, store, tmp_path):
    unpack(store, made.both)
    assert eve_runner.reproduce(made.ref, store=store, inputs=[made.model]).verdict == "inputs-differ"
    assert eve_runner.reproduce(made.ref, store=store, inputs=[made.model, made.envelope]).verdict == "exact-semantic"
    outcome = eve_runner.reproduce(made.release, store=tmp_path / "other", inputs=[made.model, made.study_release])
    assert outcome.verdict == "exact-semantic"
