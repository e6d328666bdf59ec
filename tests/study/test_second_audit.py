"""`eve audit` of a finished study. Each false run is made in this process, with one operation replaced."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace

import eve_runner
from eve_plugins import installed
from eve_runner.runs.audit import auditor, sample
from eve_runner.study.operations import fitting, scoring, statistics
from eve_runner.study.run import stages
from eve_store import Store, pack, unpack

BARE = {"repairs": []}


@pytest.fixture
def elsewhere(monkeypatch):
    """As on another machine, where no step is owed the recorded bits."""
    monkeypatch.setattr(auditor.Auditor, "require_same_bits", lambda *_: None)


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(sample, "SMALL_RUN", 0)


def failed(report):
    return {(it.check, it.subject.partition(",")[0]) for it in report.findings if not it.passed}


def scaled_scores(patch, family, factor):
    def evaluate(job, parameters, honest=scoring.evaluate):
        losses, frames = honest(job, parameters), job.load("envelope", scoring.Envelope).header.frames
        return replace(losses, kl=[it * factor for it in losses.kl]) if frames[-1].family == family else losses

    patch.setattr(scoring, "evaluate", evaluate)


def test_a_small_run_is_audited_whole_and_its_store_is_only_read(finished):
    before = sorted(finished.store.path.rglob("*"))
    report = eve_runner.audit(finished.run.ref, store=finished.store)
    assert report.passed and report.whole and sorted(finished.store.path.rglob("*")) == before
    assert "15 of 15 fitting steps" in report.text() and "128 of 128 losses" in report.text()


def test_the_sample_is_the_readers_and_a_seed_repeats_it(finished, large):
    def drawn(seed=None):
        report = eve_runner.audit(finished.run.ref, store=finished.store, seed=seed)
        assert report.passed and not report.whole and f"--seed {report.seed}" in report.text()
        assert "every fresh context of the teacher, scalar2, binary" in report.covered
        return report.seed, [it.subject for it in report.findings]

    first, second = drawn(), drawn(1)
    assert first[0] != second[0] and drawn(first[0]) == first and drawn(2)[1] != second[1]


def test_a_score_off_by_a_hundredth_exits_3_with_its_name(small, store, monkeypatch):
    with monkeypatch.context() as patch:
        scaled_scores(patch, "scalar", 0.99)
        ref = eve_runner.run(small(BARE | {"tolerances": {"audit": 1.0}}), store=store).ref
    command = [sys.executable, "-m", "eve_runner.cli", "audit", ref, "--store", store.path, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    (finding,) = (it for it in json.loads(done.stdout)["findings"] if it["measured"] > it["allowed"])
    assert (done.returncode, finding["check"], finding["allowed"]) == (3, "KL on fresh", 1e-4)
    assert finding["subject"].startswith("scalar2, context ")


def test_a_loser_whose_score_was_raised_shows_in_any_sample(small, store, monkeypatch, large):
    with monkeypatch.context() as patch:
        scaled_scores(patch, "sparse-columns", 1.02)
        ref = eve_runner.run(small(), store=store).ref
    assert ("KL on fresh", "binary+sparse@2") in failed(eve_runner.audit(ref, store=store, seed=0))


def test_a_development_loss_that_was_raised_shows_in_any_sample(small, store, monkeypatch, large):
    def score(job, parameters, honest=scoring.score):
        losses = honest(job, parameters)
        return replace(losses, kl=[*losses.kl[:-2], *(it + 2e-4 for it in losses.kl[-2:])])

    with monkeypatch.context() as patch:
        patch.setattr(scoring, "score", score)
        ref = eve_runner.run(small(BARE | {"data.calibration.development_contexts": 2}), store=store).ref
    assert failed(eve_runner.audit(ref, store=store, seed=0)) == {
        ("KL on calibration", it) for it in ("scalar2", "binary")
    }


def test_a_sabotaged_baseline_shows(small, store, monkeypatch, elsewhere, large):
    scalar = installed().quantizer("scalar").value
    with monkeypatch.context() as patch:
        patch.setattr(scalar, "encode", lambda weight, *rest, honest=scalar.encode: honest(0.7 * weight, *rest))
        ref = eve_runner.run(small(BARE), store=store).ref
    assert ("KL on fresh of a second fit", "scalar2") in failed(eve_runner.audit(ref, store=store, seed=0))


def test_a_base_that_was_fitted_to_the_test_text_shows(small, store, monkeypatch, elsewhere):
    windows = {}

    def collect(job, parameters, honest=statistics.collect):
        return honest(dataclasses.replace(job, inputs={"window": windows["fresh"]}), parameters)

    with monkeypatch.context() as patch:
        honest_windows = stages.store_windows
        patch.setattr(stages, "store_windows", lambda *given: windows.update(honest_windows(*given)) or dict(windows))
        patch.setattr(statistics, "collect", collect)
        ref = eve_runner.run(small(BARE | {"data.fresh.tokens": 128}), store=store).ref
    assert ("favours fresh over calibration", "base/scalar2/0.down") in failed(eve_runner.audit(ref, store=store))


def test_a_repair_that_was_trained_another_way_shows(small, store, monkeypatch, elsewhere):
    with monkeypatch.context() as patch:
        patch.setattr(
            fitting, "train", lambda job, it, honest=fitting.train: honest(job, replace(it, learning_rate=0.4))
        )
        ref = eve_runner.run(small(), store=store).ref
    assert ("train KL of a second fit", "binary+sparse@2") in failed(eve_runner.audit(ref, store=store))


def test_an_epoch_cannot_start_from_other_weights_than_were_shown(small, store, monkeypatch, elsewhere):
    def initialize(job, parameters, honest=fitting.initialize):
        shown = honest(job, parameters)
        head_start = job.tx.put_array(np.full(32, 0.1, np.float32)).as_private()
        return replace(shown, arrays=shown.arrays | {"0.down/bias/value": head_start})

    with monkeypatch.context() as patch:
        patch.setattr(fitting, "initialize", initialize)
        ref = eve_runner.run(small(), store=store).ref
    assert failed(eve_runner.audit(ref, store=store)) == {("arrays of a checkpoint", "binary+sparse@0")}


def test_a_repair_that_was_kept_from_learning_shows_in_any_sample(small, store, monkeypatch, elsewhere, large):
    def initialize(job, parameters, honest=fitting.initialize):
        start = honest(job, parameters)
        tiny = job.tx.put_array(np.full(1, 1e-6, np.float32)).as_private()
        return replace(start, arrays={key: tiny if key.endswith("/scale") else it for key, it in start.arrays.items()})

    with monkeypatch.context() as patch:
        patch.setattr(fitting, "initialize", initialize)
        ref = eve_runner.run(small({"repairs[0].learning_rate": 0.1}), store=store).ref
    assert "train KL of a second fit" in {check for check, _ in failed(eve_runner.audit(ref, store=store, seed=0))}


def test_sabotage_of_one_common_tokens_embedding_shows(small, store, monkeypatch, elsewhere):
    scalar = installed().quantizer("scalar").value

    def encode(weight, *rest, honest=scalar.encode):
        return honest(weight * (np.arange(len(weight)) != 220)[:, None], *rest)  # the space, if this is the table

    with monkeypatch.context() as patch:
        patch.setattr(scalar, "encode", encode)
        ref = eve_runner.run(small(BARE | {"target.embeddings": True}), store=store).ref
    assert ("KL on fresh of a second fit", "scalar2") in failed(eve_runner.audit(ref, store=store))


def test_in_the_recorded_environment_a_fit_is_owed_its_bits(small, store, monkeypatch):
    binary = installed().quantizer("binary").value
    with monkeypatch.context() as patch:
        patch.setattr(
            binary, "encode", lambda weight, *rest, honest=binary.encode: honest(np.float32(1.002) * weight, *rest)
        )
        ref = eve_runner.run(small(BARE), store=store).ref
    assert ("same key, same bits", "base/binary/0.q") in failed(eve_runner.audit(ref, store=store))


@pytest.fixture
def published(small, store, tmp_path, tiny_model):
    """`published(ref)` gives a public pack of it, and the inputs that a stranger needs."""

    def publish(ref):
        path = pack(store, [ref], tmp_path / "public.pack", public=True).path
        return path, [tiny_model(), tmp_path / "data/train.txt", tmp_path / "data/test.txt"]

    return publish


def test_a_public_pack_is_audited_by_fitting_its_withheld_winners_again(small, store, published, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        scaled_scores(patch, "scalar", 0.95)
        path, inputs = published(eve_runner.run(small(BARE), store=store).ref)
    theirs = Store(tmp_path / "theirs")
    with pytest.raises(eve_runner.EveError, match=r"train\.txt.*--input"):
        eve_runner.audit(path, store=theirs, inputs=inputs[:1])
    report = eve_runner.audit(path, store=theirs, inputs=inputs)
    assert failed(report) == {("KL on fresh", "scalar2")} and not theirs.exists()
    assert "2 withheld candidate(s), fitted again: scalar2, binary" in report.covered


def test_a_withheld_envelope_is_taken_by_its_hash(small, store, published, monkeypatch, tmp_path):
    binary = installed().quantizer("binary").value
    with monkeypatch.context() as patch:  # a fit that is not repeated to the bit, as on another machine
        patch.setattr(
            binary, "encode", lambda weight, *rest, honest=binary.encode: honest(np.float32(1.002) * weight, *rest)
        )
        scaled_scores(patch, "binary", 0.95)
        ref = eve_runner.run(small(BARE), store=store).ref
    monkeypatch.setattr(auditor.Auditor, "require_same_bits", lambda *_: None)
    path, inputs = published(ref)
    eve_runner.export(ref, tmp_path / "lent", store=store, candidate="binary", format="eeb1")
    data = (tmp_path / "lent/model.eeb1").read_bytes()
    (tmp_path / "other.eeb1").write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    (tmp_path / "any name").write_bytes(data)

    without = eve_runner.audit(path, inputs=[*inputs, tmp_path / "other.eeb1"])
    assert without.passed and any("a loss of binary" in it and "--input" in it for it in without.not_excluded)
    for lent in ("lent", "any name"):
        assert failed(eve_runner.audit(path, inputs=[*inputs, tmp_path / lent])) == {("KL on fresh", "binary")}


def test_a_withheld_winner_that_is_an_alias_is_scored(small, store, published, monkeypatch, large):
    bases = [{"id": id, "family": "binary"} for id in ("first", "alias")] + [
        {"id": f"rtn{n}", "family": "rtn", "bits": n} for n in (2, 3)
    ]
    with monkeypatch.context() as patch:
        scaled_scores(patch, "binary", 0.5)
        ref = eve_runner.run(
            small(BARE | {"bases": bases, "roles": [{"id": "primary", "cap": "first"}]}), store=store
        ).ref
    assert eve_runner.inspect(ref, store=store).roles == {"primary": "alias"}
    path, inputs = published(ref)
    assert ("KL on fresh", "alias") in failed(eve_runner.audit(path, inputs=inputs, seed=0))


def test_a_lent_winner_is_fitted_again_although_its_checkpoints_are_withheld(
    small, store, published, monkeypatch, tmp_path, elsewhere
):
    with monkeypatch.context() as patch:
        patch.setattr(
            fitting, "train", lambda job, it, honest=fitting.train: honest(job, replace(it, learning_rate=0.1))
        )
        ref = eve_runner.run(
            small({"roles": [], "bases": [{"id": "binary", "family": "binary"}], "repairs[0].epochs": 1}), store=store
        ).ref
    path, inputs = published(ref)
    eve_runner.export(ref, tmp_path / "lent", store=store, candidate="binary+sparse@1", format="eeb1")
    report = eve_runner.audit(path, inputs=[*inputs, tmp_path / "lent"])
    assert ("train KL of a second fit", "binary+sparse@1") in failed(report)


def test_a_withheld_envelope_is_lent_to_an_export(small, store, published, tmp_path):
    ref = eve_runner.run(small(BARE), store=store).ref
    path, inputs = published(ref)
    unpack(theirs := Store(tmp_path / "theirs"), path)
    eve_runner.export(ref, tmp_path / "lent", store=store, candidate="primary", format="eeb1")
    eve_runner.export(ref, tmp_path / "first", store=store, candidate="primary")
    eve_runner.export(ref, tmp_path / "second", store=theirs, candidate="primary", inputs=[*inputs, tmp_path / "lent"])
    assert len({(tmp_path / it / "model.safetensors").read_bytes() for it in ("first", "second")}) == 1


def test_stored_tokens_serve_where_the_corpus_is_gone(small, store, tmp_path):
    ref = eve_runner.run(small(BARE), store=store).ref
    (tmp_path / "data/test.txt").unlink()
    report = eve_runner.audit(ref, store=store)
    assert report.passed and any("not the corpus's" in it and "test.txt" in it for it in report.not_excluded)
