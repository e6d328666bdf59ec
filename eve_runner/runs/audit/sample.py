"""Which parts of a run are measured again. The reader draws them, so an author cannot know which to keep honest."""

import secrets
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")

SMALL_RUN = 2e11  # operations, which take less time than loading a model does


class AuditSample:
    def __init__(self, seed: int | None, whole: bool) -> None:
        self.seed = secrets.randbits(48) if seed is None else seed
        self.whole = whole
        self._rng = np.random.default_rng(self.seed)

    def take_whole_if_small(self, cost: float) -> None:
        self.whole |= cost <= SMALL_RUN

    def of(self, items: Sequence[T], share: float, sizes: Sequence[float] | None = None) -> list[T]:
        """Draws about that share of the items, and one at least, in their own order.

        With `sizes`, half the chance goes by size, so that a mean which was raised through one large item is at risk.
        """
        count = max(1, round(share * len(items)))
        if self.whole or count >= len(items):
            return list(items)
        chances = np.ones(len(items))
        if sizes is not None and (mean := np.abs(sizes).mean()):
            chances += np.abs(sizes) / mean
        return [items[at] for at in sorted(self._rng.choice(len(items), count, False, chances / chances.sum()))]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return [items[at] for at in self._rng.permutation(len(items))]
