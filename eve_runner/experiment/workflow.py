"""What each command does with an experiment. Each call imports only what it needs."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eve_runner.graph.progress import Progress
from eve_runner.spec.reading import Document
from eve_store import Link, Store

if TYPE_CHECKING:
    from eve_runner.auditing.auditor import Auditor
    from eve_runner.cluster.workers import Workers
    from eve_runner.experiment.comparison import ExperimentComparison
    from eve_runner.experiment.inspection import Inspection
    from eve_runner.experiment.resolution import Experiment
    from eve_runner.outcomes import Export, Plan, Reproduction, Run, Validation


def validate(document: Document) -> Validation:
    from eve_runner.experiment.spec.validation import read_spec
    from eve_runner.outcomes import Validation

    spec, defaults = read_spec(document)
    counts = {"inputs": len(spec.inputs), "captures": len(spec.captures), "interventions": len(spec.interventions)}
    counts |= {"pairs": len(spec.patching.fields)} if spec.patching else {}
    return Validation(schema=spec.schema, name=spec.experiment.name, counts=counts, defaults=defaults)


def plan(document: Document, store: Store) -> Plan:
    from eve_runner.experiment import running
    from eve_runner.experiment.resolution import resolve

    return running.plan(resolve(document, store), store)


def run(document: Document, store: Store, progress: Progress, workers: Workers | None = None) -> Run:
    from eve_runner.experiment.exporting import Destination
    from eve_runner.experiment.resolution import resolve

    experiment = resolve(document, store)
    destination = Destination.of(experiment.spec.output, document.folder)
    outcome = _execute(experiment, store, progress, True, workers)
    if destination:
        progress.say(destination.write(store, store.resolve(str(outcome.ref))).text())
    return outcome


def inspect(store: Store, link: Link) -> Inspection:
    from eve_runner.experiment.inspection import inspect_run
    from eve_runner.experiment.recorded import Recorded

    return inspect_run(Recorded(store, link))


def export(store: Store, link: Link, directory: Path) -> Export:
    from eve_runner.experiment.exporting import export_run
    from eve_runner.experiment.recorded import Recorded

    return export_run(Recorded(store, link), directory)


def compare(store: Store, left: Link, right: Link) -> ExperimentComparison:
    from eve_runner.experiment.comparison import compare_experiments

    return compare_experiments(store, left, right)


def reproduce(auditor: Auditor, link: Link, execution: Mapping[str, Any], workers: Workers | None) -> Reproduction:
    from eve_runner.experiment.reproduction import reproduce_run

    store, progress = auditor.store.base, auditor.progress
    return reproduce_run(auditor, link, execution, lambda it: _execute(it, store, progress, False, workers))


def _execute(experiment: Experiment, store: Store, progress: Progress, memoize: bool, workers: Workers | None) -> Run:
    from eve_runner.experiment.running import compute, save
    from eve_runner.graph.executor import Executor
    from eve_runner.graph.workspace import Workspace

    executor = Executor(
        Workspace(store, experiment.subject.pinned), experiment.protocol.seed, progress, memoize, workers
    )
    with store.hold():
        return save(store, compute(experiment, executor))
