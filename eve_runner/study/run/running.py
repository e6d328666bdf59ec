"""Taking a study through its eight stages, each under its journal, to a receipt."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path

import msgspec

from eve_plugins.files import substitute
from eve_runner import terminal
from eve_runner.errors import AuditFailed, Refused
from eve_runner.graph.code import code_ids
from eve_runner.graph.executor import Executor
from eve_runner.graph.libraries import declared_libraries
from eve_runner.graph.trace import Trace
from eve_runner.hardware import environment
from eve_runner.hardware.placement import place
from eve_runner.inputs.pins import FilePin, Source, locate
from eve_runner.runs.outcomes import Run
from eve_runner.runs.provenance import now, put_provenance
from eve_runner.runs.running import as_closed_as
from eve_runner.spec.reading import set_field
from eve_runner.study.records.exposure import seen_by
from eve_runner.study.records.stored import Audit, Catalog, Commitment, Exposure, StoredSpec, StudyReceipt, StudyResult
from eve_runner.study.results.summary import StudySummary, summarize
from eve_runner.study.run import moving, stages
from eve_runner.study.run.replication import Replication
from eve_runner.study.spec.tables import STAGES, Stage, written
from eve_runner.study.steps.graph import StudyGraph, used_families
from eve_runner.study.steps.resolution import Study
from eve_store import Link, Record, Transaction, link_to


class Request(msgspec.Struct, frozen=True, kw_only=True):
    replication: str = "original"
    resume: bool = False
    until: Stage = "evaluate"
    freeze_id: str | None = None
    reproduces: Link | None = None
    windows: dict[str, Link] = {}
    """Sampled text that is not to be drawn again."""


class StudyRun(Run, frozen=True, kw_only=True):
    stage: Stage
    """The last one finished."""
    freeze: str | None
    summary: StudySummary | None

    def text(self) -> str:
        steps = f"{self.computed} computed, {self.reused} reused"
        if self.summary is None:
            return terminal.fields(stopped_after=self.stage, protocol=self.protocol, freeze=self.freeze, steps=steps)
        return self.summary.text(ref=self.ref, steps=steps)


def run_study(study: Study, executor: Executor, request: Request) -> StudyRun:
    store, protocol, started = executor.workspace.store, study.protocol, now()
    replication = Replication(store, study.spec.study.name, request.replication, study.document.path)
    execution = study.spec.execution
    libraries = declared_libraries(study.packages, used_families(protocol))
    commitment = Commitment(
        protocol=link_to(protocol),
        execution=execution,
        code=code_ids(stages.COMMITTED, study.packages),
        environment=msgspec.to_builtins(
            environment.describe(execution.mode, execution.threads, place(execution, study.pinned), libraries)
        ),
    )
    if finished := replication.admit(protocol, commitment, request.resume):
        receipt = store.load(finished, StudyReceipt)
        _insist(request, receipt.freeze)
        return _finished(executor, replication, finished, reused=len(store.load(receipt.trace, Trace).steps))

    with store.hold(), as_closed_as(store, sources_read(study)):
        executor.keep_until(replication.ref)
        windows = stages.store_windows(store, study) | request.windows
        if frozen := replication.frozen_threads():
            execution = msgspec.structs.replace(execution, stage_threads={it: frozen[it] for it in STAGES})
        graph, carried = StudyGraph(protocol, study.pinned, execution, windows, replication.ref), replication.carried
        moving.carry_over(graph, executor, carried)
        foreseen = stages.foreseen(graph, executor, evaluated=True)
        executor.expect(step for step in foreseen if graph.stage_of[step.name] not in carried)
        if replication.is_moving:
            executor.progress.say("the code or the processor has changed; checking what the finished stages recorded")
            replication.check_move(moving.measure_again(graph, executor, carried))
        work = stages.Stages(study, graph, executor)
        inputs = work.inputs()
        with store.transaction() as tx:
            tx.put_record(protocol)
        catalog: Callable[[], Catalog] = cache(work.selection)
        evidence: dict[Stage, Link] = {}

        def expose() -> Exposure:
            return Exposure(
                freeze=evidence["freeze"], inputs=evidence["inputs"], seen_by=seen_by(store, protocol, inputs)
            )

        works: Mapping[Stage, Callable[[], Record]] = {
            "inputs": lambda: inputs,
            "teacher": work.teacher,
            "bases": work.bases,
            "repairs": work.repairs,
            "selection": catalog,
            "audit": lambda: stages.audit(protocol, catalog(), executor, stages.audit_steps(graph, catalog())),
            "freeze": lambda: work.freeze(inputs, catalog()),
            "evaluate": lambda: work.evaluate(catalog()),
        }
        for stage in STAGES[: STAGES.index(request.until) + 1]:
            # The others follow from the outputs that were carried over. These two would have to be computed again.
            task = None if stage in carried and stage in ("teacher", "audit") else works[stage]
            evidence[stage] = replication.stage(stage, expose if stage == "evaluate" else None, task, request.resume)
            if stage == "audit":
                require_passed(store.load(evidence[stage], Audit))
            if stage == "freeze":
                executor.progress.say(f"freeze id {evidence[stage].id}")
                _insist(request, evidence[stage])
        if "evaluate" not in evidence:
            return _stopped(executor, commitment.protocol, evidence)

        result = StudyResult(
            protocol=commitment.protocol,
            windows=inputs.windows,
            teacher=evidence["teacher"],
            catalog=evidence["selection"],
            audit=evidence["audit"],
            evaluation=evidence["evaluate"],
        )
        attempts = replication.earlier_attempts()
        with store.transaction() as tx:
            assert replication.last is not None
            receipt = StudyReceipt(
                name=replication.study,
                protocol=commitment.protocol,
                result=tx.put_record(result),
                spec=tx.put_record(_portable_spec(study)),
                trace=tx.put_record(executor.trace()),
                provenance=_put_provenance(tx, study, started, moving.earlier_code(store, carried)),
                replication=replication.name,
                label="reproduction" if request.reproduces else "retry" if attempts else "original",
                freeze=evidence["freeze"],
                journal=replication.last,
                attempts=attempts,
                reproduces=request.reproduces.id if request.reproduces else None,
            )
            link = tx.put_record(receipt)
            tx.create_ref(replication.ref, link)
    return _finished(executor, replication, link)


def require_passed(audit: Audit) -> None:
    faults = [
        f"{it.subject}: {it.check}: off by {it.measured:.3g}, where {it.allowed:.3g} is allowed"
        for it in audit.findings
        if not it.passed
    ]
    if faults:
        raise AuditFailed(f"the audit failed, so nothing was frozen or evaluated: {'; '.join(faults[:8])}")


def _insist(request: Request, freeze: Link) -> None:
    if request.freeze_id not in (None, freeze.id):
        raise Refused(
            f"the freeze id is {freeze.id}, not the announced {request.freeze_id}; this run evaluated nothing"
        )


def _stopped(executor: Executor, protocol: Link, evidence: Mapping[Stage, Link]) -> StudyRun:
    freeze = evidence["freeze"].id if "freeze" in evidence else None
    stopped = partial(StudyRun, ref=None, result=None, receipt=None, summary=None)
    return stopped(protocol=protocol.id, stage=list(evidence)[-1], freeze=freeze, **stages.step_counts(executor))


def _finished(executor: Executor, replication: Replication, receipt: Link, reused: int = 0) -> StudyRun:
    summary = summarize(replication.store, receipt)
    return StudyRun(
        ref=replication.ref,
        protocol=summary.protocol,
        result=summary.result,
        receipt=receipt.id,
        stage="evaluate",
        freeze=summary.freeze,
        summary=summary,
        **stages.step_counts(executor, reused),
    )


def sources_read(study: Study) -> list[Path | Link]:
    """Return what the run's objects may be no more readable than: its corpora, its option files, and an earlier run.

    The model is left out, since safetensors saves every file for its owner alone.
    """
    corpora = [path for field, path in _local_paths(study).items() if field != "model.path"]
    return [*corpora, *(file.path for file in study.files.values()), link_to(study.protocol)]


def _local_paths(study: Study) -> dict[str, Path]:
    """Gives each local path by the field that names it. A dataset on the Hub has none."""
    spec, folder = study.spec, study.document.folder
    paths = {"model.path": spec.model.path}
    for field, table in spec.windows.items():
        is_local = table.dataset is not None and locate(folder, table.dataset).is_dir()
        paths |= {f"{field}.path": table.path, f"{field}.dataset": table.dataset if is_local else None}
    return {field: locate(folder, path).absolute() for field, path in paths.items() if path is not None}


def _portable_spec(study: Study) -> StoredSpec:
    table = written(study.spec)
    for field, path in _local_paths(study).items():
        set_field(table, field, path.resolve().name if path.is_dir() else path.name)
    return StoredSpec(substitute(table, {field: file.path.name for field, file in study.files.items()}))


def _put_provenance(tx: Transaction, study: Study, started: str, earlier_code: Mapping[str, Link]) -> Link:
    spec = study.spec
    sources = {"model.path" if spec.model.path else "model.id": study.pinned.source}
    for id, cut in study.cuts.items():
        field = study.fields[id]
        sources[f"{field}.path" if spec.windows[field].path else f"{field}.dataset"] = cut.source
    for field, file in study.files.items():
        sources[field] = Source(file.path.name, None, {file.path.name: FilePin(file.pin.size, file.pin.sha256)})
    return put_provenance(
        tx,
        started=started,
        sources=sources,
        defaults=study.defaults,
        packages=study.packages,
        spec_text=study.document.text,
        paths=_local_paths(study) | {field: file.path for field, file in study.files.items()},
        earlier_code=earlier_code,
    )
