"""Registers the activation experiment as a kind of run. Each function imports only what it needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from eve_plugins import hookimpl
from eve_runner.runs.kind import DecodedCandidate, Repetition, Resolved, RunKind, json_spec
from eve_runner.runs.outcomes import Comparison, Export, Plan, Printable, Reproduction, Run, Validation

if TYPE_CHECKING:
    from eve_runner.experiment.resolve.resolution import Experiment
    from eve_runner.graph.executor import Executor
    from eve_runner.runs.audit.auditor import Auditor
    from eve_runner.runs.audit.findings import AuditReport
    from eve_runner.runs.document import ReportBody
    from eve_runner.runs.secrets import Privacy, Secrets
    from eve_runner.spec.reading import SpecDocument
    from eve_store import Check, CheckContext, Link, Reader, Store


class ResolvedExperiment(Resolved, frozen=True, kw_only=True):
    experiment: Experiment


def _validate(document: SpecDocument) -> Validation:
    from eve_runner.experiment.spec.validation import read_spec

    spec, defaults = read_spec(document)
    counts = {"inputs": len(spec.inputs), "captures": len(spec.captures), "interventions": len(spec.interventions)}
    counts |= {"pairs": len(spec.patching.fields)} if spec.patching else {}
    return Validation(schema=spec.schema, name=spec.experiment.name, counts=counts, defaults=defaults)


def _resolve(document: SpecDocument, store: Store, recorded: Link | None) -> ResolvedExperiment:
    from eve_runner.experiment.audit.repeating import resolve_recorded
    from eve_runner.experiment.records.recorded import RecordedExperiment
    from eve_runner.experiment.resolve.resolution import resolve

    experiment = (
        resolve_recorded(document, store, RecordedExperiment(store, recorded)) if recorded else resolve(document, store)
    )
    return ResolvedExperiment(
        protocol=experiment.protocol,
        seed=experiment.protocol.seed,
        model=experiment.subject.pinned,
        execution=experiment.spec.execution,
        experiment=experiment,
    )


def _plan(resolved: ResolvedExperiment, executor: Executor) -> Plan:
    from eve_runner.experiment.run.running import plan

    return plan(resolved.experiment, executor)


def _run(resolved: ResolvedExperiment, executor: Executor, resume: bool = False) -> Run:
    """`resume` changes nothing, since an experiment always carries on from the memo."""
    from eve_runner.experiment.export.files import Destination
    from eve_runner.experiment.run.running import compute, save

    experiment, store = resolved.experiment, executor.workspace.store
    destination = Destination.of(experiment.spec.output, experiment.document.folder)
    with store.hold():
        outcome = save(store, compute(experiment, executor))
    if destination:
        executor.progress.say(destination.write(store, store.resolve(str(outcome.ref))).text())
    return outcome


def _inspect(store: Reader, link: Link) -> Printable:
    from eve_runner.experiment.records.recorded import RecordedExperiment
    from eve_runner.experiment.results.inspection import inspect_run

    return inspect_run(RecordedExperiment(store, link))


def _compare(store: Reader, left: Link, right: Link) -> Comparison:
    from eve_runner.experiment.results.comparison import compare_experiments

    return compare_experiments(store, left, right)


def _report(store: Reader, link: Link, other: Link | None) -> ReportBody:
    from eve_runner.experiment.results.report import experiment_report

    return experiment_report(store, link, other)


def _export(store: Store, link: Link, directory: Path, given: Sequence[Path]) -> Export:
    from eve_runner.experiment.export.files import export_run
    from eve_runner.experiment.records.recorded import RecordedExperiment

    return export_run(RecordedExperiment(store, link), directory)


def _check(context: CheckContext, link: Link) -> Iterable[Check]:
    from eve_runner.experiment.verify.checks import check_experiment

    return check_experiment(context, link)


def _audit(auditor: Auditor, link: Link) -> AuditReport:
    from eve_runner.experiment.audit.running import audit_experiment

    return audit_experiment(auditor, link)


def _grade(resolved: ResolvedExperiment, repetition: Repetition) -> Reproduction:
    from eve_runner.experiment.audit.reproduction import grade_experiment

    return grade_experiment(resolved.experiment, repetition)


def _candidates(store: Reader, link: Link) -> list[dict[str, str]]:
    """Gives the recorded `[model.candidate]`, if there is one. Its `ref` is the receipt id of its study."""
    table = json_spec(store, link)["model"]["candidate"]
    return [table] if table else []


def _rests_on(store: Reader, link: Link) -> list[str]:
    return [it["ref"] for it in _candidates(store, link)]


def _withheld(store: Reader, link: Link) -> str | None:
    from eve_runner.experiment.records.declarations import WITHHELD
    from eve_runner.experiment.records.stored import ExperimentReceipt

    return WITHHELD if WITHHELD in store.load(link, ExperimentReceipt).route.notes else None


def _privacy(secrets: Secrets) -> Privacy:
    from eve_runner.experiment.export.privacy import ExperimentPrivacy

    return ExperimentPrivacy(secrets)


def _archived(store: Reader, link: Link) -> Iterable[DecodedCandidate]:
    from eve_runner.study.export.release import decoded_candidate

    return [decoded_candidate(store, it["ref"], it["name"]) for it in _candidates(store, link)]


EXPERIMENT = RunKind(
    name="experiment",
    schemas=("eve.experiment.v1", "ember.experiment.v1"),
    receipt="eve.experiment-receipt.v1",
    options=("resume",),
    validate=_validate,
    resolve=_resolve,
    plan=_plan,
    run=_run,
    inspect=_inspect,
    compare=_compare,
    report=_report,
    export=_export,
    check=_check,
    audit=_audit,
    grade=_grade,
    rests_on=_rests_on,
    withheld=_withheld,
    privacy=_privacy,
    archived=_archived,
)


@hookimpl
def eve_run_kinds() -> list[RunKind]:
    return [EXPERIMENT]
