"""Registers the quantization study as a kind of run. Each function imports only what it needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eve_plugins import hookimpl
from eve_plugins.errors import suggest
from eve_runner.errors import EveError
from eve_runner.runs.kind import DecodedCandidate, Repetition, Resolved, RunKind, Weights
from eve_runner.runs.outcomes import Comparison, Export, Plan, Printable, Reproduction, Run, Validation
from eve_runner.runs.receipt import load_receipt

if TYPE_CHECKING:
    from eve_runner.graph.dask.client import Workers
    from eve_runner.graph.executor import Executor
    from eve_runner.graph.progress import Progress
    from eve_runner.inputs.pins import FilePin
    from eve_runner.runs.audit.auditor import Auditor
    from eve_runner.runs.audit.findings import AuditReport
    from eve_runner.runs.document import ReportBody
    from eve_runner.runs.secrets import Privacy, Secrets
    from eve_runner.spec.reading import SpecDocument
    from eve_runner.study.run.trial import Trial
    from eve_runner.study.steps.resolution import Study
    from eve_store import Check, CheckContext, Link, Reader, Report, Store

ORIGINAL = "original"


class ResolvedStudy(Resolved, frozen=True, kw_only=True):
    study: Study


def _resolved(study: Study) -> ResolvedStudy:
    protocol, execution = study.protocol, study.spec.execution
    return ResolvedStudy(protocol=protocol, seed=protocol.seed, model=study.pinned, execution=execution, study=study)


def trial(document: SpecDocument, store: Store, progress: Progress, workers: Workers | None) -> Trial:
    from eve_runner.runs.running import executor_for
    from eve_runner.study.run.trial import try_study
    from eve_runner.study.steps.resolution import resolve

    study = resolve(document, with_fresh=False)
    return try_study(study, executor_for(_resolved(study), store, progress, workers))


def _validate(document: SpecDocument) -> Validation:
    from eve_runner.study.spec.tables import read_spec

    spec, defaults = read_spec(document)
    counts = {"bases": len(spec.bases), "checkpoints": spec.checkpoints, "roles": len(spec.roles)}
    return Validation(schema=spec.schema, name=spec.study.name, counts=counts, defaults=defaults)


def _resolve(document: SpecDocument, store: Store, recorded: Link | None) -> ResolvedStudy:
    from eve_runner.study.records.finished import RecordedStudy
    from eve_runner.study.steps.resolution import resolve

    return _resolved(resolve(document, recorded=RecordedStudy(store, recorded).protocol if recorded else None))


def _plan(resolved: ResolvedStudy, executor: Executor, replication: str = ORIGINAL) -> Plan:
    from eve_runner.study.run.plan import plan_study

    return plan_study(resolved.study, executor, replication)


def _run(resolved: ResolvedStudy, executor: Executor, **options: Any) -> Run:
    from eve_runner.study.run.running import Request, run_study
    from eve_runner.study.spec.tables import STAGES

    request = Request(**options)
    if request.until not in STAGES:
        raise EveError(f"there is no stage {request.until!r}; {suggest(str(request.until), STAGES)}")
    return run_study(resolved.study, executor, request)


def _inspect(store: Reader, link: Link, against: str | None = None) -> Printable:
    from eve_runner.study.results.summary import summarize

    return summarize(store, link, against)


def _compare(store: Reader, left: Link, right: Link) -> Comparison:
    from eve_runner.study.results.comparison import compare_studies

    return compare_studies(store, left, right)


def _report(store: Reader, link: Link, other: Link | None, against: str | None = None) -> ReportBody:
    from eve_runner.study.results.report import study_report

    return study_report(store, link, other, against)


def _export(
    store: Store,
    link: Link,
    directory: Path,
    given: Sequence[Path],
    candidate: str | None = None,
    format: str = "dense",
    option: Mapping[str, Any] | None = None,
) -> Export:
    from eve_runner.study.export.files import export_candidate, export_records

    if candidate is not None:
        return export_candidate(store, link, directory, candidate, format, given, option)
    if format != "dense" or option:
        raise EveError(f"the format {format} is for a study's candidate; name one with --candidate")
    return export_records(store, link, directory)


def _spec(store: Reader, link: Link) -> dict[str, Any]:
    from eve_runner.study.records.stored import StoredSpec

    return store.load(load_receipt(store, link).spec, StoredSpec).table


def _check(context: CheckContext, link: Link) -> Iterable[Check]:
    from eve_runner.study.verify.checks import check_study

    return check_study(context, link)


def _audit(auditor: Auditor, link: Link) -> AuditReport:
    from eve_runner.study.audit.running import audit_study

    return audit_study(auditor, link)


def _repeat(resolved: ResolvedStudy, executor: Executor, link: Link) -> Run:
    from eve_runner.study.audit.reproduction import repeat_study

    return repeat_study(resolved.study, executor, link)


def _grade(resolved: ResolvedStudy, repetition: Repetition) -> Reproduction:
    from eve_runner.study.audit.reproduction import grade_study

    return grade_study(resolved.study, repetition)


def _lend(store: Store, link: Link, given: Sequence[Path]) -> None:
    from eve_runner.study.records.finished import RecordedStudy
    from eve_runner.study.records.lending import lend_envelopes

    lend_envelopes(store, [it.envelope for it in RecordedStudy(store, link).catalog.candidates], given)


def _records(store: Reader, link: Link) -> Mapping[str, Link]:
    from eve_runner.study.export.release import records

    return records(store, link)


def _requirements(store: Reader, link: Link) -> Iterable[Check]:
    from eve_runner.study.export.release import requirements

    return requirements(store, link)


def _author_requirements(verified: Report) -> Iterable[Check]:
    from eve_runner.study.export.release import paid_bytes

    return paid_bytes(verified)


def _weight_files(store: Reader, link: Link) -> Iterable[Link]:
    from eve_runner.study.export.release import winners

    return [it.data for it in winners(store, link).values()]


def _check_weights(store: Reader, link: Link, pins: Mapping[str, FilePin], read: Callable[[str], bytes]) -> str:
    from eve_runner.study.export.release import check_weights

    return check_weights(store, link, pins, read)


def _privacy(secrets: Secrets) -> Privacy:
    from eve_runner.study.export.privacy import StudyPrivacy

    return StudyPrivacy(secrets)


def _archived(store: Reader, link: Link) -> Iterable[DecodedCandidate]:
    from eve_runner.study.export.release import decoded_winners

    return decoded_winners(store, link)


STUDY = RunKind(
    name="study",
    schemas=("eve.study.v1",),
    receipt="eve.study-receipt.v1",
    options=("replication", "resume", "until", "freeze_id", "against", "candidate", "format", "option"),
    validate=_validate,
    resolve=_resolve,
    plan=_plan,
    run=_run,
    inspect=_inspect,
    compare=_compare,
    report=_report,
    export=_export,
    spec=_spec,
    check=_check,
    audit=_audit,
    repeat=_repeat,
    grade=_grade,
    lend=_lend,
    records=_records,
    requirements=_requirements,
    author_requirements=_author_requirements,
    weights=Weights(_weight_files, _check_weights),
    privacy=_privacy,
    archived=_archived,
)


@hookimpl
def eve_run_kinds() -> list[RunKind]:
    return [STUDY]
