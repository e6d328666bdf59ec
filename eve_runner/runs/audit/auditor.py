"""One audit in progress: where it computes, and what it has found and covered so far."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from eve_runner.graph.code import code_ids, scope_of
from eve_runner.graph.progress import Progress
from eve_runner.graph.step import Job
from eve_runner.graph.trace import Trace
from eve_runner.graph.workspace import Workspace
from eve_runner.hardware.environment import numeric_settings, thread_count
from eve_runner.hardware.placement import place
from eve_runner.runs.audit.findings import AuditReport, Finding, equality
from eve_runner.runs.audit.sample import AuditSample
from eve_runner.runs.audit.scratch import Scratch
from eve_runner.spec.tables import Hardware
from eve_store import Link

R = TypeVar("R")


@dataclass
class Auditor:
    store: Scratch
    given: list[Path]
    """Where the reader says that inputs, plugins and envelopes may be."""
    sample: AuditSample
    tolerances: Mapping[str, Any]
    """Those that the reader has set."""
    progress: Progress
    findings: list[Finding] = field(default_factory=list)
    covered: list[str] = field(default_factory=list)
    not_excluded: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)

    def require_same_bits(self, recorded: Trace, repeated: Trace) -> None:
        """A step's key covers its inputs, its code and its numeric environment, so one key has one output."""
        outputs = {step.key: step.output for step in recorded.steps}
        for step in repeated.steps:
            if step.key in outputs:
                self.findings.append(equality("same key, same bits", step.name, outputs[step.key], step.output))

    def report(self, recorded: Trace) -> AuditReport:
        notes = ["a fault in the code that measures: the audit runs Eve's engine and the run's plugins too"]
        if changed := _changed_code(recorded):
            notes.append(f"that a gap comes from other code: {', '.join(changed)} here is not what ran")
        if carried := sum(step.is_carried for step in recorded.steps):
            notes.append(f"that a gap comes from the run's move: {carried:,} steps ran on other code or hardware")
        return AuditReport(
            passed=self.passed,
            findings=self.findings,
            whole=self.sample.whole,
            seed=self.sample.seed,
            covered=self.covered,
            not_excluded=[*self.not_excluded, *notes],
        )


def _changed_code(recorded: Trace) -> list[str]:
    """Names the packages whose computing code here is not what the steps were keyed on."""
    changed = set[str]()
    for recipe in (step.recipe for step in recorded.steps if not step.is_carried):
        here = code_ids(scope_of(recipe.operation), recipe.code)
        changed |= {name for name, id in here.items() if recipe.code.get(name) != id}
    return sorted(changed)


@contextmanager
def job_on(workspace: Workspace, route: Hardware, inputs: Mapping[str, Link]) -> Iterator[Job]:
    """Opens a job for work that is no step of the run. What it stores can be read once the block has ended."""
    placement = place(route, workspace.pinned)
    with numeric_settings(thread_count(route.threads), placement), workspace.store.transaction() as tx:
        yield Job(workspace, tx, inputs, route.mode, placement, None, lambda share: None)


def compute(
    workspace: Workspace, route: Hardware, operation: Callable[[Job, Any], R], parameters: object, /, **inputs: Link
) -> R:
    """Runs a step's operation on inputs of the audit's choosing."""
    with job_on(workspace, route, inputs) as job:
        return operation(job, parameters)
