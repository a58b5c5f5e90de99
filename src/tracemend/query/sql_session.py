"""Runs a `Run`'s queries: one at a time, from any thread, beside unfinished row iterators."""

import re
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

lazy import duckdb

from tracemend.model.errors import TracemendError
from tracemend.model.forking import register_for_fork
from tracemend.query.run import AlignedRun
lazy from tracemend.query import database
lazy from tracemend.query.stopping import stoppable

type Batch = list[tuple[Any, ...]]

_BATCH_SIZE = 4096
_STATEFUL_STATEMENTS = {"SET", "VARIABLE_SET", "PRAGMA", "PREPARE", "TRANSACTION"}
_TEMPORARY = re.compile(r"\btemp(orary)?\b", re.IGNORECASE)


class _RowStream(Iterator[Batch]):
    """The batches of a query. It has `cursor` to itself until the last batch is fetched."""

    def __init__(self, cursor: duckdb.DuckDBPyConnection, text: str, session: SqlSession) -> None:
        self._cursor, self._session = cursor, session
        self.column_names = [column[0] for column in cursor.execute(text).description]
        self._failure: str | None = None
        self._first_batch = self._fetch_batch()  # at once, so that most errors come early
        register_for_fork(self)

    @property
    def needs_cursor(self) -> bool:
        return self._has_more_rows and self._failure is None

    def __next__(self) -> Batch:
        with self._session.lock:
            batch, self._first_batch = self._first_batch, []
            if not batch and self._has_more_rows:
                if self._failure:
                    raise TracemendError(f"cannot fetch more rows: {self._failure}")
                try:
                    with database.translate_errors():
                        batch = stoppable(self._cursor, self._fetch_batch)
                except BaseException:
                    self.invalidate("an earlier fetch failed. Call rows() again.")
                    raise
        if not batch:
            raise StopIteration
        return batch

    def invalidate(self, reason: str) -> None:
        self._failure = reason

    def reset_after_fork(self) -> None:
        self.invalidate("the query belongs to the parent process. Call rows() again in this one.")

    def _fetch_batch(self) -> Batch:
        batch = self._cursor.fetchmany(_BATCH_SIZE)
        self._has_more_rows = len(batch) == _BATCH_SIZE
        return batch


class SqlSession:
    """Connects on first use. No query runs while another thread holds `lock`."""

    def __init__(self, threads: int | None, get_scratch_directory: Callable[[], Path]) -> None:
        self._threads, self._get_scratch_directory = threads, get_scratch_directory
        self.reset_after_fork()
        register_for_fork(self)

    def reset_after_fork(self) -> None:
        """The child makes a connection of its own, since the parent's has no threads there."""
        self.lock = threading.RLock()
        self._forget_connection()

    def _forget_connection(self) -> None:
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._database: database.Database | None = None
        self._database_version: object = None
        self._has_cursor_state = False
        self._streams: weakref.WeakSet[_RowStream] = weakref.WeakSet()
        self._last_stream: weakref.ref[_RowStream] | None = None

    def connect(self) -> duckdb.DuckDBPyConnection:
        with self.lock:
            if self._connection is None:
                self._connection = database.connect(self._threads, self._get_scratch_directory())
            return self._connection

    def fetch_table(self, run: AlignedRun, text: str) -> Any:
        return self._run_query(run, text, database.arrow_table)

    def stream_rows(self, run: AlignedRun, text: str) -> tuple[list[str], Iterator[Batch]]:
        with self.lock:
            stream = self._run_query(run, text, partial(_RowStream, session=self))
            self._streams.add(stream)
            self._last_stream = weakref.ref(stream)
        return stream.column_names, stream

    def close(self) -> None:
        with self.lock:
            for stream in self._streams:
                stream.invalidate("the run is closed. Read the rows before close().")
            if self._connection:
                self._connection.close()
            self._forget_connection()

    def _run_query[Result](
        self, run: AlignedRun, text: str, fetch: Callable[[duckdb.DuckDBPyConnection, str], Result]
    ) -> Result:
        def track_state_and_fetch(cursor: duckdb.DuckDBPyConnection, text: str) -> Result:
            self._has_cursor_state |= any(map(_changes_cursor, cursor.extract_statements(text)))
            return fetch(cursor, text)

        with self.lock:
            cursor = self._get_idle_cursor()
            execute = self._get_database(run, cursor).query
            return stoppable(cursor, partial(execute, text, track_state_and_fetch))

    def _get_database(
        self, run: AlignedRun, cursor: duckdb.DuckDBPyConnection
    ) -> database.Database:
        """Set the tables up again if `cursor` is new, or the cached files of `run` are others."""
        version = cursor, id(run), [(file.folder, file.lacks_texts) for file in run.assembly.files]
        if self._database is None or version != self._database_version:
            # The user's own views may refer to the tables that were set up before.
            tables = self._database.requested_tables if self._database else ()
            self._database, self._database_version = database.Database(run, cursor, tables), version
        return self._database

    def _get_idle_cursor(self) -> duckdb.DuckDBPyConnection:
        """An unfinished stream keeps its cursor, unless that holds state for later queries."""
        stream = self._last_stream() if self._last_stream else None
        self._last_stream = None
        is_busy = stream is not None and stream.needs_cursor
        if self._database is None or (is_busy and not self._has_cursor_state):
            return database.create_cursor(self.connect())
        if stream and is_busy:
            stream.invalidate(
                "a later query has ended this one, because both need the connection that holds "
                "your temporary objects, settings or transaction. Read all rows before the next "
                "query, or run that one on `run.select()`."
            )
        with database.translate_errors():
            self._database.connection.abort()
        return self._database.connection


def _changes_cursor(statement: Any) -> bool:
    """Whether `statement` may leave state that other cursors of the connection do not see."""
    if statement.type.name == "CREATE":
        return bool(_TEMPORARY.search(statement.query))
    return statement.type.name in _STATEFUL_STATEMENTS
