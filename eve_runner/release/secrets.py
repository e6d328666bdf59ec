"""Taking stock of what must stay private behind a publication: objects, input files, paths and host names."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec

from eve_runner.experiment.records.declarations import REMEDY, WITHHELD, prompt_files
from eve_runner.experiment.records.stored import ExperimentProtocol, ExperimentReceipt, SourceRows
from eve_runner.experiment.spec.hooks import Bundle, VectorFile
from eve_runner.graph.trace import Trace
from eve_runner.inputs.pins import Source
from eve_runner.runs.provenance import Host, Provenance
from eve_runner.runs.recovery import OPTION_FIELDS
from eve_store import Link, Publication, Seen, Store, StoreError, Visit, decode, kind_of, links_in, walk

WEIGHTS, TOKENS, CORPUS, PAYLOAD = "model weights", "corpus tokens", "corpus text", "a wire payload"
CAPTURE = "the activations of a private capture"
VECTOR = "the values of a vector file, which is withheld; make the capture private, or the vector inline"
PROMPTS = f"prompts from a file that were not declared public; {REMEDY}"
# By kind of record, what the bytes that it links to are. Only sampled tokens and captures may be public.
HOLDS = {
    "eve.window": TOKENS,
    "eve.outputs": CAPTURE,
    "eve.teacher-targets": "the teacher's activations",
    "eve.fresh-teacher": "the teacher's activations",
    "eve.block-statistics": "statistics of activations",
    "eve.surveys": "statistics of weights",
    "eve.checkpoint": "fitted arrays",
    "eve.fitted": PAYLOAD,
    "eve.frame": PAYLOAD,
    "eve.envelope": PAYLOAD,
}
MAY_SHOW = ("eve.window", "eve.outputs")
# Their private text often repeats public text: a spec a shipped example, a plugin a built-in one.
PROSE = ("eve.provenance", "eve.review", "eve.test-run")
WEIGHT_SUFFIXES = (".safetensors", ".bin", ".gguf")


def kind_name(visit: Visit) -> str:
    return visit.kind.rpartition(".v")[0]


def ancestors(visit: Visit | None) -> Iterator[str]:
    """The kinds from the object itself up to its root."""
    while visit:
        yield kind_name(visit)
        visit = visit.parent


class Secrets:
    """Each private thing comes with the words that name it in a refusal."""

    def __init__(self, publication: Publication) -> None:
        self.store = store = publication.store
        self.public: list[Visit] = []
        self.digests: dict[str, str] = {}
        """SHA-256s, which are known even where the bytes are not here."""
        self.blobs: dict[Link, str] = {}
        self.rows: list[tuple[SourceRows, str]] = []
        """What interventions took from vector files, and from other runs' private captures."""
        self.lost_rows: set[str] = set()
        """The ids of the rows of vector files that are no longer to be had."""
        self.undeclared: list[Link] = []
        """Runs whose public objects hold prompts that nobody declared public, as an earlier Eve stored them."""
        self.withheld: list[Link] = []
        """Runs that stay behind because of such prompts."""
        self.files: dict[Path, str] = {}
        self.paths = {str(Path.home()), str(Path.cwd()), *([str(store.path)] if isinstance(store, Store) else [])}
        self.hosts = {platform.node()}
        self._public_ids = {link.id for link in publication.links}
        self._seen: tuple[Seen, Seen] = (set(), set())
        self._followed: set[str] = set()
        traces, experiments = [], {}
        for visit in walk(store, [ref.target for ref in publication.refs], unfollowed=[]):
            self.public.append(visit)
            if visit.fault:
                raise visit.fault
            if kind_name(visit) == "eve.provenance":
                self._note_inputs(store.load(visit.link, Provenance))
            elif kind_name(visit) == "eve.study-weights":
                self.digests |= dict.fromkeys(msgspec.json.decode(visit.data)["sha256"].values(), WEIGHTS)
            elif kind_name(visit) == "eve.trace":
                traces.append(store.load(visit.link, Trace))
            elif kind_name(visit) == "eve.experiment-receipt":
                receipt = store.load(visit.link, ExperimentReceipt)
                experiments[visit.link] = receipt, store.load(receipt.provenance, Provenance)
            elif b'"private":true' in visit.data and kind_name(visit) not in PROSE:
                self._note_links(links_in(visit.data), HOLDS.get(kind_name(visit), "private data"))
        declared = {pin for run in experiments.values() for pin in _pins(prompt_files(*run, declared=True))}
        for link, run in experiments.items():
            self._note_experiment(link, *run, declared)
        for id in {
            step.output: None for trace in traces for step in trace.steps if step.output not in self._public_ids
        }:
            with suppress(StoreError):  # a bulky output lives only in the memo, and may have left it
                self._note_objects(Link(id, "record", len(store.fetch(id, private=True))), "a step's private output")

    def _note_experiment(
        self, link: Link, receipt: ExperimentReceipt, provenance: Provenance, declared: set[str]
    ) -> None:
        """`declared` are the SHA-256s of the files of prompts that some run of this publication declares public."""
        pins = _pins(prompt_files(receipt, provenance, declared=False))
        self.digests |= dict.fromkeys(pins - declared, PROMPTS)
        if not receipt.result.private:
            self.undeclared += [link] if pins - declared else []
            self._note_vectors(receipt, provenance)
            self._note_source_runs(receipt)
            return
        if WITHHELD in receipt.route.notes:
            self.withheld.append(link)
            # Following the remedy gives a second run, which shows what this one withholds.
            if receipt.result.id in self._public_ids or (pins and pins <= declared):
                return
        self._note_links([receipt.protocol, receipt.result, receipt.trace], "private data")

    def _note_source_runs(self, receipt: ExperimentReceipt) -> None:
        """Rows taken from a public capture may repeat what its run withholds, or what that run took from a third."""
        for hook in self.store.load(receipt.protocol, ExperimentProtocol).interventions:
            if not isinstance(hook.source, Bundle) or hook.source.semantic_hash in self._followed:
                continue
            self._followed.add(hook.source.semantic_hash)
            for source in self._receipts_by_result.get(hook.source.semantic_hash, []):
                unfollowed: list[Link] = []
                for visit in walk(self.store, [source.protocol, source.result], unfollowed=unfollowed):
                    if visit.fault:
                        raise visit.fault
                self._note_links(unfollowed, CAPTURE)
                self._note_vectors(source, self.store.load(source.provenance, Provenance))
                self._note_source_runs(source)

    @cached_property
    def _receipts_by_result(self) -> dict[str, list[ExperimentReceipt]]:
        """A protocol names its source runs by result id, which no ref does. Rows from a private run stay private."""
        receipts: dict[str, list[ExperimentReceipt]] = {}
        for link in {ref.target for ref in self.store.refs.entries() if ref.target.type == "record"}:
            if self.store.has(link) and self.store.kind(link) == kind_of(ExperimentReceipt):
                receipt = self.store.load(link, ExperimentReceipt)
                if not receipt.result.private:
                    receipts.setdefault(receipt.result.id, []).append(receipt)
        return receipts

    def _note_vectors(self, receipt: ExperimentReceipt, provenance: Provenance) -> None:
        """No ref keeps their rows, so after gc these come from the file."""
        for index, hook in enumerate(self.store.load(receipt.protocol, ExperimentProtocol).interventions):
            if not isinstance(source := hook.source, VectorFile):
                continue
            from eve_runner.release.vectors import file_rows

            self.digests[source.sha256] = VECTOR
            inputs = (step.recipe.inputs for step in self.store.load(receipt.trace, Trace).steps)
            id = next(filter(None, (it.get(f"source/{hook.id}") for it in inputs)), None)
            path = self._host(provenance).paths.get(f"interventions[{index}].source.path")
            try:
                rows: SourceRows | None = decode(self.store.fetch(id, private=True), SourceRows, id) if id else None
            except StoreError:
                rows = file_rows(Path(path), source.sha256, source.tensor) if path else None
            if rows:
                self.rows.append((rows, VECTOR))
            elif id:
                self.lost_rows.add(id)

    def _note_links(self, links: list[Link], label: str) -> None:
        for link in links:
            if link.private:
                self.digests[link.id] = label
                self._note_objects(link, label)

    def _note_objects(self, root: Link, label: str) -> None:
        for visit in walk(self.store, [root], seen=self._seen[root.private]):
            link = visit.link
            if visit.kind == SourceRows.__struct_config__.tag:
                self.rows.append((self.store.load(link, SourceRows), CAPTURE))
            if link.type == "blob" and (link.private or link.id not in self._public_ids) and self.store.has(link):
                named = next((HOLDS[kind] for kind in ancestors(visit) if kind in HOLDS), label)
                self.digests[link.id] = self.blobs[link.as_private()] = named

    def _host(self, provenance: Provenance) -> Host:
        return self.store.load(provenance.host, Host) if self.store.has(provenance.host) else Host("", {})

    def _note_inputs(self, provenance: Provenance) -> None:
        host = self._host(provenance)
        self.hosts.add(host.name)
        self.paths |= {str(Path(path).parent) for path in host.paths.values()} | set(host.paths.values())
        for field, source in provenance.sources.items():
            for name, pin in source.files.items():
                is_weights = field in ("model.id", "model.path") and name.lower().endswith(WEIGHT_SUFFIXES)
                if is_weights or field.startswith(("data.", *OPTION_FIELDS)):
                    label = WEIGHTS if is_weights else CORPUS if field.startswith("data.") else f"the file of {field}"
                    self.digests[pin.sha256] = label
                    file = _local_file(source, name, host.paths.get(field), is_weights)
                    if file and file.is_file() and 0 < file.stat().st_size == pin.size:
                        self.files[file] = label


def _pins(sources: dict[str, Source]) -> set[str]:
    return {pin.sha256 for source in sources.values() for pin in source.files.values()}


def _local_file(source: Source, name: str, recorded: str | None, is_model: bool) -> Path | None:
    if source.commit and is_model:
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(source.name, name, revision=source.commit)
        return Path(cached) if isinstance(cached, str) else None
    if recorded is None:
        return None
    return Path(recorded, name) if Path(recorded).is_dir() else Path(recorded)
