"""The public functions."""

from collections.abc import Container, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

from tracemend.api.arguments import Between, Paths, Steps, flat, narrowing, numbers
from tracemend.api.checking import CheckReport, check_all
from tracemend.api.run import Run
from tracemend.model.errors import TracemendError
from tracemend.model.work import Progress, Work
from tracemend.query.run import AlignedRun, aligned_run
from tracemend.store.cache import Session
from tracemend.store.discovery import PathLike
from tracemend.store.loading import load
lazy from tracemend.analysis.diff import Diff, compare
lazy from tracemend.export.repair import RepairReport, repair_all
lazy from tracemend.store.cluster import Workers


def open(
    *paths: Paths,
    ranks: Container[int] | None = None,
    steps: Steps | None = None,
    between: Between | None = None,
    drop: str | Iterable[str] = (),
    min_duration: int = 0,
    align: Literal["auto", "none"] = "auto",
    ranks_per_host: int | None = None,
    offsets: Mapping[int, int] | None = None,
    lazy_args: bool = False,
    cluster: Executor | str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Run:
    """Opens files, folders, globs, archives or URLs as one run.

    `ranks`, `steps`, `between`, `drop` and `min_duration` are as in `Run.select`.
    `offsets` gives ranks the nanoseconds to add to their clocks, in place of the solved ones.
    With `lazy_args` it opens faster, and reads the files again when something first needs args.
    `cluster` is the address of a Dask scheduler, or an executor, whose workers read the files.
    """
    if align not in ("auto", "none"):
        raise TracemendError(f"align is {align!r}. Give 'auto' or 'none'.")
    if not all(isinstance(ns, int) and abs(ns) < 2**61 for ns in (offsets or {}).values()):
        raise TracemendError("an offset is out of range. Give whole nanoseconds, under 70 years.")
    given, stated = flat(paths), dict(offsets or {})
    ranks, narrow = numbers(ranks, "ranks"), narrowing(steps, between, drop, min_duration)

    def read(work: Work, cache: Session, texts: bool) -> AlignedRun:
        assembly = load(given, work, cache, ranks_per_host, texts)
        run = aligned_run(assembly, ranks, align == "auto", stated)
        return narrow(run, work) if narrow else run

    return Run(
        given, read, lazy_args and not narrow and cluster is None, threads, progress, cluster
    )


def check(
    *paths: Paths,
    cluster: Executor | str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> CheckReport:
    """Finds every fault in the files, and in the run that they make. Writes no output."""
    with _working(cluster, threads, progress) as work:
        return check_all(flat(paths), work)


def repair(
    path: PathLike,
    output: PathLike,
    *,
    force: bool = False,
    cluster: Executor | str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> RepairReport:
    """Writes what the producer meant to write: a file to a file, or a folder to a folder."""
    with _working(cluster, threads, progress) as work:
        return repair_all(path, output, force, work)


def diff(before: Paths | Run, after: Paths | Run, **options: Any) -> Diff:
    """What changed per step between two runs. Paths are opened with the options of `open`."""
    with ExitStack() as stack:
        old, new = (
            each if isinstance(each, Run) else stack.enter_context(open(each, **options))
            for each in (before, after)
        )
        return old._do(lambda first, _: new._do(lambda run, work: compare(first, run, work)))


@contextmanager
def _working(
    cluster: Executor | str | None, threads: int | None, progress: Progress | None
) -> Iterator[Work]:
    with ExitStack() as stack:
        if workers := None if cluster is None else Workers(cluster, threads):
            stack.callback(workers.close)
        yield stack.enter_context(Work(threads, progress, cluster=workers))
