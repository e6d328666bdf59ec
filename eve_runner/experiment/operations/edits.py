"""What each operation makes of the rows that it is applied to."""

from collections.abc import Callable

import torch
from torch import Tensor

from eve_runner.errors import EveError
from eve_runner.experiment.spec import hooks

Change = Callable[[Tensor, Tensor, slice], Tensor]


def apply(operation: hooks.Operation, rows: Tensor, original: Tensor, source: Tensor) -> Tensor:
    """`original` holds the rows before any edit at this point. `source` has one row, or one for each."""
    if hooks.needs_direction(operation):
        lengths = source.norm(dim=-1, keepdim=True)
        if not lengths.all():
            raise EveError(f"the source of {operation.kind} is a zero vector, which has no direction")
        source = source / lengths
    match operation:
        case hooks.Replace():
            return source.expand_as(rows)
        case hooks.Zero():
            return torch.zeros_like(rows)
        case hooks.Scale(factor):
            return factor * rows
        case hooks.Interpolate(alpha):
            return (1 - alpha) * rows + alpha * source
        case hooks.AddDelta():
            return rows + source
        case hooks.RestoreOriginal():
            return original
        case hooks.Steer(alpha, "match-residual-norm"):
            return rows.add(alpha * rows.norm(dim=-1, keepdim=True) * source)
        case hooks.Steer(alpha):
            return rows + alpha * source
        case hooks.AblateProjection():
            return rows - (rows * source).sum(-1, keepdim=True) * source


def change(operation: hooks.Operation, source: Callable[[], Tensor] | None, columns: list[int] | None) -> Change:
    """An edit's function. `source` is asked only when the edit fires, since its own pass may supply it."""

    def changed(rows: Tensor, original: Tensor, which: slice) -> Tensor:
        given = rows if source is None else source().to(rows)
        if source is not None and len(given) > 1:
            given = given[which]
        if columns is None:
            return apply(operation, rows, original, given)
        given = given[:, columns] if given.shape[1] == rows.shape[1] else given
        rows[:, columns] = apply(operation, rows[:, columns], original[:, columns], given)
        return rows

    return changed
