"""Made-up projections, and one way to take a family of any contract through them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from eve_plugins import (
    AnyQuantizer,
    AnyRepair,
    Array,
    Base,
    Correction,
    Group,
    GroupQuantizer,
    Options,
    Quantizer,
    Repair,
    Shape,
    Statistic,
    Statistics,
)
from eve_plugins.contracts import STUDENT_STATISTICS, decode_frame
from eve_plugins.quantizers.rtn import Rtn, RtnOptions

TOKENS = 512
LEAST_BUDGET = 2048  # a rate that suits a model would not pay for the header of a tiny matrix


class SampleWeight(NamedTuple):
    weight: Array
    statistics: Statistics


class Encoded(NamedTuple):
    frame: bytes
    tables: bytes = b""


def sample(shape: Shape, inputs: Array | None = None, size: float = 0.05, seed: int = 0) -> SampleWeight:
    """Make up a weight with correlated inputs and gradients of uneven sizes. `inputs` is [tokens, in]."""
    rng = np.random.default_rng(seed)

    def signals(width: int) -> Array:
        mixed: Array = rng.normal(size=(TOKENS, width)) + rng.normal(size=(TOKENS, 4)) @ rng.normal(size=(4, width))
        return mixed * np.exp(0.5 * rng.normal(size=width))

    weight = size * rng.normal(size=shape)
    teacher, gradients = signals(shape[1]) if inputs is None else inputs, 0.01 * signals(shape[0])
    student = teacher * (1 + 0.02 * rng.normal(size=teacher.shape))
    sums: dict[Statistic, Array] = {
        "second_moment": teacher.T @ teacher,
        "sensitivity": gradients.T @ gradients,
        "student_moment": student.T @ student,
        "cross_moment": weight @ (teacher - student).T @ student,
    }
    return SampleWeight(
        weight.astype(np.float32), {name: (it / len(teacher)).astype(np.float32) for name, it in sums.items()}
    )


class FamilyTrial:
    """This runs a family with its options. A repair gets a two-bit `rtn` base, and parameters moved as by training."""

    def __init__(self, family: AnyQuantizer | AnyRepair, options: Options) -> None:
        self.family, self.options = family, options

    def budget(self, weights: int) -> int | None:
        budget = self.family.budget(weights, self.options) if isinstance(self.family, GroupQuantizer) else None
        return None if budget is None else max(budget, LEAST_BUDGET)

    def encode(self, given: SampleWeight) -> Encoded:
        family, statistics = self.family, self._statistics(given)
        if isinstance(family, Quantizer):
            return Encoded(family.encode(given.weight, statistics, self.options))
        if isinstance(family, GroupQuantizer):
            teacher = {name: it for name, it in statistics.items() if name not in STUDENT_STATISTICS}
            surveys = [np.asarray(family.survey(given.weight, teacher, self.options))]
            tables, budget = family.tables(surveys, self.options), self.budget(given.weight.size)
            group = Group(tables, surveys, None if budget is None else budget - len(tables))
            return Encoded(family.encode(given.weight, statistics, self.options, group), tables)
        return self.encode_parameters(given, self.parameters(given))

    def encode_parameters(self, given: SampleWeight, values: Mapping[str, Array]) -> Encoded:
        family: Any = self.family
        return Encoded(family.encode(values) if isinstance(family, Repair) else family.encode(base_of(given), values))

    def decode(self, encoded: Encoded) -> Correction:
        family = self.family
        if isinstance(family, Quantizer | GroupQuantizer):
            return Correction(decode_frame(family, *encoded))
        return family.decode(encoded.frame) if isinstance(family, Repair) else Correction(Rtn().decode(encoded.frame))

    def initial(self, given: SampleWeight) -> Mapping[str, Any]:
        family: Any = self.family
        start = given.weight - base_of(given).weight if isinstance(family, Repair) else base_of(given)
        return dict(family.initialize(start, self._statistics(given), self.options, np.random.default_rng(0)))

    def parameters(self, given: SampleWeight) -> dict[str, Array]:
        rng, values = np.random.default_rng(1), {}
        for name, parameter in self.initial(given).items():
            value = np.asarray(parameter.value)
            moved = value if parameter.scale is None else value + parameter.scale * rng.uniform(-1, 1, value.shape)
            values[name] = moved.astype(np.float32) if moved.dtype.kind == "f" else moved
        return values

    def _statistics(self, given: SampleWeight) -> Statistics:
        return {name: given.statistics[name] for name in self.family.wants(self.options)}


def base_of(given: SampleWeight) -> Base:
    frame = Rtn().encode(given.weight, {}, RtnOptions(bits=2))
    return Base(Rtn(), frame, Rtn().decode(frame))
