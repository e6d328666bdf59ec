"""Running a recorded study again, as a replication of its own that takes nothing from the memo."""

from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from eve_runner.errors import InputsMissing, SpecError
from eve_runner.graph.comparison import differing_paths
from eve_runner.graph.executor import Executor
from eve_runner.outcomes import Reproduction
from eve_runner.provenance import Provenance
from eve_runner.recovery import restore_document
from eve_runner.study.comparison import compare_studies
from eve_runner.study.equivalence import departures
from eve_runner.study.journaling import unused_name
from eve_runner.study.protocol import Protocol
from eve_runner.study.records import Result, StoredSpec, StudyReceipt
from eve_runner.study.resolution import Study, resolve
from eve_runner.study.running import Request, run_study
from eve_store import Link, Store, link_to


def reproduce_study(
    store: Store, link: Link, given: Sequence[Path], executor_for: Callable[[Study], Executor]
) -> Reproduction:
    receipt = store.load(link, StudyReceipt)
    protocol = store.load(receipt.protocol, Protocol)
    try:
        study = _resolve_again(store, receipt, protocol, given)
    except InputsMissing as error:
        return Reproduction(verdict="inputs-differ", reproduced=False, ref=None, reasons=error.reasons)
    windows = store.load(receipt.result, Result).windows
    sampled = {terms.id: windows[terms.id] for terms in protocol.windows if terms.sha256 is None}
    request = Request(replication=unused_name(store, receipt.name, "reproduction"), reproduces=link, windows=sampled)
    run = run_study(study, executor_for(study), request)
    if run.result == receipt.result.id:
        return Reproduction(verdict="exact", reproduced=True, ref=run.ref, reasons=[])

    again = store.resolve(str(run.ref))
    reasons = list(departures(store, link, again, protocol))
    verdict = "differs" if reasons else "equivalent"
    if parting := compare_studies(store, link, again).parting:
        reasons.append(f"the bits first differ at step {parting.step}: {'; '.join(parting.reasons)}")
    return Reproduction(verdict=verdict, reproduced=verdict == "equivalent", ref=run.ref, reasons=reasons)


def _resolve_again(store: Store, receipt: StudyReceipt, protocol: Protocol, given: Sequence[Path]) -> Study:
    table = store.load(receipt.spec, StoredSpec).table
    try:
        study = resolve(restore_document(store, store.load(receipt.provenance, Provenance), table, given))
    except SpecError as error:
        raise InputsMissing([str(error)]) from None
    if link_to(study.protocol) != receipt.protocol:
        paths = differing_paths(msgspec.to_builtins(protocol), msgspec.to_builtins(study.protocol))
        raise InputsMissing([f"the protocol would differ at {path}" for path in paths])
    return study
