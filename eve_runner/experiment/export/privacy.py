"""Tells the leak scan what an experiment keeps private: prompts from files, vectors and private captures."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from eve_runner.experiment.records.declarations import REMEDY, WITHHELD, prompt_files
from eve_runner.experiment.records.stored import ExperimentProtocol, ExperimentReceipt, Outputs, SourceRows
from eve_runner.experiment.spec.hooks import Bundle, VectorFile
from eve_runner.graph.trace import Trace
from eve_runner.inputs.pins import Source
from eve_runner.runs.provenance import Provenance
from eve_runner.runs.secrets import Privacy, Secrets, kind_name
from eve_store import Leak, Link, StoreError, Visit, kind_of, walk

CAPTURE = "the activations of a private capture"
VECTOR = "the values of a vector file, which is withheld; make the capture private, or the vector inline"
PROMPTS = f"prompts from a file that were not declared public; {REMEDY}"


class ExperimentPrivacy(Privacy):
    holds = {"eve.outputs": CAPTURE}
    may_show = ("eve.outputs",)
    # A captured input of block 0 may be a row of the embedding matrix, and the spec chose to publish it.
    captures = ("eve.outputs", "eve.source-rows")

    def __init__(self, secrets: Secrets) -> None:
        super().__init__(secrets)
        self._runs: dict[Link, tuple[ExperimentReceipt, Provenance]] = {}
        self._leaks: list[Leak] = []
        self._followed: set[str] = set()
        self._lost_rows: set[str] = set()
        """The ids of the rows of vector files that are no longer to be had."""

    def input_label(self, field: str) -> None:
        """Names none, since `finish` notes prompts and vectors by what the run declares."""

    def note_public(self, visit: Visit) -> bool:
        if kind_name(visit) != "eve.experiment-receipt":
            return False
        receipt = self.store.load(visit.link, ExperimentReceipt)
        self._runs[visit.link] = receipt, self.store.load(receipt.provenance, Provenance)
        return True

    def note_private(self, visit: Visit) -> None:
        if visit.kind == kind_of(SourceRows):
            self._note_rows(self.store.load(visit.link, SourceRows), CAPTURE)

    def finish(self) -> None:
        declared = {pin for run in self._runs.values() for pin in _pins(prompt_files(*run, declared=True))}
        for link, run in self._runs.items():
            self._note_experiment(link, *run, declared)

    def leaks(self) -> list[Leak]:
        return self._leaks

    def findings(self, visit: Visit, allowed: Sequence[str], scan: Callable[[bytes], Iterable[str]]) -> Iterator[str]:
        if kind_name(visit) == "eve.source-rows":  # one head's rows are too short to be decoded as any base64 is
            yield from scan(self.store.load(visit.link, SourceRows).data)
        if self._lost_rows and kind_name(visit) in self.captures:
            from eve_runner.experiment.export.vectors import ids_as_sources

            if not self._lost_rows.isdisjoint(
                ids_as_sources(self.store, self.store.load(visit.link, Outputs | SourceRows))
            ):
                yield VECTOR

    def _note_rows(self, rows: SourceRows, label: str) -> None:
        from eve_runner.experiment.export.vectors import spellings

        self.secrets.rows += [(spelling, label) for spelling in spellings(rows)]

    def _note_experiment(
        self, link: Link, receipt: ExperimentReceipt, provenance: Provenance, declared: set[str]
    ) -> None:
        """`declared` are the SHA-256s of the files of prompts that some run of this publication declares public."""
        pins = _pins(prompt_files(receipt, provenance, declared=False))
        self.secrets.digests |= dict.fromkeys(pins - declared, PROMPTS)
        if not receipt.result.private:
            self._leaks += [Leak(link, f"holds {PROMPTS}")] if pins - declared else []  # as an earlier Eve stored them
            self._note_vectors(receipt, provenance)
            self._note_source_runs(receipt)
            return
        if WITHHELD in receipt.route.notes:
            self._leaks.append(Leak(link, WITHHELD, withheld=True))
            # Following the remedy gives a second run, which shows what this one withholds.
            if receipt.result.id in self.secrets.public_ids or (pins and pins <= declared):
                return
        self.secrets.note_links([receipt.protocol, receipt.result, receipt.trace], "private data")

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
                self.secrets.note_links(unfollowed, CAPTURE)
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
            from eve_runner.experiment.export.vectors import file_rows

            self.secrets.digests[source.sha256] = VECTOR
            inputs = (step.recipe.inputs for step in self.store.load(receipt.trace, Trace).steps)
            id = next(filter(None, (it.get(f"source/{hook.id}") for it in inputs)), None)
            path = self.secrets.host(provenance).paths.get(f"interventions[{index}].source.path")
            try:
                rows: SourceRows | None = self.store.load_by_id(id, SourceRows, private=True) if id else None
            except StoreError:
                rows = file_rows(Path(path), source.sha256, source.tensor) if path else None
            if rows:
                self._note_rows(rows, VECTOR)
            elif id:
                self._lost_rows.add(id)


def _pins(sources: dict[str, Source]) -> set[str]:
    return {pin.sha256 for source in sources.values() for pin in source.files.values()}
