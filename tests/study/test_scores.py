"""Every figure against plain transformers, on the exported model."""

import numpy as np
import pytest
import scipy.stats
import tiny
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import eve_runner
from eve_runner import EveError
from eve_runner.intervals import bootstrap

LOW_RANK = {"id": "rank", "family": "low-rank", "rank": 2, "bases": ["binary"], "epochs": 2}


def log_probabilities(folder, tokens):
    with torch.no_grad():
        return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(tokens).logits.double().log_softmax(-1)


def plain_figures(teacher, student, calibration, fresh, train_contexts):
    p, q = (log_probabilities(folder, fresh) for folder in (teacher, student))
    figures = {
        "fresh_nll": -q[:, :-1].gather(-1, fresh[:, 1:, None]).mean(),
        "fresh_kl": (p.exp() * (p - q)).sum(-1).mean(),
    }
    p, q = (log_probabilities(folder, calibration).exp() for folder in (teacher, student))
    ids = p.topk(min(32, p.shape[-1] - 1)).indices
    p, q = (torch.cat([it.gather(-1, ids), 1 - it.gather(-1, ids).sum(-1, keepdim=True)], -1) for it in (p, q))
    kl = (p * (p / q).log()).sum(-1)
    figures |= {"train_kl": kl[:train_contexts].mean(), "development_kl": kl[train_contexts:].mean()}
    return {name: value.item() for name, value in figures.items()}


def tokens_of(folder, text, start, count, context=32):
    ids = AutoTokenizer.from_pretrained(folder)(text, add_special_tokens=False).input_ids
    return torch.tensor(ids[start : start + count]).view(-1, context)


def row_of(run, name):
    return next(row for row in run.summary.candidates if row.name == name)


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("gpt2", {}),
        ("gpt2", {"execution.mode": "reference"}),
        ("gpt2", {"execution.mode": "planned", "repairs[0].projection": "k", "execution.gradients": "bfloat16"}),
        ("opt", {"target.blocks": [1]}),
        ("gpt_neox", {"target.blocks": "all", "repairs[0].projection": "v"}),
        ("llama", {"target.blocks": [0, 2], "execution.threads": 2}),
        ("mistral", {"repairs[0].bias": False}),
        ("qwen2", {"repairs[0].bias": False}),
        ("qwen3", {"repairs[0].projection": "o"}),
        ("gemma2", {"repairs[0].bias": False}),
    ],
)
def test_an_exported_candidate_has_its_recorded_figures(small, store, tiny_model, tmp_path, model, changes):
    run = eve_runner.run(small({"repairs": [dict(LOW_RANK)]} | changes, model), store=store)
    row, folder = row_of(run, "binary+rank@2"), tmp_path / "export"
    eve_runner.export(run.ref, folder, store=store, candidate=row.name)
    windows = tokens_of(folder, tiny.words(0), 0, 768), tokens_of(folder, tiny.words(1), 64, 256)
    figures = plain_figures(tiny_model(model), folder, *windows, train_contexts=16)
    assert figures == pytest.approx({name: getattr(row, name) for name in figures}, abs=1e-5)
    assert row.train_kl < row_of(run, "binary").train_kl
    teacher = plain_figures(tiny_model(model), tiny_model(model), *windows, train_contexts=16)
    assert run.summary.teacher.fresh_nll == pytest.approx(teacher["fresh_nll"], abs=1e-5)


def test_a_bias_that_transformers_cannot_hold_is_not_dropped(small, store, tmp_path):
    run = eve_runner.run(small(model="mistral"), store=store)
    with pytest.raises(EveError, match="`bias = false`"):
        eve_runner.export(run.ref, tmp_path / "export", store=store, candidate="binary+sparse@2")
    assert not (tmp_path / "export").exists()


def test_a_vocabulary_smaller_than_the_top_works(small, store, tmp_path):
    folder = tiny.save_model(tmp_path / "model", vocab_size=20, bos_token_id=0, eos_token_id=0)
    windows = {"sampled": True, "tokens": 256, "context": 32}
    data = {"calibration": windows | {"development_contexts": 2}, "fresh": windows}
    for row in eve_runner.run(small({"model.path": str(folder), "data": data}), store=store).summary.candidates:
        assert 0 < row.development_kl < 5


def test_sampled_text_has_the_models_distribution(small, store, tiny_model):
    from eve_runner.study.records.stored import StudyReceipt, StudyResult, Window

    run = eve_runner.run(small({"data.fresh": {"sampled": True, "tokens": 8192, "context": 16}}), store=store)
    result = store.load(store.load(store.resolve(run.ref), StudyReceipt).result, StudyResult)
    tokens = store.read_tensor(store.load(result.windows["fresh"], Window).tokens)
    p = log_probabilities(tiny_model(), torch.nn.functional.pad(tokens, (1, 0), value=tiny.VOCABULARY - 1))[:, :-1]
    surprise_less_entropy = (p.exp() * p).sum(-1) - p.gather(-1, tokens[..., None])[..., 0]
    assert abs(scipy.stats.ttest_1samp(surprise_less_entropy.flatten(), 0).statistic) < 3.5


def test_the_whole_model_rate_counts_a_tied_head_once(finished, tiny_model):
    count = sum(it.numel() for it in AutoModelForCausalLM.from_pretrained(tiny_model()).parameters())
    row, targets = row_of(finished.run, "binary"), 12 * 32 * 32
    assert row.bits_per_weight == 8 * row.bytes / targets
    assert row.model_bits_per_weight == (8 * row.bytes + 32 * (count - targets)) / count


def test_several_corpora_and_a_whole_split(small, store, finished, tmp_path):
    spec = small()
    (tmp_path / "other.txt").write_text(tiny.words(7)[:1000])
    spec["data"]["fresh"] = [
        spec["data"]["fresh"],
        {"id": "other", "path": str(tmp_path / "other.txt"), "tokens": "all"},
    ]
    run = eve_runner.run(spec, store=store)
    assert [(it.id, it.tokens) for it in run.summary.windows] == [("fresh", 256), ("other", 896)]
    row = row_of(run, "binary")
    assert row.fresh_kl == row_of(finished.run, "binary").fresh_kl != row.fresh["other"].kl


def test_differences_can_be_taken_from_any_candidate(small, store):
    ref = eve_runner.run(
        small({"data.fresh.tokens": 320, "data.calibration.development_contexts": 10}), store=store
    ).ref
    rows = {it.name: it for it in eve_runner.inspect(ref, store=store, against="binary").candidates}
    difference = rows["scalar2"].fresh["fresh"].kl_difference
    assert difference.mean == pytest.approx(rows["scalar2"].fresh_kl - rows["binary"].fresh_kl)
    assert difference.low < difference.mean < difference.high < 0
    assert rows["binary+sparse@0"].development_difference.high == 0


def test_intervals_agree_with_scipys():
    samples = np.random.default_rng(1).exponential(size=(300, 2))
    theirs = scipy.stats.bootstrap([samples], np.mean, method="percentile", rng=1).confidence_interval
    assert np.allclose(bootstrap(samples), theirs, atol=0.005)


def test_the_tuned_and_reference_modes_agree_on_a_real_model(small, tmp_path, data):
    corpus = data / "wikitext-2-raw"
    calibration = {"path": str(corpus / "train-head.parquet"), "tokens": 16, "context": 8, "development_contexts": 1}
    spec = small({"model": {"id": "distilbert/distilgpt2"}, "repairs": [], "roles": []})
    spec |= {"bases": spec["bases"][1:], "data": {"calibration": calibration}}
    spec["data"]["fresh"] = {"path": str(corpus / "test.parquet"), "tokens": 384}
    figures = []
    for mode in ("planned-fused", "reference"):
        summary = eve_runner.run(spec | {"execution": {"mode": mode}}, store=tmp_path / mode).summary
        figures.append((summary.teacher.fresh_nll, summary.candidates[0].fresh_nll, summary.candidates[0].fresh_kl))
    assert figures[0] == pytest.approx(figures[1], abs=1e-5)


@pytest.mark.parametrize("model", ["EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M"])
def test_a_small_study_on_a_real_model(small, store, data, model):
    corpus = data / "wikitext-2-raw"
    changes = {
        "model": {"id": model},
        "data.calibration": {"path": str(corpus / "train-head.parquet"), "tokens": 256, "context": 64},
        "data.calibration.development_contexts": 1,
        "data.fresh": {"path": str(corpus / "test.parquet"), "tokens": 128, "context": 64},
        "bases[0].group_size": 128,
        "repairs[0].epochs": 1,
        "repairs[0].batch_contexts": 1,
        "roles": [],
        "execution.threads": 0,
    }
    run = eve_runner.run(small(changes), store=store)
    assert row_of(run, "binary+sparse@1").train_kl < row_of(run, "binary").train_kl
    assert row_of(run, "scalar2").fresh_kl < row_of(run, "binary").fresh_kl
