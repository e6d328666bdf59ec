"""Auditing a finished study again, wherever its envelopes and its model are."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from eve_runner import text
from eve_runner.errors import EveError
from eve_runner.graph.executor import Executor
from eve_runner.graph.progress import Progress
from eve_runner.graph.workspace import Workspace
from eve_runner.provenance import Provenance
from eve_runner.recovery import recover_model
from eve_runner.study import selection, stages
from eve_runner.study.findings import DECODES
from eve_runner.study.protocol import Protocol
from eve_runner.study.records import Catalog, Finding, Result, StoredSpec, StudyReceipt, Teacher
from eve_runner.study.spec import ExecutionTable
from eve_runner.study.steps import StudyGraph
from eve_store import Link, Store


class AuditReport(msgspec.Struct, frozen=True):
    passed: bool
    findings: list[Finding]

    def text(self) -> str:
        decoded = [it for it in self.findings if it.check == DECODES and it.passed]
        rows = [(it.subject, it.check, it.measured, it.allowed, it.passed) for it in self.findings if it not in decoded]
        table = text.table(("subject", "check", "off by", "allowed", "passed"), rows)
        verdict = "passed" if self.passed else "failed"
        return f"{table}\n\n{len(decoded)} envelopes decode alike in a fresh process\nthe audit {verdict}"


def audit_study(store: Store, link: Link, given: Sequence[Path], progress: Progress) -> AuditReport:
    """Reads no memo and no fresh data, and adds nothing to the journal."""
    receipt = store.load(link, StudyReceipt)
    protocol, result = store.load(receipt.protocol, Protocol), store.load(receipt.result, Result)
    if not store.has_all(receipt.result):
        raise EveError("the study's private objects are not in this store; `eve reproduce` makes and audits them anew")
    catalog, targets = store.load(result.catalog, Catalog), store.load(result.teacher, Teacher).targets
    pinned = recover_model(store, store.load(receipt.provenance, Provenance), protocol.model, given)
    executor = Executor(Workspace(store, pinned), protocol.seed, progress, memoize=False)
    # In the run's own precision, and on the processor, which every auditor has.
    execution = ExecutionTable(dtype=store.load(receipt.spec, StoredSpec).table["execution"]["dtype"])
    steps = StudyGraph(protocol, pinned, execution, result.windows, replication="").audits(
        targets,
        {candidate.name: candidate.envelope for candidate in catalog.candidates},
        {name: catalog.by_name[name].losses for name in selection.selected(catalog)},
    )
    executor.expect(steps)
    with store.hold():
        findings = stages.audit(protocol, catalog, executor, steps).findings
    return AuditReport(all(finding.passed for finding in findings), findings)
