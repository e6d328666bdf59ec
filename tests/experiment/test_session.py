import json
from pathlib import Path

import pytest
from experiment.specs import MODES, TEXT, capture, edit, spec

import eve_runner
from eve_runner.engine.passes.hooks import HookDispatch
from eve_runner.experiment.spec.hooks import Capture
from eve_runner.experiment.spec.selectors import PromptFinal
from eve_store import gc, verify


def test_nothing_has_a_ref_until_it_is_saved(tiny_model, store):
    with eve_runner.Session(tiny_model("llama"), store=store) as session:
        result = session.run(
            inputs={"a": TEXT}, captures=[Capture(id="rows", site="residual-post-mlp", tokens=PromptFinal())]
        )
        assert not list(store.refs.names())
        gc(store, forget_memo=True)
        saved = result.save("kept")
    assert list(store.refs.names()) == [saved.ref] and verify(store, "kept").verdict == "verified"
    assert saved.result == eve_runner.run(spec(tiny_model("llama"), captures=[capture()]), store=store).result
    with pytest.raises(eve_runner.EveError, match="closed"):
        session.run(inputs={"a": TEXT})


def test_a_session_loads_its_model_once_and_keeps_to_it(session, monkeypatch):
    session().run(inputs={"a": "x"})
    monkeypatch.setattr("eve_runner.engine.model.load_network", None)
    assert session().run(inputs={"a": "y"}, generation={"max_new_tokens": 2}).generated["a"]
    with pytest.raises(eve_runner.SpecError, match="keeps its model"):
        session().run(inputs={"a": "y"}, model={"id": "other"})


@pytest.mark.parametrize("mode", MODES)
def test_an_interrupt_leaves_no_hook_behind(session, monkeypatch, mode):
    plain = {"inputs": {"a": TEXT}, "captures": [capture()]}
    before, fire = session("llama", mode).run(**plain).id, HookDispatch.fire

    def interrupted(self, point, *args):
        if point.location.path:
            raise KeyboardInterrupt
        return fire(self, point, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(HookDispatch, "fire", interrupted)
        session("llama", mode).run(**plain, interventions=[edit(site="mlp-pre-activation")])
    assert session("llama", mode).run(**plain).id == before


def test_captures_of_every_input_stack(session):
    rows = session().run(inputs={"a": "one", "b": "three"}, captures=[capture(layers=range(1, 3))]).capture("rows")
    assert dict(rows.sizes) == {"input": 2, "layer": 2, "row": 1, "channel": 32}
    assert rows.position.values.tolist() == [[2], [4]] and rows.layer.values.tolist() == [1, 2]


def test_the_notebook_finds_the_published_heads(monkeypatch, store):
    """Wang et al. (2022) name these heads: S-inhibition 7.9, 8.6 and 8.10, name mover 9.9, and negative 10.7."""
    monkeypatch.setenv("EVE_STORE", str(store.path))
    scope = {}
    for cell in json.loads((Path(__file__).parents[2] / "examples/ioi.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), scope)
    assert {(7, 9), (8, 6), (8, 10), (9, 9), (10, 7)} <= set(scope["table"].index[:8])
    stream = scope["restored"](scope["stream"].patching())
    assert stream.sel(layer=6, position="giver") > 0.8 and stream.sel(layer=9, position="end") > 0.7
    assert verify(store, scope["saved"].ref, complete=True).verdict == "verified"


def test_a_spec_that_nests_without_end_is_refused(session):
    deep = []
    for _ in range(5000):
        deep = [deep]
    with pytest.raises(eve_runner.SpecError, match="nests"):
        session().run(inputs={"a": "text"}, captures=deep)
