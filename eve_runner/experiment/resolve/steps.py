"""The steps of an experiment: one for each shard of inputs, group of sweep points and group of pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from eve_runner.experiment.records.sites import listed
from eve_runner.experiment.records.stored import Pairs, Prompts, shard_step
from eve_runner.experiment.resolve.resolution import Experiment
from eve_runner.experiment.spec.analyses import DEFAULT_METRIC, Lens, Patching, intervention_sets, metric_of
from eve_runner.experiment.spec.experiment import Generation
from eve_runner.experiment.spec.hooks import Capture, Contrastive, InlineVector, Intervention
from eve_runner.experiment.spec.plugins import at_strength
from eve_runner.graph.step import Step
from eve_runner.hardware.placement import place
from eve_runner.spec.plugin_tables import PluginTable
from eve_store import Link, link_to

OPERATIONS = "eve_runner.experiment.operations"


class PassParameters(msgspec.Struct, frozen=True, kw_only=True):
    """This says what to do with each prompt of a shard, once for each set of interventions."""

    captures: list[Capture]
    interventions: list[list[Intervention]]
    generation: Generation = Generation()
    lens: Lens | None = None
    sampling_seed: int = 0
    metric: PluginTable = msgspec.field(default_factory=DEFAULT_METRIC.copy)
    """It measures the prompts that a sweep's effect lists."""


@dataclass(frozen=True)
class Graph:
    shards: list[list[Step]]
    """Each shard has its own run or its baseline, then its groups of sweep points."""
    patching: list[Step]

    @property
    def leaves(self) -> list[Step]:
        return [*(step for steps in self.shards for step in steps), *self.patching]

    @property
    def steps(self) -> list[Step]:
        """List every step, each after its inputs."""
        ordered: dict[str, Step] = {}

        def visit(step: Step) -> None:
            for earlier in step.inputs.values():
                if isinstance(earlier, Step) and earlier.name not in ordered:
                    visit(earlier)
            ordered[step.name] = step

        for leaf in self.leaves:
            visit(leaf)
        return list(ordered.values())


def build(experiment: Experiment) -> Graph:
    protocol, maker = experiment.protocol, _Maker(experiment)
    rows: dict[str, Step | Link] = {id: link_to(record) for id, record in experiment.sources.rows.items()}
    rows |= {id: maker.direction(id, *contrast) for id, contrast in experiment.sources.contrasts.items()}
    effect = protocol.sweep.effect if protocol.sweep else None
    groups = [
        PassParameters(
            captures=[replace(it, inputs="all") for it in protocol.captures],
            interventions=sets,
            generation=protocol.generation,
            lens=protocol.lens and replace(protocol.lens, inputs="all"),
            sampling_seed=protocol.seed if protocol.generation.temperature else 0,
            metric=metric_of(effect) if effect else DEFAULT_METRIC,
        )
        for sets in intervention_sets(list(map(_slim, protocol.interventions)), protocol.sweep, at_strength)
    ]
    shards = []
    for number, (shard, link) in enumerate(zip(experiment.prompts, protocol.prompts, strict=True)):
        shards.append([maker.passes(shard_step(number, at), it, shard, link, rows) for at, it in enumerate(groups)])
    patching = maker.patching(protocol.patching) if protocol.patching else []
    return Graph(shards if protocol.runs_inputs else [], patching)


def _slim(hook: Intervention) -> Intervention:
    """Drop the long lists, which the trace would repeat for every step. A step has them as prompts and rows."""
    source = hook.source
    if isinstance(source, InlineVector):
        source = InlineVector(source.values[:1])
    elif isinstance(source, Contrastive):
        source = Contrastive(source.positive[:1], source.negative[:1])
    return replace(hook, inputs="all", source=source)


class _Maker:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._placement = place(experiment.spec.execution, experiment.subject.pinned)
        sizes = experiment.subject.dimensions
        self._row_cost = 2.0 * sizes.layers * experiment.subject.pinned.architecture.block_weights(sizes)

    def passes(
        self, name: str, passes: PassParameters, shard: Prompts, link: Link, rows: Mapping[str, Step | Link]
    ) -> Step:
        inputs = {f"source/{hook.id}": rows[hook.id] for hook in passes.interventions[0] if hook.id in rows}
        tokens = sum(len(prompt.tokens.ids) + passes.generation.max_new_tokens for prompt in shard.prompts)
        return self._step(name, "passes:run", passes, {"prompts": link, **inputs}, tokens * len(passes.interventions))

    def direction(self, id: str, capture: Capture, positive: Sequence[Prompts], negative: Sequence[Prompts]) -> Step:
        passes = PassParameters(captures=[capture], interventions=[[]])
        inputs = {
            f"{side}/{number}": self.passes(f"directions/{id}/{side}/{number}", passes, shard, link_to(shard), {})
            for side, shards in (("positive", positive), ("negative", negative))
            for number, shard in enumerate(shards)
        }
        threads = self._experiment.spec.execution.threads
        return Step(
            f"directions/{id}", f"{OPERATIONS}.directions:contrast", inputs=inputs, needs_model=False, threads=threads
        )

    def patching(self, table: Patching) -> list[Step]:
        experiment = self._experiment
        # Intervals are drawn from the steps' outputs, so other settings for them recompute nothing.
        axes = Patching(
            method=table.method, sites=table.sites, layers=table.layers, heads=table.heads, metric=table.metric
        )
        means: dict[str, Step | Link] = {}
        if table.method == "mean-ablation":
            groups = {f"pairs/{number}": link for number, link in enumerate(experiment.protocol.pairs)}
            means["means"] = self._step(
                "patching/means", "patching:average", axes, groups, sum(map(_tokens, experiment.pairs))
            )
        sites = sum(len(listed(table.heads)) if experiment.protocol.sites[it].per_head else 1 for it in table.sites)
        points = sites * len(listed(table.layers)) * len(table.positions)
        return [
            self._step(
                f"patching/{number}", "patching:patch", axes, {"pairs": link, **means}, _tokens(group) * points / 4
            )
            for number, (group, link) in enumerate(zip(experiment.pairs, experiment.protocol.pairs, strict=True))
        ]

    def _step(
        self, name: str, operation: str, parameters: msgspec.Struct, inputs: Mapping[str, Step | Link], rows: float
    ) -> Step:
        experiment = self._experiment
        return Step(
            name=name,
            operation=f"{OPERATIONS}.{operation}",
            parameters=parameters,
            inputs={**inputs, **({"candidate": experiment.envelope} if experiment.envelope else {})},
            mode=experiment.spec.execution.mode,
            threads=experiment.spec.execution.threads,
            placement=self._placement,
            packages=experiment.packages,
            cost=rows * self._row_cost,
        )


def _tokens(group: Pairs) -> int:
    return sum(len(pair.clean_tokens) for pair in group.pairs)
