import json
from collections import Counter

import pytest
import tiny
import torch
from experiment import plain
from experiment.plain import assert_close
from experiment.specs import MODES, TEXT, capture, current, edit, step, vector

import eve_runner
from eve_runner.engine.passes import decode
from eve_runner.engine.passes.kv_cache import KVCachePasses


def first(result):
    return next(result.findings.answers())


@pytest.mark.parametrize("name", ["gpt2", "mistral", "gemma2", "opt"])
def test_greedy_tokens_are_those_of_generate(session, source, name):
    count = 8 if name == "gpt2" else 40
    answer = first(session(name).run(inputs={"a": TEXT}, generation={"max_new_tokens": count}))
    ids = torch.tensor([answer.prompt.tokens.ids])
    expected = plain.load(source(name)).generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False
    )
    assert answer.output.generated == [it for it in expected[0, ids.shape[1] :].tolist() if it != tiny.VOCABULARY - 1]


@pytest.mark.parametrize("mode", MODES)
def test_an_edit_of_a_generated_token_reaches_later_ones_through_the_cache(session, source, mode):
    result = session("llama", mode).run(
        inputs={"a": TEXT},
        generation={"max_new_tokens": 4},
        captures=[capture(), capture("out", "logits", step(4))],
        interventions=[edit("replace", tokens=step(2), layers=[0], source=current())],
    )
    ids, count = first(result).prompt.tokens.ids + first(result).output.generated, len(TEXT)
    edits = {("residual-post-mlp", 0): lambda rows: rows[count + 1].copy_(rows[count - 1])}
    assert_close(result.capture("out", "a")[0], plain.forward(plain.load(source("llama")), ids, edits=edits)[0][-1:])
    assert first(result).output.events[0].positions == [count + 1]


def test_steering_follows_every_generated_token(session, source):
    direction = torch.linspace(-2, 2, 32)
    steer = edit(
        "steer", tokens={"kind": "all-tokens", "generated": True}, options={"alpha": 1}, source=vector(direction)
    )
    answer = first(session().run(inputs={"a": "Hello"}, generation={"max_new_tokens": 6}, interventions=[steer]))
    ids = answer.prompt.tokens.ids + answer.output.generated
    logits, _ = plain.forward(
        plain.load(source("llama")), ids, edits={("residual-post-mlp", 1): lambda it: it.add_(direction)}
    )
    assert answer.output.generated == logits[4:-1].argmax(-1).tolist()


def test_samples_follow_the_seed_and_the_models_distribution(session, source):
    def sample(seed):
        generation = {"max_new_tokens": 1, "temperature": 0.3}
        result = session().run(
            inputs={f"i{at}": "Hi" for at in range(600)}, experiment={"seed": seed}, generation=generation
        )
        return [tuple(answer.output.generated) for answer in result.findings.answers()], first(result).prompt.tokens.ids

    state = torch.get_rng_state()
    samples, ids = sample(1)
    assert samples == sample(1)[0] != sample(2)[0]
    assert torch.equal(torch.get_rng_state(), state)
    expected = (plain.forward(plain.load(source("llama")), ids)[0][-1] / 0.3).softmax(-1)
    for share, token in zip(*expected.topk(3), strict=True):
        assert abs(Counter(samples)[token.item(),] / 600 - share) < 4 * (share * (1 - share) / 600) ** 0.5


def test_an_unseeded_run_records_the_seed_that_it_drew(run, store):
    tables = {"execution": {"deterministic": False}, "generation": {"max_new_tokens": 9, "temperature": 1.0}}
    refs = [run(**tables) for _ in range(2)]
    assert not eve_runner.compare(*refs, store=store).outputs[0].generated_tokens_equal
    assert eve_runner.reproduce(refs[0], store=store).verdict == "exact-semantic"


def test_the_end_token_stops_one_input_and_is_not_recorded(session, tmp_path, store):
    tables = {"inputs": {"a": TEXT, "b": "Hello"}, "generation": {"max_new_tokens": 5}}
    a, b = (answer.output.generated for answer in session().run(**tables).findings.answers())
    end = next(token for token in a[1:] if token not in (a[0], *b))
    folder = tiny.save_model(tmp_path / "model", "llama")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [256, end]}))
    stopping = eve_runner.Session(folder, store=store)
    assert [it.output.generated for it in stopping.run(**tables).findings.answers()] == [a[: a.index(end)], b]
    for hooks in (
        {"captures": [capture("late", tokens=step(5))]},
        {"interventions": [edit(id="late", tokens=step(5))]},
    ):
        with pytest.raises(eve_runner.EveError, match="late never fired: the input a ended after"):
            stopping.run(**tables, **hooks)


def test_prompts_of_several_batches_generate_together(session, monkeypatch):
    sizes, forward = [], KVCachePasses.forward
    monkeypatch.setattr(decode, "BATCH_ROWS", len(TEXT))
    monkeypatch.setattr(KVCachePasses, "forward", lambda *given: sizes.append(len(given[1])) or forward(*given))
    session().run(inputs={f"i{at}": f"{at} {TEXT}" for at in range(5)}, generation={"max_new_tokens": 3})
    assert sizes == [5, 5]


def test_ties_go_to_the_lowest_id(session):
    answer = first(
        session().run(inputs={"a": "x"}, interventions=[edit(site="logits")], generation={"max_new_tokens": 1})
    )
    assert answer.output.generated == [0]


def test_logits_that_are_not_finite_fail(session):
    with pytest.raises(eve_runner.EveError, match="the input a: the logits are not finite"):
        session().run(inputs={"a": "x"}, interventions=[edit("scale", site="logits", options={"factor": 1e39})])
