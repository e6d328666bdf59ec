"""A study's graph. Building it runs no model."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from itertools import groupby
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from eve_plugins import GroupQuantizer, Statistic, installed
from eve_plugins.contracts import STUDENT_STATISTICS
from eve_plugins.registry import Provided
from eve_plugins.unpinned import stamp, watched
from eve_runner.engine.projection import Projection
from eve_runner.engine.spans import spans
from eve_runner.errors import EveError
from eve_runner.graph.libraries import declared_libraries
from eve_runner.graph.step import Step
from eve_runner.hardware.environment import has_bfloat16
from eve_runner.hardware.placement import place
from eve_runner.inputs.model import PinnedModel
from eve_runner.study.records.protocol import BaseTerms, CatalogEntry, RepairTerms, StudyProtocol, WindowTerms
from eve_runner.study.spec.tables import ExecutionTable, Stage
from eve_runner.study.steps import parameters
from eve_store import Link

OPERATIONS = "eve_runner.study.operations"
REPLAY_TOKENS = 512  # in one step of the audit, which holds all their logits twice
SENSITIVITY_TOKENS = 16384  # the most that are taken backward, which costs three forward passes
MAX_STEPS = 50_000  # the trace of more would not fit in a record


def used_families(protocol: StudyProtocol) -> list[Provided[Any]]:
    quantizers = [installed().quantizer(it.method.family) for it in protocol.bases]
    return quantizers + [installed().repair(it.method.family) for it in protocol.repairs if it.bases]


class StudyGraph:
    """Makes a study's steps.

    `windows` holds those that need no step: the ones cut from a text, and a reproduction's sampled ones.
    """

    def __init__(
        self,
        protocol: StudyProtocol,
        pinned: PinnedModel,
        execution: ExecutionTable,
        windows: Mapping[str, Link],
        replication: str,
    ) -> None:
        self.protocol = protocol
        self._execution = execution
        self._placement = place(execution, pinned)
        self._once = parameters.ReplicationParameters(replication=replication)
        self._families: dict[str, tuple[Provided[Any], ...]] = {}
        self.steps: dict[str, Step] = {}
        """Every step made so far, each after its inputs."""
        self.stage_of: dict[str, Stage] = {}
        self.envelopes: dict[str, Step] = {}
        self.checkpoints: dict[str, Step] = {}
        self.statistics: dict[str, Step] = {}

        self.windows = {terms.id: windows.get(terms.id) or self._sample(terms) for terms in protocol.windows}
        self._calibration = self.windows[protocol.calibration.id]
        hashing = parameters.ProjectionParameters(projections=protocol.projections)
        self.weights = self._step("inputs", "weights", "teacher:hash_weights", hashing)
        self.targets = self._step(
            "teacher",
            "targets",
            "teacher:collect_targets",
            parameters.TargetParameters(top=protocol.top),
            {"window": self._calibration},
            cost=protocol.calibration.tokens * self._token_cost(0),
        )
        for base in protocol.bases:
            self._add_base(base)
        for repair in protocol.repairs:
            for id in repair.bases:
                self._add_repair(repair, id)

    def score(self, name: str, prefix: str = "score") -> Step:
        inputs = {"window": self._calibration, "targets": self.targets, "envelope": self.envelopes[name]}
        cost = self.protocol.calibration.tokens * self._student_cost
        families = self._families[name]
        return self._step("selection", f"{prefix}/{name}", "scoring:score", None, inputs, families=families, cost=cost)

    def teacher_score(self) -> Step:
        """Scores the untouched model against the targets, which gives zero where they are its own."""
        inputs = {"window": self._calibration, "targets": self.targets}
        return self._step("selection", "moved/teacher", "scoring:score", None, inputs)

    def decoding(self, name: str, envelopes: Mapping[str, Step | Link]) -> Step:
        families = used_families(self.protocol)
        return self._step("audit", name, "decoding:decode", self._once, envelopes, families, needs_model=False)

    def audits(
        self, targets: Step | Link, envelopes: Mapping[str, Step | Link], selected: Mapping[str, Step | Link]
    ) -> list[Step]:
        """Makes the audit's steps, over other steps or a run's objects. `selected` has the losses to replay."""
        inputs = {"window": self._calibration, "targets": targets}
        for name, losses in selected.items():
            inputs |= {f"envelope/{name}": envelopes[name], f"losses/{name}": losses}
        families = used_families(self.protocol)
        steps = [self.decoding("audit/decode", envelopes)]
        calibration = self.protocol.calibration
        step = partial(self._step, "audit", inputs=inputs, families=families, mode="reference")
        for span in spans(calibration.contexts, max(1, REPLAY_TOKENS // calibration.context)):
            replaying = parameters.ReplayParameters(
                replication=self._once.replication, candidates=list(selected), contexts=(span.start, span.stop)
            )
            cost = 2 * (1 + len(selected)) * (span.stop - span.start) * calibration.context * self._token_cost(0)
            steps.append(step(f"audit/replay/{span.start}", "replay:replay", replaying, cost=cost))
        return steps

    def fresh_teacher(self, terms: WindowTerms) -> Step:
        inputs, cost = {"window": self.windows[terms.id]}, 1.6 * terms.tokens * self._token_cost(0)
        return self._step("evaluate", f"fresh/{terms.id}", "scoring:evaluate_teacher", self._once, inputs, cost=cost)

    def evaluation(self, terms: WindowTerms, name: str) -> Step:
        return self._step(
            "evaluate",
            f"evaluate/{terms.id}/{name}",
            "scoring:evaluate",
            self._once,
            {"window": self.windows[terms.id], "teacher": self.fresh_teacher(terms), "envelope": self.envelopes[name]},
            families=self._families[name],
            cost=terms.tokens * self._student_cost,
        )

    def threads(self, stage: Stage) -> int:
        return self._execution.stage_threads.get(stage, self._execution.threads)

    def _sample(self, terms: WindowTerms) -> Step:
        sampling = parameters.SampleParameters(contexts=terms.contexts, context=terms.context)
        cost = 1.5 * terms.tokens * self._token_cost(0)
        return self._step("inputs", f"sample/{terms.id}", "sampling:sample", sampling, seeded=True, cost=cost)

    def _statistics(self, wanted: Collection[Statistic], part: str, contexts: int) -> dict[str, Step]:
        """Makes the inputs that hold the teacher's statistics that a family wants for a block or a table."""
        calibration, inputs = self.protocol.calibration, {"window": self._calibration}
        extent, found = "train" if contexts == calibration.train_contexts else "all", {}
        if "second_moment" in wanted and part.isdigit():
            found[f"statistics/{part}"] = self._step(
                "teacher",
                f"statistics/{part}/{extent}",
                "statistics:collect",
                parameters.StatisticsParameters(projections=self._parts[part], contexts=contexts),
                inputs,
                cost=4 * contexts * calibration.context * self._block_weights,
            )
        if "sensitivity" in wanted or (wanted and not part.isdigit()):
            chosen = min(contexts, max(1, SENSITIVITY_TOKENS // calibration.context))
            found["sensitivities"] = self.steps.get(f"sensitivities/{extent}") or self._step(
                "teacher",
                f"sensitivities/{extent}",
                "sensitivities:collect",
                parameters.StatisticsParameters(projections=self.protocol.projections, contexts=chosen, among=contexts),
                inputs,
                seeded=True,
                cost=3.5 * chosen * calibration.context * self._student_cost,
            )
        self.statistics |= {step.name: step for step in found.values()}
        return found

    def _add_base(self, base: BaseTerms) -> None:
        provided = installed().quantizer(base.method.family)
        family, wanted = provided.value, base.method.wants("quantizer")
        families = self._families[base.id] = (provided,)
        contexts = self.protocol.calibration.base_contexts
        statistics = {part: self._statistics(wanted, part, contexts) for part in self._parts}
        if isinstance(family, GroupQuantizer) or STUDENT_STATISTICS.intersection(wanted):
            operation, listing, frames = "envelopes:fitted", None, {"fitted": self._fit_in_turn(base, statistics)}
        else:
            operation, listing = (
                "envelopes:bare",
                parameters.ProjectionParameters(projections=self.protocol.projections),
            )
            frames = {
                str(target): self._step(
                    "bases",
                    f"base/{base.id}/{target}",
                    "bases:quantize",
                    parameters.QuantizeParameters(projection=str(target), method=base.method),
                    statistics[target.part],
                    families=families,
                    cost=self._encoding_cost([str(target)]),
                )
                for target in self.protocol.targets
            }
        self.envelopes[base.id] = self._step(
            "bases", f"envelope/{base.id}", operation, listing, frames, families=families
        )

    def _fit_in_turn(self, base: BaseTerms, statistics: Mapping[str, Mapping[str, Step]]) -> Step:
        """Gives the last of a chain of steps, one for each block or table."""
        protocol, method = self.protocol, base.method
        family, options = method.load("quantizer")
        step = partial(self._step, "bases", families=self._families[base.id])
        inputs: dict[str, Step | Link] = {"window": self._calibration}
        budget = None
        if isinstance(family, GroupQuantizer):
            with watched(family, options):
                budget = family.budget(protocol.target_weights, options)
            surveys = {}
            for part, names in self._parts.items():
                surveying = parameters.FamilyParameters(projections=names, method=method)
                surveys[part] = step(f"survey/{base.id}/{part}", "bases:survey", surveying, statistics[part])
            gathering = parameters.FamilyParameters(projections=protocol.projections, method=method)
            inputs["surveys"] = step(f"tables/{base.id}", "bases:gather", gathering, surveys)
        contexts = protocol.calibration.base_contexts
        drifts = bool(STUDENT_STATISTICS.intersection(method.wants("quantizer")))
        following = 7 * drifts * contexts * protocol.calibration.context * self._block_weights
        for part, names in self._parts.items():
            fitting = parameters.BlockFitParameters(
                projections=protocol.projections, method=method, part=part, contexts=contexts, budget=budget
            )
            cost = self._encoding_cost(names) + following
            last = step(f"base/{base.id}/{part}", "bases:fit", fitting, {**inputs, **statistics[part]}, cost=cost)
            inputs["previous"] = last
        return last

    def _add_repair(self, repair: RepairTerms, base: str) -> None:
        calibration, bare = self.protocol.calibration, self.envelopes[base]
        families = (*self._families[base], installed().repair(repair.method.family))
        projections = [str(target) for target in self.protocol.targets if repair.covers(target)]
        automatic = (
            "bfloat16"
            if has_bfloat16() and self._placement.is_tunable and self._execution.mode != "reference"
            else "float32"
        )
        training = parameters.TrainParameters(
            projections=projections,
            method=repair.method,
            contexts=calibration.train_contexts,
            batch_contexts=repair.batch_contexts,
            learning_rate=repair.learning_rate,
            gradients=automatic if self._execution.gradients == "auto" else self._execution.gradients,
        )
        inputs: dict[str, Step | Link] = {"envelope": bare}
        for block in self.protocol.blocks:
            inputs |= self._statistics(repair.method.wants("repair"), str(block), calibration.train_contexts)
        for epoch in range(repair.epochs + 1):
            name = CatalogEntry(base, repair.id, epoch).name
            checkpoint = self.checkpoints[name] = self._step(
                "repairs",
                f"fit/{name}",
                "fitting:train" if epoch else "fitting:initialize",
                training if epoch else parameters.FamilyParameters(projections=projections, method=repair.method),
                inputs,
                families=families,
                seeded=True,
                cost=bool(epoch) * 2 * calibration.train_contexts * calibration.context * self._student_cost,
            )
            self._families[name] = families
            parts = {"envelope": bare, "checkpoint": checkpoint}
            self.envelopes[name] = self._step(
                "repairs", f"envelope/{name}", "envelopes:repaired", None, parts, families=families
            )
            inputs = {**parts, "window": self._calibration, "targets": self.targets}

    def _step(
        self,
        stage: Stage,
        name: str,
        operation: str,
        values: parameters.Parameters | None,
        inputs: Mapping[str, Step | Link] | None = None,
        families: Sequence[Provided[Any]] = (),
        **settings: Any,
    ) -> Step:
        settings = {
            "mode": self._execution.mode,
            "threads": self.threads(stage),
            "placement": self._placement,
            "packages": tuple(sorted({it.package for it in families})),
            "libraries": declared_libraries((), families),
            **settings,
        }
        if isinstance(values, parameters.MethodParameters) and (unpinned := stamp(values.method.options)):
            values = replace(values, unpinned=unpinned)
        step = Step(name, f"{OPERATIONS}.{operation}", values or parameters.Parameters(), inputs or {}, **settings)
        self.steps[name], self.stage_of[name] = step, stage
        if len(self.steps) > MAX_STEPS:
            remedy = "take fewer candidates, blocks, fresh windows or calibration tokens"
            raise EveError(f"the study is over the limit of {MAX_STEPS:,} steps, at {name}; {remedy}")
        return step

    @cached_property
    def _parts(self) -> dict[str, list[str]]:
        """Groups the targets of each block, and each table by itself."""
        return {part: list(map(str, group)) for part, group in groupby(self.protocol.targets, attrgetter("part"))}

    def _encoding_cost(self, projections: list[str]) -> float:
        shapes = (self.protocol.model.dimensions.shape(Projection.parse(name).name) for name in projections)
        return sum(10 * rows * columns**2 for rows, columns in shapes)

    @cached_property
    def _block_weights(self) -> int:
        return self.protocol.block_weights

    @cached_property
    def _student_cost(self) -> float:
        return self._token_cost(self.protocol.blocks[0])

    def _token_cost(self, first_block: int) -> float:
        sizes = self.protocol.model.dimensions
        return 2.0 * ((sizes.layers - first_block) * self._block_weights + sizes.vocabulary * sizes.width)
