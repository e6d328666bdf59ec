"""From a document to a resolved study and its executor, for each call that takes a spec."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from eve_runner.graph.dask.client import Workers
from eve_runner.graph.executor import Executor
from eve_runner.graph.progress import Progress
from eve_runner.graph.workspace import Workspace
from eve_runner.runs.audit.auditor import Auditor
from eve_runner.runs.outcomes import Plan, Reproduction, Validation
from eve_runner.spec.reading import SpecDocument
from eve_runner.study.audit.reproduction import reproduce_study
from eve_runner.study.run.plan import plan_study
from eve_runner.study.run.running import Request, StudyRun, run_study
from eve_runner.study.run.trial import Trial, try_study
from eve_runner.study.spec.tables import read_spec
from eve_runner.study.steps.resolution import Study, resolve
from eve_store import Link, Store


def validate(document: SpecDocument) -> Validation:
    spec, defaults = read_spec(document)
    counts = {"bases": len(spec.bases), "checkpoints": spec.checkpoints, "roles": len(spec.roles)}
    return Validation(schema=spec.schema, name=spec.study.name, counts=counts, defaults=defaults)


def plan(document: SpecDocument, store: Store, replication: str) -> Plan:
    study = resolve(document)
    return plan_study(study, _executor(study, store, Progress(shown=False)), replication)


def trial(document: SpecDocument, store: Store, progress: Progress, workers: Workers | None) -> Trial:
    study = resolve(document, with_fresh=False)
    return try_study(study, _executor(study, store, progress, workers))


def run(
    document: SpecDocument, store: Store, progress: Progress, request: Request, workers: Workers | None
) -> StudyRun:
    study = resolve(document)
    return run_study(study, _executor(study, store, progress, workers), request)


def reproduce(auditor: Auditor, link: Link, execution: Mapping[str, Any], workers: Workers | None) -> Reproduction:
    executor_for = partial(
        _executor, store=auditor.store.base, progress=auditor.progress, workers=workers, memoize=False
    )
    return reproduce_study(auditor, link, execution, executor_for)


def _executor(
    study: Study, store: Store, progress: Progress, workers: Workers | None = None, memoize: bool = True
) -> Executor:
    return Executor(Workspace(store, study.pinned), study.protocol.seed, progress, memoize, workers)
