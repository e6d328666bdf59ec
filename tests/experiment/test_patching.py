"""Patching, sweeps and the lens, against one plain forward pass a point."""

import numpy as np
import pytest
import scipy.stats
import studies
import torch
from experiment import plain
from experiment.plain import assert_close
from experiment.specs import EVERY, MODES, TEXT, at, capture, current, edit, span, spec, step, vector

import eve_runner
from eve_runner.engine.passes import decode
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_store import verify

CLEAN, CORRUPTED = "Ann met Bob and saw", "Ann let Sue and sew"
PAIR = {"clean": "clean", "corrupted": "corrupted", "target": 40, "foil": 70}
INPUTS = {"clean": CLEAN, "corrupted": CORRUPTED}
SITES = ["residual-pre-attention", "attention-output", "mlp-pre-activation", "mlp-output", "residual-post-mlp"]


def ids_of(session, text):
    return [token.id for token in session.tokenize(text).tokens]


def patched(model, ids, key, index, rows, target=40, foil=70):
    def write(present):
        present[index] = rows

    logits = plain.forward(model, ids, edits={key: write})[0][-1]
    return (logits[target] - logits[foil]).item()


@pytest.mark.parametrize(
    ("name", "mode"), [*(("llama", mode) for mode in MODES), ("gemma2", "planned-fused"), ("opt", "planned-fused")]
)
def test_every_site_layer_and_position(session, source, name, mode):
    model, (clean, corrupted) = plain.load(source(name)), (ids_of(session(), text) for text in INPUTS.values())
    result = session(name, mode).run(inputs=INPUTS, patching={**PAIR, "sites": SITES})
    logits, seen = plain.forward(model, clean, [(site, layer) for site in SITES for layer in range(3)])
    for site in SITES:
        keys = [(site, layer) for layer in range(3)]
        expected = [[patched(model, corrupted, key, at, seen[key][at]) for at in range(len(clean))] for key in keys]
        assert_close(result.patching(site)["mean"], expected)
    assert result.patching().clean.item() == pytest.approx((logits[-1, 40] - logits[-1, 70]).item(), abs=1e-4)


def test_gpt2_finds_the_indirect_object(session, source):
    texts = {"clean": "When Mary and John went to the store, John gave a drink to"}
    texts["corrupted"] = texts["clean"].replace("John gave", "Mary gave")
    result = session("gpt2").run(inputs=texts, patching={**PAIR, "target": " Mary", "foil": " John"})
    view = eve_runner.inspect(result.save("ioi").ref, store=session("gpt2").store).patching
    grid = view.logit_difference["residual-pre-attention"]
    assert np.shape(grid) == (12, 14)
    assert grid[0][9] == view.baselines["clean"] > 2 and grid[11][8] == view.baselines["corrupted"] < -1
    model, (clean, corrupted) = plain.load(source("gpt2")), (ids_of(session("gpt2"), it) for it in texts.values())
    for layer, position in [(4, 9), (7, 9), (8, 10), (8, 13), (11, 13)]:
        key = ("residual-pre-attention", layer)
        row = plain.forward(model, clean, [key])[1][key][position]
        assert grid[layer][position] == pytest.approx(
            patched(model, corrupted, key, position, row, 5335, 1757), abs=3e-4
        )


def test_heads_and_named_spans_across_templates_of_different_lengths(session, source):
    texts = {**INPUTS, "long": "Today Kim and Joe, who met, saw", "other": "Today Kim and Lee, who met, saw"}
    pairs = [{**PAIR, "spans": {"name": "Bob"}}]
    pairs += [
        {
            "clean": "long",
            "corrupted": "other",
            "target": "a",
            "foil": "b",
            "spans": {"name": span("Joe", subtokens="first")},
        }
    ]
    table = {"pairs": pairs, "sites": ["attention-heads"], "positions": ["name", "end", "every"], "heads": [1, 3]}
    found = session().run(inputs=texts, patching=table).patching()
    assert found.logit_difference.dims == ("pair", "layer", "position", "head")
    model, key = plain.load(source("llama")), ("attention-heads", 1)
    for pair, name, tokens in zip(
        pairs, (slice(8, 11), slice(14, 15)), ([40, 70], ids_of(session(), "ab")), strict=True
    ):
        rows = plain.forward(model, ids_of(session(), texts[pair["clean"]]), [key])[1][key]
        for position, where in {"name": name, "end": -1, "every": slice(None)}.items():
            index = (where, slice(24, 32))
            expected = patched(model, ids_of(session(), texts[pair["corrupted"]]), key, index, rows[index], *tokens)
            cell = found.logit_difference.sel(pair=pair["clean"], layer=1, position=position, head=3)
            assert cell.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("method", ["noising", "mean-ablation"])
def test_noising_and_mean_ablation_change_the_clean_prompt(session, source, method):
    texts = {**INPUTS, "third": "Tom bet Kim and won"}
    table = {"method": method, "pairs": [PAIR, {**PAIR, "corrupted": "third"}], "sites": ["mlp-output"], "layers": [1]}
    found = session().run(inputs=texts, patching=table).patching().logit_difference[0, 0]
    model, key = plain.load(source("llama")), ("mlp-output", 1)
    rows = [plain.forward(model, ids_of(session(), texts[id]), [key])[1][key] for id in ("corrupted", "third")]
    given = rows[0] if method == "noising" else (rows[0] + rows[1]) / 2
    assert_close(found, [patched(model, ids_of(session(), CLEAN), key, at, given[at]) for at in range(len(CLEAN))])


def test_intervals_over_many_pairs_agree_with_scipy(session):
    texts = {f"t{at}": f"{chr(65 + at)} met {chr(97 + at)}." for at in range(21)}
    pairs = [{**PAIR, "clean": f"t{at}", "corrupted": f"t{at + 1}"} for at in range(20)]
    result = session().run(inputs=texts, patching={"pairs": pairs, "layers": [1], "positions": [0]})
    found = result.patching().squeeze(["layer", "position"])
    values = found.logit_difference.values.astype(float)
    low, high = scipy.stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert [found.low.item(), found["mean"].item(), found.high.item()] == pytest.approx(
        [low, values.mean(), high], abs=0.05 * (high - low)
    )
    assert verify(session().store, result.save().ref, complete=True).verdict == "verified"


def test_batches_do_not_move_a_patch(session, monkeypatch):
    tables = {"inputs": INPUTS, "patching": {**PAIR, "sites": [*SITES, "attention-heads"]}}
    whole = session().run(**tables)
    monkeypatch.setattr(decode, "BATCH_ROWS", 1)
    assert session().run(**tables).id == whole.id


@pytest.mark.parametrize("site", ["residual-pre-attention", "attention-output", "mlp-output", "residual-post-mlp"])
def test_each_point_of_a_sweep_has_the_bits_of_its_own_run(session, site):
    tables = {
        "inputs": {"a": TEXT, "b": TEXT[:40] + "x"},
        "generation": {"max_new_tokens": 3},
        "captures": [capture(), capture("inner", "mlp-output", at(30)), capture("late", tokens=step(2))],
    }

    def scale(layer=0, position=0, factor=1):
        return [edit("scale", site=site, layers=[layer], tokens=at(position), options={"factor": factor})]

    grid = {"layers": "all", "positions": [3, 30, 40], "alphas": [0, -3]}
    swept = session().run(**tables, interventions=scale(), sweep=grid)
    runs = {
        None: [],
        **{
            at: scale(it.point.layer, it.point.position, it.point.alpha)
            for at, it in enumerate(swept.findings.sweep.points)
        },
    }
    assert len(runs) == 19
    for number, interventions in runs.items():
        alone = session().run(**tables, interventions=interventions).findings.answers()
        assert [it.output for it in swept.findings.answers(number)] == [it.output for it in alone]
    assert verify(session().store, swept.save().ref, complete=True).verdict == "verified"


def test_a_sweeps_effect(session, source):
    texts = {f"t{at}": f"{chr(65 + at)} met Bob" for at in range(6)}
    direction, model = torch.linspace(-1, 1, 32), plain.load(source("llama"))
    result = session().run(
        inputs=texts,
        captures=[capture()],
        interventions=[edit("steer", options={"alpha": 1}, source=vector(direction))],
        sweep={
            "layers": "all",
            "alphas": np.arange(12),
            "effect": {"targets": [{"input": id, "target": 40, "foil": 70} for id in texts]},
        },
    )
    changes = []
    for text in texts.values():
        ids, key = ids_of(session(), text), ("residual-post-mlp", 2)
        logits, seen = plain.forward(model, ids, [key])
        changes.append(
            patched(model, ids, key, -1, seen[key][-1] + 11 * direction) - (logits[-1, 40] - logits[-1, 70]).item()
        )
    effect = result.findings.sweep.points[-1].effect
    assert_close(effect.changes, changes)
    assert effect.standard_error == pytest.approx(scipy.stats.sem(changes), rel=1e-3)
    assert effect.sign_test == pytest.approx(scipy.stats.binomtest(sum(it > 0 for it in changes), 6).pvalue)
    table = result.sweep()
    assert table.effect.sel(layer=2, alpha=11) == effect.mean
    assert not table.effect.sel(alpha=0).any() and not table.peak_relative_l2.sel(alpha=0).any()
    assert table.peak_relative_l2.sel(layer=0, alpha=1) > 0
    assert "sign test" in eve_runner.inspect(result.save().ref, store=session().store).text()


def test_a_sweep_over_heads_moves_a_source_with_it(session):
    tables = {"inputs": {"a": TEXT}, "captures": [capture("rows", "attention-heads", at(3)), capture("out", "logits")]}
    replace = edit("replace", site="attention-heads", source=current())
    swept = session().run(**tables, interventions=[replace], sweep={"layers": [2], "heads": "all"})
    alone = session().run(**tables, interventions=[replace | {"layers": [2], "heads": [3]}])
    assert next(swept.findings.answers(3)).output == next(alone.findings.answers()).output


@pytest.mark.parametrize("name", ["gpt2", "gemma2"])
def test_the_lens_applies_the_final_norm_and_the_head_to_each_layer(session, source, name):
    model, ids = plain.load(source(name)), ids_of(session(name), "Paris is in")
    found = (
        session(name)
        .run(inputs={"a": "Paris is in"}, lens={"tokens": EVERY, "layers": [0, 1], "targets": [7]})
        .lens("a")
    )
    final, seen = plain.forward(model, ids, [("residual-post-mlp", 1)])
    last = ("residual-post-mlp", model.config.num_hidden_layers - 1)
    scores = (
        plain.forward(model, ids, edits={last: lambda it: it.copy_(seen["residual-post-mlp", 1])})[0]
        .double()
        .log_softmax(-1)
    )
    found = found.sel(layer=1)
    assert_close(found.top_log_probability, scores.topk(5).values)
    assert_close(found.target_log_probability[:, 0], scores[:, 7])
    assert_close(found.entropy, -(scores.exp() * scores).sum(-1))
    assert_close(found.divergence, (final.softmax(-1) * (final.log_softmax(-1) - scores)).sum(-1), 1e-3)
    assert np.abs(found.target_rank[:, 0].values - 1 - (scores > scores[:, 7:8]).sum(-1).numpy()).max() <= 1


def test_a_studys_candidate_is_compared_with_its_teacher_and_patched_from_it(tiny_model, tmp_path, store, run):
    study = eve_runner.run(studies.spec(tiny_model("llama"), tmp_path / "data", {"target.blocks": [1]}), store=store)
    model = {"path": str(tiny_model("llama")), "candidate": {"ref": study.ref, "name": "binary"}}
    teacher, candidate = run(captures=[capture()]), run(model, captures=[capture()])
    comparison = eve_runner.compare(teacher, candidate, store=store)
    assert [it.exact for it in comparison.captures] == [True, False, False] and not comparison.identity.candidate

    table = {
        "method": "teacher",
        "clean": "a",
        "target": 40,
        "foil": 70,
        "sites": ["residual-post-mlp"],
        "positions": ["every", "end"],
    }
    ref = run(model, patching=table)
    view = eve_runner.inspect(ref, store=store).patching
    assert [layer[0] for layer in view.logit_difference["residual-post-mlp"]] == [
        view.baselines[it] for it in ("candidate", "teacher", "teacher")
    ]
    eve_runner.export(study.ref, tmp_path / "dense", store=store, candidate="binary")
    ids, key = RecordedExperiment(store, store.resolve(ref)).pairs()[0].clean_tokens, ("residual-post-mlp", 1)
    row = plain.forward(plain.load(str(tiny_model("llama"))), ids, [key])[1][key][-1]
    expected = patched(plain.load(str(tmp_path / "dense")), ids, key, -1, row)
    assert view.logit_difference["residual-post-mlp"][1][1] == pytest.approx(expected, abs=1e-4)
    assert eve_runner.reproduce(ref, store=store).verdict == "exact-semantic"
    with pytest.raises(eve_runner.SpecError, match=r"model\.candidate: the study was made on another model"):
        eve_runner.run(spec(model | {"path": str(tiny_model("gpt2"))}), store=store)
