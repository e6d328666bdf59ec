"""Whether a candidate that was fitted again, and came out with other weights, is as good as a repeat of the first."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf, isclose
from statistics import fmean
from typing import Any, Self

import msgspec
import numpy as np

from eve_runner.runs.audit.findings import Finding
from eve_runner.runs.audit.tolerances import ReaderTolerances, read_tolerances
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.stored import Catalog, Losses
from eve_runner.study.spec.tables import Tolerances


class Standard(ReaderTolerances, frozen=True, kw_only=True):
    """The reader's tolerances, tightened wherever a protocol asks for less than a spec's default."""

    whole_nll: float = inf
    """A spec's `nll`, which is a share of the NLL itself and not of the excess."""

    @classmethod
    def of(cls, protocol: StudyProtocol, chosen: Mapping[str, Any]) -> Self:
        """What the reader has `chosen` stands, whatever the protocol says."""
        asked, usual = (msgspec.structs.asdict(it) for it in (protocol.tolerances.filled(), Tolerances()))
        tighter = {key: value for key, value in asked.items() if value < usual[key] and key not in chosen}
        whole_nll = tighter.pop("nll", inf)
        return cls(**msgspec.structs.asdict(read_tolerances(chosen)) | tighter, whole_nll=whole_nll)


def compare_fits(
    run: RecordedStudy, name: str, size: int, losses: Mapping[str, Losses], standard: Standard
) -> Iterator[Finding]:
    """Compares the recorded candidate with a second fit, which has this `size` and, by window, these `losses`."""
    protocol, recorded = run.protocol, run.catalog.by_name[name].bytes
    yield Finding("bytes of a second fit", name, abs(size - recorded), standard.bytes * size)
    id, split = protocol.calibration.id, protocol.calibration.train_contexts
    old, new = run.losses(name, id).kl, losses[id].kl
    kls = {"train KL": (old[:split], new[:split]), "development KL": (old[split:], new[split:])}
    kls |= {f"KL on {it.id}": (run.losses(name, it.id).kl, losses[it.id].kl) for it in protocol.fresh}
    for loss, (old, new) in kls.items():
        gap = loss_gap(old, new, max(standard.kl * fmean(new), standard.audit), standard.scatter)
        yield Finding(f"{loss} of a second fit", name, *gap)
    for terms in protocol.fresh:
        old, again = run.losses(name, terms.id).nll, losses[terms.id]
        # The excess is the KL plus the luck of the labels, which can bring it near zero or below.
        excess = max(fmean(again.nll) - fmean(run.losses(None, terms.id).nll), fmean(again.kl))
        allowed = max(min(standard.nll * excess, standard.whole_nll * fmean(again.nll)), standard.audit)
        luck = (4 * max(0.0, fmean(again.kl)) / terms.tokens) ** 0.5 if standard.scatter > 1 else 0.0
        yield Finding(
            f"NLL on {terms.id} of a second fit", name, *loss_gap(old, again.nll, allowed, standard.scatter, luck)
        )


def loss_gap(
    old: Sequence[float], new: Sequence[float], allowed: float, scatter: float, luck: float = 0.0
) -> tuple[float, float]:
    """Gives how far a mean loss has moved, and how far it may, from each context's loss.

    Error feedback turns a change in the last bit into other codes, as good as the first but with other errors. A mean
    over a few contexts then moves by chance, which shows as an interval that reaches back within the tolerance.
    `luck` is the standard error of the change, where theory gives one.
    """
    changes = np.subtract(new, old)
    gap = abs(float(changes.mean()))
    if gap <= allowed or len(changes) < 2:
        return gap, allowed
    from scipy.special import stdtrit

    # Luck can be many times the tolerance, and then a 95% interval would fail one honest fit in twenty.
    confidence = 0.999 if luck > allowed else 0.95
    margin = stdtrit(len(changes) - 1, (1 + confidence) / 2) * changes.std(ddof=1) / len(changes) ** 0.5
    return gap, min(allowed + float(margin), scatter * max(allowed, luck))


def compare_winners(first: Catalog, second: Catalog, standard: Standard) -> Iterator[Finding]:
    """A role may go to another candidate only if the first run had the two tied."""
    for role, old in first.roles.items():
        new = second.roles[role]
        losses = [first.by_name[name].development_kl for name in (old, new) if name]
        tied = len(losses) == 2 and isclose(*losses, rel_tol=standard.kl, abs_tol=standard.audit)
        yield Finding("winner", f"{role}, which went to {old} and goes to {new}", float(old != new and not tied), 0)
