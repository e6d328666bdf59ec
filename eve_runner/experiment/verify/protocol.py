"""The checks that hold an experiment's protocol and route to its spec, its provenance, its trace and the plugins."""

from functools import cached_property
from math import prod
from typing import Any

import msgspec
from msgspec.structs import replace

from eve_plugins import PluginError, installed
from eve_plugins.registry import Provided
from eve_plugins.sites.site import HookSite
from eve_runner.experiment.records import stored
from eve_runner.experiment.records.declarations import WITHHELD, declaration, prompt_files
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_runner.experiment.records.sites import width_of
from eve_runner.experiment.resolve.routes import route_of
from eve_runner.experiment.resolve.sources import source_layers
from eve_runner.experiment.resolve.terms import named_sites, settle
from eve_runner.experiment.spec.analyses import variants
from eve_runner.experiment.spec.experiment import ExperimentSpec
from eve_runner.experiment.spec.hooks import Bundle, Intervention, VectorFile
from eve_runner.experiment.spec.plugins import named_plugins
from eve_runner.experiment.verify.figures import require_equal
from eve_runner.graph.code import OWN_PACKAGES, package_id
from eve_runner.graph.trace import Trace
from eve_runner.inputs.model import GGUF_NAME
from eve_runner.runs.checks import require
from eve_runner.runs.provenance import Provenance
from eve_runner.spec.plugin_tables import provider_of, resolve_table, with_version
from eve_store import Withheld, link_to


class ProtocolChecks:
    def __init__(self, run: RecordedExperiment) -> None:
        self._run, self._store, self._receipt = run, run.store, run.receipt

    def semantic_hash(self) -> str:
        run, receipt, protocol, spec = self._run, self._receipt, self._run.protocol, self._spec
        require(run.result.protocol.id == receipt.protocol.id, "the result answers another protocol")
        prompts = list(run.prompts())
        agree = {
            "name": spec.experiment.name == receipt.name,
            "description": spec.experiment.description == receipt.description,
            "seed": spec.experiment.seed == protocol.seed,
            "generation": spec.generation == protocol.generation,
            "candidate": (spec.model.candidate is None) == (protocol.candidate is None),
            "sites": set(named_sites(spec).values()) == protocol.sites.keys(),
            "inputs": [it.id for it in spec.inputs] == [it.id for it in prompts],
            # What a chat template makes of a text is known only to the tokenizer.
            "texts": all(
                prompt.message is not None if it.chat else (prompt.tokens.text, prompt.message) == (it.text, None)
                for it, prompt in zip(spec.inputs, prompts, strict=False)
            ),
        }
        require(
            all(agree.values()), f"the recorded spec disagrees on: {', '.join(it for it in agree if not agree[it])}"
        )
        terms = settle(spec, prompts, protocol.sites, _RecordedVocabulary(run, spec))
        recorded = terms._replace(
            **{part: getattr(protocol, part) for part in ("captures", "interventions", "lens", "sweep", "patching")},
            prompts={it.id: it for it in prompts},
            pairs=[self._store.load(link, stored.Pairs) for link in protocol.pairs],
        )
        derived = terms._replace(interventions=list(map(_named_by_content, terms.interventions)))
        require_equal(recorded._asdict(), derived._asdict(), "the recorded spec resolves to another protocol")
        return f"the result {receipt.result.id[:12]} answers the receipt's protocol, which its spec resolves to"

    def pins(self) -> str:
        protocol, sources = self._run.protocol, self._provenance.sources
        files = (sources.get("model.id") or sources["model.path"]).files
        if GGUF_NAME in protocol.model.files and len(files) == 1:
            files = {GGUF_NAME: next(iter(files.values()))}
        require(files == protocol.model.files, "the provenance and the protocol pin other files of the model")
        holder = sources["model.tokenizer"].files if "model.tokenizer" in sources else files
        require(protocol.tokenizer in holder.values(), "the provenance and the protocol pin other tokenizers")
        model = link_to(protocol.model).id
        for step in self._trace.steps:
            # A contrastive mean takes earlier steps' outputs alone, and needs no model.
            is_mean = (
                step.name.startswith("directions/") and step.after and step.after.keys() == step.recipe.inputs.keys()
            )
            require(is_mean or step.recipe.inputs.get("model") == model, f"the step {step.name} ran on another model")
            require(
                ("candidate" in step.recipe.inputs) == (protocol.candidate is not None),
                f"the step {step.name} and the protocol disagree on whether a candidate was installed",
            )
        for at, hook in enumerate(protocol.interventions):
            if isinstance(hook.source, VectorFile):
                pinned = [it.sha256 for it in sources[f"interventions[{at}].source.path"].files.values()]
                require(pinned == [hook.source.sha256], f"the provenance pins another file for {hook.id}")
        return "the protocol, the provenance and the steps name the same model and files"

    def hook_sites(self) -> str:
        run, protocol = self._run, self._run.protocol
        for name, descriptor in protocol.sites.items():
            require_equal(descriptor, self._site(name).descriptor, f"the site {name} is not described as it is")
        widths = {it.id: width_of(it, protocol.model.dimensions) for it in protocol.captures}
        for prompt, output, _ in run.every_answer() if widths else ():
            for it in output.captures:
                require(it.width == widths[it.id], f"{it.id}/{prompt.id} is not as wide as its site")
        return (
            f"{len(protocol.sites)} site(s) are as their plugins describe them, and each capture has its site's width"
        )

    def operations_and_metrics(self) -> str:
        protocol = self._run.protocol
        tables = list(named_plugins(protocol.interventions, protocol.patching, protocol.sweep))
        withheld = None
        for kind, table in tables:
            try:
                self._plugin(kind, table["kind"], with_version(table)["version"])
            except Withheld as error:  # a missing plugin must not hide a fault in the others
                withheld = error
                continue
            resolved, _ = resolve_table(kind, kind, with_version(table))
            require_equal(table, resolved, f"the {kind} {table['kind']} is not recorded with its options")
            for hook in (it for it in protocol.interventions if it.operation is table):
                takes_source = provider_of(kind, table).value.takes_source
                require(takes_source == (hook.source is not None), f"{hook.id} has the wrong kind of source")
        if withheld:
            raise withheld
        return f"{len(tables)} operation(s) and metric(s) have the options and sources that their plugins take"

    def route(self) -> str:
        route, protocol = self._receipt.route, self._run.protocol
        modes = {self._spec.execution.mode, *(it.mode for it in self._trace.model_environments)}
        require(modes == {route.mode}, f"the receipt's mode is {route.mode}, but not that of its spec and every step")
        architecture = self._plugin("architecture", protocol.model.architecture).value
        for name in protocol.sites:
            self._site(name)
        derived = route_of(route.mode, protocol, architecture)
        declared = prompt_files(self._receipt, self._provenance, declared=True)
        privacy = [*map(declaration, declared), *([WITHHELD] if self._receipt.result.private else [])]
        notes = [note for note in route.notes if note not in privacy]
        require_equal(replace(route, notes=notes), derived, "the route does not follow from the protocol")
        return f"the steps ran in the mode {route.mode}, without the fusions that the protocol rules out"

    def source_rows(self) -> str:
        protocol = self._run.protocol
        for hook in (it for it in protocol.interventions if it.id in protocol.bundle_rows):
            rows = self._store.load(protocol.bundle_rows[hook.id], stored.SourceRows)
            layers = sorted({layer for it in variants(hook, protocol.sweep) for layer in source_layers(it)})
            require(
                (rows.layers, rows.shape[0], len(rows.data)) == (layers, len(layers), 4 * prod(rows.shape)),
                f"the recorded rows of {hook.id} have other layers or another shape than it takes",
            )
        return f"the rows from other runs fit their {len(protocol.bundle_rows)} intervention(s)"

    def _site(self, name: str) -> HookSite:
        provided = self._plugin("site", name)
        site: HookSite = provided.value
        version = self._run.protocol.sites[name].version
        if site.descriptor.version != version and not self._ran(provided.package):
            raise Withheld(f"the run had version {version} of the site {name}, not {site.descriptor.version}")
        return site

    def _plugin(self, kind: str, name: str, version: int | None = None) -> Provided[Any]:
        """Eve's own plugins keep their meaning. Anyone else's must be the very code that ran."""
        try:
            provided = installed().find(kind, name, version)
        except PluginError as error:
            raise Withheld(f"it needs the plugin that the run used: {error}") from None
        if provided.package not in OWN_PACKAGES and not self._ran(provided.package):
            raise Withheld(f"{provided.package}, which provides the {kind} {name}, is not the code that ran")
        return provided

    def _ran(self, package: str) -> bool:
        return any(step.recipe.code.get(package) == package_id(package) for step in self._trace.steps)

    @cached_property
    def _spec(self) -> ExperimentSpec:
        return msgspec.json.decode(self._store.read_bytes(self._receipt.spec), type=ExperimentSpec)

    @cached_property
    def _provenance(self) -> Provenance:
        return self._store.load(self._receipt.provenance, Provenance)

    @cached_property
    def _trace(self) -> Trace:
        return self._store.load(self._receipt.trace, Trace)


class _RecordedVocabulary:
    """Stands in for the tokenizer: a token that the spec gives as text has the first id recorded for it."""

    def __init__(self, run: RecordedExperiment, spec: ExperimentSpec) -> None:
        self.dimensions = run.protocol.model.dimensions
        known: list[tuple[int | str, int | str]] = []
        if spec.lens and run.protocol.lens:
            known += zip(spec.lens.targets, run.protocol.lens.targets, strict=False)
        if spec.sweep and spec.sweep.effect:
            contrasts = {it.id: it.contrast or () for it in run.prompts()}
            for it in spec.sweep.effect.targets:
                known += zip((it.target, it.foil), contrasts[it.input], strict=False)
        for pair, aligned in zip(spec.patching.fields.values() if spec.patching else (), run.pairs(), strict=False):
            known += [(pair.target, aligned.target), (pair.foil, aligned.foil)]
        self._ids = dict(reversed(known))

    def token(self, field: str, token: int | str) -> int:
        id = self._ids.get(token) if isinstance(token, str) else token
        require(id in range(self.dimensions.vocabulary), f"the protocol has no token of the model for {field}")
        assert isinstance(id, int)
        return id

    def contrast(self, field: str, target: int | str, foil: int | str) -> tuple[int, int]:
        return self.token(f"{field}.target", target), self.token(f"{field}.foil", foil)


def _named_by_content(hook: Intervention) -> Intervention:
    """A recorded spec keeps the last part of a source's path, where its protocol has the hash."""
    match hook.source:
        case VectorFile() as source:
            return replace(hook, source=replace(source, path=source.sha256))
        case Bundle() as source:
            return replace(hook, source=replace(source, bundle_path=source.semantic_hash))
    return hook
