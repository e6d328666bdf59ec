"""Defines the entropy family's options, and shares out its byte budget.

    weight = row step * column step * level

`problem` sets the steps, `trellis` chooses the levels, and `frame` and `stream` write them down.
"""

from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from eve_plugins import (
    Array,
    Group,
    GroupQuantizer,
    Options,
    PluginError,
    Statistic,
    Statistics,
    hookimpl,
)
from eve_plugins.quantizers.row_scales import RowScales

MAX_BITS = 12
TOLERANCE = 0.003  # the share of its allowance that the last frame may leave unspent
LEEWAY = 0.1  # the share of the later frames' spare bytes by which an earlier one may miss its own allowance
ATTEMPTS = 16


class EntropyOptions(Options, frozen=True):
    bits_per_weight: Annotated[float, Meta(gt=0, le=MAX_BITS)] | None = None
    """Of the complete envelope. Give this or `max_bytes`."""
    max_bytes: Annotated[int, Meta(ge=1)] | None = None
    drift: bool = True
    """Fit each projection to the inputs that the quantized model gives it, and have it undo the errors before it."""
    damping: Annotated[float, Meta(gt=0)] = 0.1
    """Added to the input moment's diagonal: this share of each entry, and of their median. Never raised silently."""
    sensitivity_damping: Annotated[float, Meta(gt=0)] = 0.5
    """The same for the sensitivity, which is the noisier estimate."""

    def __post_init__(self) -> None:
        if (self.bits_per_weight is None) == (self.max_bytes is None):
            raise ValueError("give exactly one of `bits_per_weight` and `max_bytes`")


class Entropy(GroupQuantizer[EntropyOptions], RowScales):
    """Trellis-coded levels under two-sided error feedback, entropy-coded to one byte budget."""

    name = "entropy"
    options = EntropyOptions
    needs = ("second_moment", "sensitivity", "student_moment", "cross_moment")
    sample_options: ClassVar = {"bits_per_weight": 4}

    def wants(self, options: EntropyOptions) -> tuple[Statistic, ...]:
        return self.needs if options.drift else ("second_moment", "sensitivity")

    def budget(self, weights: int, options: EntropyOptions) -> int:
        return options.max_bytes or int((options.bits_per_weight or 0) * weights / 8)

    def survey(self, weight: Array, statistics: Statistics, options: EntropyOptions) -> Array:
        from eve_plugins.quantizers.entropy.problem import RateDistortionProblem  # numba and scipy are slow to import

        return RateDistortionProblem(weight, statistics, options.damping, options.sensitivity_damping).rate_curve()

    def encode(self, weight: Array, statistics: Statistics, options: EntropyOptions, group: Group) -> bytes:
        from eve_plugins.quantizers.entropy.frame import write_frame
        from eve_plugins.quantizers.entropy.problem import RateDistortionProblem, bytes_at, price_of

        problem = RateDistortionProblem(weight, statistics, options.damping, options.sensitivity_damping)
        left, own = group.bytes_left or 0, problem.rate_curve()
        later = sum(group.surveys[1:], np.zeros_like(own))
        if left < own[-1] + later[-1]:
            raise PluginError(f"the budget is at least {own[-1] + later[-1] - left:.0f} bytes short of the steps alone")

        # At one price for all, no byte would do more good in another projection. The price is set anew for each,
        # so the later ones absorb what the earlier ones missed, and only the last has to be searched for closely.
        price = price_of(own + later, left)
        allowance = min(left - bytes_at(later, price), own[0])
        leeway = LEEWAY * (bytes_at(later, price) - later[-1])
        low, high = allowance * (1 - TOLERANCE) - leeway, allowance + leeway
        best, cheap, dear = b"", problem.prices.start - 1, problem.prices.stop + 1
        earlier = None
        for _ in range(ATTEMPTS):
            price = min(max(price, problem.prices.start), problem.prices.stop)
            frame = write_frame(problem.solve(price))
            if len(best) < len(frame) <= high:
                best = frame
            cheap, dear = (price, dear) if len(frame) > high else (cheap, price)
            if len(best) >= low or dear <= problem.prices.start or cheap >= problem.prices.stop:
                break
            aim, tried = (low + high) / 2, (price, len(frame))
            if earlier is None or earlier[1] == len(frame):
                price = price_of(own, bytes_at(own, price) * aim / len(frame))
            else:
                price += (aim - len(frame)) * (price - earlier[0]) / (len(frame) - earlier[1])
            earlier = tried
            if not cheap < price < dear:
                price = (cheap + dear) / 2
        if not best:
            raise PluginError(f"the budget leaves {high:.0f} bytes, and this frame needs {len(frame)}; raise it")
        return best

    def decode(self, frame: bytes, tables: bytes) -> Array:
        from eve_plugins.quantizers.entropy.frame import read_frame

        return read_frame(frame).weight()


@hookimpl
def eve_quantizers() -> list[Entropy]:
    return [Entropy()]


@hookimpl
def eve_libraries() -> list[str]:
    return ["constriction"]
