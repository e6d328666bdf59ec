"""Any one leaf of a run that is altered, with every id resealed, fails `verify` unless only the model can tell."""

import re

import msgspec
import numpy as np
import pytest
from experiment.specs import FINAL, bundle, capture, edit, span

from eve_runner.experiment.verify.checks import check_experiment
from eve_runner.graph.trace import Recipe
from eve_store import CheckContext, Link, link_to
from eve_store.objects.records import as_link

INPUTS = [{"id": "a", "text": "ab"}, {"id": "b", "text": "ba"}]
PAIRS = [{"clean": one, "corrupted": other, "target": 5, "foil": 6} for one, other in ("ab", "ba")]

# Paths leave out the indices of lists. A `+` is an added entry or item, and a `-` a removed one.
MEASURED = re.compile(
    r"""result\.shards\.(outputs|points)\.outputs\.(
        generated-? | final_top1\.(logit|token_id) | events\.snapshot | captures\.(tensor\.values|summaries\.\w+)
        | lens\.readings\.(entropy|divergence|top\.token_id|(top|targets)\.log_probability|targets\.rank))
    | result\.shards\.texts\.(generated|tokens)\.[\d ]+
    | result\.patching\.pieces\.baselines
    | result\.protocol\.(
        prompts\.prompts\.tokens\.(ids|pieces|offsets)
        | model\.(architecture|dimensions\.\w+-?) | bundle_rows\.\w+\.data)""",
    re.VERBOSE,
)


class Forger:
    """Works on records as plain values, so that it knows nothing of what they should hold."""

    def __init__(self, store, tx):
        self.store, self.tx, self.moved, self.models = store, tx, {}, {}

    def load(self, link):
        def linked(value):
            if isinstance(value, dict):
                return as_link(value) or {key: linked(item) for key, item in value.items()}
            return [linked(item) for item in value] if isinstance(value, list) else value

        return linked(msgspec.json.decode(self.store.read(link)))

    def variants(self, value, path):
        """Each value that differs from this one in one place, and the path of that place."""
        if isinstance(value, Link):
            yield path + "-", None
            for place, link in self.linked_variants(value, path):
                self.moved[value.id] = link
                yield place, link
            self.moved.pop(value.id, None)
        elif isinstance(value, dict):
            for key in value.keys() - {"kind"}:
                yield from ((place, value | {key: it}) for place, it in self.variants(value[key], f"{path}.{key}"))
            if path.endswith(("sites", "selections", "texts.generated", "texts.tokens", "files")) and value:
                yield path + "+", value | {"extra": next(iter(value.values()))}
                yield path + "-", dict(list(value.items())[1:])
        elif isinstance(value, list):
            yield path + "+", [*value, value[-1] if value else 0]
            if value:
                yield path + "-", value[:-1]
                # The items of a list are alike, so one stands for them all.
                yield from ((place, [*value[:-1], it]) for place, it in self.variants(value[-1], path))
        elif isinstance(value, str):
            yield path, ("1" if value[:1] == "0" else "0") + value[1:]
        elif isinstance(value, float):
            yield path, value * 1.0001
        else:
            yield path, (not value) if isinstance(value, bool) else 1 if value is None else value + 1
        if isinstance(value, float):
            yield path + "-", None

    def linked_variants(self, link, path):
        if self.store.kind(link) != "eve.tensor.v1":
            return ((place, self.put(it)) for place, it in self.variants(self.load(link), path))
        array = self.store.read_array(link)
        nudged = array.copy()
        nudged.flat[-1] += 0.01
        forms = {"values": nudged, "dtype": array.astype(np.float64), "shape": array[..., None]}
        return ((f"{path}.{name}", self.tx.put_array(it)) for name, it in forms.items())

    def receipts(self, link):
        receipt = self.load(link)
        trace, result = self.load(receipt["trace"]), self.load(receipt["result"])
        for part in ("name", "description", "route", "result"):
            for place, value in self.variants(receipt[part], part):
                protocol = self.moved.get(result["protocol"].id, receipt["protocol"])
                sealed = self.seal(trace, self.models.get(protocol.id))
                yield place, self.tx.put_record(receipt | {part: value, "protocol": protocol, "trace": sealed})

    def put(self, record):
        link = self.tx.put_record(record)
        if "model" in record:
            self.models[link.id] = link_to(record["model"]).id
        return link

    def seal(self, trace, model):
        steps = []
        for step in trace["steps"]:
            inputs = {
                role: self.moved[id].id if id in self.moved else id for role, id in step["recipe"]["inputs"].items()
            }
            recipe = step["recipe"] | {"inputs": inputs | {"model": model or inputs["model"]}}
            output = self.moved.get(step["output"])
            given = msgspec.json.decode(self.store.fetch(step["output"])) if output is None else {}
            if "sets" in given:
                sets = [self.moved.get(it["$link"]) or as_link(it) for it in given["sets"]]
                output = link_to(given | {"sets": sets})
            changes = {"recipe": recipe, "key": Recipe(**recipe).key, "output": output.id if output else step["output"]}
            steps.append(step | changes)
        return self.tx.put_record(trace | {"steps": steps})


def first_objection(store, link):
    checks = check_experiment(CheckContext(store), link)
    return next((it for it in checks if it.status == "failed"), None)


def passes(run):
    source = run(name="source", inputs=INPUTS, captures=[capture()])
    return run(
        inputs=INPUTS,
        generation={"max_new_tokens": 1},
        captures=[
            capture("word", "mlp-pre-activation", span("a"), layers=[1], storage="summary-only"),
        ],
        interventions=[edit("replace", source=bundle(source))],
        lens={"tokens": FINAL, "layers": [0, 1], "top_k": 2, "targets": [7]},
    )


def sweep(run):
    return run(
        inputs=INPUTS,
        captures=[capture(layers=[2])],
        interventions=[edit("scale", options={"factor": 1})],
        sweep={"alphas": [-2], "effect": {"targets": [{"input": it, "target": 5, "foil": 6} for it in "ab"]}},
    )


def patching(run):
    table = {"pairs": PAIRS, "sites": ["attention-heads"], "layers": [0], "heads": [0, 2], "positions": ["end"]}
    return run(inputs=INPUTS, patching=table)


@pytest.mark.parametrize("make", [passes, sweep, patching])
def test_only_a_measurement_can_be_altered_unnoticed(store, run, make):
    honest = store.resolve(make(run))
    assert first_objection(store, honest) is None
    with store.transaction() as tx:
        forged = list(Forger(store, tx).receipts(honest))
    unnoticed = {place for place, link in forged if first_objection(store, link) is None}
    assert len(forged) > 100
    assert {place for place in unnoticed if not MEASURED.fullmatch(place)} == set()
    # The resealing itself is sound, or no altered measurement would pass.
    assert any(place.endswith(("final_top1.logit", "baselines")) for place in unnoticed)
