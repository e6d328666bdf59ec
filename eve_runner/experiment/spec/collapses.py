"""A sweep gives all that it moves one layer, head, position and strength. These refuse a spec that wrote several."""

from collections.abc import Iterable, Mapping, Sequence

from eve_runner.errors import SpecError
from eve_runner.experiment.spec.analyses import Sweep
from eve_runner.experiment.spec.hooks import Intervention
from eve_runner.experiment.spec.plugins import strength
from eve_runner.experiment.spec.selectors import AllTokens, Indices, Range
from eve_store import some_of

REMEDY = "list in `sweep.interventions` only those that are to move"


def refuse_collapse(table: Sweep, interventions: Sequence[Intervention]) -> None:
    """Refuse what shows without the prompts. `"all"` is what leaving the key out means, so a sweep may narrow it."""
    moved = [hook for hook in interventions if table.moves(hook)]
    if table.layers:
        _require_one("layers", "layer", {hook.id: _first_two(hook.layers) for hook in moved}, "leave its `layers` out")
    if table.heads:
        _require_one("heads", "head", {hook.id: _first_two(hook.heads) for hook in moved}, "leave its `heads` out")
    if table.alphas:
        written = {hook.id: [it] for hook in moved if (it := strength(hook.operation)) is not None}
        _require_one("alphas", "strength", written, "write one for all")
    for hook in moved if table.positions else ():
        if isinstance(hook.tokens, AllTokens):
            raise SpecError(
                "sweep.positions",
                f"would narrow {hook.id} from all tokens to one at each point; select one token, or {REMEDY}",
            )


def refuse_collapsed_positions(input: str, selected: Mapping[str, Sequence[int]]) -> None:
    """Refuse several tokens in `selected`, which has those that each moved intervention selects in one input."""
    _require_one("positions", f"token of the input {input}", selected, "select one token")


def _first_two(selector: Indices | None) -> Sequence[int]:
    if isinstance(selector, Range):
        return range(selector.start, selector.end, selector.step)[:2]
    return selector if isinstance(selector, list) else ()


def _require_one(axis: str, noun: str, written: Mapping[str, Iterable[float]], remedy: str) -> None:
    if len(set().union(*written.values())) > 1:
        ids = some_of([id for id, values in written.items() if values], 5)
        problem = f"sets one {noun} at each point, which would collapse the several that are written in {ids}"
        raise SpecError(f"sweep.{axis}", f"{problem}; {remedy}, or {REMEDY}")
