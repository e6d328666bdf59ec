"""The shipped examples, and the specs in the manual."""

import re
import tomllib
from contextlib import nullcontext
from pathlib import Path

import pytest

import eve_runner
from eve_runner.api.shipped import example

DOCS = Path(__file__).parents[2] / "docs"


def run(session, name):
    return session.run(tomllib.loads(example(name).spec)).save().ref


def test_the_capture_and_intervene_examples(session):
    loaded = session("smollm2")
    comparison = eve_runner.compare(run(loaded, "capture"), run(loaded, "intervene"), store=loaded.store)
    assert [it.layer for it in comparison.captures if not it.exact] == list(range(8, 30))


def test_the_patching_and_steering_examples(session):
    loaded = session("gpt2")
    assert '9 " John"' in eve_runner.inspect(run(loaded, "patching"), store=loaded.store).text()
    points = eve_runner.inspect(run(loaded, "steering"), store=loaded.store).sweep
    assert len(points) == 6 and all(it.effect.mean * it.point.alpha > 0 for it in points)


def test_the_teachers_head_9_6_mends_what_quantization_broke(session):
    loaded = session("gpt2")
    eve_runner.run(tomllib.loads(example("damage-study").spec), store=loaded.store)
    teacher, candidate = run(loaded, "damage-teacher"), run(loaded, "damage-candidate")
    comparison = eve_runner.compare(teacher, candidate, store=loaded.store)
    assert [it.layer for it in comparison.captures if not it.exact] == [8, 9, 10, 11]
    view = eve_runner.inspect(candidate, store=loaded.store).patching
    assert view.baselines == pytest.approx({"teacher": 2.01, "candidate": 1.29}, abs=0.01)
    heads = [value for layer in view.logit_difference["attention-heads"] for value in layer[0]]
    assert max(heads) == heads[12 + 6] == pytest.approx(2.02, abs=0.01)


@pytest.mark.parametrize("page", ["experiments.md", "experiment-spec.md"])
def test_the_manuals_specs_run(session, page, tmp_path, monkeypatch):
    """Each block is a spec for GPT-2, less its `schema`, `experiment` and `model` where it leaves them out."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompts.csv").write_text("id,text\none,The capital of France is\n")
    blocks = re.findall(r"```toml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        assert session("gpt2").run(tomllib.loads(block)).id


def test_the_manuals_python_runs(session, monkeypatch, capsys):
    monkeypatch.setattr(eve_runner, "Session", lambda _: nullcontext(session("gpt2")))
    (block,) = re.findall(r"```python\n(.*?)```", (DOCS / "experiments.md").read_text(), re.DOTALL)
    exec(block, {})
    assert capsys.readouterr().out == "(1, 768)\n"
