"""Recorded values beside their second measurement, and the findings that come of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeVar

from eve_plugins import Array
from eve_runner.runs.audit.findings import Finding, gap
from eve_runner.spec.tables import Hardware

Item = TypeVar("Item")

PROBED_ITEMS = 4


class Reading(NamedTuple):
    check: str
    subject: str
    recorded: Array | Sequence[object]
    measured: Array | Sequence[object]
    unit: Literal["scale", "logits", "probability"] = "scale"
    """What a gap is counted in. Readings of one unit pool their samples of the rounding."""

    def gap_from(self, values: Array | Sequence[object]) -> float:
        return gap(values, self.measured, relative=self.unit == "scale")


def judge(
    items: Sequence[Item],
    measure: Callable[[Sequence[Item], Hardware], Iterable[tuple[Item, list[Reading]]]],
    routes: tuple[Hardware, Hardware],
    tolerance: float,
) -> list[Finding]:
    """For each item and check, the worst reading. An item is whatever is measured at once: an output, or a pair.

    If some are past the tolerance, the worst items go by the second route too, which shows what rounding does.
    """
    found = [(item, *it) for item, readings in measure(items, routes[0]) for it in _worst(readings, tolerance)]
    failed = sorted((it for it in found if not it[1].passed), key=lambda it: -it[1].measured)
    probed = list({id(item): item for item, _, _ in failed}.values())[:PROBED_ITEMS]
    rounding = defaultdict[str, float](float)
    if probed:
        ours, theirs = ({id(item): it for item, it in measure(probed, route)} for route in routes)
        for one, other in (pair for key in ours for pair in zip(ours[key], theirs[key], strict=True)):
            if (apart := one.gap_from(other.measured)) < float("inf"):
                rounding[one.unit] = max(rounding[one.unit], apart)
    return [finding.allowing(rounding[unit]) for _, finding, unit in found]


def _worst(readings: list[Reading], tolerance: float) -> Iterator[tuple[Finding, str]]:
    gaps = sorted(((it.gap_from(it.recorded), at) for at, it in enumerate(readings)), key=lambda pair: pair[0])
    for off, at in {readings[at].check: (off, at) for off, at in gaps}.values():
        yield Finding(readings[at].check, readings[at].subject, off, tolerance), readings[at].unit
