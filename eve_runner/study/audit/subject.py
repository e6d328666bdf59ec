"""A finished study as its auditor has it: its records, its model loaded here, and what can be had of the rest."""

from dataclasses import replace
from functools import cached_property

from eve_runner.graph.executor import Executor
from eve_runner.graph.step import Step
from eve_runner.graph.workspace import Workspace
from eve_runner.inputs.model import PinnedModel
from eve_runner.runs.audit.auditor import Auditor
from eve_runner.runs.audit.routes import second_route
from eve_runner.study.audit.equivalence import Standard
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.run.replication import Replication
from eve_runner.study.spec.tables import ExecutionTable
from eve_runner.study.steps.graph import StudyGraph
from eve_store import Link


class AuditedStudy:
    def __init__(self, auditor: Auditor, run: RecordedStudy, pinned: PinnedModel, execution: ExecutionTable) -> None:
        """`run` reads the auditor's store, which holds every window's tokens."""
        self.auditor, self.run, self.protocol, self.store = auditor, run, run.protocol, auditor.store
        self.standard = Standard.of(run.protocol, auditor.tolerances)
        self.route, self.second_route = execution, second_route(execution, run.execution)
        self.workspace = Workspace(self.store, pinned)
        self.executor = Executor(self.workspace, run.protocol.seed, auditor.progress, memoize=False)
        self._refitter = Executor(self.workspace, run.protocol.seed, auditor.progress, memoize=False)
        self._known: dict[str, Link] = {}

    @cached_property
    def graph(self) -> StudyGraph:
        receipt = self.run.receipt
        ref = Replication(self.store, receipt.name, receipt.replication).ref
        return StudyGraph(self.protocol, self.workspace.pinned, self.route, self.run.result.windows, ref)

    @property
    def is_single_precision(self) -> bool:
        return all(it.dtype == "float32" and not it.tf32 for it in (self.route, self.run.execution))

    def held_envelopes(self) -> dict[str, Link]:
        """Gives the envelopes whose bytes are here, by candidate."""
        candidates = self.run.catalog.candidates
        return {it.name: it.envelope for it in candidates if self.store.has_all(it.envelope)}

    def take_as_recorded(self, outputs: dict[str, Link]) -> None:
        """Lets these outputs, where they are here, stand in for their steps when a later step is computed again."""
        self._known |= {name: link for name, link in outputs.items() if self.store.has_all(link)}

    def is_recorded(self, step: Step) -> bool:
        return step.name in self._known

    def recompute(self, step: Step, **inputs: Link) -> Link:
        """Computes a step from its recorded inputs, or these. Inputs that are withheld or gone are computed first."""
        step = replace(step, inputs={**step.inputs, **inputs})
        anchored: dict[str, Step] = {}
        pending = [step]
        while pending:  # without recursion, since a chain of epochs or blocks can be long
            earlier = {role: it for role, it in pending[-1].inputs.items() if isinstance(it, Step)}
            if waiting := [it for it in earlier.values() if it.name not in self._known and it.name not in anchored]:
                pending += waiting
                continue
            ready = pending.pop()
            given = {role: self._known.get(it.name) or anchored[it.name] for role, it in earlier.items()}
            anchored[ready.name] = replace(ready, inputs={**ready.inputs, **given})
        self.executor.expect(anchored.values())
        return self.executor.output(anchored[step.name])

    def refit(self, name: str) -> Link:
        """Fits a candidate again, and gives an envelope with nothing of the run's own fits in it."""
        return self._refitter.output(self.graph.envelopes[name])
