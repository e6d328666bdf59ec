"""SVG by elements, so that text is escaped by the serializer. A drawing serves the page and the PDF alike."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from eve_runner.runs.document import visible

WIDTH = 720
INK, MUTED, RULE, FAINT, ALERT = "#1c1e21", "#5f6670", "#c9ced6", "#eceef1", "#c4321c"
# Okabe and Ito's colours, which stay apart under colour blindness, and then two dark ones.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d3a9b", "#6b6b2a")
SERIF, MONOSPACE = "Libertinus Serif, serif", "DejaVu Sans Mono, monospace"
SIZE = 12
CHARACTER = 0.6 * SIZE  # the width of a fixed-width character, and more than that of most others
SHAPES = {
    "circle": "m-3.4 0a3.4 3.4 0 1 0 6.8 0a3.4 3.4 0 1 0-6.8 0z",
    "triangle": "m0-4.2l4 7h-8z",
    "diamond": "m0-4.4l4.4 4.4l-4.4 4.4l-4.4-4.4z",
    "wedge": "m0 4.2l4-7h-8z",
    "cross": "m-1.3-4h2.6v2.7h2.7v2.6h-2.7v2.7h-2.6v-2.7h-2.7v-2.6h2.7z",
    "square": "m-4.2-4.2h8.4v8.4h-8.4z",
}

Coordinates = tuple[float, float]


class Key(NamedTuple):
    """An entry of a legend: a marker, or without a shape a line."""

    label: str
    colour: str = INK
    shape: str | None = None
    hollow: bool = False
    dashed: bool = False


class Drawing:
    """Drawn from the top down: `bottom` is where the next part may start."""

    def __init__(self) -> None:
        self.bottom = 0.0
        self._root = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": SERIF, "fill": INK})

    def add(self, tag: str, tip: str | None = None, **attributes: str | float | None) -> Element:
        values = {
            name.strip("_").replace("_", "-"): value if isinstance(value, str) else f"{round(value, 2):g}"
            for name, value in attributes.items()
            if value is not None
        }
        element = SubElement(self._root, tag, values)
        if tip:
            SubElement(element, "title").text = visible(tip)
        return element

    def text(
        self,
        at: Coordinates,
        text: str,
        anchor: str = "start",
        *,
        colour: str | None = None,
        bold: bool = False,
        literal: bool = False,
        upright: bool = False,
        size: float = SIZE,
    ) -> None:
        """`at` is level with the middle of a lower-case letter."""
        x, y = at
        element = self.add(
            "text",
            x=x,
            y=y + size * 0.32,
            font_size=size * 0.88 if literal else size,
            text_anchor=anchor,
            fill=colour,
            font_weight="bold" if bold else None,
            font_family=MONOSPACE if literal else None,
            class_="literal" if literal else None,
            transform=f"rotate(-90 {x:.1f} {y:.1f})" if upright else None,
        )
        element.text = visible(text)

    def line(self, points: Iterable[Coordinates], colour: str, width: float = 1, dashed: bool = False) -> None:
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        dashes = "4 3" if dashed else None
        self.add("polyline", points=path, fill="none", stroke=colour, stroke_width=width, stroke_dasharray=dashes)

    def marker(self, at: Coordinates, shape: str, colour: str, hollow: bool = False, tip: str | None = None) -> None:
        fill, stroke = ("#fff", colour) if hollow else (colour, "#fff")
        path = f"M{at[0]:.1f} {at[1]:.1f}{SHAPES[shape]}"
        self.add("path", tip, d=path, fill=fill, stroke=stroke, stroke_width=1 if hollow else 0.5)

    def legend(self, keys: Sequence[Key]) -> None:
        x, y = 8.0, self.bottom + 12
        for key in keys:
            label, indent = clipped(key.label, 48), 14 if key.shape else 24
            width = indent + len(label) * CHARACTER * 0.85 + 16
            if x + width > WIDTH:
                x, y = 8, y + 18
            if key.shape:
                self.marker((x + 4, y), key.shape, key.colour, key.hollow)
            else:
                self.line([(x, y), (x + 18, y)], key.colour, 1.6, key.dashed)
            self.text((x + indent, y), label)
            x += width
        self.bottom = y + 10

    def svg(self) -> str:
        self._root.set("viewBox", f"0 0 {WIDTH} {self.bottom + 2:.0f}")
        return tostring(self._root, encoding="unicode")


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def clipped(text: str, most: int) -> str:
    """Names often differ only at their ends, so it is the middle that goes."""
    text = visible(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"
