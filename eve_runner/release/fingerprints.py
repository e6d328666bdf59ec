"""Recognising a stretch of private bytes at any offset within other bytes.

Private data gives a fingerprint every `stride` bytes, and public data is tried at every byte. So a copy is found
once it is `stride + WINDOW` long, and the index stays small however large the model is.
"""

import numpy as np
from numpy.typing import NDArray

WINDOW = 128
ROW_WINDOW = 32  # for the rows of an intervention, of which one head may be as short
MOST_WINDOWS = 1 << 20
CHUNK = 1 << 18
MIX = np.uint64(0x9E3779B97F4A7C15)


def stride_for(total_bytes: int) -> int:
    return WINDOW * (1 + total_bytes // (WINDOW * MOST_WINDOWS))


class Fingerprints:
    def __init__(self, window: int = WINDOW) -> None:
        self._window, self._words = window, window // 8
        self._parts: dict[str, list[NDArray[np.uint64]]] = {}
        self._sorted: dict[str, NDArray[np.uint64]] = {}
        self._openings = np.zeros(1 << 25, bool)

    def add(self, label: str, data: memoryview, stride: int) -> None:
        if len(data) < self._window:
            return
        count = (len(data) - self._window) // stride + 1
        windows = np.ndarray((count, self._words), "<u8", data, strides=(stride, 8)).copy()
        # Zeros, constants and short cycles occur everywhere, and say nothing of where they came from.
        windows = windows[np.count_nonzero(np.diff(np.sort(windows)), axis=1) >= self._words // 2]
        self._openings[_slots(windows[:, 0], windows[:, 1])] = True
        self._parts.setdefault(label, []).append(_hashes(windows))
        self._sorted.pop(label, None)

    def labels_in(self, data: bytes) -> set[str]:
        found: set[str] = set()
        if len(data) < self._window or not self._parts:
            return found
        windows = np.ndarray((len(data) - self._window + 1, self._words), "<u8", data, strides=(1, 8))
        for start in range(0, len(windows), CHUNK):
            part = windows[start : start + CHUNK]
            hashes = np.sort(_hashes(part[self._openings.take(_slots(part[:, 0], part[:, 1]))]))
            found.update(label for label in self._parts if self._knows(label, hashes))
        return found

    def _knows(self, label: str, hashes: NDArray[np.uint64]) -> bool:
        if label not in self._sorted:
            self._sorted[label] = np.sort(np.concatenate(self._parts[label]))
        known = self._sorted[label]
        return bool(len(known) and (known.take(known.searchsorted(hashes), mode="clip") == hashes).any())


def _slots(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> NDArray[np.int64]:
    """A cheap first test, on a window's opening words."""
    return ((first * MIX + second) * MIX >> np.uint64(64 - 25)).view(np.int64)


def _hashes(windows: NDArray[np.uint64]) -> NDArray[np.uint64]:
    mixed = windows * MIX
    mixed ^= mixed >> np.uint64(32)
    hashes: NDArray[np.uint64] = mixed @ np.cumprod(np.full(windows.shape[1], MIX))
    return hashes
