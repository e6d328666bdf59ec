"""Resolving a finished experiment's spec again, against the inputs that can be found here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from eve_runner.experiment.records.declarations import prompt_files
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_runner.experiment.resolve.resolution import Experiment, resolve
from eve_runner.graph.divergence import differing_paths
from eve_runner.runs.audit.routes import overridden
from eve_runner.runs.provenance import Provenance
from eve_runner.runs.recovery import restore_document
from eve_store import Store


def recorded_spec(run: RecordedExperiment) -> dict[str, Any]:
    return msgspec.json.decode(run.store.read_bytes(run.receipt.spec), type=dict[str, Any])


def resolve_again(
    store: Store, run: RecordedExperiment, given: Sequence[Path], execution: Mapping[str, Any]
) -> Experiment:
    """Resolves a finished experiment's spec here. `execution` holds the reader's changes to that table."""
    table = recorded_spec(run)
    table["execution"] = overridden(table["execution"], execution)
    provenance = store.load(run.receipt.provenance, Provenance)
    if prompt_files(run.receipt, provenance, declared=False):  # they are inline by now, and would pass for public
        table["output"]["private"] = True
    document = restore_document(store, provenance, table, given)
    return resolve(document, store, bundle_rows=run.protocol.bundle_rows)


def protocol_differences(run: RecordedExperiment, experiment: Experiment) -> list[str]:
    return list(differing_paths(*msgspec.to_builtins([run.protocol, experiment.protocol])))
