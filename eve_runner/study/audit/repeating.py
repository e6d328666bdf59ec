"""Resolving a finished study's spec again, against the inputs that can be found here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from eve_runner.graph.divergence import differing_paths
from eve_runner.runs.audit.routes import overridden
from eve_runner.runs.recovery import restore_document
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.steps.resolution import Study, resolve
from eve_store import Store, link_to


def resolve_again(store: Store, run: RecordedStudy, given: Sequence[Path], execution: Mapping[str, Any]) -> Study:
    """Resolves a finished study's spec here. `execution` holds the reader's changes to that table."""
    table = run.spec_table()
    table["execution"] = overridden(table["execution"], execution)
    return resolve(restore_document(store, run.provenance, table, given), recorded=run.protocol)


def protocol_differences(run: RecordedStudy, study: Study) -> list[str]:
    if link_to(study.protocol) == run.receipt.protocol:
        return []
    return list(differing_paths(*msgspec.to_builtins([run.protocol, study.protocol]))) or ["its encoding"]
