"""Patching sweeps. Each point is a branch of its pair's unpatched run, so nothing ahead of a patch is recomputed."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from eve_plugins import installed
from eve_runner.engine.model import Model
from eve_runner.engine.passes.decode import run_sequences
from eve_runner.engine.passes.hooks import HEAD_INPUT, ActivationHook, Edit, Read, TokenSequence
from eve_runner.engine.passes.sampling import logits_of
from eve_runner.experiment.operations.metrics import PromptMetric
from eve_runner.experiment.operations.subject import point_of, under_study
from eve_runner.experiment.records.sites import listed
from eve_runner.experiment.records.stored import AlignedPair, Pairs, PatchedPairs
from eve_runner.experiment.spec.analyses import Patching, metric_of
from eve_runner.graph.step import Job
from eve_store import Link, Record

HELD_ROWS = 512  # of the pairs whose unpatched activations are held at once
LOGIT_ROWS, WHOLE_LOGIT_ROWS = 256, 64  # measured at once; a metric gets the whole vocabulary in FP64


class Means(Record, tag="eve.patching-means.v1", frozen=True):
    sites: dict[str, Link]
    """Each site has its mean rows, [layers, positions, width]."""


class _Unpatched(NamedTuple):
    tokens: list[int]
    value: float
    sites: dict[str, Tensor]
    """Each site has its rows, [layers, tokens, width]."""


def average(job: Job, table: Patching) -> Means:
    """Average the rows over the corrupted prompts of all the pairs, at each entry of the position axis."""
    pairs = [pair for role in job.inputs if role.startswith("pairs/") for pair in job.load(role, Pairs).pairs]
    totals: dict[str, Tensor] = {}
    with under_study(job) as model:
        runs = _unpatched(model, table, [(pair, pair.corrupted_tokens) for pair in pairs])
        for pair, run in zip(pairs, runs, strict=True):
            for site, rows in run.sites.items():
                means = torch.stack([rows[:, positions].double().mean(1) for positions in pair.positions], 1)
                totals[site] = totals[site] + means if site in totals else means
    return Means({site: job.tx.put_array((total / len(pairs)).float()) for site, total in totals.items()})


def patch(job: Job, table: Patching) -> PatchedPairs:
    pairs = job.load("pairs", Pairs).pairs
    links = job.load("means", Means).sites if table.method == "mean-ablation" else {}
    means = {site: job.store.read_tensor(link) for site, link in links.items()}
    baselines: list[tuple[float, float]] = []
    grids: list[dict[str, Tensor]] = []
    size = max(1, HELD_ROWS // max(len(pair.clean_tokens) for pair in pairs))
    for group in (pairs[at : at + size] for at in range(0, len(pairs), size)):
        cleans, corrupteds = [(it, it.clean_tokens) for it in group], [(it, it.corrupted_tokens) for it in group]
        runs = list(_unpatched(job.model, table, cleans)) if table.method == "teacher" else []
        with under_study(job) as model:
            runs += _unpatched(model, table, corrupteds if runs else cleans + corrupteds)
            for pair, first, second in zip(group, runs, runs[len(group) :], strict=False):
                source, base = (first, second) if table.method in ("denoising", "teacher") else (second, first)
                baselines.append((first.value, second.value))
                grids.append(_sweep(model, table, pair, base, source, means))
                job.report(len(grids) / len(pairs))
    return PatchedPairs(
        baselines, {site: job.tx.put_array(torch.stack([it[site] for it in grids])) for site in table.sites}
    )


def _unpatched(model: Model, table: Patching, runs: Sequence[tuple[AlignedPair, list[int]]]) -> Iterator[_Unpatched]:
    layers = listed(table.layers)

    def unpatched(pair: AlignedPair, tokens: list[int]) -> TokenSequence:
        points = (point_of(site, layer, model.architecture.name) for site, layer in product(table.sites, layers))
        return _sequence(pair, tokens, [Read(point, range(len(tokens))) for point in points])

    for (pair, tokens), done in zip(
        runs, run_sequences(model, (unpatched(*run) for run in runs), fixed=True), strict=True
    ):
        *rows, final = (hook.rows for hook in done.hooks if isinstance(hook, Read))
        sites = {site: torch.stack(rows[at * len(layers) :][: len(layers)]) for at, site in enumerate(table.sites)}
        yield _Unpatched(tokens, _measure(model, table, pair, final).item(), sites)


def _sweep(
    model: Model, table: Patching, pair: AlignedPair, base: _Unpatched, source: _Unpatched, means: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Return each site's grid of the metric: [layers, positions], or [layers, positions, heads]."""
    layers, grids, cells = listed(table.layers), {}, []

    def sequences() -> Iterator[TokenSequence]:
        for site in table.sites:
            per_head = installed().site(site).value.descriptor.per_head
            parts, heads = (model.dimensions.heads, listed(table.heads)) if per_head else (1, [0])
            grid = torch.full((len(layers), len(pair.positions), len(heads)), base.value)
            grids[site] = grid if per_head else grid[..., 0]
            for place, positions in enumerate(pair.positions):
                present = base.sites[site][:, positions]
                given = means[site][:, [place]].to(present) if means else source.sites[site][:, positions]
                present, given = (rows.unflatten(-1, (parts, -1)) for rows in (present, given))
                # A patch that writes the very bits that are there already leaves the baseline's answer.
                for depth, column in (present != given).any(-1).any(1)[:, heads].nonzero().tolist():
                    cells.append((grid, depth, place, column))
                    write = partial(_write, parts, heads[column], given[depth, :, heads[column]])
                    edit = Edit(point_of(site, layers[depth], model.architecture.name), positions, write)
                    yield _sequence(pair, base.tokens, [edit])

    finals = [
        hook.rows
        for done in run_sequences(model, sequences(), fixed=True)
        for hook in done.hooks
        if isinstance(hook, Read)
    ]
    values = _measure(model, table, pair, torch.cat(finals)).tolist() if finals else []
    for (grid, *cell), value in zip(cells, values, strict=True):
        grid[tuple(cell)] = value
    return grids


def _sequence(pair: AlignedPair, tokens: list[int], hooks: list[ActivationHook]) -> TokenSequence:
    return TokenSequence(
        f"the pair of {pair.clean}", tokens, [*hooks, Read(HEAD_INPUT, [len(tokens) - 1])], scored=False
    )


def _write(parts: int, part: int, given: Tensor, rows: Tensor, *_: object) -> Tensor:
    rows.view(len(rows), parts, -1)[:, part] = given
    return rows


def _measure(model: Model, table: Patching, pair: AlignedPair, hidden: Tensor) -> Tensor:
    """Return the metric for each row that enters the head, in FP32 as the grids store it."""
    name = f"the pair of {pair.clean}"
    metric = PromptMetric(metric_of(table), name, pair.target, pair.foil, model.dimensions.vocabulary)
    parts = hidden.split(WHOLE_LOGIT_ROWS if metric.tokens is None else LOGIT_ROWS)
    return torch.cat([metric.measure(logits_of(model, part, metric.tokens)) for part in parts]).float()
