"""Gives `eve-store verify` the checks of a run: those of its kind, and those of every run."""

from collections.abc import Iterator

from eve_runner.runs.checks import check_run
from eve_runner.runs.receipt import load_receipt
from eve_runner.runs.registry import UnknownKind, kind_of_run
from eve_store import Check, CheckContext, InvalidRecord, Link


def check_receipt(context: CheckContext, link: Link) -> Iterator[Check]:
    """Is the checker of every record whose tag ends in `-receipt`."""
    try:
        kind = kind_of_run(context.store, link)
    except UnknownKind as error:
        kind = None
        yield Check("kind of run", "not-checked", f"what it claims is taken on trust: {error}")
    try:
        receipt = load_receipt(context.store, link)
    except InvalidRecord as error:
        if kind:  # without a kind it may be another program's receipt, and no run's
            yield Check("receipt schema", "failed", str(error))
        return
    yield from check_run(context, receipt)
    if kind:
        yield from kind.check(context, link)
