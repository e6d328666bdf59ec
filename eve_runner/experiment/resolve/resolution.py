"""From a spec to its protocol: pinning, tokenizing, and refusing what cannot work. Runs no model, writes nothing."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from eve_plugins import installed
from eve_runner.errors import EveError, SpecError
from eve_runner.experiment.records.sites import locate_site
from eve_runner.experiment.records.stored import CandidatePin, ExperimentProtocol, Pairs, Prompts, Route
from eve_runner.experiment.resolve.prompts import PinnedSubject, expand_inputs, shards
from eve_runner.experiment.resolve.routes import route_of
from eve_runner.experiment.resolve.sources import Sources
from eve_runner.experiment.resolve.terms import addressed, named_sites, settle
from eve_runner.experiment.spec.analyses import variants
from eve_runner.experiment.spec.collapses import refuse_collapsed_positions
from eve_runner.experiment.spec.experiment import CandidateTable, ExperimentSpec
from eve_runner.experiment.spec.hooks import Bundle
from eve_runner.experiment.spec.plugins import named_plugins
from eve_runner.experiment.spec.validation import check_input_ids, read_spec
from eve_runner.inputs.pins import Source
from eve_runner.spec.plugin_tables import provider_of
from eve_runner.spec.reading import Default, SpecDocument
from eve_store import Link, Reader, StoreError, link_to


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """This holds a resolved spec, and all that running it needs."""

    document: SpecDocument
    spec: ExperimentSpec
    """This spec has every input inline, and the seed that is used."""
    defaults: list[Default]
    subject: PinnedSubject
    protocol: ExperimentProtocol
    prompts: list[Prompts]
    pairs: list[Pairs]
    sources: Sources
    input_files: dict[str, Source]
    envelope: Link | None
    study: str | None
    """This is the receipt id of the candidate's study, which stays unambiguous when its name no longer is."""
    packages: tuple[str, ...]
    route: Route


def resolve(
    document: SpecDocument,
    store: Reader,
    subject: PinnedSubject | None = None,
    bundle_rows: Mapping[str, Link] | None = None,
) -> Experiment:
    """Resolve a spec to its protocol. A session passes the `subject` that it has pinned already.

    A reproduction passes its recorded `bundle_rows`, even if there are none: they mark the spec as one that has run.
    """
    spec, defaults = read_spec(document, recorded=bundle_rows is not None)
    inputs, input_files = expand_inputs(spec.inputs, document.folder)
    check_input_ids(spec, {str(entry.id): None for _, entry in inputs})
    spec = replace(spec, inputs=[entry for _, entry in inputs])
    if spec.generation.temperature and not spec.experiment.seed:
        spec = replace(spec, experiment=replace(spec.experiment, seed=1 + secrets.randbits(48)))
    subject = subject or PinnedSubject(spec.model, document.folder)
    tokenized = [subject.prompt(field, it, spec.generation.max_new_tokens) for field, it in inputs]
    for field, name in named_sites(spec).items():
        locate_site(field, name, subject.pinned.architecture)
    sites = {name: installed().site(name) for name in named_sites(spec).values()}
    descriptors = {name: site.value.descriptor for name, site in sites.items()}
    prompts, captures, edits, lens, sweep, patching, pairs = settle(spec, tokenized, descriptors, subject)
    if sweep and sweep.positions and bundle_rows is None:
        moved = {hook.id for hook in edits if sweep.moves(hook)}
        for prompt in prompts.values():
            refuse_collapsed_positions(
                prompt.id, {id: it.positions for id, it in prompt.selections.items() if id in moved}
            )

    sources = Sources(store, subject, document.folder, bundle_rows or {})
    for at, hook in enumerate(edits):
        field, forms = f"interventions[{at}]", variants(hook, sweep)
        edits[at] = sources.resolve(field, hook, forms)
        for variant in forms:
            sources.check(field, variant, captures, addressed(hook, prompts))

    candidate, envelope, packages = _candidate(spec.model.candidate, store, subject)
    providers = [*sites.values(), *(provider_of(*it) for it in named_plugins(edits, patching, sweep))]
    sharded = shards(list(prompts.values()))
    bundles = {hook.id: link_to(sources.rows[hook.id]) for hook in edits if isinstance(hook.source, Bundle)}
    protocol = ExperimentProtocol(
        seed=spec.experiment.seed,
        model=subject.pinned.pin,
        tokenizer=subject.tokenizer_pin,
        candidate=candidate,
        sites=descriptors,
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
        packages=tuple(sorted({*packages, *(it.package for it in providers)})),
        route=route_of(spec.execution.mode, protocol, subject.pinned.architecture),
    )


def _candidate(
    table: CandidateTable | None, store: Reader, subject: PinnedSubject
) -> tuple[CandidatePin | None, Link | None, tuple[str, ...]]:
    if table is None:
        return None, None, ()
    from eve_runner.study.records.candidates import find_candidate

    try:
        found = find_candidate(store, table.ref, table.name)
    except (EveError, StoreError) as error:
        raise SpecError("model.candidate", str(error)) from None
    if not found.model.same_weights(subject.pinned.pin):
        raise SpecError("model.candidate", "the study was made on another model than this one")
    return CandidatePin(found.result.id, found.name), found.envelope, found.packages
