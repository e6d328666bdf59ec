"""What each command does with an experiment. Each call imports only what it needs."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eve_runner.graph.progress import Progress
from eve_runner.spec.reading import SpecDocument
from eve_store import Link, Store

if TYPE_CHECKING:
    from eve_runner.experiment.resolve.resolution import Experiment
    from eve_runner.experiment.results.comparison import ExperimentComparison
    from eve_runner.experiment.results.inspection import Inspection
    from eve_runner.graph.dask.client import Workers
    from eve_runner.runs.audit.auditor import Auditor
    from eve_runner.runs.outcomes import Export, Plan, Reproduction, Run, Validation


def validate(document: SpecDocument) -> Validation:
    from eve_runner.experiment.spec.validation import read_spec
    from eve_runner.runs.outcomes import Validation

    spec, defaults = read_spec(document)
    counts = {"inputs": len(spec.inputs), "captures": len(spec.captures), "interventions": len(spec.interventions)}
    counts |= {"pairs": len(spec.patching.fields)} if spec.patching else {}
    return Validation(schema=spec.schema, name=spec.experiment.name, counts=counts, defaults=defaults)


def plan(document: SpecDocument, store: Store) -> Plan:
    from eve_runner.experiment.resolve.resolution import resolve
    from eve_runner.experiment.run import running

    return running.plan(resolve(document, store), store)


def run(document: SpecDocument, store: Store, progress: Progress, workers: Workers | None = None) -> Run:
    from eve_runner.experiment.export.files import Destination
    from eve_runner.experiment.resolve.resolution import resolve

    experiment = resolve(document, store)
    destination = Destination.of(experiment.spec.output, document.folder)
    outcome = _execute(experiment, store, progress, True, workers)
    if destination:
        progress.say(destination.write(store, store.resolve(str(outcome.ref))).text())
    return outcome


def inspect(store: Store, link: Link) -> Inspection:
    from eve_runner.experiment.records.recorded import RecordedExperiment
    from eve_runner.experiment.results.inspection import inspect_run

    return inspect_run(RecordedExperiment(store, link))


def export(store: Store, link: Link, directory: Path) -> Export:
    from eve_runner.experiment.export.files import export_run
    from eve_runner.experiment.records.recorded import RecordedExperiment

    return export_run(RecordedExperiment(store, link), directory)


def compare(store: Store, left: Link, right: Link) -> ExperimentComparison:
    from eve_runner.experiment.results.comparison import compare_experiments

    return compare_experiments(store, left, right)


def reproduce(auditor: Auditor, link: Link, execution: Mapping[str, Any], workers: Workers | None) -> Reproduction:
    from eve_runner.experiment.audit.reproduction import reproduce_run

    store, progress = auditor.store.base, auditor.progress
    return reproduce_run(auditor, link, execution, lambda it: _execute(it, store, progress, False, workers))


def _execute(experiment: Experiment, store: Store, progress: Progress, memoize: bool, workers: Workers | None) -> Run:
    from eve_runner.experiment.run.running import compute, save
    from eve_runner.graph.executor import Executor
    from eve_runner.graph.workspace import Workspace

    executor = Executor(
        Workspace(store, experiment.subject.pinned), experiment.protocol.seed, progress, memoize, workers
    )
    with store.hold():
        return save(store, compute(experiment, executor))
