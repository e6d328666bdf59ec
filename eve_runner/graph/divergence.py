"""Finding the first step at which two runs part, and why."""

from collections.abc import Iterator
from typing import Any

import msgspec

from eve_runner.graph.trace import TakenStep, Trace


class Divergence(msgspec.Struct, frozen=True):
    step: str
    reasons: list[str]
    """Each starts with its kind: parameter, input, code, environment, step or nondeterminism."""


def first_divergent_step(left: Trace, right: Trace) -> Divergence | None:
    """Align the steps by name. A step whose output is the same in both has not parted, whatever else changed.

    A step that only one run has counts last, since the other may have been handed its output.
    """
    ours, theirs = ({step.name: step for step in trace.steps} for trace in (left, right))
    for name, step in ours.items():
        if name in theirs and step.output != theirs[name].output:
            reasons = list(_reasons(step, theirs[name], left, right))
            return Divergence(name, reasons or ["nondeterminism: the same key gave two outputs"])
    for run, own, other in (("first", ours, theirs), ("second", theirs, ours)):
        given = {id for step in other.values() for id in step.recipe.inputs.values()}
        for name, step in own.items():
            if name not in other and step.output not in given:
                return Divergence(name, [f"step: only the {run} run has it"])
    return None


def differing_paths(left: Any, right: Any, path: str = "") -> Iterator[str]:
    """Yields where two JSON-like values differ. A link counts as one value."""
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
    if step.is_carried or other.is_carried:  # its recipe is known only as far as its stage's commitment goes
        yield "step: a run carried it over from before it moved to other code or another processor"
        pairs = {"environment": pairs["environment"]}
    for kind, pair in pairs.items():
        if paths := list(differing_paths(*pair)):
            yield f"{kind}: {', '.join(paths)}"
