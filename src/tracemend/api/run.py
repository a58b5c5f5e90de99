"""`Run`: an open run, and what it holds until it is closed."""

import os
import threading
from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack
from copy import copy
from pathlib import Path
from typing import Any, Literal, Self

lazy import pyarrow

from tracemend.api.arguments import Between, Steps, narrowing, numbers
from tracemend.export.timeline import VIEWER_SIZE, Written, check_output, write_run
from tracemend.model.clock import Clock
from tracemend.model.errors import UnreadableError
from tracemend.model.findings import Finding
from tracemend.model.forking import pin_after_fork, register_for_fork
from tracemend.model.stamp import Stamp
from tracemend.model.summary import FileSummary
from tracemend.model.work import Progress, Work
from tracemend.query.run import AlignedRun
from tracemend.query.sql_session import SqlSession
from tracemend.query.texts import TextsNeededError, likely_reads_texts
from tracemend.store.cache import Session
from tracemend.store.discovery import PathLike, as_output, is_url
from tracemend.store.loading import bring_here
lazy from tracemend.analysis.report import Report, report
lazy from tracemend.analysis.tree.nodes import Node
lazy from tracemend.analysis.tree.sources import module_tree
lazy from tracemend.export.shrink.writing import Shrunk, shrink_run
lazy from tracemend.export.split.writing import Split, split_run
lazy from tracemend.store.cluster import Workers
lazy from tracemend.viewer.server import Viewer
lazy from tracemend.viewer.standalone import write_page
lazy from tracemend.viewer.viewed import Viewed


class Run:
    """The traces of one job, repaired as they were read, on one clock. Get one from `open`."""

    def __init__(
        self,
        paths: list[PathLike],
        read: Callable[[Work, Session, bool], AlignedRun],
        lazy_args: bool,
        threads: int | None,
        progress: Progress | None,
        cluster: Executor | str | None = None,
    ) -> None:
        self._paths, self._read, self._threads, self._progress = paths, read, threads, progress
        self._absolute_paths = _make_paths_absolute(paths)
        self._parent: Run | None = None  # which keeps the cached files for a selection
        self._create_resources(Session(defer_checksums=True))
        with ExitStack() as unless_read:
            self._workers = None if cluster is None else Workers(cluster, threads)
            if self._workers:
                unless_read.callback(self._workers.close)
            self._entry_cache = self._workers.cache if self._workers else self._cache
            with self._work() as work:
                work.chores += [self._sql.connect] * lazy_args
                self._run = read(work, self._cache, not lazy_args)
            unless_read.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        events = sum(self._run.extent(member).events for member in self._run.assembly.members)
        return f"<Run: {len(self.ranks):,} ranks, {events:,} events, {len(self.findings)} findings>"

    @property
    def findings(self) -> list[Finding]:
        return self._run.findings

    @property
    def ranks(self) -> list[Clock]:
        """Each rank's host, and what was done to its clock."""
        return list(self._run.clocks.values())

    @property
    def selections(self) -> list[Stamp]:
        """What was left out, here or when the input files were written. Empty for a whole run."""
        return self._run.selections

    def select(
        self,
        *,
        ranks: Container[int] | None = None,
        steps: Steps | None = None,
        between: Between | None = None,
        drop: str | Iterable[str] = (),
        min_duration: int = 0,
    ) -> Run:
        """A part of this run, on the same clock. It is usable until this run is closed.

        `between` is nanoseconds from the run's start, with None for an open end. `drop` names
        categories, and `min_duration` is nanoseconds.
        """
        narrow = narrowing(steps, between, drop, min_duration)
        self._prepare_cache()
        part = copy(self)
        part._parent = self
        part._create_resources(Session(later=True))
        if numbers(ranks, "ranks") is not None:
            part._run = self._run.of_ranks(ranks or (), stamped=True)
        if narrow:
            with self._work() as work:
                part._run = narrow(part._run, work)
        return part

    def sql(self, query: str) -> pyarrow.Table:
        """Runs DuckDB SQL over the run's tables. Times are nanoseconds on the aligned clock."""
        return self._query(query, self._sql.fetch_table)

    def rows(self, query: str) -> tuple[list[str], Iterator[list[tuple[Any, ...]]]]:
        """Like `sql`, for results too large to hold: column names, and batches of rows."""
        return self._query(query, self._sql.stream_rows)

    def report(self, *sections: str) -> Report:
        """Says why the step is slow: verdicts, and a table for each section, or for these."""
        return self._spread(lambda run, work: report(run, work, sections or None))

    def tree(self) -> Node:
        """The root of the module tree, with collectives, and times where the run has them."""
        return self._do(module_tree)

    def view(
        self,
        *,
        before: Run | None = None,
        port: int = 0,
        proxy: str | None = None,
        viewer: Viewer | None = None,
    ) -> Viewer:
        """Serves the viewer on loopback until it or this run is closed. A notebook shows the result
        inline. `before` is a run to compare with. `proxy` is the address at which a proxy offers
        the port, with `{port}` for its number. `viewer` is one that listens already."""
        viewer = self._local.viewers.enter_context(viewer or Viewer(port, proxy))
        viewer.held.callback(lambda: (self, before))  # their cached files go with them
        work = viewer.held.enter_context(Work(self._threads, viewer.progress))
        viewer.show(self._viewed(work, before))
        return viewer

    def write(
        self, path: PathLike, *, force: bool = False, allow_mixed: bool = False, view: str = ""
    ) -> Written:
        """Writes the run in the format that the name says: `.json`, `.json.gz`, `.json.zst`,
        `.pftrace`, `.parquet`, `.et` for a Chakra graph per rank, or `.html` for the viewer as one
        file, which opens with `view`. `allow_mixed` admits an execution trace that two ranks wrote.
        """
        path = as_output(path)
        if path.suffix.lower() == ".html":
            check_output(path, force)
            return self._do(lambda _, work: write_page(self._viewed(work), path, view, force))
        return self._do(lambda run, work: write_run(run, path, force, allow_mixed, work))

    def shrink(
        self, output: PathLike, *, max_size: int = VIEWER_SIZE, force: bool = False
    ) -> Shrunk:
        """Like `write`, giving up the least useful until the file has at most `max_size` bytes of
        uncompressed JSON. A folder gets a file per rank, each within that limit."""
        paths = self._paths
        return self._spread(lambda run, work: shrink_run(run, paths, output, max_size, force, work))

    def split(
        self,
        folder: PathLike,
        *,
        by: Literal["step", "rank"] | None = None,
        max_size: int | None = None,
        force: bool = False,
    ) -> Split:
        """Writes complete traces of at most `max_size` bytes, which together open as this run.
        The limit defaults to 200 MB, or to none when splitting by rank. Dumps, logs and execution
        traces are copied."""
        target = as_output(folder)
        source = self._absolute_paths[0] if len(self._absolute_paths) == 1 else None
        return self._spread(
            lambda run, work: split_run(run, target, by, max_size, force, work, source)
        )

    def close(self) -> None:
        """Lets the cache evict this run's files. Happens by itself once the run is garbage."""
        self._local.viewers.close()
        self._sql.close()
        if not self._parent:
            self._run.indexes.clear()
            self._run.parts.clear()
            if self._workers:
                self._workers.close()
        self._cache.close()

    def _create_resources(self, cache: Session) -> None:
        self._cache, self._sql = cache, SqlSession(self._threads, cache.scratch)
        self._local = _ProcessLocal()

    def _work(self) -> Work:
        return Work(self._threads, self._progress, cluster=self._workers)

    def _spread[Result](self, job: Callable[[AlignedRun, Work], Result]) -> Result:
        """For a job that knows how to use a cluster."""
        self._prepare_cache()
        with self._work() as work:
            return job(self._run, work)

    def _do[Result](self, job: Callable[[AlignedRun, Work], Result]) -> Result:
        self._prepare_cache(local=True)
        with Work(self._threads, self._progress) as work:
            return job(self._run, work)

    def _viewed(self, work: Work, before: Run | None = None) -> Viewed:
        self._prepare_cache(local=True)
        other = before._do(lambda run, _: run) if before else None
        return Viewed(self._run, work, self._cache.scratch(), other)

    def _query[Result](self, query: str, execute: Callable[[AlignedRun, str], Result]) -> Result:
        self._prepare_cache(texts=likely_reads_texts(query), local=True)
        try:
            return execute(self._run, query)
        except TextsNeededError:
            self._prepare_cache(local=True)
            return execute(self._run, query)

    def _prepare_cache(self, texts: bool = True, local: bool = False) -> None:
        """Rebuild the entries that are corrupt or, with `texts`, lack the raw JSON.

        With `local`, also load the files that only a cluster's workers have read.
        """
        root = self
        while root._parent:
            root = root._parent
        with root._local.cache_lock, Work(self._threads, self._progress) as work:
            if self._workers and local:
                self._workers.bring_here([m.file for m in self._run.assembly.members], work)
            corrupt_directories = self._entry_cache.find_corrupt_directories()
            files = [
                file
                for file in self._run.assembly.files
                if file.folder in corrupt_directories
                or (texts and file.folder and file.lacks_texts)
            ]
            if files:
                with self._sql.lock:
                    self._reload_files(files, work)

    def _reload_files(self, files: list[FileSummary], work: Work) -> None:
        try:
            bring_here(files, work, self._entry_cache)
        except UnreadableError:
            # With `lazy_args`, an input that has grown since `open` makes the run open anew.
            is_same_input = _make_paths_absolute(self._paths) == self._absolute_paths
            if not (self._run.lacks_texts and is_same_input):
                raise
            self._run = self._read(work, self._cache, True)
        self._entry_cache.tidy()


class _ProcessLocal:
    """The parts of a `Run` that a forked child must not share with its parent."""

    def __init__(self) -> None:
        self.reset_after_fork()
        register_for_fork(self)

    def reset_after_fork(self) -> None:
        self.viewers, self.cache_lock = pin_after_fork(ExitStack()), threading.Lock()


def _make_paths_absolute(paths: list[PathLike]) -> list[str]:
    return [os.fspath(path if is_url(path) else Path(path).absolute()) for path in paths]
