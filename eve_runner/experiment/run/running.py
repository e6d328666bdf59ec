"""Planning and running a resolved experiment, and giving its result a receipt and a ref."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from eve_runner.engine.spans import CACHE_ROWS
from eve_runner.experiment.records.declarations import WITHHELD, declaration
from eve_runner.experiment.records.sites import layers_of, positions_of, width_of
from eve_runner.experiment.records.stored import ExperimentReceipt, ExperimentResult
from eve_runner.experiment.resolve.resolution import Experiment
from eve_runner.experiment.resolve.steps import build
from eve_runner.experiment.results import assembly
from eve_runner.experiment.spec.analyses import intervention_sets
from eve_runner.experiment.spec.experiment import CandidateTable, ExperimentSpec
from eve_runner.experiment.spec.hooks import Bundle, Intervention, VectorFile
from eve_runner.experiment.spec.validation import read_spec
from eve_runner.graph.executor import Executor
from eve_runner.graph.trace import Trace
from eve_runner.inputs.pins import Source, locate
from eve_runner.runs.outcomes import LIBRARY_BYTES, Plan, PlannedStep, Run
from eve_runner.runs.provenance import now, put_provenance
from eve_runner.runs.running import as_closed_as, put_run
from eve_store import Link, Store, canonical, link_to


@dataclass(frozen=True)
class Computed:
    """A result that is in the store, but that no ref names yet."""

    experiment: Experiment
    result: Link
    trace: Trace
    started: str


def plan(experiment: Experiment, executor: Executor) -> Plan:
    graph, sizes = build(experiment), experiment.subject.dimensions
    groups, disk = intervention_sets(experiment.protocol.interventions, experiment.protocol.sweep), 0
    for shard, steps in zip(experiment.prompts, graph.shards, strict=False):
        each = sum(
            len(layers_of(it))
            * len(positions_of(it, prompt, 0))
            * width_of(it, sizes)
            * (4 if it.dtype == "f32" else 2)
            for prompt in shard.prompts
            for it in experiment.protocol.captures
            if it.id in prompt.selections and it.storage != "summary-only"
        )
        disk += sum(each * len(sets) for step, sets in zip(steps, groups, strict=True) if executor.cached(step) is None)
    return Plan(
        protocol=link_to(experiment.protocol).id,
        steps=[PlannedStep(step.name, executor.cached(step) is not None) for step in graph.steps],
        disk_bytes=disk,
        memory_bytes=_memory(experiment),
    )


def _memory(experiment: Experiment) -> int:
    sizes, protocol = experiment.subject.dimensions, experiment.protocol
    weights = (
        sizes.layers * experiment.subject.pinned.architecture.block_weights(sizes) + sizes.vocabulary * sizes.width
    )
    if experiment.spec.execution.mode == "reference":
        return LIBRARY_BYTES + 4 * weights
    new, passes = protocol.generation.max_new_tokens, len(protocol.sweep.points()) if protocol.sweep else 1
    tokens = passes * max(sum(len(it.tokens.ids) + new for it in shard.prompts) for shard in experiment.prompts)
    cache = min(tokens, CACHE_ROWS) * sizes.layers * 2 * sizes.kv_heads * sizes.head_width if new else 0
    # The planned routes keep a second copy of each weight for their kernels, and briefly one of the cache.
    return LIBRARY_BYTES + 4 * 2 * (weights + cache)


def compute(experiment: Experiment, executor: Executor) -> Computed:
    """The caller holds the store, so that nothing is collected before `save`."""
    store, protocol, started = executor.workspace.store, experiment.protocol, now()
    with as_closed_as(store, _sources_read(experiment)):
        protocol_link = put_inputs(store, experiment)
        graph = build(experiment)
        executor.expect(graph.steps)
        executor.outputs(graph.leaves)
        with store.transaction() as tx:
            shards = [
                assembly.put_shard(tx, executor.outputs(steps), experiment.subject.encoder) for steps in graph.shards
            ]
            pieces = executor.outputs(graph.patching)
            patching = assembly.put_patching(tx, protocol.patching, pieces) if protocol.patching else None
            sweep = assembly.put_sweep(tx, protocol.sweep, shards) if protocol.sweep else None
            result = tx.put_record(ExperimentResult(protocol_link, shards, patching, sweep))
    return Computed(experiment, result, executor.trace(), started)


def _sources_read(experiment: Experiment) -> list[Path | Link]:
    """Return what the run's objects may be no more readable than: its prompts and vector files, and earlier runs.

    The model is left out, since safetensors saves every file for its owner alone.
    """
    written = read_spec(experiment.document)[0].inputs if experiment.input_files else []
    prompts = [locate(experiment.document.folder, entry.file) for entry in written if entry.file]
    vectors = [path for path, _ in experiment.sources.files.values()]
    earlier = [link_to(experiment.protocol), *experiment.sources.captured, *filter(None, [experiment.envelope])]
    return [*prompts, *vectors, *earlier]


def put_inputs(store: Store, experiment: Experiment) -> Link:
    """All that the steps read. Gives the protocol's link."""
    contrasted = [shard for _, *sides in experiment.sources.contrasts.values() for side in sides for shard in side]
    with store.transaction() as tx:
        for record in (*experiment.prompts, *experiment.pairs, *experiment.sources.rows.values(), *contrasted):
            tx.put_record(record)
        return tx.put_record(experiment.protocol)


def save(store: Store, computed: Computed, name: str | None = None) -> Run:
    experiment, subject = computed.experiment, computed.experiment.subject
    spec = experiment.spec
    spec = replace(spec, experiment=replace(spec.experiment, name=name or spec.experiment.name))
    notes = _privacy_notes(experiment)
    if WITHHELD in notes:  # In the recorded spec too, so that a reproduction is as private.
        spec = replace(spec, output=replace(spec.output, private=True))
    files = {"model.path" if spec.model.path else "model.id": (subject.pinned.path, subject.pinned.source)}
    if spec.model.tokenizer:
        path = subject.tokenizer_path
        files["model.tokenizer"] = path, Source(path.name, None, {path.name: subject.tokenizer_pin})
    files |= experiment.sources.files

    def marked(link: Link) -> Link:
        return link.as_private() if spec.output.private else link

    with store.derived_from(link_to(experiment.protocol), computed.result), store.transaction() as tx:
        provenance = put_provenance(
            tx,
            started=computed.started,
            sources={field: source for field, (_, source) in files.items()} | experiment.input_files,
            defaults=experiment.defaults,
            packages=experiment.packages + subject.pinned.packages,
            spec_text=experiment.document.text,
            paths={field: path.absolute() for field, (path, _) in files.items()},
        )
        receipt = ExperimentReceipt(
            name=spec.experiment.name,
            description=spec.experiment.description,
            protocol=marked(link_to(experiment.protocol)),
            result=marked(computed.result),
            spec=marked(tx.put_bytes(canonical(_portable(spec, experiment)))),
            trace=marked(tx.put_record(computed.trace)),
            provenance=provenance,
            route=replace(experiment.route, notes=[*experiment.route.notes, *notes]),
        )
        return put_run(tx, receipt, computed.trace)


def _privacy_notes(experiment: Experiment) -> list[str]:
    if experiment.spec.output.private:
        return []
    written = read_spec(experiment.document)[0].inputs if experiment.input_files else []
    declared = [f"inputs[{index}].file" for index, entry in enumerate(written) if entry.public]
    undeclared = len(declared) < len(experiment.input_files) or experiment.sources.rest_on_undeclared
    return [*map(declaration, declared), *[WITHHELD] * undeclared]


def _portable(spec: ExperimentSpec, experiment: Experiment) -> ExperimentSpec:
    """With each local path cut to its last part, and each thing that could move pinned."""
    model, source = spec.model, experiment.subject.pinned.source
    model = replace(
        model,
        path=model.path and source.name,
        revision=source.commit,
        files={},  # the protocol pins them all, and a GGUF file may have another name by then
        tokenizer=model.tokenizer and experiment.subject.tokenizer_path.name,
        candidate=model.candidate and CandidateTable(ref=str(experiment.study), name=model.candidate.name),
    )
    edits = [_pinned(*pair) for pair in zip(spec.interventions, experiment.protocol.interventions, strict=True)]
    return replace(spec, model=model, interventions=edits, output=replace(spec.output, directory=None, overwrite=False))


def _pinned(written: Intervention, resolved: Intervention) -> Intervention:
    match written.source, resolved.source:
        case VectorFile() as given, VectorFile() as source:
            return replace(written, source=replace(source, path=Path(given.path).name))
        case Bundle() as given, Bundle() as source:
            return replace(written, source=replace(source, bundle_path=Path(given.bundle_path).name))
    return written
