"""Shows how many bytes a long command has worked through. tqdm is imported only once a command has proved long."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

DELAY_SECONDS = 1.0
_SHOWN = ContextVar("progress_shown", default=False)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Let the meters that this thread makes in the block draw on standard error. Otherwise none does."""
    token = _SHOWN.set(True)
    try:
        yield
    finally:
        _SHOWN.reset(token)


class Meter:
    """Counts the bytes of one phase, from any thread. Its bar is erased on leaving the block."""

    def __init__(self, label: str, total: int | None = None) -> None:
        self._label, self._total, self._done = label, total, 0
        self._due = time.monotonic() + DELAY_SECONDS if _SHOWN.get() else None
        self._bar: Any = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, count: int) -> None:
        if self._due is None:
            return
        with self._lock:
            self._done += count
            if self._bar is not None:
                self._bar.update(count)
            elif time.monotonic() >= self._due:
                from tqdm import tqdm

                self._bar = tqdm(
                    desc=self._label, total=self._total, initial=self._done, unit="B", unit_scale=True, leave=False
                )
