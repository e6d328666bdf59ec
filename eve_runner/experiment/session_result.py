"""A session's result as xarray objects, whose axes are named and labelled."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from eve_plugins.errors import suggest
from eve_runner.errors import EveError
from eve_runner.experiment.records.recorded import Answer, Findings
from eve_runner.experiment.records.selection import token_texts
from eve_runner.experiment.records.sites import listed
from eve_runner.experiment.results.inspection import swept_outputs, view_input, view_points
from eve_runner.experiment.results.patches import pair_effects, view_patching
from eve_runner.experiment.run.running import Computed, save
from eve_runner.experiment.spec.analyses import metric_label
from eve_runner.runs.outcomes import Run
from eve_runner.spec.reading import convert
from eve_runner.spec.tables import Header
from eve_store import Store

if TYPE_CHECKING:
    from xarray import DataArray, Dataset

T = TypeVar("T")


class SessionResult:
    """Under a sweep, captures, the lens and generated texts are the baseline's."""

    def __init__(self, store: Store, computed: Computed) -> None:
        self._store, self._computed = store, computed
        self.findings = Findings(store, computed.result)
        self.id = computed.result.id

    def __repr__(self) -> str:
        return f"<result {self.id[:12]}>"

    def save(self, name: str | None = None) -> Run:
        """Give the result a receipt and a ref, as `eve run` would have."""
        return save(self._store, self._computed, name and convert({"name": name}, Header)[0].name)

    @property
    def generated(self) -> dict[str, str]:
        """The generated text, by input."""
        return {id: answer.text for id, answer in self._answers.items()}

    def capture(self, id: str, input: str | None = None) -> DataArray:
        """[layer, position, channel], with a head axis where heads were chosen.

        Without `input`, those of every input along a first axis, which needs as many rows in each.
        """
        from xarray import DataArray

        table = _pick("capture", id, {it.id: it for it in self.findings.protocol.captures})
        answers = self._answers if input is None else {input: _pick("input", input, self._answers)}
        found = {name: it for name, answer in answers.items() for it in answer.output.captures if it.id == id}
        tensors = [it.tensor for it in found.values() if it.tensor]
        if not tensors:
            raise EveError(f"{id} keeps only summaries" if found else f"{id} is not taken from the input {input}")
        if len({len(it.positions) for it in found.values()}) > 1:
            raise EveError(f"{id} has other numbers of rows in different inputs; name one input")
        values, axes = np.stack([self._store.read_array(link) for link in tensors]), ["input", "layer", "row"]
        labels = {"input": list(found), "layer": listed(table.layers)}
        if table.heads is not None:
            labels["head"] = listed(table.heads)
            values, axes = values.reshape(*values.shape[:3], len(listed(table.heads)), -1), [*axes, "head"]
        positions = [it.positions for it in found.values()]
        tokens = [_tokens_at(answers[name], it.positions) for name, it in found.items()]
        rows = {"position": (("input", "row"), positions), "token": (("input", "row"), tokens)}
        array = DataArray(values, {**labels, **rows}, [*axes, "channel"], name=id, attrs={"site": table.site})
        return array if input is None else array.isel(input=0).swap_dims(row="position")

    def patching(self, site: str | None = None) -> Dataset:
        """Each pair's `pair_effect`, their mean `effect`, and its paired interval `effect_low` to `effect_high`.

        Also each pair's `logit_difference`, their `mean` with its `low` and `high`, and both baselines. Over too few
        pairs the bounds are NaN, and the attribute `no_interval` says why.
        """
        from xarray import Dataset

        run = self.findings
        if run.patching is None or run.protocol.patching is None:
            raise EveError("the spec has no patching")
        view = view_patching(run, run.protocol.patching, run.patching)
        site = site or run.protocol.patching.sites[0]
        mean, values = _pick("site", site, view.logit_difference), run.patched(site)
        axes = ("layer", "position", "head")[: values.ndim - 1]
        data: dict[str, object] = {"logit_difference": (("pair", *axes), values), "mean": (axes, mean)}
        data["pair_effect"] = ("pair", *axes), pair_effects(run, run.protocol.patching, run.patching, site)
        for name in ("effect", "effect_low", "effect_high", "low", "high"):
            grids = getattr(view, name)
            data[name] = axes, grids[site] if grids else np.full(values.shape[1:], np.nan)
        data |= {name: ("pair", [it[at] for it in run.baselines()]) for at, name in enumerate(view.baselines)}
        labels = dict(zip(axes, (view.layers, view.positions, view.heads), strict=False))
        others = {"pair": [pair.clean for pair in run.pairs()], "token": ("position", view.tokens)}
        attributes = {"site": site, "method": view.method, "metric": metric_label(view.metric)}
        return Dataset(data, {**labels, **others}, attributes | _why(view.no_interval))

    def sweep(self) -> Dataset:
        """What `inspect` lists for each point, over the axes that are swept."""
        from xarray import Dataset

        if self.findings.sweep is None:
            raise EveError("the spec has no sweep")
        points, no_interval = view_points(self.findings)
        columns = {
            name: [getattr(it, name) for it in points]
            for name in ("changed_outputs", "first_divergence_step", "peak_relative_l2")
        }
        for name, field in {"effect": "mean", "low": "low", "high": "high"}.items() if points[0].effect else ():
            columns[name] = [getattr(it.effect, field) for it in points]
        axes = {
            axis: list(dict.fromkeys(getattr(it.point, axis) for it in points))
            for axis in points[0].point.__struct_fields__
        }
        axes = {axis: values for axis, values in axes.items() if values != [None]}
        shape = [len(values) for values in axes.values()]
        data = {name: (list(axes), np.array(it, float).reshape(shape)) for name, it in columns.items()}
        metric = self.findings.protocol.sweep_metric
        attributes = ({"metric": metric_label(metric)} if metric else {}) | _why(no_interval)
        if not self.findings.protocol.generation.max_new_tokens:
            return Dataset(data, axes, attributes)
        texts = np.array([it.generated_text for it in swept_outputs(self.findings)], object)
        data["generated"] = [*axes, "input"], texts.reshape(*shape, -1)
        return Dataset(data, axes | {"input": list(self._answers)}, attributes)

    def lens(self, input: str) -> Dataset:
        """Gives, by position and layer, the likeliest tokens, the targets' ranks, the entropy and the divergence."""
        from xarray import Dataset

        readings = view_input(self.findings, _pick("input", input, self._answers)).lens
        if not readings:
            raise EveError(f"the spec has no lens on the input {input}")
        axes = {name: list(dict.fromkeys(getattr(it, name) for it in readings)) for name in ("position", "layer")}

        def over(values: Sequence[object], *more: str) -> tuple[list[str], np.ndarray]:
            array = np.array(values)
            return [*axes, *more], array.reshape(*map(len, axes.values()), *array.shape[1:])

        data = {
            "top": over([[guess.token for guess in it.top] for it in readings], "rank"),
            "top_log_probability": over([[guess.log_probability for guess in it.top] for it in readings], "rank"),
            "target_rank": over([[guess.rank for guess in it.targets] for it in readings], "target"),
            "target_log_probability": over(
                [[guess.log_probability for guess in it.targets] for it in readings], "target"
            ),
            "entropy": over([it.entropy for it in readings]),
            "divergence": over([it.divergence for it in readings]),
        }
        guesses = {"rank": range(1, len(readings[0].top) + 1), "target": [it.token for it in readings[0].targets]}
        return Dataset(data, {**axes, **guesses})

    @cached_property
    def _answers(self) -> dict[str, Answer]:
        return {answer.prompt.id: answer for answer in self.findings.answers()}


def _why(no_interval: str | None) -> dict[str, str]:
    return {"no_interval": no_interval} if no_interval else {}


def _pick(noun: str, name: str, choices: dict[str, T]) -> T:
    if name not in choices:
        raise EveError(f"the result has no {noun} {name!r}; {suggest(name, list(choices)[:50])}")
    return choices[name]


def _tokens_at(answer: Answer, positions: list[int]) -> list[str]:
    texts = token_texts(answer.prompt.tokens)
    return [texts[at] if at < len(texts) else f"step {at - len(texts) + 1}" for at in positions]
