"""Running work on several threads, in order and in bounded memory."""

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_THIS_THREAD = threading.local()


def available_cores() -> int:
    """Return the number of cores that this process's affinity and its container's quota allow."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # Without a limit, the file is missing or holds "max".
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


def thread_count() -> int:
    """Return how many threads to compute on: `OMP_NUM_THREADS`, or one for each available core."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(limit)) if limit.isdecimal() else available_cores()


def free_threads() -> int:
    """Return `thread_count`, less the other workers if this thread is one of `map_ahead`'s."""
    others: int = getattr(_THIS_THREAD, "other_workers", 0)
    return max(1, thread_count() - others)


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Yield `function` of each item in order, while `workers` threads work on the next ones.

    No more items are taken than those threads can hold. With 0 workers it is the plain `map`.
    """
    if not workers:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(
        workers, initializer=lambda: setattr(_THIS_THREAD, "other_workers", workers - 1)
    )
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(copy_context().run, function, item))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
