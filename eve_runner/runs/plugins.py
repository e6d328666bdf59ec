"""Finds a run's plugins before an audit or a reproduction, and lists at once all that is missing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from eve_runner.errors import InputsMissing
from eve_runner.graph.trace import Trace
from eve_runner.runs.provenance import Provenance
from eve_runner.runs.receipt import code_that_ran, load_receipt
from eve_runner.runs.recovery import recover_inputs
from eve_runner.runs.temporary_plugins import temporary_plugins
from eve_store import Link, Store


@contextmanager
def plugins_of(store: Store, link: Link, given: Sequence[Path]) -> Iterator[list[str]]:
    """Lends the run's plugins from the `given` paths. Gives a note for each that is not the code that ran."""
    receipt = load_receipt(store, link)
    with temporary_plugins(code_that_ran(store.load(receipt.trace, Trace)), given) as plugins:
        if plugins.missing:
            inputs = recover_inputs(store, store.load(receipt.provenance, Provenance), given)
            raise InputsMissing(inputs.missing + plugins.missing)
        yield plugins.notes
