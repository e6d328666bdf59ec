"""Scales with round ticks, and the panels that charts are plotted in."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from eve_runner.report.charts.drawing import FAINT, MUTED, WIDTH, Coordinates, Drawing, Key, clipped, colour

MARGIN = 0.07  # beyond the outermost values, as a share of their range


class AxisScale(NamedTuple):
    low: float
    high: float
    ticks: list[float]
    log: bool = False

    def share(self, value: float) -> float:
        """How far along the axis a value lies."""
        low, high, at = (math.log(it) if self.log else it for it in (self.low, self.high, value))
        return (at - low) / (high - low)

    def label(self, tick: float) -> str:
        return f"{tick:.10g}".replace("e-0", "e-").replace("-", "−")


def linear(values: Iterable[float], whole: bool = False, below: float = MARGIN) -> AxisScale:
    """`whole` keeps the ticks to integers, as for layers and epochs. `below` is the margin at the low end."""
    listed = list(values) or [0.0]
    low, high = min(listed), max(listed)
    margin = MARGIN * (high - low) if high - low > 1e-8 * abs(high) else 0.5 if whole else 0.1 * abs(high) or 1.0
    low, high = low - margin * below / MARGIN, high + margin
    decade = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(decade * it for it in (1, 2, 5, 10) if (high - low) / (decade * it) <= 7)
    step = max(step, 1) if whole else step
    return AxisScale(low, high, [it * step for it in range(math.ceil(low / step), math.floor(high / step) + 1)])


def loss(values: Iterable[float], below: float = MARGIN) -> AxisScale:
    """Logarithmic, unless a value is not positive or they all lie close together."""
    listed = list(values)
    if not listed or min(listed) <= 0 or max(listed) < 5 * min(listed):
        return linear(listed, below=below)
    spread = max(listed) / min(listed)
    low, high = min(listed) / spread**below, max(listed) * spread**MARGIN
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    ticks = [it * 10.0**power for power in decades for it in ((1, 2, 5) if len(decades) < 6 else (1,))]
    return AxisScale(low, high, [it for it in ticks if low <= it <= high][:: math.ceil(len(decades) / 9)], log=True)


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float


def panels(drawing: Drawing, count: int, columns: int, height: float) -> Iterator[Box]:
    """The plotting areas of a grid of panels, with room around each for its title, ticks and labels."""
    top, width = drawing.bottom, WIDTH / columns
    drawing.bottom += math.ceil(count / columns) * height
    for number in range(count):
        row, column = divmod(number, columns)
        yield Box(
            column * width + 62, top + row * height + 26, (column + 1) * width - 12, top + (row + 1) * height - 42
        )


class Axes:
    def __init__(self, drawing: Drawing, box: Box, x: AxisScale, y: AxisScale, labels: tuple[str, str, str]) -> None:
        """`labels` are the title, then those of the two axes."""
        self.box, self.x, self.y = box, x, y
        title, across, up = labels
        for tick in y.ticks:
            level = self.at(x.low, tick)[1]
            drawing.line([(box.left, level), (box.right, level)], FAINT)
            drawing.text((box.left - 5, level), y.label(tick), "end", colour=MUTED, size=11)
        for tick in x.ticks[:: 2 if len(x.ticks) * len(x.label(x.ticks[-1])) * 9 > box.right - box.left else 1]:
            place = self.at(tick, y.low)[0]
            drawing.line([(place, box.bottom), (place, box.bottom + 4)], MUTED)
            drawing.text((place, box.bottom + 13), x.label(tick), "middle", colour=MUTED, size=11)
        drawing.line([(box.left, box.bottom), (box.right, box.bottom)], MUTED)
        drawing.text((box.left, box.top - 16), clipped(title, int((box.right - box.left) / 6.4)), bold=True)
        drawing.text(((box.left + box.right) / 2, box.bottom + 29), across, "middle")
        if up:
            drawing.text((box.left - 53, (box.top + box.bottom) / 2), up, "middle", upright=True)

    def at(self, x: float, y: float) -> Coordinates:
        left, top, right, bottom = self.box
        return left + self.x.share(x) * (right - left), bottom - self.y.share(y) * (bottom - top)


class Series(NamedTuple):
    label: str
    points: list[Coordinates]
    intervals: Sequence[tuple[float, float]] = ()


class Chart(NamedTuple):
    title: str
    across: str
    up: str
    series: list[Series]


def line_charts(charts: Sequence[Chart]) -> str:
    """Panels of lines over whole numbers, such as layers, with zero in view and one legend."""
    drawing = Drawing()
    labels = list(dict.fromkeys(series.label for chart in charts for series in chart.series))
    for chart, box in zip(charts, panels(drawing, len(charts), min(2, len(charts)), 230), strict=True):
        points = [point for series in chart.series for point in series.points]
        bounds = [bound for series in chart.series for interval in series.intervals for bound in interval]
        across = [x for x, _ in points]
        x = linear(across, whole=all(it == int(it) for it in across))
        axes = Axes(drawing, box, x, linear([0, *bounds, *(y for _, y in points)]), chart[:3])
        for series in chart.series:
            ink = colour(labels.index(series.label))
            drawing.line([axes.at(*point) for point in series.points], ink, 1.5)
            for (place, _), interval in zip(series.points, series.intervals, strict=False):
                drawing.line([axes.at(place, bound) for bound in interval], ink)
            for place, value in series.points:
                tip = f"{series.label}, {chart.across} {place:g}: {value:.4g}".lstrip(", ")
                drawing.marker(axes.at(place, value), "circle", ink, tip=tip)
    if labels != [""]:
        drawing.legend([Key(label, colour(number)) for number, label in enumerate(labels)])
    return drawing.svg()
