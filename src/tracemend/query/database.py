"""The run in DuckDB. A table is set up when a query first names it."""

import glob
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import duckdb
from msgspec.json import encode

from tracemend.formats import kineto_names
from tracemend.model import flags
from tracemend.model.address_space import fit_thread_count, get_available_address_space
from tracemend.model.calls import ADDED_CAT
from tracemend.model.errors import TracemendError
from tracemend.model.forking import pin_after_fork
from tracemend.model.summary import FileSummary, Role, Status
from tracemend.model.units import ABSENT
from tracemend.model.work import available_cores
from tracemend.query import summaries
from tracemend.query.run import AlignedRun
from tracemend.query.texts import MISSING, TextsNeededError
lazy from tracemend.query.collectives import calls_table
lazy from tracemend.store.loading import ingest_nothing

_MIN_MEMORY_LIMIT = 128 << 20
_SCRIPT = Path(__file__).with_name("tables.sql").read_text(encoding="utf-8")
_VIEWS = dict(re.findall(r"^CREATE VIEW (\w+) AS\n(.*?);$", _SCRIPT, re.MULTILINE | re.DOTALL))
_SUMMARIES = {"files": summaries.files, "ranks": summaries.ranks, "findings": summaries.findings}
TABLES = [name for name in (*_VIEWS, *_SUMMARIES) if not name.startswith("_")]


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _listed(texts: Iterable[str]) -> str:
    return "[" + ", ".join(map(_literal, texts)) + "]"


def _value(types: object, value: object) -> str:
    """As JSON text: binding Python values makes DuckDB import pandas, if it is there."""
    return "from_json({}, {})".format(*(_literal(encode(each).decode()) for each in (value, types)))


_CONSTANTS = {
    "absent": f"({ABSENT + 1} - 1)",
    "slice": int(Role.SLICE),
    "async_slice": int(Role.ASYNC_SLICE),
    "statuses": _listed(status.name.lower().replace("_", "-") for status in Status),
    "has_id": flags.HAS_ID,
    "enclosed": flags.ENCLOSED,
    "inline_flow": flags.INLINE_FLOW,
    "kernel_cats": f"({_listed(kineto_names.KERNEL_CATS)[1:-1]})",
    "launch_cats": f"({_listed(kineto_names.LAUNCH_CATS)[1:-1]})",
    "mirror_cats": f"({_listed(kineto_names.GPU_MIRROR_CATS)[1:-1]})",
    "added_cat": _literal(ADDED_CAT),
    "memory": _literal(kineto_names.MEMORY),
    "out_of_memory": _literal(kineto_names.OUT_OF_MEMORY),
}


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        message = str(error).strip()
        if MISSING in message:
            raise TextsNeededError(f"the query failed: {MISSING}. Name `args` in it.") from None
        if "Table with name" in message:
            message = f"{message.partition('!')[0]}. The tables are {', '.join(TABLES)}."
        raise TracemendError(f"the query failed: {message}") from None


def arrow_table(connection: duckdb.DuckDBPyConnection, text: str) -> Any:
    result = connection.sql(text)  # None for a statement without rows
    return (
        connection.sql("SELECT 1 AS done LIMIT 0") if result is None else result
    ).to_arrow_table()


def connect(threads: int | None, scratch: Path) -> duckdb.DuckDBPyConnection:
    """Never downloads an extension, and spills to `scratch`, not to the working directory."""
    thread_count = fit_thread_count(threads or available_cores())
    config: dict[str, Any] = {
        "threads": thread_count,
        "temp_directory": str(scratch),
        "autoinstall_known_extensions": False,
    }
    if (available_bytes := get_available_address_space()) is None:
        return _configure_connection(duckdb.connect(config=config))
    # DuckDB's defaults follow the host's cores and memory, whatever the address space allows.
    connection = duckdb.connect(config=config | {"async_threads": thread_count})
    default_limit = "parse_formatted_bytes(current_setting('memory_limit'))"
    memory_limit = max(available_bytes // 2, _MIN_MEMORY_LIMIT)
    connection.execute(f"SET memory_limit = least({default_limit}, {memory_limit}) || 'B'")
    return _configure_connection(connection)


def create_cursor(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    return _configure_connection(connection.cursor())


def _configure_connection(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    # DuckDB underestimates filtered rows, and would then match flows to slices in quadratic time.
    connection.execute("SET enable_progress_bar = false; SET asof_loop_join_threshold = 0")
    return pin_after_fork(connection)


class Database:
    def __init__(
        self, run: AlignedRun, connection: duckdb.DuckDBPyConnection, tables: Iterable[str] = ()
    ) -> None:
        """The first query sets up `tables` too."""
        self._run, self.connection = run, connection
        self.requested_tables = set(tables)
        self._ready: set[str] = set()

    def query[Result](
        self, text: str, fetch: Callable[[duckdb.DuckDBPyConnection, str], Result]
    ) -> Result:
        words = set(re.findall(r"\w+", text.lower()))
        about_tables = words & {"show", "information_schema", "duckdb_columns", "duckdb_views"}
        with translate_errors():
            for name in TABLES:
                if name in words or about_tables or name in self.requested_tables:
                    self._set_up(name)
                    self.requested_tables.add(name)
            if not self.connection.extract_statements(text):
                raise TracemendError("the query is empty. Try: SELECT * FROM slices LIMIT 5")
            return fetch(self.connection, text)

    def _set_up(self, name: str) -> None:
        if name in self._ready:
            return
        if name in _SUMMARIES:
            types, rows = _SUMMARIES[name](self._run)
            unnested = f"unnest({_value([types], rows)}, max_depth := 2)"
            self.connection.execute(f"CREATE OR REPLACE TABLE {name} AS SELECT {unnested}")
        else:
            view = _VIEWS[name]
            for needed in set(re.findall(r"FROM (\w+)", view)) & set(_VIEWS):
                self._set_up(needed)
            sources = {"rows": partial(self._cached, False), "nodes": partial(self._cached, True)}
            used = {key: source() for key, source in sources.items() if f"{{{key}}}" in view}
            if "_calls" in view:
                self.connection.register("_calls", calls_table(self._run))
            drifts = any(clock.rate for clock in self._run.clocks.values())
            text = view.format(**_CONSTANTS, **used, drifts=drifts)
            self.connection.execute(f"CREATE OR REPLACE VIEW {name} AS {text}")
        self._ready.add(name)

    @cached_property
    def _any_trace(self) -> FileSummary:
        """A run that has only dumps and logs gets an empty one."""
        if found := next((file for file in self._run.assembly.files if file.parts), None):
            return found
        [(folder,)] = self.connection.sql("SELECT current_setting('temp_directory')").fetchall()
        return ingest_nothing(Path(folder))

    def _cached(self, nodes: bool) -> str:
        """The rows beside their raw texts, with what their track says of them.

        Tracks are looked up in lists, not joined: a query pays only for those that it uses.
        """
        types, tracks = summaries.tracks(self._run, nodes)
        variable = "_node_tracks" if nodes else "_tracks"
        lists = {name: [track[name] for track in tracks] for name in types}
        value = _value({name: [kind] for name, kind in types.items()}, lists)
        self.connection.execute(f"SET VARIABLE {variable} = {value}")
        looked_up = [f"getvariable('{variable}').{name}[track_id] AS {name}" for name in types]

        files = [file for file, _ in self._run.by_file(nodes)]
        # Without members any file gives the columns, and none of its rows has a rank.
        files = files or [self._any_trace]
        rows, texts, first_tracks, first_ids = [], [], [], []
        first_track, first_id = 1, 0
        for file in files:
            folder = glob.escape(file.folder)
            for part in file.parts:
                rows.append(f"{folder}/{part.name}")
                texts += [f"{folder}/{name}" for name in part.texts]
                first_tracks.append(first_track)
                first_ids.append(first_id)
                first_id += part.rows
            first_track += len(file.tracks)
        all_used = tracks and None not in lists["rank"]
        beside = f"POSITIONAL JOIN read_parquet({_listed(texts)}, hive_partitioning = false)"
        if self._run.lacks_texts:
            failing = f"error({_literal(MISSING)})::VARCHAR"
            looked_up += [f"{failing} AS {name}" for name in ("args", "extra", "originals")]
            beside = ""
        wanted = ["rank IS NOT NULL"] * (not all_used)
        if self._run.kept and not nodes:
            self.connection.register("_kept", summaries.kept(self._run))
            beside += " POSITIONAL JOIN _kept"
            wanted.append("kept")
        return f"""(
            SELECT *, {", ".join(looked_up)}
            FROM (
                SELECT *, {first_ids}[file_index::BIGINT + 1] + file_row_number AS id,
                    {first_tracks}[file_index::BIGINT + 1] + track AS track_id
                FROM read_parquet({_listed(rows)}, hive_partitioning = false)
            ) {beside}
        ) {"WHERE " * bool(wanted)}{" AND ".join(wanted)}"""
