"""Tunes the scales that a base already pays for. It adds no bytes, so it is the control that a reserve must beat."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, cast

import numpy as np
from msgspec import Meta

from eve_plugins import (
    AnyQuantizer,
    Array,
    Base,
    Options,
    Parameter,
    PluginError,
    Rescalable,
    Retuning,
    Statistics,
    hookimpl,
)

if TYPE_CHECKING:
    from torch import Tensor


class ScalesOptions(Options, frozen=True):
    reach: Annotated[float, Meta(gt=0)] = 0.2
    """An update changes a scale by about this share of it, times the learning rate."""


class Scales(Retuning[ScalesOptions]):
    """Tunes the scales that the base's frame already holds, at no cost in bytes."""

    name = "scales"
    options = ScalesOptions

    def check_base(self, family: AnyQuantizer) -> None:
        if not isinstance(family, Rescalable):
            raise PluginError(f"the quantizer {family.name!r} offers no scales to tune: it is not Rescalable")

    def initialize(
        self, base: Base, statistics: Statistics, options: ScalesOptions, rng: np.random.Generator
    ) -> Mapping[str, Parameter]:
        groups = cast(Rescalable, base.family).scale_groups(base.frame).astype(np.int64)
        changes = np.zeros((len(base.weight), groups.max() + 1), np.float32)
        return {
            "weight": Parameter(base.weight),
            "groups": Parameter(groups),
            "changes": Parameter(changes, np.full(1, options.reach, np.float32)),
        }

    def effect(self, inputs: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        return inputs @ (parameters["weight"] * parameters["changes"].index_select(1, parameters["groups"])).T

    def encode(self, base: Base, parameters: Mapping[str, Array]) -> bytes:
        return cast(Rescalable, base.family).rescale(base.frame, 1 + parameters["changes"])


@hookimpl
def eve_repairs() -> list[Scales]:
    return [Scales()]
