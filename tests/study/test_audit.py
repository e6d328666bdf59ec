import math

import pytest
import torch

import eve_runner
from eve_plugins import installed
from eve_runner import AuditFailed
from eve_runner.engine.kernels.heads import PiecewiseHead
from eve_runner.study.operations import scoring
from eve_runner.study.operations.replay import gauge_bound, identities
from eve_store import Journal


def test_a_finished_study_is_audited_again(finished):
    refs = finished.store.refs.names()
    report = eve_runner.audit(finished.run.ref, store=finished.store)
    assert report.passed and {it.subject for it in report.findings if it.check == "gauge bridge"} == {
        "scalar2",
        "binary",
    }
    assert finished.store.refs.names() == refs


def test_a_faulty_tuned_head_fails_the_audit_and_nothing_is_evaluated(small, store, monkeypatch):
    categories = PiecewiseHead.categories
    monkeypatch.setattr(PiecewiseHead, "categories", lambda *arguments: 0.99 * categories(*arguments))
    for _ in range(2):
        with pytest.raises(AuditFailed, match="scalar2: replays"):
            eve_runner.run(small(), store=store, resume=True)
    assert not Journal(store, "small", "original").entries("freeze")


def test_a_fault_in_the_last_context_alone_fails_the_audit(small, store, monkeypatch):
    def score(job, parameters, honest=scoring.score):
        losses = honest(job, parameters)
        losses.kl[-1] += 0.1
        return losses

    monkeypatch.setattr(scoring, "score", score)
    with pytest.raises(AuditFailed, match=r"scalar2: replays: off by 0\.00417"):  # a 24th of it
        eve_runner.run(small({"repairs": []}), store=store)


def test_weights_left_in_memory_are_not_free(small, store, monkeypatch):
    binary, kept = installed().quantizer("binary").value, {}
    honest = binary.encode

    def encode(weight, statistics, options):
        frame = honest(weight, statistics, options)
        kept[frame] = weight
        return frame

    monkeypatch.setattr(binary, "encode", encode)
    monkeypatch.setattr(binary, "decode", kept.__getitem__)
    with pytest.raises(AuditFailed, match="binary: decodes alike in a fresh process"):
        eve_runner.run(small({"repairs": []}), store=store)


def test_the_identities_hold_where_the_tail_is_tiny():
    generator = torch.Generator().manual_seed(0)
    teacher = 30 * torch.randn(64, 500, generator=generator) - 900
    student = teacher + torch.randn(64, 500, generator=generator) + 50
    found = identities(teacher, student, teacher.topk(32).indices)
    assert found.kl.min() >= -1e-15 and found.geometry.max() < 1e-12 and found.bridge.max() < 1e-12


@pytest.mark.parametrize("spread", [0.0, 1e-6, 0.3, 4.0, 30.0])
def test_two_points_attain_the_gauge_bound(spread):
    p = torch.linspace(1e-9, 1 - 1e-9, 200_001, dtype=torch.float64)
    kl = torch.log1p(p * math.expm1(spread)) - p * spread
    assert gauge_bound(torch.tensor(spread, dtype=torch.float64)).item() == pytest.approx(kl.max().item(), abs=1e-8)
