"""Fits threads and allocators to a limit on the address space (`ulimit -v`)."""

import resource
from functools import cache
lazy import ctypes

_M_ARENA_MAX = -8  # from glibc's malloc.h
_RESERVED_BYTES = 600 << 20  # for Python and the mapped code of NumPy, Arrow and DuckDB
_BYTES_PER_THREAD = 256 << 20  # a stack and buffers in each of the pools that run at once


def get_available_address_space() -> int | None:
    """Return the bytes that RLIMIT_AS leaves for threads and data, or None without a limit."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else max(limit - _RESERVED_BYTES, 0)


def fit_thread_count(thread_count: int) -> int:
    """Return `thread_count`, or as many threads as the address space has room for.

    glibc aborts the process if it cannot allocate a new thread's local storage.
    """
    if (available_bytes := get_available_address_space()) is None:
        return thread_count
    thread_count = max(1, min(thread_count, available_bytes // _BYTES_PER_THREAD))
    _limit_malloc_arenas(thread_count)
    return thread_count


@cache
def _limit_malloc_arenas(arena_count: int) -> None:
    """By default glibc reserves 64 MiB for each thread that allocates."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, arena_count)
