"""Recorded values beside their second measurement, and the findings that come of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from eve_plugins import Array
from eve_runner.engine.spans import spans
from eve_runner.runs.audit.findings import ROUNDING_MARGIN, Finding, gap, worst_of_each_check
from eve_runner.spec.tables import Hardware

Item = TypeVar("Item")

ITEMS_AT_ONCE = 256
FEW_VALUES = 16  # below this, a reading's own rounding is too small a sample, and its item's counts
# The most that rounding excuses, in FP32 and in half precision. An ill-conditioned edit can make it any size.
MOST_ROUNDING = {"scale": (0.01, 0.25), "logits": (0.1, 2.0), "probability": (0.01, 0.25)}


class Reading(NamedTuple):
    check: str
    subject: str
    recorded: Array | Sequence[object]
    measured: Array | Sequence[object]
    unit: Literal["scale", "logits", "probability"] = "scale"
    """What a gap is counted in."""

    def gap_from(self, values: Array | Sequence[object]) -> float:
        return gap(values, self.measured, relative=self.unit == "scale")


def judge(
    items: Sequence[Item],
    measure: Callable[[Sequence[Item], Hardware], Iterable[tuple[Item, list[Reading]]]],
    routes: tuple[Hardware, Hardware],
    tolerance: float,
) -> list[Finding]:
    """Finds the worst reading of each item and check. An item is what is measured at once: an output, or a pair.

    An item that is past the tolerance goes by the second route too, which shows what rounding does to it.
    """
    half = any(route.dtype != "float32" or route.tf32 for route in routes)
    findings, doubted = [], []
    for item, readings in measure(items, routes[0]):
        found = _judged(readings, tolerance)
        limits = [max(tolerance, MOST_ROUNDING[it.unit][half]) for it in readings]
        if all(it.passed for it in found) or any(it.measured > most for it, most in zip(found, limits, strict=True)):
            findings += worst_of_each_check(found)
        else:
            doubted.append(item)
    for part in (doubted[span] for span in spans(len(doubted), ITEMS_AT_ONCE)):
        ours = {id(item): readings for item, readings in measure(part, routes[0])}
        for item, second in measure(part, routes[1]):
            findings += worst_of_each_check(_allowing_rounding(ours[id(item)], second, tolerance, half))
    return findings


def _judged(readings: list[Reading], tolerance: float) -> list[Finding]:
    return [Finding(it.check, it.subject, it.gap_from(it.recorded), tolerance) for it in readings]


def _allowing_rounding(ours: list[Reading], theirs: list[Reading], tolerance: float, half: bool) -> Iterator[Finding]:
    apart = [one.gap_from(other.measured) for one, other in zip(ours, theirs, strict=True)]
    pooled = {it.unit: off for off, it in sorted(zip(apart, ours, strict=True), key=lambda pair: pair[0])}
    for reading, finding, own in zip(ours, _judged(ours, tolerance), apart, strict=True):
        rounding = own if np.asarray(reading.measured).size >= FEW_VALUES else pooled[reading.unit]
        yield finding.allowing(min(rounding, MOST_ROUNDING[reading.unit][half] / ROUNDING_MARGIN))
