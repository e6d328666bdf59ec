"""Lays out results for a terminal."""

from collections.abc import Sequence


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Lay out aligned columns: numbers to the right with four decimals, and a dash for None."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    columns = range(len(header))
    widths = [max(len(row[column]) for row in cells) for column in columns]
    numeric = [any(isinstance(row[column], int | float) for row in rows) for column in columns]
    justify = [str.rjust if is_number else str.ljust for is_number in numeric]
    return "\n".join("  ".join(justify[at](row[at], widths[at]) for at in columns).rstrip() for row in cells)


def fields(**values: object) -> str:
    """Lay out one aligned `name  value` line for each value that is not None."""
    given = {name.replace("_", " "): value for name, value in values.items() if value is not None}
    width = max(map(len, given), default=0)
    return "\n".join(f"{name.ljust(width)}  {_cell(value)}" for name, value in given.items())


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def _cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.4f}" if value == 0 or abs(value) >= 1e-3 else f"{value:.1e}"
    return str(value)
