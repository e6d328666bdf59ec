"""Gives any resolved spec its executor, and any new receipt its ref."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from eve_runner.graph.executor import Executor
from eve_runner.graph.progress import Progress
from eve_runner.graph.trace import Trace
from eve_runner.graph.workspace import Workspace
from eve_runner.runs.archives import origin_of
from eve_runner.runs.kind import Resolved
from eve_runner.runs.outcomes import Run
from eve_runner.runs.receipt import Receipt
from eve_store import Link, Store, Transaction, escape_name

if TYPE_CHECKING:
    from eve_runner.graph.dask.client import Workers


def executor_for(
    resolved: Resolved, store: Store, progress: Progress, workers: Workers | None = None, memoize: bool = True
) -> Executor:
    return Executor(Workspace(store, resolved.model), resolved.seed, progress, memoize, workers)


def as_closed_as(store: Store, sources: Iterable[Path | Link]) -> AbstractContextManager[None]:
    """Makes what a run writes in the block no more readable than the files and objects that it reads."""
    return store.derived_from(*(origin_of(store, it) if isinstance(it, Path) else it for it in sources))


def put_run(tx: Transaction, receipt: Receipt, trace: Trace) -> Run:
    """Stores the receipt under the ref `runs/NAME/ID`."""
    link = tx.put_record(receipt)
    ref = f"runs/{escape_name(receipt.name)}/{link.id}"
    tx.create_ref(ref, link)
    reused = sum(step.reused for step in trace.steps)
    return Run(
        ref=ref,
        protocol=receipt.protocol.id,
        result=receipt.result.id,
        receipt=link.id,
        computed=len(trace.steps) - reused,
        reused=reused,
    )
