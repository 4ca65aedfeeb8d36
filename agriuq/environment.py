"""Settings of the whole process: its variables, threads, memory allocator and logging."""

import ctypes
import logging
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
"""Two parameters of glibc's `mallopt`."""


def avoid_page_faults(trains: bool) -> None:
    """Ask torch for huge pages, and glibc to keep freed memory for the next tile or step.

    Page faults otherwise take a quarter of the time. This cannot be undone, so only the command
    line does it, in its own process. A command that `trains` frees more at once, so it keeps more.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, (512 if trains else 64) << 20)


@contextmanager
def default_variable(name: str, value: str) -> Iterator[None]:
    """Set an environment variable inside the block, unless the user has set it."""
    was_set = name in os.environ
    os.environ.setdefault(name, value)
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop(name, None)


@contextmanager
def sleeping_threads() -> Iterator[None]:
    """Make torch's threads sleep soon after their work ends, if torch is first imported inside.

    By default they spin for milliseconds, and beside another busy program each then waits out the
    other's time slice, which makes training many times slower.
    """
    if "OMP_WAIT_POLICY" in os.environ:
        yield
        return
    # GNU's OpenMP reads the first, and Intel's and LLVM's read the second.
    with default_variable("GOMP_SPINCOUNT", "3000"), default_variable("KMP_BLOCKTIME", "0"):
        yield


@contextmanager
def quiet_logging() -> Iterator[None]:
    """Drop the libraries' warnings and notices inside the block. Their errors still show."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)


def cache_folder() -> Path:
    """Return the user's folder for files that can be made again, or that of `AGRIUQ_CACHE`."""
    chosen = os.environ.get("AGRIUQ_CACHE")
    return Path(chosen or platformdirs.user_cache_dir("agriuq", appauthor=False))
