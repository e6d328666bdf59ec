"""The sections for patching, sweeps and the logit lens."""

import math
from collections import defaultdict
from collections.abc import Iterator

import msgspec
import numpy as np

from eve_plugins import Array
from eve_runner.experiment.records.recorded import Answer, RecordedExperiment
from eve_runner.experiment.records.selection import token_texts
from eve_runner.experiment.records.stored import PointSummary
from eve_runner.experiment.results.inspection import (
    LensView,
    sweep_table,
    swept_outputs,
    swept_table,
    view_input,
    view_points,
)
from eve_runner.experiment.results.patches import view_patching
from eve_runner.experiment.spec.analyses import DEFAULT_METRIC, metric_label
from eve_runner.report.charts.axes import Chart, Series, line_charts
from eve_runner.report.charts.heat_maps import HeatMap, heat_maps
from eve_runner.runs.document import Block, Figure, Heading, ResultTable, counted, out_of, written

MOST_ROWS, MOST_HEAD_GRIDS, MOST_LENSES, LENS_COLUMNS, MOST_LINES = 40, 2, 3, 8, 8


def patching_section(run: RecordedExperiment) -> Iterator[Block]:
    if not (run.protocol.patching and run.patching):
        return
    view = view_patching(run, run.protocol.patching, run.patching)
    baselines = " and ".join(f"{written(value)} in the {name} run" for name, value in view.baselines.items())
    changes = {site: np.array(grid, float) for site, grid in view.effect.items()}
    places = [
        f"{_token(it)} {at}" if isinstance(at, int) else at for at, it in zip(view.positions, view.tokens, strict=True)
    ]
    layers = [str(layer) for layer in view.layers]
    label = metric_label(view.metric)
    measured = "The logit of the target less that of the foil" if view.metric == DEFAULT_METRIC else f"The {label}"
    what = (
        f"{measured}, as its mean change from the {view.start} run "
        f"({view.method}, {counted(view.pairs, 'pair')}). "
        f"Unpatched, it is {baselines}."
    )
    yield Heading("Patching")
    for site, change in changes.items():
        high = float(np.nanmax(np.abs(np.where(np.isfinite(change), change, 0)))) or 1.0
        if change.ndim == 2:
            kept = _strongest(change, MOST_ROWS)
            grids = [HeatMap(site, "layer", layers, [places[at] for at in kept], change.T[kept].tolist())]
        else:
            kept, heads = _strongest(change, MOST_HEAD_GRIDS), [str(head) for head in view.heads]
            grids = [
                HeatMap(f"{site} at {places[at]}", "head", heads, layers, change[:, at].tolist(), up="layer")
                for at in kept
            ]
        some = (
            f" Of {len(places):,} positions, the {len(kept)} with the most effect." if len(kept) < len(places) else ""
        )
        caption = f"{what if site == next(iter(changes)) else f'The same at {site}, on its own scale.'}{some}"
        yield Figure(f"patching-{site}", caption, heat_maps(grids, -high, high))
    yield view.patches_table()


def _strongest(change: Array, most: int) -> list[int]:
    """Gives the positions of the largest effects, in their own order."""
    peaks = np.abs(np.nan_to_num(change)).swapaxes(0, 1).reshape(change.shape[1], -1).max(1)
    return sorted(np.argsort(-peaks, kind="stable")[:most].tolist())


def sweep_section(run: RecordedExperiment) -> Iterator[Block]:
    if not run.sweep:
        return
    points, no_interval = view_points(run)
    settings = [msgspec.structs.asdict(it.point) for it in points]
    across = next((name for name in settings[0] if len({it[name] for it in settings}) > 1), None)
    label = metric_label(run.protocol.sweep_metric or DEFAULT_METRIC)
    yield Heading("Sweep")
    if across:
        lines: dict[str, list[tuple[float, PointSummary]]] = defaultdict(list)
        for point, setting in zip(points, settings, strict=True):
            rest = ", ".join(f"{name} {it}" for name, it in setting.items() if name != across and it is not None)
            lines[rest].append((setting[across], point))
        drawn = {label: sorted(line, key=lambda pair: pair[0]) for label, line in list(lines.items())[:MOST_LINES]}
        caption = f"Each point of the sweep against its baseline.{out_of(len(drawn), len(lines), 'line')}"
        caption += " Bars are bootstrap intervals over the inputs." if points[0].effect and not no_interval else ""
        yield Figure("sweep", caption, line_charts(list(_sweep_charts(across, drawn, label))))
    yield sweep_table(points, label, no_interval)
    yield swept_table(swept_outputs(run))


def _sweep_charts(across: str, lines: dict[str, list[tuple[float, PointSummary]]], metric: str) -> Iterator[Chart]:
    effects, peaks, changed = [], [], []
    for label, line in lines.items():
        sizes = [(x, it.effect) for x, it in line if it.effect]
        bounds = [(it.low, it.high) for _, it in sizes if it.low is not None and it.high is not None]
        effects.append(Series(label, [(x, it.mean) for x, it in sizes], bounds))
        peaks.append(Series(label, [(x, it.peak_relative_l2) for x, it in line if it.peak_relative_l2 is not None]))
        changed.append(Series(label, [(x, it.changed_outputs) for x, it in line]))
    if any(series.points for series in peaks):
        yield Chart(f"Divergence by {across}", across, "peak relative L2", peaks)
    if effects[0].points:
        yield Chart("Effect", across, f"change in {metric}", effects)
    else:
        yield Chart("Outputs changed", across, "inputs", changed)


def lens_section(run: RecordedExperiment, answers: list[Answer]) -> Iterator[Block]:
    read = [(answer, view_input(run, answer).lens) for answer in answers if answer.output.lens]
    if not read:
        return
    yield Heading("Logit lens of the sweep's baseline" if run.sweep else "Logit lens")
    for answer, readings in read[:MOST_LENSES]:
        caption = f"What each layer would predict for “{answer.prompt.id}”, shaded by probability. A dot is a space."
        yield Figure(f"lens-{answer.prompt.id}", caption, heat_maps([_lens_grid(answer, readings)], 0, 1))
    divergences, targets = [], []
    for answer, readings in read[:MOST_LINES]:
        last = [it for it in readings if it.position == max(each.position for each in readings)]
        divergences.append(Series(answer.prompt.id, [(it.layer, it.divergence) for it in last]))
        for number, target in enumerate(last[0].targets):
            points = [(float(it.layer), it.targets[number].log_probability) for it in last]
            targets.append(Series(f"{answer.prompt.id}: {_token(target.token)}", points))
    charts = [Chart("Divergence by layer", "layer", "KL from the last layer (nats)", divergences)]
    charts += [Chart("Targets", "layer", "log probability", targets[:MOST_LINES])] if targets else []
    caption = f"The lens at the last position that it read.{out_of(len(divergences), len(read), 'input')}"
    yield Figure("lens-divergence", caption, line_charts(charts))
    rows = [
        (
            answer.prompt.id,
            it.position,
            it.layer,
            it.entropy,
            it.divergence,
            guess.rank,
            guess.token,
            guess.log_probability,
        )
        for answer, readings in read
        for it in readings
        for guess in (*it.top, *(target for target in it.targets if target not in it.top))
    ]
    header = ("input", "position", "layer", "entropy", "KL", "rank", "token", "log probability")
    yield ResultTable("lens", "Every reading.", header, rows, shown=0)


def _lens_grid(answer: Answer, readings: list[LensView]) -> HeatMap:
    """One position shows its likeliest tokens; several show the likeliest of each."""
    layers = sorted({it.layer for it in readings}, reverse=True)
    positions = sorted({it.position for it in readings})[-LENS_COLUMNS:]
    by_place, pieces = {(it.layer, it.position): it.top for it in readings}, token_texts(answer.prompt.tokens)
    labels = [_token(pieces[at]) if at < len(pieces) else str(at) for at in positions]
    if len(positions) == 1:
        guesses = [by_place[layer, positions[0]][:LENS_COLUMNS] for layer in layers]
        title, across = f"After position {positions[0]}", "rank"
        labels = [str(rank + 1) for rank in range(len(guesses[0]))]
    else:
        guesses = [[by_place[layer, at][0] for at in positions] for layer in layers]
        title, across = f"After each of positions {positions[0]} to {positions[-1]}", "input token"
    values = [[math.exp(it.log_probability) for it in row] for row in guesses]
    texts = [[_token(it.token) for it in row] for row in guesses]
    return HeatMap(title, across, labels, [str(layer) for layer in layers], values, texts, up="layer")


def _token(text: str) -> str:
    """A token's leading space is part of it, and must show."""
    return text.replace(" ", "·")
