"""From the steps' outputs to a result: decoded texts, means and intervals. `verify` derives them with the same code."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from eve_plugins import Array
from eve_runner.experiment.records import stored
from eve_runner.experiment.records.sites import listed
from eve_runner.experiment.records.stored import Output, Outputs, Shard
from eve_runner.experiment.records.tokens import Encoder
from eve_runner.experiment.results.differences import distance, first_divergence
from eve_runner.experiment.spec.analyses import Intervals, Patching, Sweep, SweepPoint
from eve_runner.intervals import bootstrap
from eve_store import Link, Reader, Transaction

Compared = Sequence[tuple[Output, Output]]
"""This holds each input's output in the baseline, and at one point of a sweep."""
Tail = Callable[[int, int], float]
"""A tail gives the chance of at most so many heads in so many tosses of a fair coin."""


def put_shard(tx: Transaction, steps: Sequence[Link], encoder: Encoder) -> Shard:
    """Store a shard's decoded texts, from the outputs of its `steps` in order."""
    first, *points = (link for step in steps for link in tx.store.load(step, stored.OutputSets).sets)
    generated, tokens = to_decode(tx.store, [first, *points])
    texts = stored.DecodedTexts(
        generated={key: encoder.decode(ids) for key, ids in generated.items()},
        tokens={key: encoder.decode([id], special=True) for key, id in tokens.items()},
    )
    return Shard(first, points, tx.put_record(texts))


def to_decode(store: Reader, outputs: Iterable[Link]) -> tuple[dict[str, list[int]], dict[str, int]]:
    """Collect the generated texts' ids and the single tokens in these outputs, by their keys in `DecodedTexts`."""
    generated, tokens = {}, set()
    for output in _outputs(store, outputs):
        generated[" ".join(map(str, output.generated))] = output.generated
        tokens.add(output.final_top1.token_id)
        for reading in store.load(output.lens, stored.LensReadings).readings if output.lens else ():
            tokens.update(guess.token_id for guess in reading.top + reading.targets)
    return generated, {str(id): id for id in tokens}


def put_patching(tx: Transaction, table: Patching, pieces: list[Link]) -> Link:
    loaded = [tx.store.load(link, stored.PatchedPairs) for link in pieces]
    sites = {}
    for site in table.sites:
        mean, low, high = site_figures(table, np.concatenate([tx.store.read_array(it.sites[site]) for it in loaded]))
        bounds = (None if it is None else tx.put_array(it) for it in (low, high))
        sites[site] = stored.PatchedSite(tx.put_array(mean), *bounds)
    return tx.put_record(patching_result(table, pieces, sites))


def site_figures(table: Intervals, values: Array) -> tuple[Array, Array | None, Array | None]:
    """Derive what a `PatchedSite` links to from each pair's values of the metric."""
    mean = values.mean(0, np.float64).astype(np.float32)
    if len(values) == 1:
        return mean, None, None
    low, high = bootstrap(values, table.confidence, table.resamples, table.seed)
    return mean, low.astype(np.float32), high.astype(np.float32)


def patching_result(table: Patching, pieces: list[Link], sites: dict[str, stored.PatchedSite]) -> stored.PatchingResult:
    return stored.PatchingResult(
        layers=listed(table.layers),
        positions=list(table.positions),
        heads=listed(table.heads),
        baseline_names=("teacher", "candidate") if table.method == "teacher" else ("clean", "corrupted"),
        pieces=pieces,
        sites=sites,
    )


def put_sweep(tx: Transaction, table: Sweep, shards: Sequence[Shard]) -> Link:
    points = [
        summarize_point(table, point, pairs, peak_relative_l2(tx.store, pairs), _beta_tail)
        for point, pairs in zip(table.points(), compared(tx.store, shards), strict=True)
    ]
    return tx.put_record(stored.SweepResult(points))


def compared(store: Reader, shards: Sequence[Shard]) -> Iterator[Compared]:
    """Pair the baseline's outputs with those of each point of a sweep in turn."""
    baseline = list(_outputs(store, (shard.outputs for shard in shards)))
    for links in zip(*(shard.points for shard in shards), strict=True):
        yield list(zip(baseline, _outputs(store, links), strict=True))


def summarize_point(
    table: Sweep, point: SweepPoint, pairs: Compared, peak: float | None, tail: Tail
) -> stored.PointSummary:
    """Sum up one point. `peak` is found apart, since it alone needs the captured tensors, which may be withheld."""
    steps, changes, changed = [], [], 0
    for before, after in pairs:
        if step := first_divergence(before.generated, after.generated):
            steps.append(step)
        changed += bool(step) or (not before.generated and before.final_top1.token_id != after.final_top1.token_id)
        if before.logit_difference is not None and after.logit_difference is not None:
            changes.append(after.logit_difference - before.logit_difference)
    effect = _effect(changes, table.effect, tail) if table.effect else None
    return stored.PointSummary(point, changed, min(steps, default=None), peak, effect)


def peak_relative_l2(store: Reader, pairs: Compared) -> float | None:
    gaps = []
    for before, after in pairs:
        for one, other in zip(before.captures, after.captures, strict=True):
            if one.tensor and other.tensor and one.tensor != other.tensor:
                layers = zip(store.read_array(one.tensor), store.read_array(other.tensor), strict=True)
                gaps += [gap for layer in layers if (gap := distance(*layer).relative_l2) is not None]
            elif one.tensor:
                gaps.append(0.0)
    return max(gaps, default=None)


def _outputs(store: Reader, links: Iterable[Link]) -> Iterator[Output]:
    return (output for link in links for output in store.load(link, Outputs).outputs)


def _beta_tail(most: int, count: int) -> float:
    """Compute the binomial tail, whose last bits are in result ids. `verify` counts instead, without scipy."""
    from scipy.special import bdtr

    return float(bdtr(most, count, 0.5))


def _effect(changes: list[float], table: Intervals, tail: Tail) -> stored.EffectSize:
    mean = statistics.fmean(changes)
    if len(changes) == 1:
        return stored.EffectSize(changes, mean, None, None, None, None, None)
    deviation = statistics.stdev(changes)
    low, high = map(float, bootstrap(np.array(changes), table.confidence, table.resamples, table.seed))
    up, down = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
    sign_test = min(1.0, 2 * tail(min(up, down), up + down)) if up + down else None
    return stored.EffectSize(changes, mean, deviation, deviation / len(changes) ** 0.5, low, high, sign_test)
