"""Resolves, plans and runs a pipeline, and runs it again for an audit or a reproduction."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from eve_runner.errors import EveError, SpecError
from eve_runner.graph.divergence import first_divergent_step
from eve_runner.graph.executor import Executor
from eve_runner.graph.step import Step
from eve_runner.graph.trace import Trace
from eve_runner.inputs.pins import Source, locate, pin_bytes
from eve_runner.runs.audit.auditor import Auditor
from eve_runner.runs.audit.findings import AuditReport, Finding, equality
from eve_runner.runs.kind import Repetition, Resolved, json_spec
from eve_runner.runs.outcomes import Plan, PlannedStep, Reproduction, Run
from eve_runner.runs.pipeline.records import (
    PROTOCOL,
    Pipeline,
    PipelineProtocol,
    PipelineSpec,
    protocol_of,
    receipt_type,
    spec_table,
)
from eve_runner.runs.provenance import now, put_provenance
from eve_runner.runs.receipt import load_receipt
from eve_runner.runs.recovery import is_plain_file
from eve_runner.runs.repeating import protocol_differences, recorded_document
from eve_runner.runs.running import as_closed_as, executor_for, put_run
from eve_runner.runs.verdicts import graded, identical, owed_bits
from eve_runner.spec.reading import Default, SpecDocument, convert
from eve_store import Link, Store, canonical, link_to


class ResolvedPipeline(Resolved, frozen=True, kw_only=True):
    protocol: PipelineProtocol
    pipeline: Pipeline
    document: SpecDocument
    spec: PipelineSpec
    defaults: list[Default]
    paths: dict[str, Path]
    contents: dict[str, bytes]
    """Each file is read once, so that what is computed is what was pinned."""


def resolve(pipeline: Pipeline, document: SpecDocument) -> ResolvedPipeline:
    spec, defaults = convert(document.table, pipeline.spec)
    paths = {field: locate(document.folder, path).absolute() for field, path in pipeline.files(spec).items()}
    for field, path in paths.items():
        if not is_plain_file(field):
            raise EveError(f"{pipeline.name} cannot take a file from {field}, since Eve gives that name a meaning")
        if not path.is_file():
            raise SpecError(field, f"{path} is not a file")
    contents = {field: path.read_bytes() for field, path in paths.items()}
    return ResolvedPipeline(
        protocol=protocol_of(spec, {field: pin_bytes(data) for field, data in contents.items()}),
        seed=spec.run.seed,
        pipeline=pipeline,
        document=document,
        spec=spec,
        defaults=defaults,
        paths=paths,
        contents=contents,
    )


def plan(resolved: ResolvedPipeline, executor: Executor) -> Plan:
    """Counts only the files towards disk and memory, since a step declares no size."""
    with TemporaryDirectory() as folder:
        steps = [PlannedStep(it.name, executor.cached(it) is not None) for it in _steps(resolved, Store(Path(folder)))]
    size = sum(map(len, resolved.contents.values()))
    disk = 0 if all(it.cached for it in steps) else size
    return Plan(protocol=link_to(resolved.protocol).id, steps=steps, disk_bytes=disk, memory_bytes=size)


def run(resolved: ResolvedPipeline, executor: Executor) -> Run:
    store, started, pins = executor.workspace.store, now(), resolved.protocol.files
    names = {field: path.name for field, path in resolved.paths.items()}
    with store.hold(), as_closed_as(store, [*resolved.paths.values(), link_to(resolved.protocol)]):
        result, trace = _compute(resolved, executor), executor.trace()
        with store.transaction() as tx:
            provenance = put_provenance(
                tx,
                started=started,
                sources={field: Source(name, None, {name: pins[field]}) for field, name in names.items()},
                defaults=resolved.defaults,
                packages={package for step in trace.steps for package in step.recipe.code},
                spec_text=resolved.document.text,
                paths=resolved.paths,
            )
            receipt = receipt_type(resolved.pipeline.receipt)(
                name=resolved.spec.run.name,
                protocol=link_to(resolved.protocol),
                result=result,
                spec=tx.put_bytes(canonical(spec_table(resolved.spec, names))),
                trace=tx.put_record(trace),
                provenance=provenance,
            )
            return put_run(tx, receipt, trace)


def audit(pipeline: Pipeline, auditor: Auditor, link: Link) -> AuditReport:
    """Computes every step again in the audit's scratch store."""
    store, auditor.sample.whole = auditor.store, True
    receipt = load_receipt(store, link)
    trace = store.load(receipt.trace, Trace)
    resolved = resolve(pipeline, recorded_document(store.base, receipt, json_spec(store, link), auditor.given, {}))
    paths = protocol_differences(store, receipt, resolved.protocol)
    auditor.findings += [Finding("follows from the spec and its inputs", f"protocol.{it}", 1, 0) for it in paths]
    if not paths:
        executor = executor_for(resolved, store, auditor.progress, memoize=False)
        auditor.findings.append(equality("result id", "the run", receipt.result.id, _compute(resolved, executor).id))
        auditor.require_same_bits(trace, executor.trace())
        auditor.covered.append("the protocol and every step, from the spec and the files that it pins")
    return auditor.report(trace)


def grade(repetition: Repetition) -> Reproduction:
    """Passes only the same result id, since Eve knows no tolerance for a plugin's figures."""
    store = repetition.auditor.store.base
    first, second = (load_receipt(store, it) for it in (repetition.recorded, repetition.repeated))
    if first.result.id == second.result.id:
        return identical("exact", repetition.ref)
    traces = store.load(first.trace, Trace), store.load(second.trace, Trace)
    return graded("differs", False, repetition.ref, [], [], first_divergent_step(*traces), owed_bits(*traces))


def _compute(resolved: ResolvedPipeline, executor: Executor) -> Link:
    steps = _steps(resolved, executor.workspace.store)
    executor.expect(steps)
    return executor.output(steps[-1])


def _steps(resolved: ResolvedPipeline, store: Store) -> list[Step]:
    """Stores the inputs, and lists each step after those that it reads, keyed on the package of its operation."""
    with store.transaction() as tx:
        files = {field: tx.put_bytes(data).as_private() for field, data in resolved.contents.items()}
        protocol = tx.put_record(resolved.protocol)
    last = resolved.pipeline.steps(resolved.spec, files)
    keyed: dict[Step, Step] = {}

    def add(step: Step, more: Mapping[str, Link]) -> Step:
        if step not in keyed:
            inputs = {role: add(it, {}) if isinstance(it, Step) else it for role, it in step.inputs.items()}
            package = step.operation.partition(":")[0].partition(".")[0]
            keyed[step] = replace(step, inputs={**inputs, **more}, packages=(*step.packages, package))
        return keyed[step]

    add(last, {PROTOCOL: protocol})
    if repeated := [name for name, count in Counter(it.name for it in keyed).items() if count > 1]:
        raise EveError(f"{resolved.pipeline.name} has more than one step named {repeated[0]!r}")
    return list(keyed.values())
