"""Grids of coloured cells, with the bar that explains the colours."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from eve_runner.report.charts.drawing import CHARACTER, INK, MUTED, RULE, WIDTH, Drawing, clipped

NEGATIVE, NEUTRAL, POSITIVE = (178, 24, 43), (247, 247, 247), (20, 86, 156)
LABEL = 18  # characters
BAR = 74


class HeatMap(NamedTuple):
    title: str
    across: str
    columns: Sequence[str]
    rows: Sequence[str]
    values: Sequence[Sequence[float]]
    texts: Sequence[Sequence[str]] = ()
    """What to write in the cells, if anything."""
    up: str = ""


def heat_maps(grids: Sequence[HeatMap], low: float, high: float) -> str:
    """Side by side where they fit, on one scale on which zero is white. `low` is `-high`, or zero."""
    drawing = Drawing()
    gutter = (36 if grids[0].up else 12) + CHARACTER * 0.88 * max(
        len(clipped(row, LABEL)) for grid in grids for row in grid.rows
    )
    narrow = not grids[0].texts and max(len(grid.columns) for grid in grids) <= 16
    columns = min(len(grids), 2 if narrow else 1)
    width = (WIDTH - BAR) / columns
    for first in range(0, len(grids), columns):
        top = drawing.bottom
        for column, grid in enumerate(grids[first : first + columns]):
            _draw(drawing, grid, column * width + gutter, top, width - gutter - 8, high)
        if first == 0:
            _bar(drawing, low, high, min(150, max(36, drawing.bottom - 62)))
    return drawing.svg()


def shade(share: float) -> str:
    """Gives red at -1, through white, to blue at 1, and grey where there is no number."""
    if not math.isfinite(share):
        return RULE
    end, part = POSITIVE if share > 0 else NEGATIVE, min(1.0, abs(share))
    return "#" + "".join(f"{round(near + (far - near) * part):02x}" for near, far in zip(NEUTRAL, end, strict=True))


def _draw(drawing: Drawing, grid: HeatMap, left: float, top: float, room: float, high: float) -> None:
    width, height = room / len(grid.columns), 17 if grid.texts else 15 if len(grid.rows) <= 24 else 12
    drawing.text((left, top + 10), clipped(grid.title, int(room / 6)), bold=True)
    top += 24
    fits = int(width / (CHARACTER * 0.88))
    for row, (label, values) in enumerate(zip(grid.rows, grid.values, strict=True)):
        y = top + row * height
        drawing.text((left - 5, y + height / 2), clipped(label, LABEL), "end", literal=True)
        for column, value in enumerate(values):
            x, tip = left + column * width, f"{label}, {grid.across} {grid.columns[column]}: {value:.4g}"
            drawing.add("rect", tip, x=x, y=y, width=width - 0.5, height=height - 0.5, fill=shade(value / high))
            if grid.texts:
                text, ink = clipped(grid.texts[row][column], fits), "#fff" if value / high > 0.6 else INK
                drawing.text((x + width / 2, y + height / 2), text, "middle", colour=ink, literal=True)
    bottom = top + len(grid.rows) * height
    for column in range(0, len(grid.columns), math.ceil(18 / width)):
        label = clipped(grid.columns[column], max(fits, 4))
        drawing.text((left + (column + 0.5) * width, bottom + 10), label, "middle", colour=MUTED, literal=True)
    drawing.text((left + width * len(grid.columns) / 2, bottom + 26), grid.across, "middle")
    if grid.up:
        drawing.text((left - 30, (top + bottom) / 2), grid.up, "middle", upright=True)
    drawing.bottom = max(drawing.bottom, bottom + 38)


def _bar(drawing: Drawing, low: float, high: float, height: float) -> None:
    left, top, steps = WIDTH - BAR + 6, 24, 40
    for step in range(steps):
        fill = shade((high - (high - low) * (step + 0.5) / steps) / high)
        drawing.add("rect", x=left, y=top + step * height / steps, width=10, height=height / steps + 0.4, fill=fill)
    for share in (0, 0.5, 1):
        label = f"{high - (high - low) * share:.3g}".replace("-", "−")
        drawing.text((left + 14, top + share * height), label, colour=MUTED, size=11)
