"""The part of comparing two runs that does not depend on their kind."""

import msgspec

from eve_runner.graph.divergence import differing_paths, first_divergent_step
from eve_runner.graph.trace import Trace
from eve_runner.runs.document import Points
from eve_runner.runs.outcomes import Comparison, Runtime
from eve_runner.runs.provenance import Provenance
from eve_runner.runs.receipt import Receipt
from eve_store import Reader, some_of


def compare_runs(store: Reader, left: Receipt, right: Receipt) -> Comparison:
    receipts = (left, right)
    traces = [store.load(receipt.trace, Trace) for receipt in receipts]
    protocols = [msgspec.json.decode(store.read(receipt.protocol)) for receipt in receipts]
    first, second = (
        Runtime(sum(step.seconds for step in trace.steps), store.load(receipt.provenance, Provenance).peak_memory)
        for receipt, trace in zip(receipts, traces, strict=True)
    )
    same_result = left.result.id == right.result.id
    return Comparison(
        same_protocol=left.protocol.id == right.protocol.id,
        same_result=same_result,
        protocol_differences=list(differing_paths(*protocols)),
        parting=None if same_result else first_divergent_step(*traces),
        runtime=(first, second),
    )


def verdicts(comparison: Comparison, names: tuple[str, str]) -> Points:
    """Says in a report how two runs stand to each other."""
    items = [
        ("Runs.", f"A is {names[0]}, and B is {names[1]}. The sections that follow this one describe A."),
        ("Same protocol.", "Both asked the same question.")
        if comparison.same_protocol
        else ("Different protocols.", f"They differ at {some_of(comparison.protocol_differences, 8)}."),
    ]
    if comparison.same_result:
        return Points([*items, ("Same result.", "Every output has the same bits.")])
    divergence = comparison.parting
    where = (
        f"They first part at {divergence.step} ({'; '.join(divergence.reasons)})." if divergence else "No step differs."
    )
    return Points([*items, ("Different results.", where)])
