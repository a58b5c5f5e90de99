"""The SQL box: one SELECT over this run's tables, and nothing else."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import json
lazy import duckdb

from tracemend.model.errors import TracemendError
from tracemend.model.units import shortened
from tracemend.viewer.viewed import Params, Route, Viewed
lazy from tracemend.query.database import TABLES, Database, connect

MOST_ROWS = 1000
MOST_SECONDS = 20.0
_MOST_CHARACTERS = 2000
_EXACT = 2**53

# Other table functions read files or, like enable_logging, write them from within a SELECT.
_TABLE_FUNCTIONS = ("range", "generate_series", "unnest", "json_each", "json_tree")
# A WITH clause may also hold a COPY, an INSERT or a DELETE.
_READING = ("SELECT_NODE", "SET_OPERATION_NODE", "CTE_NODE", "RECURSIVE_CTE_NODE")


class Box:
    """A connection of its own, which can reach only the run's cached files."""

    def __init__(self, viewed: Viewed) -> None:
        self._connection = connection = connect(viewed.work.threads, viewed.scratch / "viewer")
        viewed.scratch.mkdir(exist_ok=True)
        self._database, self._lock = Database(viewed.run, connection), threading.Lock()
        viewed.stoppers.append(connection.interrupt)
        files = [
            f"{file.folder}/{name}"
            for file in viewed.run.assembly.files
            for part in file.parts
            for name in (part.name, *part.texts)
        ]
        # Setting up a table changes a variable, so it cannot wait until after the lock.
        for table in TABLES if files else ("files", "ranks", "findings"):
            self._database.query(f"FROM {table}", lambda *_: None)
        listed = ", ".join("'" + path.replace("'", "''") + "'" for path in files)
        for setting in (
            f"allowed_paths = [{listed}]",
            "memory_limit = '2GB'",
            "max_temp_directory_size = '8GB'",
            "python_enable_replacements = false",
            "autoload_known_extensions = false",
            "enable_external_access = false",
            "lock_configuration = true",
        ):
            connection.execute(f"SET {setting}")

    def answer(self, text: str) -> object:
        with self._lock, self._limited():
            return self._database.query(text, _fetch)

    @contextmanager
    def _limited(self) -> Iterator[None]:
        late = threading.Event()

        def stop() -> None:
            late.set()
            self._connection.interrupt()

        timer = threading.Timer(MOST_SECONDS, stop)
        timer.daemon = True
        timer.start()
        try:
            yield
        except TracemendError:
            if late.is_set():
                raise TracemendError(
                    f"the query was stopped after {MOST_SECONDS:g} s. `tracemend sql` has no limit."
                ) from None
            raise
        finally:
            timer.cancel()


def _fetch(connection: duckdb.DuckDBPyConnection, text: str) -> object:
    _check(connection, text)
    result = connection.sql(text).limit(MOST_ROWS + 1)
    # Numbers stay numbers. All else comes as text, which every type has.
    plain = [
        each.id.endswith(("int", "integer", "float", "double", "boolean")) for each in result.types
    ]
    cells = (
        f"#{place}" if keep else f"left(#{place}::VARCHAR, {_MOST_CHARACTERS + 1})"
        for place, keep in enumerate(plain, 1)
    )
    rows = result.project(", ".join(cells)).fetchall()
    return {
        "columns": result.columns,
        "rows": [list(map(_cell, row)) for row in rows[:MOST_ROWS]],
        "more": len(rows) > MOST_ROWS,
    }


def _check(connection: duckdb.DuckDBPyConnection, text: str) -> None:
    kinds = [statement.type for statement in connection.extract_statements(text)]
    quoted = text.replace("'", "''")
    [(tree,)] = connection.execute(f"SELECT json_serialize_sql('{quoted}')").fetchall()
    parsed = json.decode(tree)
    nodes = [parsed]
    for node in nodes:
        if isinstance(node, dict | list):
            nodes += node.values() if isinstance(node, dict) else node
    typed = [node for node in nodes if isinstance(node, dict) and isinstance(node.get("type"), str)]
    writes = any(node["type"].endswith("_NODE") and node["type"] not in _READING for node in typed)
    if kinds != [duckdb.StatementType.SELECT] or parsed["error"] or writes:
        raise TracemendError("this box takes one SELECT. `tracemend sql` runs any statement.")
    for node in typed:
        if node["type"] == "TABLE_FUNCTION":
            name = str(node["function"].get("function_name"))
            if name.lower() not in _TABLE_FUNCTIONS:
                raise TracemendError(
                    f"this box reads only the run's tables, not {name}(). `tracemend sql` can."
                )


def _cell(value: Any) -> object:
    """Text for a number that JavaScript would round, or that JSON lacks."""
    if isinstance(value, str):
        return shortened(value, _MOST_CHARACTERS)
    return value if value is None or abs(value) <= _EXACT else str(value)


def query(viewed: Viewed, params: Params) -> object:
    """Gives `columns`, `rows`, and whether there are `more`."""
    return viewed.once(Box).answer(params["query"])


def embedded(_: Viewed) -> dict[str, object]:
    return {}


ROUTES: dict[str, Route] = {"sql": query}
