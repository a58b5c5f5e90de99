"""Reads one file: scan, recognise, interpret, and store it if a folder is given."""

import itertools
from pathlib import Path

from tracemend.formats import kineto, merged
from tracemend.formats.recognise import recognise
from tracemend.model.errors import NotATraceError
from tracemend.model.summary import FileSummary, Part
from tracemend.model.units import ABSENT
from tracemend.model.work import Work
from tracemend.scan.document import Document, scan
from tracemend.scan.events import Events
from tracemend.scan.lists import TextSink
from tracemend.store.cache import writing
from tracemend.store.calls import find_calls
from tracemend.store.data_loss import describe_earlier_loss, record_data_loss
from tracemend.store.diagnosis import diagnose, located
from tracemend.store.meaning import interpret
from tracemend.store.timeline import Report, Timeline
from tracemend.store.watch import Watch
lazy from tracemend.store import tables
lazy from tracemend.store.parquet_reader import ParquetRun
lazy from tracemend.store.union import scan_union


def ingest(path: Path, work: Work, folder: Path | None, texts: bool) -> FileSummary:
    """`texts` says whether to store args and the other raw JSON too."""
    if folder:
        work.pool.submit(lambda: tables)  # loads Arrow while the file is scanned
    watch = Watch(path)
    document = scan(path, work, _sink(folder, texts), with_edits=False)
    events = document.items.rows.events()
    if _only_looks_like_a_trace(document, events):
        raise NotATraceError(
            path, "none of its entries has a usable `ts`, a `pid` or a `tid`", True
        )
    work.start_chores()
    layout = recognise(document, events)
    if layout.format == "kineto" and len(layout.segments) == 1:
        layout.segments[0].first_operator_id = kineto.find_first_operator_id(document.list_head)
    report = diagnose(document, events, layout)
    if lost := merged.lost_ranks(document.metadata, layout):
        report.add(lost, [])
    for earlier_loss in record_data_loss(document, events, layout):
        report.add(earlier_loss, [])
    timeline = interpret(document, events, layout, report, work)
    summary = _summary(document, timeline, work, folder, texts)
    watch.check()
    return summary


def _only_looks_like_a_trace(document: Document, events: Events) -> bool:
    return (
        not document.nodes
        and (len(events.columns) > 1 or not events.columns.ph.any())  # one event may be damaged
        and events.tracks == [(None, None)]
        and (events.columns.ts == ABSENT).all()
    )


def ingest_source(
    run: ParquetRun, index: int, work: Work, folder: Path | None, texts: bool
) -> FileSummary:
    """The same, for one of the traces in a Parquet file."""
    document, events, layout, (starts, lengths) = run.scan(index, work, _sink(folder, texts))
    run.watch.check()
    work.start_chores()
    timeline, source = interpret(document, events, layout, Report(), work), run.sources[index]
    timeline.recorded_ts += starts
    timeline.recorded_dur += lengths
    for found, offsets in timeline.report.entries.values():
        found.message = f"in {source.name}, {found.message}"
        offsets.clear()  # there are no lines to point at
    summary = _summary(document, timeline, work, folder, texts)
    summary.events_lost = source.events_lost
    summary.findings += describe_earlier_loss(summary.completeness)
    return summary


def ingest_pieces(
    paths: list[Path], whole: bool, work: Work, folder: Path | None, texts: bool
) -> FileSummary:
    """The same, for the pieces of one split trace. `whole` says that none is missing."""
    watches = [Watch(path) for path in paths]
    document, events, counted = scan_union(paths, whole, work, _sink(folder, texts))
    for watch in watches:
        watch.check()
    if folder:
        document.items.texts = tables.keep_rows(folder, document.items.texts, counted, work)
    layout, report = recognise(document, events), Report()
    for earlier_loss in record_data_loss(document, events, layout):
        report.add(earlier_loss, [])
    timeline = interpret(document, events, layout, report, work)
    for _, offsets in timeline.report.entries.values():
        offsets.clear()  # they lie in several files
    return _summary(document, timeline, work, folder, texts)


def _sink(folder: Path | None, texts: bool) -> TextSink | None:
    if not folder or not texts:
        return None
    numbers = itertools.count()
    return lambda chunk: str(tables.write_texts(folder, next(numbers), chunk))


def _number_in_order(folder: Path, parts: list[Part]) -> None:
    """Threads number texts as they finish. But an entry that was deleted under an open run, and
    is built again, must have each text under the name by which that run knows it."""
    for place, part in enumerate(parts):
        for number, name in enumerate(part.texts):
            part.texts[number] = f"texts-{place}-{number}.parquet"
            with writing():
                (folder / name).rename(folder / part.texts[number])


def _summary(
    document: Document, timeline: Timeline, work: Work, folder: Path | None, texts: bool
) -> FileSummary:
    parts: list[Part] = []

    def store() -> None:
        if folder:
            parts.extend(tables.write_parts(folder, timeline, document.items.texts, texts, work))
            _number_in_order(folder, parts)

    work.both(store, lambda: None if document.nodes else find_calls(timeline))
    return FileSummary(
        str(document.path),
        timeline.layout.format,
        document.size,
        document.compression,
        len(timeline.rows),
        document.lost,
        "{" + document.members.decode() + "}",
        located(timeline.report, document.path, work, notes=folder is None),
        timeline.layout.segments,
        timeline.tracks,
        parts,
    )
