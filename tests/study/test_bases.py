"""Statistics, block-by-block fitting, tables as targets and retuned scales, against plain transformers."""

import numpy as np
import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM

import eve_runner
import eve_store
from eve_plugins import installed
from eve_plugins.quantizers.entropy import Entropy
from eve_runner import EveError, SpecError
from eve_runner.engine.model import Model
from eve_runner.inputs.tokenizer import load_tokenizer

ENTROPY = {"id": "entropy", "family": "entropy", "bits_per_weight": 5}
ALONE = {"bases": [ENTROPY], "repairs": [], "roles": []}


@pytest.fixture
def handed(monkeypatch):
    """What the entropy family was given for each projection in turn, and what its frame decodes to."""
    calls, encode = [], Entropy.encode

    def spy(self, weight, statistics, options, group):
        frame = encode(self, weight, statistics, options, group)
        calls.append({**statistics, "weight": weight, "decoded": self.decode(frame, b"")})
        return frame

    monkeypatch.setattr(Entropy, "encode", spy)
    return calls


def tokens(folder, seed=0, start=0, contexts=16):
    ids = load_tokenizer("model", folder).encode(tiny.words(seed), add_special_tokens=False).ids
    return torch.tensor(ids[start : start + 32 * contexts]).view(contexts, 32)


def tapped(network, ids, modules):
    seen = {}
    hooks = [it.register_forward_hook(lambda it, x, y: seen.update({it: (x[0], y)})) for it in modules]
    logits = network(ids).logits
    for hook in hooks:
        hook.remove()
    return logits, [seen[it] for it in modules]


def mean_outer(left, right):
    left, right = (it.detach().flatten(0, 1).double() for it in (left, right))
    return (left.T @ right / len(left)).numpy()


def near(actual, expected, share=1e-3):
    return np.linalg.norm(actual - expected) < share * np.linalg.norm(expected)


@pytest.mark.parametrize(("kind", "joins_the_stream"), [("llama", True), ("gemma2", False)])
def test_the_students_statistics_are_those_of_the_model_as_quantized_so_far(
    small, store, tiny_model, handed, kind, joins_the_stream
):
    eve_runner.run(small({**ALONE, "target.blocks": [0, 2]}, kind), store=store, until="bases")
    folder = tiny_model(kind)
    teacher, student = (AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager") for _ in range(2))
    linears = [it for at in (0, 2) for it in student.model.layers[at].modules() if isinstance(it, torch.nn.Linear)]
    for module, call in zip(linears[:-1], handed[:-1], strict=True):
        assert np.array_equal(module.weight.detach(), call["weight"])
        module.weight.data = torch.from_numpy(call["decoded"])

    def observe(network):
        block = network.model.layers[2]
        return tapped(network, tokens(folder), [block.mlp.up_proj, block.mlp.down_proj, block])[1]

    (up, down, block), (our_up, our_down, our_block) = observe(teacher), observe(student)
    *_, for_up, for_down = handed
    assert near(for_down["second_moment"], mean_outer(down[0], down[0]))
    assert near(for_down["student_moment"], mean_outer(our_down[0], our_down[0]))
    assert near(for_up["cross_moment"], for_up["weight"] @ mean_outer(up[0] - our_up[0], our_up[0]))
    drift = block[1] - our_block[1] if joins_the_stream else down[1] - our_down[1]
    assert near(for_down["cross_moment"], mean_outer(drift, our_down[0]))


def test_the_sensitivity_is_the_fisher_factor_of_each_part_of_a_fused_module(small, store, tiny_model, handed):
    changes = {**ALONE, "target.blocks": [1], "data.calibration.tokens": 32 * 200}
    eve_runner.run(small(changes, "gpt_neox"), store=store, until="bases")
    network = AutoModelForCausalLM.from_pretrained(tiny_model("gpt_neox"))
    fused = network.gpt_neox.layers[1].attention.query_key_value
    logits, ((inputs, outputs),) = tapped(network, tokens(tiny_model("gpt_neox"), contexts=192), [fused])
    labels = torch.multinomial(logits.softmax(-1).flatten(0, 1), 1, generator=torch.Generator().manual_seed(1))
    (gradient,) = torch.autograd.grad(logits.log_softmax(-1).flatten(0, 1).gather(1, labels).sum(), outputs)
    weighted = (gradient * inputs.norm(dim=-1, keepdim=True) / inputs.square().sum(-1).mean().sqrt()).unflatten(
        -1, (4, 3, 8)
    )
    for index, call in zip(range(3), handed[:3], strict=True):
        part = weighted[..., index, :].flatten(-2)
        assert near(call["sensitivity"], mean_outer(part, part), 0.3)  # the labels are drawn anew


def test_at_equal_bytes_entropy_beats_scalar_and_drift_correction_helps(small, store):
    bases = [{"id": "scalar", "family": "scalar", "bits": 3, "group_size": 16}]
    spec = small({**ALONE, "bases": bases, "target.blocks": "all"}, "llama")
    (scalar,) = eve_runner.try_study(spec, store=store).candidates
    spec["bases"] = [
        {"id": str(it), "family": "entropy", "max_bytes": scalar.bytes, "drift": it} for it in (True, False)
    ]
    corrected, plain = eve_runner.try_study(spec, store=store).candidates
    assert all(0.995 * scalar.bytes <= it.bytes <= scalar.bytes for it in (corrected, plain))
    assert corrected.development_kl < 0.8 * plain.development_kl < 0.5 * scalar.development_kl


def test_a_fit_does_not_depend_on_the_streams_being_kept(small, tmp_path, monkeypatch):
    spec = small({**ALONE, "target.blocks": [0, 2], "target.embeddings": True})
    kept = eve_runner.try_study(spec, store=tmp_path / "kept")
    monkeypatch.setattr(Model, "keep", lambda self, slot, key, compute: compute())
    assert eve_runner.try_study(spec, store=tmp_path / "made-again").candidates == kept.candidates


@pytest.mark.parametrize(("kind", "tied"), [("gpt2", True), ("llama", False)])
def test_embeddings_and_head_are_paid_for_once_and_scored_as_exported(small, store, tiny_model, tmp_path, kind, tied):
    changes = {**ALONE, "target.blocks": [1], "target.embeddings": True, "target.head": not tied}
    changes["repairs"] = [{"id": "scales", "family": "scales", "projection": "all", "epochs": 1}]
    run = eve_runner.run(small(changes, kind), store=store)
    assert eve_store.verify(store, run.ref).verdict == "verified"
    teacher = AutoModelForCausalLM.from_pretrained(tiny_model(kind))
    block = (teacher.transformer.h if tied else teacher.model.layers)[1]
    weights = sum(it.numel() for it in block.parameters() if it.ndim == 2) + (2 - tied) * 257 * 32
    assert run.summary.target_weights == weights

    row = run.summary.candidates[-1]
    eve_runner.export(run.ref, tmp_path / "dense", store=store, candidate=row.name)
    student, ids = AutoModelForCausalLM.from_pretrained(tmp_path / "dense"), tokens(tiny_model(kind), 1, 64, 8)
    assert (student.lm_head.weight is student.get_input_embeddings().weight) == tied
    assert not torch.equal(student.lm_head.weight, teacher.lm_head.weight)
    p, q = (it(ids).logits.double().log_softmax(-1) for it in (teacher, student))
    assert row.fresh_kl == pytest.approx((p.exp() * (p - q)).sum(-1).mean().item(), rel=1e-3)


def test_tuned_scales_cost_no_bytes_and_lower_the_loss(small, store):
    names = ["binary", "hybrid-fork", "scalar", "rtn"]
    repairs = [{"id": "scales", "family": "scales", "projection": "all", "epochs": 1}]
    spec = small({"bases": [{"id": it, "family": it} for it in names], "repairs": repairs, "roles": []})
    rows = {it.name: it for it in eve_runner.try_study(spec, store=store).candidates}
    for name in names:
        assert rows[f"{name}+scales@0"].alias_of == name
        assert rows[f"{name}+scales@1"].bytes == rows[name].bytes
        assert rows[f"{name}+scales@1"].train_kl < rows[name].train_kl


def test_the_runner_holds_a_family_to_its_budget(small, store, monkeypatch):
    monkeypatch.setattr(Entropy, "encode", lambda self, weight, statistics, options, group: bytes(group.bytes_left + 1))
    with pytest.raises(EveError, match=r"'entropy' went 1 bytes over its budget at 0\.q"):
        eve_runner.try_study(small(ALONE), store=store)


def test_the_damping_is_recorded(small):
    defaults = {it.field: it.value for it in eve_runner.validate(small({**ALONE})).defaults}
    assert defaults["bases[0].damping"] == installed().quantizer("entropy").value.options(max_bytes=1).damping


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bases": [{**ENTROPY, "max_bytes": 9}]}, r"bases\[0\].*exactly one of"),
        ({"bases": [{**ENTROPY, "bits_per_weight": 0}]}, r"bases\[0\].bits_per_weight"),
        ({"target.head": True}, "target.head.*tied"),
    ],
)
def test_what_cannot_work_is_refused_before_any_journal(small, store, changes, message):
    with pytest.raises(SpecError, match=message):
        eve_runner.run(small({**ALONE, **changes}), store=store)
    assert not store.refs.names("journals/")
