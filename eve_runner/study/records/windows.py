"""Windows of tokens as they are stored, and how two of them are found to overlap."""

import hashlib
from collections.abc import Iterator

import msgspec
import numpy as np

from eve_plugins import Array
from eve_runner.inputs.tokenizer import token_hash
from eve_runner.study.records.protocol import WindowTerms
from eve_runner.study.records.stored import Window
from eve_store import Transaction

PASSAGE = 32  # tokens: long enough that two texts do not share one by chance
DISTINCT = 4  # a passage of fewer different tokens, such as a ruled line, says nothing of where it came from


class WindowPlace(msgspec.Struct, frozen=True):
    """Where a window lies in a text, which is named by its SHA-256."""

    text: str
    start: int
    stop: int

    def shared(self, other: "WindowPlace") -> int:
        return max(0, min(self.stop, other.stop) - max(self.start, other.start)) if self.text == other.text else 0


def put_window(tx: Transaction, tokens: Array, public: bool) -> Window:
    link = tx.put_array(tokens)
    return Window(
        tokens=link if public else link.as_private(), sha256=token_hash(tokens), fingerprints=fingerprints(tokens)
    )


def place(terms: WindowTerms, text: str | None) -> WindowPlace | None:
    return None if text is None else WindowPlace(text, terms.start, terms.start + terms.tokens)


def fingerprints(tokens: Array) -> list[str]:
    """Hashes the passages that tile the window. They can be published, and still show a later window's overlap."""
    return [fingerprint for _, fingerprint in passages(tokens, PASSAGE)]


def passages(tokens: Array, stride: int = 1) -> Iterator[tuple[int, str]]:
    """Yields the offset and fingerprint of each passage. A window shorter than a passage is one passage."""
    flat = tokens.ravel().astype("<i8")
    runs = np.lib.stride_tricks.sliding_window_view(flat, min(PASSAGE, len(flat)))[::stride]
    for first in range(0, len(runs), 2**16):
        part = runs[first : first + 2**16]
        varied = (np.diff(np.sort(part)) != 0).sum(axis=1) + 1 >= DISTINCT
        for index in np.flatnonzero(varied).tolist():
            yield (first + index) * stride, hashlib.sha256(part[index]).hexdigest()[:16]


def covered(tokens: Array, known: set[str]) -> int:
    """Counts the tokens that lie in a passage with a known fingerprint."""
    inside = np.zeros(tokens.size, bool)
    for offset, fingerprint in passages(tokens) if known else ():
        if fingerprint in known:
            inside[offset : offset + PASSAGE] = True
    return int(inside.sum())


def shared_tokens(calibration: Array, fresh: Array) -> int:
    return covered(fresh, {fingerprint for _, fingerprint in passages(calibration)})
