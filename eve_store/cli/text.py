"""Formats numbers, tables and checks for people."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eve_store.verification.checks import Check

_SHOWN_CHECKS = 200


def size(count: int) -> str:
    for power, unit in ((4, "TB"), (3, "GB"), (2, "MB"), (1, "kB")):
        if count >= 1000**power:
            return f"{count / 1000**power:.1f} {unit}"
    return f"{count} B"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def table(rows: Iterable[Sequence[str]]) -> str:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def check_lines(checks: list["Check"]) -> list[str]:
    """Format checks, one a line. Failures come last, where the eye is, and a flood of them is cut short."""
    lines = []
    for status in ("passed", "not-checked", "failed"):
        group = [check for check in checks if check.status == status]
        for check in group[:_SHOWN_CHECKS]:
            where = f" at {check.path}" if check.path and status != "passed" else ""
            lines.append(f"{status:11}  {check.name}{where}: {check.detail}")
        if len(group) > _SHOWN_CHECKS:
            lines.append(f"{status:11}  and {len(group) - _SHOWN_CHECKS:,} more, which --json lists")
    return lines
