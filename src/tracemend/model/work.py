"""The threads that a command runs on, its progress and its cancellation."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, Protocol, Self

from tracemend.model.address_space import fit_thread_count

Progress = Callable[[str, int, int], None]
"""Called from any thread with a stage's name, the amount done and its total."""

_CROWD = 4  # files per thread
CHUNK_SIZE = 4 << 20


def available_cores() -> int:
    """The cores that this process may run on: SLURM and taskset restrict them."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Cluster(Protocol):
    """Other processes, which see the inputs and the outputs but maybe not this one's cache."""

    def map[Result](
        self, jobs: Iterable[Callable[[Work, Any], Result]], work: Work
    ) -> Iterator[Result]:
        """Each job gets the threads and the cache of the worker that runs it."""

    def bring_here(self, files: list[Any], work: Work) -> None:
        """Puts files that the workers have read into this process's cache."""


class Work:
    """A pool for jobs that never wait for each other. Leaving the block cancels what is left."""

    def __init__(
        self,
        threads: int | None = None,
        progress: Progress | None = None,
        chunk_size: int = CHUNK_SIZE,
        cluster: Cluster | None = None,
    ) -> None:
        self.cluster = cluster
        self.threads = fit_thread_count(threads or available_cores())
        self.in_flight = min(self.threads + 1, 24)
        self.chunk_size = chunk_size
        self.pool = ThreadPoolExecutor(self.threads)
        self.chores: list[Callable[[], object]] = []
        self._progress = progress
        self._lock = threading.Lock()
        self._stage, self._done, self._total = "", 0, 0
        self._cancelled = False
        self._driver = threading.local()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.shutdown(cancel_futures=True)

    def begin(self, stage: str, total: int) -> None:
        self._stage, self._done, self._total = stage, 0, total
        self.advance(0)

    def advance(self, amount: int) -> None:
        """Reports progress, and stops the calling thread if another has failed."""
        if self._cancelled:
            raise CancelledError
        if self._progress:
            with self._lock:
                self._done += amount
                self._progress(self._stage, self._done, self._total)

    def start_chores(self) -> None:
        """The caller is about to keep only one core busy, so the `chores` can have the others."""
        chores, self.chores = self.chores, []
        for chore in chores:
            self.pool.submit(chore)

    def both(self, first: Callable[[], object], second: Callable[[], object]) -> None:
        """Runs two jobs side by side, or in turn if no thread is free."""
        if self._is_crowded():
            first()
            second()
            return
        other = self.pool.submit(second)
        first()
        second() if other.cancel() else other.result()

    def in_order[Item, Result](
        self, job: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Like `map` on the pool, with only a few results in memory at once."""
        if self._is_crowded():
            yield from map(job, items)
            return
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(self.pool.submit(job, item))
            if len(running) >= self.in_flight:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def per_file[Item, Result](
        self, job: Callable[[Item], Result], items: list[Item], at_once: int
    ) -> list[Result]:
        """Runs jobs that use the pool themselves, on threads of their own."""
        if at_once == 1 or len(items) < 2:
            return [job(item) for item in items]
        crowded = at_once >= self.threads and len(items) >= _CROWD * at_once
        mark = self._driver, "crowded", crowded
        with ThreadPoolExecutor(at_once, initializer=setattr, initargs=mark) as drivers:
            try:
                return list(drivers.map(job, items))
            except BaseException:
                self._cancelled = True
                drivers.shutdown(cancel_futures=True)
                self._cancelled = False
                raise

    def _is_crowded(self) -> bool:
        """Whether files keep every core busy. Handing their parts to the pool then only costs."""
        return getattr(self._driver, "crowded", False)
