"""Resolves, plans and runs a pipeline, and runs it again for an audit or a reproduction."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from eve_plugins.errors import suggest
from eve_plugins.files import strings
from eve_runner.errors import EveError, SpecError
from eve_runner.graph.code import package_of
from eve_runner.graph.divergence import first_divergent_step
from eve_runner.graph.executor import Executor
from eve_runner.graph.step import Step
from eve_runner.graph.trace import Trace
from eve_runner.inputs.pins import Source, locate, pin_bytes
from eve_runner.runs.audit.auditor import Auditor
from eve_runner.runs.audit.findings import AuditReport, Finding, equality
from eve_runner.runs.document import RESERVED_TABLES, ResultTable, require_table_names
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


def files_of(pipeline: Pipeline, spec: PipelineSpec) -> Mapping[str, str]:
    """Gives the spec's paths by field. Under any other key, a path would stay in the protocol."""
    files, fields = pipeline.files(spec), dict(strings(spec_table(spec, {})))
    if not isinstance(files, Mapping):
        raise EveError(f"`files` of {pipeline.name} returned a {type(files).__name__}, not a dict of paths by field")
    for field, path in files.items():
        if not is_plain_file(str(field)) or str(field).partition(".")[0] in ("schema", "run"):
            raise EveError(f"{pipeline.name} cannot take a file from {field}, since Eve gives that name a meaning")
        if field not in fields or fields[field] != path:
            holders = [name for name, value in fields.items() if value == path]
            hint = suggest(str(field), holders) if holders else "give a path just as the spec has it"
            raise EveError(
                f"`files` of {pipeline.name} has the key {field!r}, which is no field of the spec that holds "
                f"{path!r}; {hint}"
            )
    return files


def resolve(pipeline: Pipeline, document: SpecDocument) -> ResolvedPipeline:
    spec, defaults = convert(document.table, pipeline.spec)
    paths = {field: locate(document.folder, path).absolute() for field, path in files_of(pipeline, spec).items()}
    for field, path in paths.items():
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
        _require_tables(resolved.pipeline, store, result)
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


def _require_tables(pipeline: Pipeline, store: Store, result: Link) -> None:
    """Refuses a run that could not be reported. Mending the plugin later would change the code that the run records."""
    tables = pipeline.tables(store, result)
    listed = list(tables) if isinstance(tables, Iterable) else None
    if listed is None or not all(isinstance(it, ResultTable) for it in listed):
        raise EveError(f"`tables` of {pipeline.name} must return a list of ResultTable")
    require_table_names([*RESERVED_TABLES, *(it.name for it in listed)])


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
    if not isinstance(last, Step):
        raise EveError(
            f"`steps` of {resolved.pipeline.name} returned a {type(last).__name__}; "
            "return the last Step, which reaches the others through its inputs"
        )
    keyed: dict[Step, Step] = {}

    def add(step: Step, more: Mapping[str, Link]) -> Step:
        if step not in keyed:
            inputs = {role: add(it, {}) if isinstance(it, Step) else it for role, it in step.inputs.items()}
            package = package_of(step.operation)
            keyed[step] = replace(step, inputs={**inputs, **more}, packages=(*step.packages, package))
        return keyed[step]

    add(last, {PROTOCOL: protocol})
    if repeated := [name for name, count in Counter(it.name for it in keyed).items() if count > 1]:
        raise EveError(f"{resolved.pipeline.name} has more than one step named {repeated[0]!r}")
    return list(keyed.values())
