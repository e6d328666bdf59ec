"""Spreads work on large buffers over threads.

Hashing, compression and file access all release the interpreter's lock.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, islice
from typing import Protocol, TypeVar

A = TypeVar("A")
B = TypeVar("B")

# Below this size, handing an object to a thread costs more than hashing it.
THREADED_BYTES = 128 << 10


def thread_count() -> int:
    """Count the threads to use: at most 8, which bounds the memory in flight and already outruns a disk."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(available, 8)


def ordered_map(function: Callable[[A], B], items: Iterable[A], least_threads: int = 1) -> Iterator[B]:
    """Map a function over items, in order, in threads that run only a little ahead of the consumer."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    _reuse_buffers()
    threads = max(thread_count(), least_threads)
    pool = ThreadPoolExecutor(threads)
    running: deque[Future[B]] = deque()
    try:
        for item in chain(first, items):
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _reuse_buffers() -> None:
    """Make the allocator reuse blob-sized buffers.

    glibc keeps freed memory up to twice the largest block yet freed. Below that, each blob would fault in anew.
    """
    bytes(31 << 20)


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


S = TypeVar("S", bound=_Sized)


def in_batches(items: Iterable[S], size: int = 8 * THREADED_BYTES, count: int = 1024) -> Iterator[list[S]]:
    """Group small items, so that each hand-over to a thread is worth its cost."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += item.size
        if total >= size or len(batch) >= count:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
