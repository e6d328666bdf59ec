"""Finding the first step at which two runs part, and why."""

from collections.abc import Iterator
from typing import Any

import msgspec

from eve_runner.graph.trace import TakenStep, Trace


class Parting(msgspec.Struct, frozen=True):
    step: str
    reasons: list[str]
    """Each starts with its kind: parameter, input, code, environment, step or nondeterminism."""


def first_parting(left: Trace, right: Trace) -> Parting | None:
    """Align the steps by name. A step whose output is the same in both has not parted, whatever else changed."""
    theirs = {step.name: step for step in right.steps}
    for step in left.steps:
        other = theirs.pop(step.name, None)
        if other is None:
            return Parting(step.name, ["step: only the first run has it"])
        if step.output != other.output:
            reasons = list(_reasons(step, other, left, right))
            return Parting(step.name, reasons or ["nondeterminism: the same key gave two outputs"])
    return Parting(next(iter(theirs)), ["step: only the second run has it"]) if theirs else None


def differing_paths(left: Any, right: Any, path: str = "") -> Iterator[str]:
    """Where two JSON-like values differ. A link counts as one value."""
    if left == right:
        return
    if isinstance(left, dict) and isinstance(right, dict) and not any(key.startswith("$") for key in left):
        for key in sorted(left.keys() | right.keys()):
            yield from differing_paths(left.get(key), right.get(key), f"{path}.{key}" if path else key)
    elif isinstance(left, list | tuple) and isinstance(right, list | tuple) and len(left) == len(right):
        for index, pair in enumerate(zip(left, right, strict=True)):
            yield from differing_paths(*pair, f"{path}[{index}]")
    else:
        yield path


def _reasons(step: TakenStep, other: TakenStep, left: Trace, right: Trace) -> Iterator[str]:
    ours, theirs = step.recipe, other.recipe
    environments = (left.environments[ours.environment], right.environments[theirs.environment])
    pairs = {
        "parameter": ({"seed": ours.seed, **ours.parameters}, {"seed": theirs.seed, **theirs.parameters}),
        "input": (ours.inputs, theirs.inputs),
        "code": ({"operation": ours.operation, **ours.code}, {"operation": theirs.operation, **theirs.code}),
        "environment": msgspec.to_builtins(environments),
    }
    for kind, pair in pairs.items():
        if paths := list(differing_paths(*pair)):
            yield f"{kind}: {', '.join(paths)}"
