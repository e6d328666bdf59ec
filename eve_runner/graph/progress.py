"""Showing how far a run is, on standard error."""

import sys
import time
from typing import Any

SECONDS_BETWEEN_LINES = 10.0
SECONDS_BETWEEN_REDRAWS = 0.2
BAR = "{percentage:3.0f}%|{bar:20}| {elapsed}<{remaining} {desc}"
LINE = "{percentage:3.0f}% {desc} [{elapsed}<{remaining}]"


class Progress:
    """Draws a bar on a terminal; elsewhere writes a plain line now and then, which suits a batch job's log."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._on_terminal = shown and sys.stderr.isatty()
        self._bar: Any = None
        self._pending: dict[str, float] = {}
        self._done = 0.0
        self._started = time.monotonic()
        self._written = -SECONDS_BETWEEN_LINES

    def expect(self, costs: dict[str, float]) -> None:
        """Announces the steps still to compute, by name."""
        self.close()
        self._pending = dict(costs)
        self._done = 0.0
        self._started = time.monotonic()

    def update(self, name: str, share: float) -> None:
        now, pause = time.monotonic(), SECONDS_BETWEEN_REDRAWS if self._on_terminal else SECONDS_BETWEEN_LINES
        if not self._shown or now - self._written < pause:
            return
        from tqdm import tqdm

        self._written = now
        total = self._done + sum(self._pending.values())
        done = (self._done + share * self._pending.get(name, 0.0)) / total if total else 0.0
        if not self._on_terminal:
            line = tqdm.format_meter(done, 1, now - self._started, prefix=name, bar_format=LINE)
            print(line, file=sys.stderr, flush=True)
            return
        if self._bar is None:
            self._bar = tqdm(total=1, bar_format=BAR, leave=False, smoothing=0, dynamic_ncols=True, file=sys.stderr)
        self._bar.n = done
        self._bar.set_description_str(name)

    def finish(self, name: str, computed: bool) -> None:
        cost = self._pending.pop(name, 0.0)
        self._done += cost if computed else 0.0

    def say(self, message: str) -> None:
        if self._bar is not None:
            self._bar.write(message, file=sys.stderr)
        elif self._shown:
            print(message, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
