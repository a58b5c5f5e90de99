"""Lets Ctrl-C stop a query."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

lazy from duckdb import DuckDBPyConnection

_RETRY_SECONDS = 0.05


def stoppable[Result](connection: DuckDBPyConnection, job: Callable[[], Result]) -> Result:
    """Waits for the job on another thread. Within DuckDB, a signal is not seen for as long as a
    task runs, and then its exception is lost."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(job)
        try:
            return running.result()
        finally:
            while not running.done():  # an interrupt between two statements does nothing
                connection.interrupt()
                wait([running], _RETRY_SECONDS)
