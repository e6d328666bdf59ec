"""Codes queues of levels as one ANS stream. Queue q holds only levels whose parity is q's.

Half a level's magnitude is split, like a float, into a token that is coded with its queue's counts, and low bits that
are stored as they are, with the sign. Only integers enter the coder's tables, so every machine decodes alike.
"""

from typing import Any

import numpy as np
from constriction import stream

from eve_plugins import Array, FrameError, FrameReader, FrameWriter

PRECISION = 2**24  # of the coder's probabilities
TOKENS = 84  # 0 to 7 stand for themselves; then four for each power of two, up to 2^22


def write_queues(writer: FrameWriter, levels: Array, bounds: Array) -> None:
    """Write the queues' tables and their stream. Queue q is `levels[bounds[q]:bounds[q + 1]]`."""
    halves = np.abs(levels) >> 1
    shifts = np.maximum(np.frexp(halves.astype(np.float32))[1] - 3, 0)
    tokens = 4 * shifts + (halves >> shifts)
    raw = ((halves & ((1 << shifts) - 1)) << 1 | (levels < 0))[levels != 0]
    queues = np.split(tokens, bounds[1:-1])
    tables = [np.bincount(queue) for queue in queues]

    coder = stream.stack.AnsCoder()  # a stack: what is pushed last is read first
    coder.encode_reverse(raw, stream.model.Uniform(), 2 << shifts[levels != 0])
    for queue, counts in zip(queues[::-1], tables[::-1], strict=True):
        if np.count_nonzero(counts) > 1:
            coder.encode_reverse((np.cumsum(counts > 0, dtype=np.int32) - 1)[queue], _model(counts))
    for counts in tables:
        writer.counts([len(counts), *counts])
    writer.counts([coder.num_words()])
    writer.words(coder.get_compressed())


def read_queues(reader: FrameReader, queues: int, total: int) -> tuple[Array, Array]:
    """Read the levels, and the bounds of each queue among them."""
    tables = [_read_table(reader) for _ in range(queues)]
    sizes = [int(counts.sum()) for counts in tables]
    if sum(sizes) != total:
        raise FrameError(f"the frame's tables count {sum(sizes)} levels, not {total}")
    words = reader.words(*reader.counts(1))
    if len(words) and not words[-1]:
        raise FrameError("the frame's stream is padded with zeros")

    coder, parts = stream.stack.AnsCoder(words), []
    for counts, size in zip(tables, sizes, strict=True):
        used = np.flatnonzero(counts).astype(np.int32)
        parts.append(used[coder.decode(_model(counts), size)] if len(used) > 1 else used.repeat(size))
        # The coder itself notices no damage: any words decode to something.
        if not np.array_equal(np.bincount(parts[-1]), counts):
            raise FrameError("the frame's stream does not match its tables")
    tokens = np.concatenate(parts)
    shifts = np.maximum((tokens >> 2) - 1, 0)
    levels = (tokens - 4 * shifts) << (shifts + 1) | np.repeat(np.arange(queues, dtype=np.int32) & 1, sizes)
    signed = np.flatnonzero(levels)
    raw = coder.decode(stream.model.Uniform(), 2 << shifts[signed])
    if not coder.is_empty():
        raise FrameError("the frame's stream is longer than its levels need")
    levels[signed] = (levels[signed] | raw & ~1) * (1 - 2 * (raw & 1))
    return levels, np.cumsum([0, *sizes])


def _read_table(reader: FrameReader) -> Array:
    (length,) = reader.counts(1)
    if length > TOKENS:
        raise FrameError(f"a table of the frame has {length} tokens; the most is {TOKENS}")
    counts = reader.counts(length)
    if counts and not counts[-1]:
        raise FrameError("a table of the frame is padded with zeros")
    return np.array(counts, np.int64)


def _model(counts: Array) -> Any:
    """Model the tokens that occur. The shares are whole multiples of the coder's unit, which it keeps exactly."""
    used = counts[counts > 0]
    shares = 1 + used * (PRECISION - len(used)) // used.sum()
    shares[np.argmax(used)] += PRECISION - shares.sum()
    return stream.model.Categorical(shares / PRECISION, perfect=True)
