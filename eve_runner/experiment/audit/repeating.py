"""Resolving a finished experiment's spec again, against the inputs that can be found here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from eve_runner.experiment.records.declarations import prompt_files
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_runner.experiment.resolve.resolution import Experiment, resolve
from eve_runner.runs.kind import json_spec
from eve_runner.runs.provenance import Provenance
from eve_runner.runs.repeating import recorded_document
from eve_runner.spec.reading import SpecDocument
from eve_store import Store


def recorded_spec(run: RecordedExperiment) -> dict[str, Any]:
    return json_spec(run.store, run.receipt_link)


def resolve_again(
    store: Store, run: RecordedExperiment, given: Sequence[Path], execution: Mapping[str, Any]
) -> Experiment:
    """Resolves a finished experiment's spec here. `execution` holds the reader's changes to that table."""
    return resolve_recorded(recorded_document(store, run.receipt, recorded_spec(run), given, execution), store, run)


def resolve_recorded(document: SpecDocument, store: Store, run: RecordedExperiment) -> Experiment:
    provenance = store.load(run.receipt.provenance, Provenance)
    if prompt_files(run.receipt, provenance, declared=False):  # they are inline by now, and would pass for public
        document.table["output"]["private"] = True
    return resolve(document, store, bundle_rows=run.protocol.bundle_rows)
