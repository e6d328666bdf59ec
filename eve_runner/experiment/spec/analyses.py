"""The tables that ask for more than one pass an input: patching, sweeps and the logit lens."""

from collections.abc import Callable
from itertools import product
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace

from eve_runner.experiment.spec.hooks import Bundle, InputIds, Intervention
from eve_runner.experiment.spec.selectors import AbsoluteToken, Indices, PromptFinal, Selector, Text
from eve_runner.spec.plugin_tables import PluginTable, options_of
from eve_runner.spec.tables import Count, Id, Table

Token: TypeAlias = Count | Text
"""A token is an id, or text that is one token."""

POINTS_A_STEP = 32
DEFAULT_METRIC: PluginTable = {"kind": "logit-difference"}


class Intervals(Table, frozen=True, kw_only=True):
    confidence: Annotated[float, Meta(gt=0, lt=1)] = 0.95
    resamples: Annotated[int, Meta(ge=100, le=100_000)] = 10_000
    seed: Count = 0


class Pair(Table, frozen=True, kw_only=True):
    clean: Id
    corrupted: Id | None = None
    target: Token
    foil: Token
    spans: dict[Id, Text | Selector] = {}
    """These named positions are found in the clean prompt. Text stands for all the tokens of its one occurrence."""


class Patching(Intervals, frozen=True, kw_only=True):
    """This table has one pair in place, or several under `pairs`."""

    method: Literal["denoising", "noising", "mean-ablation", "teacher"] = "denoising"
    clean: Id | None = None
    corrupted: Id | None = None
    target: Token | None = None
    foil: Token | None = None
    spans: dict[Id, Text | Selector] = {}
    pairs: list[Pair] = []
    sites: Annotated[list[str], Meta(min_length=1)] = msgspec.field(default_factory=lambda: ["residual-pre-attention"])
    layers: Indices = "all"
    positions: Literal["all"] | Annotated[list[Count | Id], Meta(min_length=1)] = "all"
    heads: Indices = "all"
    metric: PluginTable | UnsetType = UNSET

    @property
    def fields(self) -> dict[str, Pair]:
        """Return the pairs, by their place in the spec. The table's own `spans` hold for every pair."""
        if self.clean is None or self.target is None or self.foil is None:
            listed = enumerate(self.pairs)
            return {f"patching.pairs[{index}]": replace(it, spans=self.spans | it.spans) for index, it in listed}
        pair = Pair(clean=self.clean, corrupted=self.corrupted, target=self.target, foil=self.foil, spans=self.spans)
        return {"patching": pair}


class Target(Table, frozen=True, kw_only=True):
    input: Id
    target: Token
    foil: Token


class Effect(Intervals, frozen=True, kw_only=True):
    targets: Annotated[list[Target], Meta(min_length=1)]
    capture: Id | None = None
    """This names a capture of the logits whose token is read instead of the prompt's last."""
    metric: PluginTable | UnsetType = UNSET


def metric_of(table: Patching | Effect) -> PluginTable:
    return DEFAULT_METRIC if table.metric is UNSET else table.metric


def metric_label(metric: PluginTable) -> str:
    """Name a metric for a reader, as in `logit difference` or `rank (top=5)`. Its plugin need not be installed."""
    options = ", ".join(f"{key}={value!r:.40}" for key, value in sorted(options_of(metric).items()))
    return str(metric["kind"]).replace("-", " ") + (f" ({options})" if options else "")


class SweepPoint(msgspec.Struct, frozen=True):
    """A point is one cell of a sweep's grid. None leaves that part of an intervention as it is written."""

    layer: int | None
    position: int | None
    alpha: float | None
    head: int | None

    @property
    def label(self) -> str:
        return ",".join(f"{name}={value}" for name, value in msgspec.structs.asdict(self).items() if value is not None)


class Sweep(Table, frozen=True, kw_only=True):
    layers: Indices | None = None
    positions: Annotated[list[Count], Meta(min_length=1)] | None = None
    alphas: Annotated[list[float], Meta(min_length=1)] | None = None
    heads: Indices | None = None
    interventions: InputIds = "all"
    move_bundle_sources: bool = False
    effect: Effect | None = None

    def moves(self, intervention: Intervention) -> bool:
        return self.interventions == "all" or intervention.id in self.interventions

    def points(self) -> list[SweepPoint]:
        """List the grid's points, once `layers` and `heads` are lists."""
        axes: list[Any] = [self.layers, self.positions, self.alphas, self.heads]
        return [SweepPoint(*values) for values in product(*(dict.fromkeys(axis or [None]) for axis in axes))]

    def moved(self, hook: Intervention, point: SweepPoint) -> Intervention:
        """Put the intervention at the point's layer, position and head. Only a plugin can set its strength."""
        if not self.moves(hook):
            return hook
        if point.layer is not None:
            hook = replace(hook, layers=[point.layer])
            if self.move_bundle_sources and isinstance(hook.source, Bundle):
                hook = replace(hook, source=replace(hook.source, layer=None))
        if point.position is not None:
            hook = replace(hook, tokens=AbsoluteToken(point.position))
        if point.head is not None:
            hook = replace(hook, heads=[point.head])
        return hook


def variants(hook: Intervention, sweep: Sweep | None) -> list[Intervention]:
    """List the forms that an intervention takes in a run."""
    return [sweep.moved(hook, point) for point in sweep.points()] if sweep and sweep.moves(hook) else [hook]


def intervention_sets(
    interventions: list[Intervention],
    sweep: Sweep | None,
    at_strength: Callable[[Intervention, float], Intervention] = lambda hook, _: hook,
) -> list[list[list[Intervention]]]:
    """Return the sets of interventions that each input runs under, in groups of one step each.

    A sweep starts with an empty set. Without `at_strength`, strengths stay as written and no plugin is needed.
    """
    if sweep is None:
        return [[interventions]]

    def applied(point: SweepPoint, hook: Intervention) -> Intervention:
        moved = sweep.moved(hook, point)
        return at_strength(moved, point.alpha) if point.alpha is not None and sweep.moves(hook) else moved

    sets = [[applied(point, hook) for hook in interventions] for point in sweep.points()]
    return [[[]], *(sets[at : at + POINTS_A_STEP] for at in range(0, len(sets), POINTS_A_STEP))]


class Lens(Table, frozen=True, kw_only=True):
    tokens: Selector = PromptFinal()
    layers: Indices = "all"
    inputs: InputIds = "all"
    top_k: Annotated[int, Meta(ge=1, le=100)] = 5
    targets: list[Token] = []
