"""Applying an intervention's operation to the rows and heads that it selects."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from eve_plugins import Operation, Options, PluginError
from eve_plugins.operations.operation import apply_operation
from eve_plugins.unpinned import watched
from eve_runner.errors import EveError
from eve_runner.graph.code import is_plugins

Change = Callable[[Tensor, Tensor, slice], Tensor]


def change(
    operation: Operation[Any], options: Options, source: Callable[[], Tensor] | None, columns: list[int] | None
) -> Change:
    """Return an edit's function. `source` is asked only when the edit fires, since its own pass may supply it."""

    is_checked = is_plugins(type(operation).__module__)  # a check waits for the device, each time that an edit fires

    def apply(rows: Tensor, given: Tensor, original: Tensor) -> Tensor:
        # Asked first, since an operation may work in place.
        were_finite = is_checked and all(it.isfinite().all() for it in (rows, given, original))
        try:
            with watched(operation, options):
                result = apply_operation(operation, rows, given, original, options)
        except PluginError as error:
            raise EveError(str(error)) from error
        if were_finite and not result.isfinite().all():
            raise EveError(f"the operation {operation.name!r} returned a value that is not finite in {result.dtype}")
        return result

    def changed(rows: Tensor, original: Tensor, which: slice) -> Tensor:
        given = rows[:0] if source is None else source().to(rows)
        if len(given) > 1:
            given = given[which]
        if columns is None:
            return apply(rows, given, original)
        given = given[:, columns] if given.shape[1] == rows.shape[1] else given
        rows[:, columns] = apply(rows[:, columns], given, original[:, columns])
        return rows

    return changed
