"""The contract of an intervention's operation."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

from eve_plugins.contracts import Configurable, OptionsT
from eve_plugins.errors import PluginError

if TYPE_CHECKING:
    from torch import Tensor


class Operation(Configurable[OptionsT]):
    """An operation computes new rows for the tokens that an intervention selects."""

    version: ClassVar[int] = 1
    """Raise it whenever the same options come to mean something else."""
    takes_source: ClassVar[bool] = False
    """An intervention must have a `source` if this is true, and cannot have one otherwise."""
    strength: ClassVar[str | None] = None
    """This names the float option that `sweep.alphas` sets."""

    def needs_direction(self, options: OptionsT) -> bool:
        """Return true to get the source's rows scaled to length 1, and to have a zero vector refused."""
        return False

    @abstractmethod
    def apply(self, rows: Tensor, source: Tensor, original: Tensor, options: OptionsT) -> Tensor:
        """Return the new rows, [tokens, width]. Each must depend on its own token alone, since batches vary.

        `source` has one row for all tokens, one for each, or none if the operation takes no source. `original` holds
        the rows before any edit at this site and layer.
        """


def apply_operation(
    operation: Operation[OptionsT], rows: Tensor, source: Tensor, original: Tensor, options: OptionsT
) -> Tensor:
    """Call `operation.apply` as a run does. Raise PluginError if its source or its result is unusable."""
    if operation.needs_direction(options):
        lengths = source.norm(dim=-1, keepdim=True)
        if not lengths.all():
            raise PluginError(f"the source of {operation.name} is a zero vector, which has no direction")
        source = source / lengths
    # These two may be a capture's own memory, which an operation that works in place must not change.
    changed = operation.apply(rows, source.clone(), original.clone(), options)
    if not isinstance(changed, type(rows)) or changed.shape != rows.shape:
        found = f"the shape {tuple(changed.shape)}" if isinstance(changed, type(rows)) else type(changed).__name__
        raise PluginError(f"the operation {operation.name!r} returned {found}, not a tensor of {tuple(rows.shape)}")
    if not changed.is_floating_point():
        raise PluginError(f"the operation {operation.name!r} returned a tensor of {changed.dtype}, not of floats")
    return changed.to(rows)
