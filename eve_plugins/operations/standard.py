"""The built-in operations. They use only the methods of the tensors that they get, so listing them loads no torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from eve_plugins import Operation, Options, hookimpl

if TYPE_CHECKING:
    from torch import Tensor


class ScaleOptions(Options, frozen=True):
    factor: float


class InterpolateOptions(Options, frozen=True):
    alpha: float


class SteerOptions(Options, frozen=True):
    alpha: float
    normalize: Literal["none", "unit", "match-residual-norm"] = "none"


class Replace(Operation[Options]):
    name = "replace"
    takes_source = True

    def apply(self, rows: Tensor, source: Tensor, original: Tensor, options: Options) -> Tensor:
        return source.expand_as(rows)


class Zero(Operation[Options]):
    name = "zero"

    def apply(self, rows: Tensor, source: Tensor, original: Tensor, options: Options) -> Tensor:
        return rows.new_zeros(rows.shape)


class Scale(Operation[ScaleOptions]):
    name = "scale"
    options = ScaleOptions
    sample_options = {"factor": 0.5}
    strength = "factor"

    def apply(self, rows: Tensor, source: Tensor, original: Tensor, options: ScaleOptions) -> Tensor:
        return options.factor * rows


class Interpolate(Operation[InterpolateOptions]):
    name = "interpolate"
    options = InterpolateOptions
    sample_options = {"alpha": 0.5}
    takes_source = True
    strength = "alpha"

    def apply(self, rows: Tensor, source: Tensor, original: Tensor, options: InterpolateOptions) -> Tensor:
        return (1 - options.alpha) * rows + options.alpha * source


class AddDelta(Operation[Options]):
    name = "add-delta"
    takes_source = True

    def apply(self, rows: Tensor, source: Tensor, original: Tensor, options: Options) -> Tensor:
        return rows + source


class RestoreOriginal(Operation[Options]):
    name = "restore-original"

    def apply(self, rows: Tensor, source: Tensor, original: Tensor, options: Options) -> Tensor:
        return original


class Steer(Operation[SteerOptions]):
    name = "steer"
    options = SteerOptions
    sample_options = {"alpha": 0.5, "normalize": "match-residual-norm"}
    takes_source = True
    strength = "alpha"

    def needs_direction(self, options: SteerOptions) -> bool:
        return options.normalize != "none"

    def apply(self, rows: Tensor, source: Tensor, original: Tensor, options: SteerOptions) -> Tensor:
        if options.normalize == "match-residual-norm":
            return rows.add(options.alpha * rows.norm(dim=-1, keepdim=True) * source)
        return rows + options.alpha * source


class AblateProjection(Operation[Options]):
    name = "ablate-projection"
    takes_source = True

    def needs_direction(self, options: Options) -> bool:
        return True

    def apply(self, rows: Tensor, source: Tensor, original: Tensor, options: Options) -> Tensor:
        return rows - (rows * source).sum(-1, keepdim=True) * source


@hookimpl
def eve_operations() -> list[Operation[Any]]:
    return [Replace(), Zero(), Scale(), Interpolate(), AddDelta(), RestoreOriginal(), Steer(), AblateProjection()]
