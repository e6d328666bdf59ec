"""Showing how far a run is, on standard error."""

import sys
import time

SECONDS_BETWEEN_LINES = 10.0
SECONDS_BETWEEN_REDRAWS = 0.2


class Progress:
    """One line, redrawn on a terminal; elsewhere a new line now and then, which suits a batch job's log."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._redraw = shown and sys.stderr.isatty()
        self._pending: dict[str, float] = {}
        self._done = 0.0
        self._started = time.monotonic()
        self._written = -SECONDS_BETWEEN_LINES

    def expect(self, costs: dict[str, float]) -> None:
        """Announce the steps still to compute, by name."""
        self._pending = dict(costs)
        self._done = 0.0
        self._started = time.monotonic()

    def update(self, name: str, share: float) -> None:
        now = time.monotonic()
        if not self._shown or now - self._written < (
            SECONDS_BETWEEN_REDRAWS if self._redraw else SECONDS_BETWEEN_LINES
        ):
            return
        self._written = now
        done = self._done + share * self._pending.get(name, 0.0)
        total = self._done + sum(self._pending.values())
        line = f"{done / total if total else 0:4.0%} {name}"
        if done:
            line += f", about {_duration((now - self._started) * (total - done) / done)} left"
        self._write(line, end="" if self._redraw else "\n")

    def finish(self, name: str, computed: bool) -> None:
        cost = self._pending.pop(name, 0.0)
        self._done += cost if computed else 0.0

    def say(self, message: str) -> None:
        if self._shown:
            self._write(message, end="\n")

    def close(self) -> None:
        if self._redraw:
            self._write("", end="")

    def _write(self, text: str, end: str) -> None:
        print(("\r\x1b[K" if self._redraw else "") + text, end=end, file=sys.stderr, flush=True)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
