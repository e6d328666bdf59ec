"""A study's three figures: rate against loss, training curves, and intervals."""

from collections.abc import Callable, Sequence

from eve_runner.report.charts.axes import Axes, AxisScale, Box, linear, loss, panels
from eve_runner.report.charts.drawing import (
    CHARACTER,
    FAINT,
    INK,
    MUTED,
    RULE,
    SHAPES,
    WIDTH,
    Drawing,
    Key,
    clipped,
    colour,
)
from eve_runner.study.results.summary import CandidateRow, LossDifference, StudySummary

BARE = "square"


def rate_against_loss(summary: StudySummary) -> str:
    drawing, rows = Drawing(), summary.candidates
    bases, repairs = _bases(rows), _repairs(rows)
    development = "Development, in-sample" if summary.development_in_sample else "Development, which decides the roles"
    losses = {development: [row.development_kl for row in rows]}
    losses |= {f"Fresh data{_which(summary, it.id)}": [row.fresh[it.id].kl for row in rows] for it in summary.windows}
    caps: dict[float, list[str]] = {}
    for choice in summary.choices:
        caps.setdefault(8 * choice.cap / summary.target_weights, []).append(choice.role)
    rates = [row.bits_per_weight for row in rows]
    # A cap far above every candidate would squeeze them all into a corner.
    caps = {rate: roles for rate, roles in caps.items() if rate <= 2 * max(rates)}
    # The margin below leaves room for the lowest winner's name.
    x, y = linear([*rates, *caps]), loss((value for values in losses.values() for value in values), below=0.14)
    for (title, values), box in zip(losses.items(), panels(drawing, len(losses), 2, 300), strict=True):
        axes = Axes(drawing, box, x, y, (title, "bits per target weight", "KL from the teacher (nats)"))
        for rate, roles in caps.items():
            place = axes.at(rate, y.low)[0]
            drawing.line([(place, box.top), (place, box.bottom)], MUTED, dashed=True)
            label, level = clipped(", ".join(roles), 20) + " cap", box.top if x.share(rate) > 0.5 else box.bottom
            anchor = "end" if level == box.top else "start"
            drawing.text((place - 8, level + (2 if anchor == "end" else -4)), label, anchor, colour=MUTED, upright=True)
        drawing.line([axes.at(*corner) for corner in _frontier(rows, values)], RULE, 1.5)
        for row, value in sorted(zip(rows, values, strict=True), key=lambda pair: pair[0].repair is None):
            if row.alias_of is None:
                tip = f"{row.name}: {row.bits_per_weight:.3f} bits, KL {value:.4g}"
                shape = BARE if row.repair is None else _shape(repairs.index(row.repair))
                at = axes.at(row.bits_per_weight, value)
                drawing.marker(at, shape, colour(bases.index(row.base)), not row.admitted, tip)
        for row, value in zip(rows, values, strict=True):
            if roles := [role for role, winner in summary.roles.items() if winner == row.name]:
                _ring(drawing, axes, row.bits_per_weight, value, ", ".join(roles))
    drawing.legend([Key(base, colour(number), BARE) for number, base in enumerate(bases)])
    keys = [Key("bare", MUTED, BARE), *(Key(name, MUTED, _shape(number)) for number, name in enumerate(repairs))]
    keys += [Key("not admitted", MUTED, "circle", hollow=True)] * any(not row.admitted for row in rows)
    drawing.bottom -= 4
    drawing.legend([*keys, Key("lowest loss at each rate", RULE)])
    return drawing.svg()


def training_curves(summary: StudySummary) -> str:
    drawing, fitted = Drawing(), [row for row in summary.candidates if row.repair]
    bases, repairs = _bases(fitted), _repairs(fitted)
    columns = 3 if len(bases) % 3 == 0 else min(2, len(bases))
    for base, box in zip(bases, panels(drawing, len(bases), columns, 205), strict=True):
        rows = [row for row in fitted if row.base == base]
        x = linear((row.epoch or 0 for row in rows), whole=True)
        y = loss(value for row in rows for value in (row.train_kl, row.development_kl))
        axes = Axes(drawing, box, x, y, (f"On {base}", "epoch", "KL (nats)"))
        for number, repair in enumerate(repairs):
            curve, ink = [row for row in rows if row.repair == repair], _repair_colour(number)
            drawing.line([axes.at(row.epoch or 0, row.train_kl) for row in curve], ink, 1, dashed=True)
            drawing.line([axes.at(row.epoch or 0, row.development_kl) for row in curve], ink, 1.5)
            for row in curve:
                tip = f"{row.name}: train {row.train_kl:.4g}, development {row.development_kl:.4g}"
                drawing.marker(axes.at(row.epoch or 0, row.development_kl), _shape(number), ink, not row.admitted, tip)
    keys = [Key(name, _repair_colour(number), _shape(number)) for number, name in enumerate(repairs)]
    drawing.legend([*keys, Key("development"), Key("train", dashed=True)])
    return drawing.svg()


def intervals(summary: StudySummary, rows: Sequence[CandidateRow], window: str) -> str:
    drawing, bases = Drawing(), _bases(summary.candidates)
    gutter = 16 + 0.88 * CHARACTER * max(len(clipped(row.name, 32)) for row in rows)
    width, bottom = (WIDTH - gutter) / 2, 26 + 18 * len(rows)
    measures: dict[str, Callable[[CandidateRow], LossDifference]] = {
        "KL": lambda row: row.fresh[window].kl_difference,
        "NLL": lambda row: row.fresh[window].nll_difference,
    }
    for column, (name, difference) in enumerate(measures.items()):
        gaps = [difference(row) for row in rows]
        x = linear([0, *(it for gap in gaps for it in (gap.mean, gap.low, gap.high) if it is not None)])
        box = Box(gutter + column * width, 26, gutter + (column + 1) * width - 20, bottom)
        axes = Axes(drawing, box, x, AxisScale(len(rows) - 0.5, -0.5, []), (name, "difference (nats)", ""))
        for number, (row, gap) in enumerate(zip(rows, gaps, strict=True)):
            ink, at = colour(bases.index(row.base)), axes.at(gap.mean, number)
            drawing.line([(box.left, at[1]), (box.right, at[1])], FAINT)
            if column == 0:
                drawing.text((gutter - 8, at[1]), clipped(row.name, 32), "end", bold=row.name in summary.roles.values())
            if gap.low is not None and gap.high is not None:
                drawing.line([axes.at(gap.low, number), axes.at(gap.high, number)], ink, 2)
            drawing.marker(at, "circle", ink, tip=f"{row.name}: {gap.text()}")
        zero = axes.at(0, 0)[0]
        drawing.line([(zero, box.top), (zero, box.bottom)], MUTED, dashed=True)
    drawing.bottom = bottom + 38
    return drawing.svg()


def _which(summary: StudySummary, window: str) -> str:
    return f", “{window}”" if len(summary.windows) > 1 else ""


def _bases(rows: Sequence[CandidateRow]) -> list[str]:
    return list(dict.fromkeys(row.base for row in rows))


def _repairs(rows: Sequence[CandidateRow]) -> list[str]:
    return list(dict.fromkeys(row.repair for row in rows if row.repair))


def _shape(repair: int) -> str:
    shapes = [shape for shape in SHAPES if shape != BARE]
    return shapes[repair % len(shapes)]


def _repair_colour(repair: int) -> str:
    """Takes a colour from the palette's other end, since a base has the same colour throughout."""
    return colour(-1 - repair)


def _frontier(rows: Sequence[CandidateRow], values: Sequence[float]) -> list[tuple[float, float]]:
    """The corners of the staircase of the lowest admitted loss."""
    corners: list[tuple[float, float]] = []
    for rate, value in sorted((row.bits_per_weight, it) for row, it in zip(rows, values, strict=True) if row.admitted):
        if not corners:
            corners = [(rate, value)]
        elif value < corners[-1][1]:
            corners += [(rate, corners[-1][1]), (rate, value)]
    return corners


def _ring(drawing: Drawing, axes: Axes, rate: float, value: float, roles: str) -> None:
    x, y = axes.at(rate, value)
    drawing.add("circle", f"wins {roles}", cx=x, cy=y, r=8, fill="none", stroke=INK, stroke_width=1.3)
    # Nothing lies below the frontier, so that is where a label has room.
    side = -1 if axes.x.share(rate) > 0.3 else 1
    drawing.text((x + 11 * side, y + 11), clipped(roles, 24), "end" if side < 0 else "start", bold=True)
