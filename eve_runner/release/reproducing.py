"""What comes before any reproduction: finding its plugins, and listing at once everything that is missing."""

from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from eve_runner.graph.trace import Trace
from eve_runner.outcomes import Reproduction
from eve_runner.provenance import Provenance
from eve_runner.recovery import recover_inputs
from eve_runner.release.attestations import code_that_ran
from eve_runner.release.layout import load_receipt
from eve_runner.release.lent_plugins import lent_plugins
from eve_store import Link, Store


def with_plugins(store: Store, link: Link, given: Sequence[Path], repeat: Callable[[], Reproduction]) -> Reproduction:
    receipt = load_receipt(store, link)
    with lent_plugins(code_that_ran(store.load(receipt.trace, Trace)), given) as plugins:
        if not plugins.missing:
            outcome = repeat()
            return msgspec.structs.replace(outcome, reasons=[*plugins.notes, *outcome.reasons])
    inputs = recover_inputs(store, store.load(receipt.provenance, Provenance), given)
    return Reproduction(verdict="inputs-differ", reproduced=False, ref=None, reasons=inputs.missing + plugins.missing)
