"""Takes stock of what must stay private behind a publication: objects, input files, paths and host names."""

import platform
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from eve_runner.graph.trace import Trace
from eve_runner.inputs.pins import Source
from eve_runner.runs.provenance import Host, Package, Provenance
from eve_runner.runs.receipt import unversioned
from eve_store import Leak, Link, Publication, Seen, Store, StoreError, Visit, kind_of, links_in, walk

WEIGHTS, TOKENS, PAYLOAD = "model weights", "corpus tokens", "a wire payload"
# Their private text often repeats public text: a spec a shipped example, a plugin a built-in one.
PROSE = ("eve.provenance", "eve.review", "eve.test-run")
WEIGHT_SUFFIXES = (".safetensors", ".bin", ".gguf")


def kind_name(visit: Visit) -> str:
    return unversioned(visit.kind)


def ancestors(visit: Visit | None) -> Iterator[str]:
    """Yields the kinds from the object itself up to its root."""
    while visit:
        yield kind_name(visit)
        visit = visit.parent


class Privacy:
    """What one kind of run tells the leak scan of one publication. A kind subclasses it where this is not enough.

    As it is, it withholds the run's input files and whatever lies behind a private link.
    """

    holds: Mapping[str, str] = {}
    """Says, by kind of record without its version, what the bytes that it links to are. They must be private."""
    may_show: Collection[str] = ()
    """The kinds of record among `holds` whose bytes an author may publish."""
    captures: Collection[str] = ()
    """The kinds of record whose values may repeat a row of the model's weights."""

    def __init__(self, secrets: "Secrets") -> None:
        self.secrets, self.store = secrets, secrets.store

    def input_label(self, field: str) -> str | None:
        """Names the file that a field of the spec gives, if it must stay private. The model is not asked about."""
        return f"the file of {field}"

    def note_public(self, visit: Visit) -> bool:
        """Sees each public object. Returns true to answer for its private links itself."""
        return False

    def note_private(self, visit: Visit) -> None:
        """Sees each withheld object."""

    def finish(self) -> None:
        """Is called once every public object has been seen."""

    def leaks(self) -> Iterable[Leak]:
        """Gives what is wrong with whole runs, and tells of those that are withheld."""
        return ()

    def findings(self, visit: Visit, allowed: Sequence[str], scan: Callable[[bytes], Iterable[str]]) -> Iterable[str]:
        """Names the private things that a public object holds. `scan` names those in any bytes."""
        return ()


class Secrets:
    """What must stay private behind a publication. Each thing comes with the words that name it in a refusal."""

    def __init__(self, publication: Publication, kinds: Mapping[str, Callable[["Secrets"], Privacy]]) -> None:
        """`kinds` has each kind of run by the tag of its receipts, without the version."""
        self.store = store = publication.store
        self.public: list[Visit] = []
        self.public_ids = {link.id for link in publication.links}
        self.digests: dict[str, str] = {}
        """SHA-256s, which are known even where the bytes are not here."""
        self.blobs: dict[Link, str] = {}
        self.rows: list[tuple[bytes, str]] = []
        """Values that are too short to be recognised as a blob is."""
        self.files: dict[Path, str] = {}
        self.paths = {str(Path.home()), str(Path.cwd()), *([str(store.path)] if isinstance(store, Store) else [])}
        self.hosts = {platform.node()}
        self._seen: tuple[Seen, Seen] = (set(), set())
        by_receipt = {tag: privacy(self) for tag, privacy in kinds.items()}
        self.kinds = list(by_receipt.values())
        self.holds = {tag: label for kind in self.kinds for tag, label in kind.holds.items()}
        traces = []
        for visit in walk(store, [ref.target for ref in publication.refs], unfollowed=[]):
            self.public.append(visit)
            if visit.fault:
                raise visit.fault
            answered = [kind.note_public(visit) for kind in self.kinds]
            if kind_name(visit) == "eve.provenance":
                privacy = by_receipt.get(kind_name(visit.parent) if visit.parent else "") or Privacy(self)
                self._note_inputs(store.load(visit.link, Provenance), privacy)
            elif kind_name(visit) == "eve.trace":
                traces.append(store.load(visit.link, Trace))
            elif not any(answered) and b'"private":true' in visit.data and kind_name(visit) not in PROSE:
                links = [it for it in links_in(visit.data) if it.private and not self._is_source(it)]
                self.note_links(links, self.holds.get(kind_name(visit), "private data"))
        for kind in self.kinds:
            kind.finish()
        for id in {step.output: None for trace in traces for step in trace.steps if step.output not in self.public_ids}:
            with suppress(StoreError):  # a bulky output lives only in the memo, and may have left it
                self._note_objects(Link(id, "record", len(store.fetch(id, private=True))), "a step's private output")

    def _is_source(self, link: Link) -> bool:
        """Says whether a link leads to a plugin's source, which is prose like a provenance's, whoever links to it."""
        return self.store.has(link) and self.store.kind(link) == kind_of(Package)

    def note_links(self, links: list[Link], label: str) -> None:
        for link in links:
            if link.private:
                self.digests[link.id] = label
                self._note_objects(link, label)

    def _note_objects(self, root: Link, label: str) -> None:
        for visit in walk(self.store, [root], seen=self._seen[root.private]):
            link = visit.link
            for kind in self.kinds:
                kind.note_private(visit)
            if link.type == "blob" and (link.private or link.id not in self.public_ids) and self.store.has(link):
                named = next((self.holds[tag] for tag in ancestors(visit) if tag in self.holds), label)
                self.digests[link.id] = self.blobs[link.as_private()] = named

    def host(self, provenance: Provenance) -> Host:
        return self.store.load(provenance.host, Host) if self.store.has(provenance.host) else Host("", {})

    def _note_inputs(self, provenance: Provenance, privacy: Privacy) -> None:
        host = self.host(provenance)
        self.hosts.add(host.name)
        self.paths |= {str(Path(path).parent) for path in host.paths.values()} | set(host.paths.values())
        for field, source in provenance.sources.items():
            for name, pin in source.files.items():
                is_weights = field in ("model.id", "model.path") and name.lower().endswith(WEIGHT_SUFFIXES)
                label = WEIGHTS if is_weights else None if field.startswith("model.") else privacy.input_label(field)
                if label:
                    self.digests[pin.sha256] = label
                    file = _local_file(source, name, host.paths.get(field), is_weights)
                    if file and file.is_file() and 0 < file.stat().st_size == pin.size:
                        self.files[file] = label


def _local_file(source: Source, name: str, recorded: str | None, is_model: bool) -> Path | None:
    if source.commit and is_model:
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(source.name, name, revision=source.commit)
        return Path(cached) if isinstance(cached, str) else None
    if recorded is None:
        return None
    return Path(recorded, name) if Path(recorded).is_dir() else Path(recorded)
