"""Work on large buffers in threads. Hashing, compression and file access all release the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def thread_count() -> int:
    """At most 8, which bounds the memory in flight and already outruns a disk."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(available, 8)


def ordered_map(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """`map`, in threads that run only a little ahead of the consumer."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    threads = thread_count()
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
