"""Restores a recorded run's spec against the inputs that can be found here, and holds it to its protocol."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from eve_runner.errors import EveError
from eve_runner.graph.divergence import differing_paths
from eve_runner.runs.audit.routes import overridden
from eve_runner.runs.provenance import Provenance
from eve_runner.runs.receipt import Receipt
from eve_runner.runs.recovery import restore_document
from eve_runner.spec.reading import SpecDocument
from eve_store import Reader, Record, Store, link_to


def recorded_document(
    store: Store, receipt: Receipt, table: dict[str, Any], given: Sequence[Path], execution: Mapping[str, Any]
) -> SpecDocument:
    """Points the recorded `table` at its inputs. `execution` holds the reader's changes to that part of it."""
    if "device" in table.get("execution", ()):
        table["execution"] = overridden(table["execution"], execution)
    elif execution:
        raise EveError("--execution does not apply: this run's spec has no [execution] that places a model")
    return restore_document(store, store.load(receipt.provenance, Provenance), table, given)


def protocol_differences(store: Reader, receipt: Receipt, protocol: Record) -> list[str]:
    """Lists the paths at which `protocol` is not the recorded one."""
    if link_to(protocol).id == receipt.protocol.id:
        return []
    recorded = store.load(receipt.protocol, type(protocol))
    return list(differing_paths(*msgspec.to_builtins([recorded, protocol]))) or ["its encoding"]
