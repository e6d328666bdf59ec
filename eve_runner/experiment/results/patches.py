"""A patching sweep as it is shown: each patch's effect, paired with the unpatched run of the same prompt."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from eve_plugins import Array
from eve_runner import terminal
from eve_runner.experiment.records import stored as records
from eve_runner.experiment.records.recorded import Findings
from eve_runner.experiment.records.selection import token_texts
from eve_runner.experiment.spec.analyses import Patching, metric_label, metric_of
from eve_runner.intervals import bootstrap, too_few
from eve_runner.runs.document import ResultTable
from eve_runner.spec.plugin_tables import PluginTable

# The baseline that each method's patches start from.
STARTS = {"denoising": "corrupted", "noising": "clean", "mean-ablation": "clean", "teacher": "candidate"}
LARGEST = 10
_CHANGE = {"change": "effect", "change low": "low", "change high": "high"}  # as a terminal heads these columns

Grids = dict[str, list[Any]]
"""A grid for each site: [layer][position], and then [head] at a site that has them."""


class Patch(NamedTuple):
    site: str
    layer: int
    position: int | str
    token: str
    head: int | None
    effect: float
    effect_low: float | None
    effect_high: float | None
    logit_difference: float


class PatchingView(Struct, frozen=True, kw_only=True):
    method: str
    metric: PluginTable
    pairs: int
    layers: list[int]
    positions: list[int | str]
    tokens: list[str]
    """What the first pair's clean prompt holds at each position."""
    heads: list[int]
    baselines: dict[str, float]
    start: str
    """The baseline that is patched, and that effects are taken from."""
    effect: Grids
    """The mean over the pairs of the patched metric less the same pair's unpatched one."""
    effect_low: Grids | None
    effect_high: Grids | None
    logit_difference: Grids
    """This holds the mean of `metric` over the pairs, whichever metric that is."""
    low: Grids | None
    """With `high`, it bounds `logit_difference`. It is mostly the spread between prompts, so it tells of no effect."""
    high: Grids | None
    confidence: float
    no_interval: str | None
    """Why the four bounds are None."""

    @property
    def interval(self) -> str:
        return self.no_interval or f"Bounds are {100 * self.confidence:g}% paired bootstrap intervals over the pairs."

    def patches(self) -> list[Patch]:
        """Lists every patch, the largest effects first."""
        found = []
        for site, grid in self.effect.items():
            parts = (self.effect, self.effect_low, self.effect_high, self.logit_difference)
            columns = [np.ravel(part[site]).tolist() if part else [None] * np.size(grid) for part in parts]
            for (layer, at, *head), *figures in zip(np.ndindex(np.shape(grid)), *columns, strict=True):
                place = self.layers[layer], self.positions[at], self.tokens[at], self.heads[head[0]] if head else None
                found.append(Patch(site, *place, *figures))
        return sorted(found, key=lambda it: -abs(it.effect))

    def patches_table(self) -> ResultTable:
        header = ("site", "layer", "position", "token", "head", *_CHANGE, metric_label(self.metric))
        caption = f"The patches by the size of their change from each pair's own {self.start} run. {self.interval}"
        return ResultTable("patching", caption, header, self.patches(), ["token"], shown=8)

    def lines(self) -> Iterator[str]:
        baselines = ", ".join(f"{name} {value:.4f}" for name, value in self.baselines.items())
        yield f"{metric_label(self.metric)}, {self.method}, mean of {self.pairs} pair(s); unpatched: {baselines}"
        labels = [
            f'{at} "{it}"' if isinstance(at, int) else at for at, it in zip(self.positions, self.tokens, strict=True)
        ]
        for site, grid in self.logit_difference.items():
            if not isinstance(grid[0][0], list):
                yield f"\n{site}\n{self._table(labels, grid)}"
                continue
            for place, label in enumerate(labels):
                heads = [f"head {head}" for head in self.heads]
                yield f"\n{site} at {label}\n{self._table(heads, [layer[place] for layer in grid])}"
        yield f"\nthe largest effects, as the change from each pair's own {self.start} run"
        yield self.patches_table().only("site", "layer", "position", "head", *_CHANGE).text(LARGEST, _CHANGE)
        yield self.interval

    def _table(self, columns: list[str], grid: list[list[float]]) -> str:
        return terminal.table(
            ["layer", *columns], [[layer, *row] for layer, row in zip(self.layers, grid, strict=True)]
        )


def view_patching(run: Findings, table: Patching, result: records.PatchingResult) -> PatchingView:
    def stored(part: str) -> Grids:
        return {site: run.store.read_array(getattr(result.sites[site], part)).tolist() for site in table.sites}

    baselines = run.baselines()
    first = run.store.load(run.protocol.pairs[0], records.Pairs).pairs[0]
    shown = token_texts(next(prompt for prompt in run.prompts() if prompt.id == first.clean).tokens)
    no_interval = too_few(len(baselines), "pair")
    effect, low, high = {}, {}, {}
    for site in table.sites:
        each = pair_effects(run, table, result, site)
        effect[site] = each.mean(0).tolist()
        if not no_interval:
            low[site], high[site] = (
                it.tolist() for it in bootstrap(each, table.confidence, table.resamples, table.seed)
            )
    return PatchingView(
        method=table.method,
        metric=metric_of(table),
        pairs=len(baselines),
        layers=result.layers,
        positions=result.positions,
        tokens=["".join(shown[at] for at in positions) for positions in first.positions],
        heads=result.heads,
        baselines={name: fmean(it[at] for it in baselines) for at, name in enumerate(result.baseline_names)},
        start=STARTS[table.method],
        effect=effect,
        effect_low=low or None,
        effect_high=high or None,
        logit_difference=stored("mean"),
        low=None if no_interval else stored("low"),
        high=None if no_interval else stored("high"),
        confidence=table.confidence,
        no_interval=no_interval,
    )


def pair_effects(run: Findings, table: Patching, result: records.PatchingResult, site: str) -> Array:
    """Subtract each pair's own unpatched value from what `Findings.patched` gives."""
    unpatched = np.array(run.baselines())[:, result.baseline_names.index(STARTS[table.method])]
    return np.asarray((run.patched(site).T - unpatched).T)
