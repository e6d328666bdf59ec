"""Resolves a finished study's spec again, against the inputs that can be found here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from eve_runner.runs.repeating import recorded_document
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.steps.resolution import Study, resolve
from eve_store import Store


def resolve_again(store: Store, run: RecordedStudy, given: Sequence[Path], execution: Mapping[str, Any]) -> Study:
    """Resolves a finished study's spec here. `execution` holds the reader's changes to that table."""
    return resolve(recorded_document(store, run.receipt, run.spec_table(), given, execution), recorded=run.protocol)
