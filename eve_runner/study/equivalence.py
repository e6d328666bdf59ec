"""Whether a second run of a protocol is as good as a repeat of the first."""

from collections.abc import Iterator, Sequence
from math import isclose
from statistics import fmean

import numpy as np

from eve_runner.intervals import bootstrap
from eve_runner.study.protocol import Protocol
from eve_runner.study.records import Catalog, Evaluation, Losses, Result, StudyReceipt
from eve_runner.study.spec import Tolerances
from eve_runner.study.summary import CONFIDENCE, Summary, summarize
from eve_store import Link, Store


def departures(store: Store, published: Link, repeated: Link, protocol: Protocol) -> Iterator[str]:
    """Where two runs of the protocol are further apart than it allows."""
    tolerances = protocol.tolerances
    first, second = summarize(store, published), summarize(store, repeated)
    for ours, theirs in zip(first.candidates, second.candidates, strict=True):
        if not isclose(ours.bytes, theirs.bytes, rel_tol=tolerances.bytes):
            yield f"{ours.name}: the size is {theirs.bytes}, and was {ours.bytes}"
    pairs = zip(_losses(store, published, protocol), _losses(store, repeated, protocol), strict=True)
    for (what, old, share), (_, new, _) in pairs:
        if not losses_agree(old, new, share, tolerances):
            yield f"{what} is {fmean(new):.6g}, and was {fmean(old):.6g}"
    for window, again in zip(first.windows, second.windows, strict=True):
        if not isclose(window.teacher_nll, again.teacher_nll, rel_tol=tolerances.audit, abs_tol=tolerances.audit):
            yield f"the teacher's NLL on {window.id} is {again.teacher_nll:.6g}, and was {window.teacher_nll:.6g}"
    yield from other_winners(first, second, tolerances)


def losses_agree(old: Sequence[float], new: Sequence[float], share: float, tolerances: Tolerances) -> bool:
    """From each context's loss.

    Error feedback turns a change in the last bit into other codes, as good as the first but with other errors. A mean
    over a few contexts then moves by chance, which shows as an interval that reaches back within the tolerance.
    """
    changes = np.subtract(new, old)
    gap, allowed = abs(changes.mean()), max(share * max(fmean(old), fmean(new)), tolerances.audit)
    if gap <= allowed:
        return True
    if gap > tolerances.scatter * allowed:
        return False
    low, high = bootstrap(changes, CONFIDENCE)
    return bool(low <= allowed and high >= -allowed)


def other_winners(published: Summary, repeated: Summary, tolerances: Tolerances) -> Iterator[str]:
    losses = {row.name: row.development_kl for row in published.candidates}
    for role, old in published.roles.items():
        new = repeated.roles[role]
        tied = old and new and isclose(losses[old], losses[new], rel_tol=tolerances.kl, abs_tol=tolerances.audit)
        if old != new and not tied:
            yield f"the role {role} goes to {new}, and went to {old}"


def _losses(store: Store, link: Link, protocol: Protocol) -> Iterator[tuple[str, list[float], float]]:
    """Each loss of each candidate: its name, its value in each context, and its tolerance."""
    result = store.load(store.load(link, StudyReceipt).result, Result)
    evaluation, tolerances = store.load(result.evaluation, Evaluation), protocol.tolerances
    split = protocol.calibration.train_contexts
    for candidate in store.load(result.catalog, Catalog).candidates:
        name, calibration = candidate.name, store.load(candidate.losses, Losses).kl
        yield f"{name}: train KL", calibration[:split], tolerances.kl
        yield f"{name}: development KL", calibration[split:], tolerances.kl
        for terms in protocol.fresh:
            fresh = store.load(evaluation.windows[terms.id].candidates[name], Losses)
            yield f"{name}: KL on {terms.id}", fresh.kl, tolerances.kl
            yield f"{name}: NLL on {terms.id}", fresh.nll, tolerances.nll
