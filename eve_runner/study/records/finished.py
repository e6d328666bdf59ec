"""Reading a finished study back. Loads no torch."""

from functools import cached_property
from typing import Any

import msgspec

from eve_runner.graph.trace import Trace
from eve_runner.runs.provenance import Provenance
from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.stored import (
    Catalog,
    Envelope,
    Evaluation,
    Losses,
    StoredSpec,
    StudyReceipt,
    StudyResult,
    Teacher,
    Weights,
)
from eve_runner.study.spec.tables import ExecutionTable
from eve_store import Link, Reader


class RecordedStudy:
    def __init__(self, store: Reader, link: Link) -> None:
        self.store, self.link = store, link
        self.receipt = store.load(link, StudyReceipt)
        self.protocol = store.load(self.receipt.protocol, StudyProtocol)
        self.result = store.load(self.receipt.result, StudyResult)
        self.catalog = store.load(self.result.catalog, Catalog)
        self.teacher = store.load(self.result.teacher, Teacher)
        self.evaluation = store.load(self.result.evaluation, Evaluation)

    @cached_property
    def trace(self) -> Trace:
        return self.store.load(self.receipt.trace, Trace)

    @cached_property
    def provenance(self) -> Provenance:
        return self.store.load(self.receipt.provenance, Provenance)

    @property
    def weights(self) -> Weights:
        return self.store.load(self.teacher.weights, Weights)

    @property
    def execution(self) -> ExecutionTable:
        return msgspec.convert(self.spec_table()["execution"], ExecutionTable)

    @property
    def distinct(self) -> list[str]:
        """Names the candidates that are no aliases."""
        return [it.name for it in self.catalog.candidates if it.alias_of is None]

    def spec_table(self) -> dict[str, Any]:
        return self.store.load(self.receipt.spec, StoredSpec).table

    def envelope(self, name: str) -> Envelope:
        return self.store.load(self.catalog.by_name[name].envelope, Envelope)

    def losses(self, name: str | None, window: str) -> Losses:
        """Gives a candidate's losses on any window, or with no name the teacher's on a fresh one."""
        if name is not None and window == self.protocol.calibration.id:
            return self.store.load(self.catalog.by_name[name].losses, Losses)
        evaluated = self.evaluation.windows[window]
        return self.store.load(evaluated.teacher if name is None else evaluated.candidates[name], Losses)
