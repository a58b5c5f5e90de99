"""From paths to an assembled run: through the cache, or only to check it."""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from tracemend.model.errors import CacheError, NotATraceError
from tracemend.model.findings import finding
from tracemend.model.summary import FileSummary
from tracemend.model.units import encodable
from tracemend.model.work import Work
from tracemend.scan.source import is_parquet
from tracemend.store.assembly import Assembly, assemble
from tracemend.store.cache import Session, identity
from tracemend.store.discovery import (
    MEMBER_MARK,
    Input,
    PathLike,
    attempt,
    each_file,
    find_files,
    read_all,
)
from tracemend.store.pieces import with_pieces_joined
lazy from tracemend.store.companions import companion
lazy from tracemend.store.ingest import ingest, ingest_pieces, ingest_source
lazy from tracemend.store.parquet_reader import ParquetRun


class Origin(NamedTuple):
    """What a summary was made from: a trace in a file, or the pieces of a split."""

    files: list[Input]
    number: int = 0
    whole: bool = False


class Loaded(FileSummary, kw_only=True):
    """One that a worker has read has no `folder`, until it is brought here."""

    origin: Origin


class _Reader(NamedTuple):
    stored: bool
    texts: bool

    def file(
        self, file: Input, work: Work, cache: Session, only: int | None = None
    ) -> list[FileSummary]:
        path, run = file.local(cache), None
        if is_parquet(path):
            run = ParquetRun(path)

        def build(index: int, folder: Path | None) -> FileSummary:
            if run:
                return ingest_source(run, index, work, folder, self.texts)
            try:
                summary = ingest(path, work, folder, self.texts)
            except NotATraceError:
                if found := companion(path):
                    return found
                raise
            # Any JSON object that is cut off passes for a trace that lost its events.
            return (summary.cut and not summary.events and companion(path)) or summary

        def entry(index: int) -> FileSummary:
            fill = partial(build, index)
            return cache.summary(path, self.texts, fill, index) if self.stored else fill(None)

        indexes = range(len(run.sources) if run else 1) if only is None else [only]
        return [entry(index) for index in indexes]

    def pieces(self, origin: Origin, work: Work, cache: Session) -> FileSummary:
        paths = [file.local(cache) for file in origin.files]

        def build(folder: Path | None) -> FileSummary:
            work.begin("Joining", sum(file.size for file in origin.files))
            return ingest_pieces(paths, origin.whole, work, folder, self.texts)

        key = [(path.resolve(), identity(path)) for path in paths]
        return cache.summary(paths[0], self.texts, build, key) if self.stored else build(None)


def load(
    paths: Iterable[PathLike],
    work: Work,
    cache: Session | None,
    ranks_per_host: int | None = None,
    texts: bool = True,
) -> Assembly:
    reader, session = _Reader(cache is not None, texts), cache or Session(later=True)

    def loaded(summary: FileSummary, origin: Origin) -> FileSummary:
        summary.folder *= not work.cluster
        summary.path = encodable(origin.files[0].name)
        if not summary.events and (reason := summary.completeness.reason):
            summary.findings.append(finding("unreadable", f"it has no whole event: {reason}"))
        for found in summary.findings:
            found.path = summary.path
        return Loaded(*structs.astuple(summary), origin=origin)

    def join(pieces: list[Input], whole: bool) -> FileSummary:
        job = partial(reader.pieces, origin := Origin(pieces, whole=whole))
        [union] = work.cluster.map([job], work) if work.cluster else [job(work, session)]
        return loaded(union, origin)

    inputs = find_files(paths, session)
    reading = read_all(inputs, lambda _: reader.file, work, session)
    unreadable = [
        (file, [FileSummary("", "unreadable", 0, findings=[found])])
        for file, found in reading.unreadable
    ]
    files = [
        (file, loaded(summary, Origin([file], number)))
        for file, held in reading.results + unreadable
        for number, summary in enumerate(held)
    ]
    assembly = assemble(with_pieces_joined(files, join), ranks_per_host)
    session.tidy()
    assembly.findings += reading.findings
    if any(file.outermost is not file for file in inputs):
        _show_members(assembly)
    return assembly


def _show_members(assembly: Assembly) -> None:
    for file in assembly.files:
        file.path = file.path.replace(MEMBER_MARK, "!")
        file.pieces = [piece.replace(MEMBER_MARK, "!") for piece in file.pieces]
    for found in assembly.findings + [each for file in assembly.files for each in file.findings]:
        found.message = found.message.replace(MEMBER_MARK, "!")
        found.path = found.path and found.path.replace(MEMBER_MARK, "!")


def inputs_of(file: FileSummary) -> list[Input]:
    return file.origin.files if isinstance(file, Loaded) else []


def read_dump[Dump](file: FileSummary, read: Callable[[Path], Dump]) -> Dump:
    """Reads a dump or a log, wherever it lies."""
    with Work(1) as work, closing(Session(later=True)) as cache:
        return attempt(lambda own, *_: read(own.local(cache)), inputs_of(file)[0], work, cache)


def bring_here(files: list[FileSummary], work: Work, cache: Session) -> None:
    """Points summaries from another process at this one's cache, and fills that if it must."""

    def again(origin: Origin, file: Input, work: Work, cache: Session) -> FileSummary:
        reader = _Reader(True, True)
        if len(origin.files) > 1:
            found = reader.pieces(origin, work, cache)
        else:
            [found] = reader.file(file, work, cache, origin.number)
        for each in origin.files:
            each.check_unchanged()
        return found

    def bring(file: Loaded) -> None:
        found = attempt(partial(again, file.origin), file.origin.files[0], work, cache)
        file.folder, file.parts = found.folder, found.parts

    wanted = [file for file in files if isinstance(file, Loaded) and file.parts]
    each_file(bring, wanted, [sum(each.size for each in inputs_of(f)) for f in wanted], work)


def ingest_nothing(folder: Path) -> FileSummary:
    """Stores a trace without events, whose tables still have their columns."""
    path = folder / "empty.json"
    try:
        folder.mkdir(0o700, exist_ok=True)
        path.write_bytes(b'{"traceEvents": []}')
    except OSError as error:
        raise CacheError(error) from error
    with Work(1) as work:
        summary = ingest(path, work, folder, True)
    summary.folder = str(folder)
    return summary
