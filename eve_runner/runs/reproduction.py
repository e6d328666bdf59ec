"""Runs a recorded run of any kind again without the memo, and has its kind grade the outcome."""

from collections.abc import Mapping
from typing import Any

from eve_runner.errors import InputsMissing, SpecError
from eve_runner.graph.dask.client import Workers
from eve_runner.hardware.placement import place
from eve_runner.runs.audit.auditor import Auditor
from eve_runner.runs.kind import Repetition, RunKind
from eve_runner.runs.outcomes import Reproduction
from eve_runner.runs.receipt import load_receipt
from eve_runner.runs.repeating import protocol_differences, recorded_document
from eve_runner.runs.running import executor_for
from eve_runner.runs.verdicts import inputs_differ
from eve_store import Link


def reproduce_run(
    kind: RunKind, auditor: Auditor, link: Link, execution: Mapping[str, Any], workers: Workers | None
) -> Reproduction:
    """The caller has verified the run. `execution` holds the reader's changes to that table."""
    store = auditor.store.base
    receipt = load_receipt(store, link)
    try:
        document = recorded_document(store, receipt, kind.spec(store, link), auditor.given, execution)
        resolved = kind.resolve(document, store, link)
        if resolved.model and resolved.execution:
            place(resolved.execution, resolved.model)
    except (InputsMissing, SpecError) as error:
        return inputs_differ(error)
    if paths := protocol_differences(store, receipt, resolved.protocol):
        return inputs_differ(InputsMissing([f"the protocol would differ at {path}" for path in paths]))
    executor = executor_for(resolved, store, auditor.progress, workers, memoize=False)
    ref = str((kind.repeat(resolved, executor, link) if kind.repeat else kind.run(resolved, executor)).ref)
    return kind.grade(resolved, Repetition(auditor, link, store.resolve(ref), ref, executor))
