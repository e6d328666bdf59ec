"""From a spec to its protocol: pinning, tokenizing, and refusing what cannot work. Runs no model, writes nothing."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

from msgspec.structs import replace

from eve_plugins import installed
from eve_plugins.sites.site import Location
from eve_runner.errors import EveError, SpecError
from eve_runner.experiment.pairs import align
from eve_runner.experiment.prompts import Subject, expand_inputs, select_in, shards
from eve_runner.experiment.records import EFFECT, LENS, CandidatePin, Pairs, Prompt, Prompts, Protocol, Route, Unfused
from eve_runner.experiment.sites import layers_of, locate_site, placed
from eve_runner.experiment.sources import Sources
from eve_runner.experiment.spec.analyses import Lens, Sweep
from eve_runner.experiment.spec.experiment import Candidate, ExperimentSpec
from eve_runner.experiment.spec.hooks import Bundle, Hook, Intervention
from eve_runner.experiment.spec.selectors import PromptFinal, indices
from eve_runner.experiment.spec.validation import check_input_ids, read_spec
from eve_runner.inputs.pins import Source
from eve_runner.spec.reading import Default, Document
from eve_store import Link, Reader, StoreError, link_to

MAX_SWEEP_POINTS = 10_000
MAX_SWEEP_PASSES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """A resolved spec."""

    document: Document
    spec: ExperimentSpec
    """With every input inline, and the seed that is used."""
    defaults: list[Default]
    subject: Subject
    protocol: Protocol
    prompts: list[Prompts]
    pairs: list[Pairs]
    sources: Sources
    input_files: dict[str, Source]
    envelope: Link | None
    study: str | None
    """The receipt id of the candidate's study, which stays unambiguous when its name no longer is."""
    packages: tuple[str, ...]
    route: Route


def resolve(
    document: Document, store: Reader, subject: Subject | None = None, bundle_rows: Mapping[str, Link] | None = None
) -> Experiment:
    """A session passes the `subject` that it has pinned already, and a reproduction its recorded `bundle_rows`."""
    spec, defaults = read_spec(document)
    inputs, input_files = expand_inputs(spec.inputs, document.folder)
    check_input_ids(spec, {str(entry.id): None for _, entry in inputs})
    spec = replace(spec, inputs=[entry for _, entry in inputs])
    if spec.generation.temperature and not spec.experiment.seed:
        spec = replace(spec, experiment=replace(spec.experiment, seed=1 + secrets.randbits(48)))
    subject = subject or Subject(spec.model, document.folder)
    architecture, dimensions = subject.pinned.architecture, subject.dimensions
    prompts = {str(it.id): subject.prompt(field, it, spec.generation.max_new_tokens) for field, it in inputs}
    captures = [placed(f"captures[{at}]", it, architecture, dimensions) for at, it in enumerate(spec.captures)]
    edits = [placed(f"interventions[{at}]", it, architecture, dimensions) for at, it in enumerate(spec.interventions)]
    for field, hook in spec.hooks.items():
        for prompt in _addressed(hook, prompts):
            prompt.selections[hook.id] = select_in(f"{field}.tokens", hook.tokens, prompt)
    lens = spec.lens and _lens(spec.lens, subject, prompts)
    sweep = spec.sweep and _sweep(spec.sweep, edits, subject, prompts)
    patching, pairs = align(spec.patching, subject, prompts) if spec.patching else (None, [])

    sources = Sources(store, subject, document.folder, bundle_rows or {})
    hooks: list[Hook] = list(captures)
    for at, hook in enumerate(edits):
        field = f"interventions[{at}]"
        variants = [sweep.moved(hook, point) for point in sweep.points()] if sweep and sweep.moves(hook) else [hook]
        edits[at] = sources.resolve(field, hook, variants)
        for variant in variants:
            sources.check(field, variant, captures, _addressed(hook, prompts))
        hooks += variants
    if patching:
        hooks += [
            Hook(id="patching", site=site, tokens=PromptFinal(), layers=patching.layers) for site in patching.sites
        ]

    candidate, envelope, packages = _candidate(spec.model.candidate, store, subject)
    sites = {name: installed().site(name) for name in {hook.site for hook in hooks}}
    sharded = shards(list(prompts.values()))
    bundles = {hook.id: link_to(sources.rows[hook.id]) for hook in edits if isinstance(hook.source, Bundle)}
    protocol = Protocol(
        seed=spec.experiment.seed,
        model=subject.pinned.pin,
        tokenizer=subject.tokenizer_pin,
        candidate=candidate,
        sites={name: site.value.descriptor for name, site in sites.items()},
        generation=spec.generation,
        prompts=[link_to(shard) for shard in sharded],
        captures=captures,
        interventions=edits,
        bundle_rows={id: link.as_private() if id in sources.private else link for id, link in bundles.items()},
        patching=patching,
        pairs=[link_to(group) for group in pairs],
        sweep=sweep,
        lens=lens,
    )
    return Experiment(
        document=document,
        spec=spec,
        defaults=defaults,
        subject=subject,
        protocol=protocol,
        prompts=sharded,
        pairs=pairs,
        sources=sources,
        input_files=input_files,
        envelope=envelope,
        study=store.resolve(spec.model.candidate.ref).id if spec.model.candidate else None,
        packages=tuple(sorted({*packages, *(site.package for site in sites.values())})),
        route=_route(spec, hooks, subject),
    )


def _addressed(hook: Hook | Lens, prompts: Mapping[str, Prompt]) -> list[Prompt]:
    return list(prompts.values()) if hook.inputs == "all" else [prompts[id] for id in hook.inputs]


def _lens(table: Lens, subject: Subject, prompts: Mapping[str, Prompt]) -> Lens:
    for prompt in _addressed(table, prompts):
        prompt.selections[LENS] = select_in("lens.tokens", table.tokens, prompt)
    targets = [subject.token(f"lens.targets[{at}]", token) for at, token in enumerate(table.targets)]
    return replace(table, layers=indices("lens.layers", table.layers, subject.dimensions.layers), targets=targets)


def _sweep(table: Sweep, edits: Sequence[Intervention], subject: Subject, prompts: dict[str, Prompt]) -> Sweep:
    layers = table.layers and indices("sweep.layers", table.layers, subject.dimensions.layers)
    heads = table.heads and indices("sweep.heads", table.heads, subject.dimensions.heads, "head")
    count = prod(len(axis) for axis in (layers, heads, table.positions, table.alphas) if isinstance(axis, list))
    if count > MAX_SWEEP_POINTS or count * len(prompts) > MAX_SWEEP_PASSES:
        limits = f"{MAX_SWEEP_POINTS:,} points, or {MAX_SWEEP_PASSES:,} points times inputs"
        raise SpecError("sweep", f"{count:,} points on {len(prompts):,} input(s) are past the limit of {limits}")
    furthest = max(table.positions or [0])
    for prompt in (prompt for hook in edits if table.moves(hook) for prompt in _addressed(hook, prompts)):
        if furthest >= len(prompt.tokens.ids):
            problem = f"{furthest} is out of range: the input {prompt.id} has {len(prompt.tokens.ids)} tokens"
            raise SpecError("sweep.positions", problem)
    for at, target in enumerate(table.effect.targets if table.effect else ()):
        field, prompt = f"sweep.effect.targets[{at}]", prompts[target.input]
        capture = table.effect and table.effect.capture
        selection = prompt.selections.get(capture) if capture else select_in(field, PromptFinal(), prompt)
        if selection is None or len(selection.positions) != 1:
            raise SpecError("sweep.effect.capture", f"must select exactly one token of the input {prompt.id}")
        prompt.selections[EFFECT] = selection
        prompts[prompt.id] = replace(prompt, contrast=subject.contrast(field, target.target, target.foil))
    return replace(table, layers=layers, heads=heads)


def _candidate(
    table: Candidate | None, store: Reader, subject: Subject
) -> tuple[CandidatePin | None, Link | None, tuple[str, ...]]:
    if table is None:
        return None, None, ()
    from eve_runner.study.candidates import find_candidate

    try:
        found = find_candidate(store, table.ref, table.name)
    except (EveError, StoreError) as error:
        raise SpecError("model.candidate", str(error)) from None
    if not found.model.same_weights(subject.pinned.pin):
        raise SpecError("model.candidate", "the study was made on another model than this one")
    return CandidatePin(found.result.id, found.name), found.envelope, found.packages


def _route(spec: ExperimentSpec, hooks: Sequence[Hook], subject: Subject) -> Route:
    architecture = subject.pinned.architecture
    unfused: dict[str, set[int]] = {}
    if spec.execution.mode == "planned-fused" and architecture.activated:
        for hook in hooks:
            if locate_site(hook.id, hook.site, architecture) == Location("output", architecture.activated):
                unfused.setdefault(f"{hook.id} is at {hook.site}, which the fusion removes", set()).update(
                    layers_of(hook)
                )
    notes = ["The model is a GGUF file, dequantized as it was loaded."] if subject.pinned.gguf else []
    reasons = [Unfused("activation epilogue", sorted(layers), reason) for reason, layers in unfused.items()]
    return Route(spec.execution.mode, reasons, notes)
