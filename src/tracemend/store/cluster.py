"""Runs jobs on other processes: a Dask cluster, or any executor."""

import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import ExitStack
from typing import Any

lazy import cloudpickle  # type: ignore[import-untyped]
lazy import distributed

from tracemend.model.errors import TracemendError
from tracemend.model.forking import pin_after_fork, register_for_fork
from tracemend.model.summary import FileSummary
from tracemend.model.work import Work
from tracemend.store.cache import Session
from tracemend.store.code_version import compute_source_checksum
from tracemend.store.loading import bring_here
lazy from tracemend.store.dask_preload import install_error_queue_reset

_IN_FLIGHT = 4096
_CONNECT_SECONDS = 10
_TIDY_SECONDS = 60
_tidied = -float("inf")


class Workers:
    """A job may run twice, or on any worker: it relies on nothing that another has left."""

    def __init__(self, cluster: Executor | str, threads: int | None) -> None:
        self._threads, self.cache = threads or 1, Session(later=True)
        self._held = pin_after_fork(ExitStack())
        register_for_fork(self)
        try:
            self._dumps = cloudpickle.dumps  # pickle takes no closures
            self._executor = self._connect(cluster) if isinstance(cluster, str) else cluster
        except ImportError:
            raise TracemendError(
                "a cluster needs an extra. In the checkout, run: pip install '.[cluster]'"
            ) from None
        if not isinstance(self._executor, Executor):
            raise TracemendError(
                f"cluster is {cluster!r}. Give a scheduler's address, or an executor such as "
                "Dask's client.get_executor()."
            )

    def close(self) -> None:
        self._held.close()
        self.cache.close()

    def reset_after_fork(self) -> None:
        """The connection to the scheduler is the parent's to close."""
        self._held = ExitStack()

    def map[Result](
        self, jobs: Iterable[Callable[[Work, Session], Result]], work: Work
    ) -> Iterator[Result]:
        running: deque[Future[bytes]] = deque()
        try:
            for job in jobs:
                running.append(self._submit(self._dumps(job)))
                if len(running) >= _IN_FLIGHT:
                    yield _result(running.popleft(), work)
            while running:
                yield _result(running.popleft(), work)
        finally:
            for future in running:
                future.cancel()

    def bring_here(self, files: list[FileSummary], work: Work) -> None:
        bring_here(
            list({id(file): file for file in files if not file.folder}.values()), work, self.cache
        )
        self.cache.tidy()

    def _submit(self, job: bytes) -> Future[bytes]:
        try:
            return self._executor.submit(_run, job, self._threads, compute_source_checksum())
        except Exception as error:
            raise _failure(error) from error

    def _connect(self, address: str) -> Executor:
        connect: Any = distributed.Client
        if is_tls := address.startswith("tls://"):
            install_error_queue_reset()
        try:
            client = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except OSError, ValueError, RuntimeError, TypeError:
            if is_tls:
                raise TracemendError(
                    f"no Dask scheduler accepts a TLS connection at {address}. Check the address, "
                    "and set DASK_CONFIG to the file with the cluster's certificate and key."
                ) from None
            raise TracemendError(
                f"no Dask scheduler answers at {address}. Give the address that the scheduler "
                "prints, which starts with tls:// if it uses TLS. docs/cluster.md has a recipe."
            ) from None
        executor: Executor = self._held.enter_context(client).get_executor(pure=False)
        return executor


def _run(job: bytes, threads: int, client_checksum: str) -> bytes:
    """On a worker. What the job raises comes back as a value, to tell it from a failed cluster."""
    global _tidied
    if client_checksum != compute_source_checksum():  # its results would be mixed with the client's
        raise TracemendError("a worker runs another version of Tracemend")
    outcome: tuple[object, Exception | None]
    cache, call = Session(later=True), pickle.loads(job)
    try:
        with Work(threads) as work:
            outcome = call(work, cache), None
        if cache.has_grown and time.monotonic() - _tidied > _TIDY_SECONDS:
            _tidied = time.monotonic()  # not after every job: it looks at the whole cache
            cache.tidy()
    except Exception as error:
        outcome = None, error
    finally:
        cache.close()
    return bytes(cloudpickle.dumps(outcome))


def _result(future: Future[bytes], work: Work) -> Any:
    while not future.done():
        wait([future], 0.25)
        work.advance(0)
    try:
        result, error = pickle.loads(future.result())
    except Exception as failure:
        raise _failure(failure) from failure
    if error:
        raise error
    return result


def _failure(error: Exception) -> TracemendError:
    return TracemendError(
        f"the cluster failed: {type(error).__name__}: {str(error)[:300]}\n"
        "Check that its workers run, with this version of Tracemend and enough memory."
    )
