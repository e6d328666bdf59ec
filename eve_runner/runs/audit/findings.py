"""A recorded figure set against its second measurement, and the report of them all."""

import math
from collections.abc import Iterable, Sequence

import msgspec

from eve_plugins import Array
from eve_runner import terminal

# Two routes on this machine give a few samples of its rounding, and the author's machine may have drawn a larger one.
ROUNDING_MARGIN = 8
MOST_SHOWN = 20


class Finding(msgspec.Struct, frozen=True):
    check: str
    subject: str
    measured: float
    """How far the recorded figure is from the new one. One, where they are not numbers and differ."""
    allowed: float

    @property
    def passed(self) -> bool:
        return self.measured <= self.allowed

    @property
    def strain(self) -> float:
        """The share of its tolerance that this finding takes."""
        return self.measured / self.allowed if self.allowed else math.inf if self.measured else 0.0

    def allowing(self, rounding: float) -> "Finding":
        """Where the reader's own two routes to this figure differ by `rounding`, nobody can be held to less."""
        return msgspec.structs.replace(self, allowed=max(self.allowed, ROUNDING_MARGIN * rounding))

    def text(self) -> str:
        return f"{self.subject}: {self.check}: off by {self.measured:.3g}, where {self.allowed:.3g} is allowed"


def equality(check: str, subject: str, recorded: object, measured: object) -> Finding:
    return Finding(check, subject, float(recorded != measured), 0.0)


def gap(recorded: Array | Sequence[object], measured: Array | Sequence[object], relative: bool = False) -> float:
    """Gives the largest difference; if `relative`, as a share of the largest measured magnitude over one."""
    import numpy as np

    old, new = np.asarray(recorded, np.float64), np.asarray(measured, np.float64)
    finite = np.isfinite(new)
    if old.shape != new.shape or (np.isfinite(old) != finite).any():
        return math.inf
    scale = np.abs(new[finite]).max(initial=1) if relative else 1
    return float(np.abs(old[finite] - new[finite]).max(initial=0) / scale)


def worst(findings: Iterable[Finding]) -> Finding | None:
    return max(findings, key=lambda it: (it.strain, it.allowed), default=None)


def worst_of_each_check(findings: Iterable[Finding]) -> list[Finding]:
    by_check: dict[str, list[Finding]] = {}
    for finding in findings:
        by_check.setdefault(finding.check, []).append(finding)
    return [found for group in by_check.values() if (found := worst(group))]


def failures(findings: Iterable[Finding]) -> list[str]:
    """Describes the worst failed findings, a line each."""
    failed = sorted((it for it in findings if not it.passed), key=lambda it: -it.strain)
    more = [f"and {len(failed) - MOST_SHOWN:,} more"] if len(failed) > MOST_SHOWN else []
    return [*(it.text() for it in failed[:MOST_SHOWN]), *more]


class AuditReport(msgspec.Struct, frozen=True, kw_only=True):
    passed: bool
    findings: list[Finding]
    whole: bool
    """Whether everything within reach was measured, and not a sample."""
    seed: int
    covered: list[str]
    not_excluded: list[str]
    """What could be wrong although the audit passed."""

    def text(self) -> str:
        rows = [(it.check, it.subject, it.measured, it.allowed) for it in worst_of_each_check(self.findings)]
        parts = [
            terminal.table(("check", "largest gap at", "off by", "allowed"), rows),
            "\n  ".join(["covered:", *self.covered]),
            "\n  ".join(["this audit cannot exclude:", *self.not_excluded]),
        ]
        if not self.passed:
            parts.append("\n  ".join(["these are not as recorded:", *failures(self.findings)]))
        extent = "whole" if self.whole else f"a sample, which --seed {self.seed} repeats; --all measures the rest"
        return "\n\n".join([*parts, f"the audit {'passed' if self.passed else 'failed'} ({extent})"])
