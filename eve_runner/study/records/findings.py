"""What an audit must find, and within what tolerance."""

from collections.abc import Iterator
from statistics import fmean

from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.selection import selected
from eve_runner.study.records.stored import Catalog

DECODES = "decodes alike in a fresh process"
REPLAYS = "replays"
TOP_IDS = "has these top ids"
GEOMETRY = "tail geometry"
BRIDGE = "gauge bridge"
TEACHER = "(teacher)"  # no candidate can have this name

ROUNDING = 1e-9  # far above FP64's error in a sum over a vocabulary, and far below any loss


def overall(check: str, errors: list[float]) -> float:
    """A replay is judged by its mean over the contexts, and whatever is exact by its worst case."""
    return fmean(errors) if check in (REPLAYS, TOP_IDS) else max(errors)


def findings_owed(protocol: StudyProtocol, catalog: Catalog) -> Iterator[tuple[str, str, float]]:
    """Yields each check, its subject, and the most that it may be off by."""
    tolerance = protocol.tolerances.audit
    yield from ((DECODES, candidate.name, 0.0) for candidate in catalog.candidates)
    yield from ((check, TEACHER, tolerance) for check in (REPLAYS, TOP_IDS))
    for name in selected(catalog):
        yield REPLAYS, name, tolerance * max(1.0, catalog.by_name[name].train_kl)
        yield from ((check, name, ROUNDING) for check in (GEOMETRY, BRIDGE))
