"""From the steps' outputs to a result: decoded texts, means and intervals."""

import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from eve_runner.experiment import records
from eve_runner.experiment.differences import distance, first_divergence
from eve_runner.experiment.records import Output, Outputs, Shard
from eve_runner.experiment.sites import listed
from eve_runner.experiment.spec.analyses import Intervals, Patching, Sweep, SweepPoint
from eve_runner.experiment.tokens import Encoder
from eve_runner.intervals import bootstrap
from eve_store import Link, Transaction

COLUMNS_AT_ONCE = 512


def put_shard(tx: Transaction, steps: Sequence[Link], encoder: Encoder) -> Shard:
    """`steps` are the outputs of a shard's steps, in order."""
    store = tx.store
    first, *points = (link for step in steps for link in store.load(step, records.OutputSets).sets)
    generated: set[tuple[int, ...]] = set()
    tokens: set[int] = set()
    for output in (output for link in (first, *points) for output in store.load(link, Outputs).outputs):
        generated.add(tuple(output.generated))
        tokens.add(output.final_top1.token_id)
        for reading in store.load(output.lens, records.LensReadings).readings if output.lens else ():
            tokens.update(guess.token_id for guess in reading.top + reading.targets)
    texts = records.Texts(
        generated={" ".join(map(str, ids)): encoder.decode(list(ids)) for ids in generated},
        tokens={str(id): encoder.decode([id], special=True) for id in tokens},
    )
    return Shard(first, points, tx.put_record(texts))


def put_patching(tx: Transaction, table: Patching, pieces: list[Link]) -> Link:
    loaded = [tx.store.load(link, records.PatchedPairs) for link in pieces]
    sites = {}
    for site in table.sites:
        values = np.concatenate([tx.store.read_array(piece.sites[site]) for piece in loaded])
        low = high = None
        if len(values) > 1:
            flat = values.reshape(len(values), -1)
            parts = np.array_split(flat, -(-flat.shape[1] // COLUMNS_AT_ONCE), axis=1)
            bounds = np.concatenate([bootstrap(it, table.confidence, table.resamples, table.seed) for it in parts], 1)
            low, high = (tx.put_array(bound.reshape(values.shape[1:]).astype(np.float32)) for bound in bounds)
        sites[site] = records.PatchedSite(tx.put_array(values.mean(0, np.float64).astype(np.float32)), low, high)
    result = records.PatchingResult(
        layers=listed(table.layers),
        positions=list(table.positions),
        heads=listed(table.heads),
        baseline_names=("teacher", "candidate") if table.method == "teacher" else ("clean", "corrupted"),
        pieces=pieces,
        sites=sites,
    )
    return tx.put_record(result)


def put_sweep(tx: Transaction, table: Sweep, shards: Sequence[Shard]) -> Link:
    def outputs(links: Iterator[Link]) -> list[Output]:
        return [output for link in links for output in tx.store.load(link, Outputs).outputs]

    baseline = outputs(shard.outputs for shard in shards)
    points = [
        _summarize(tx, table, point, list(zip(baseline, outputs(shard.points[at] for shard in shards), strict=True)))
        for at, point in enumerate(table.points())
    ]
    return tx.put_record(records.SweepResult(points))


def _summarize(
    tx: Transaction, table: Sweep, point: SweepPoint, pairs: Sequence[tuple[Output, Output]]
) -> records.PointSummary:
    steps, gaps, changes, changed = [], [], [], 0
    for before, after in pairs:
        if step := first_divergence(before.generated, after.generated):
            steps.append(step)
        changed += bool(step) or (not before.generated and before.final_top1.token_id != after.final_top1.token_id)
        for one, other in zip(before.captures, after.captures, strict=True):
            if one.tensor and other.tensor and one.tensor != other.tensor:
                layers = zip(tx.store.read_array(one.tensor), tx.store.read_array(other.tensor), strict=True)
                gaps += [gap for layer in layers if (gap := distance(*layer).relative_l2) is not None]
            elif one.tensor:
                gaps.append(0.0)
        if before.logit_difference is not None and after.logit_difference is not None:
            changes.append(after.logit_difference - before.logit_difference)
    effect = _effect(changes, table.effect) if table.effect else None
    return records.PointSummary(point, changed, min(steps, default=None), max(gaps, default=None), effect)


def _effect(changes: list[float], table: Intervals) -> records.EffectSize:
    from scipy.special import bdtr

    mean = statistics.fmean(changes)
    if len(changes) == 1:
        return records.EffectSize(changes, mean, None, None, None, None, None)
    deviation = statistics.stdev(changes)
    low, high = map(float, bootstrap(np.array(changes), table.confidence, table.resamples, table.seed))
    up, down = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
    sign_test = min(1.0, 2 * float(bdtr(min(up, down), up + down, 0.5))) if up + down else None
    return records.EffectSize(changes, mean, deviation, deviation / len(changes) ** 0.5, low, high, sign_test)
