"""Reads an event list on all cores.

Each thread guesses where the first item of its chunk starts. The guess counts only if the chunk
before ends exactly there; otherwise the chunk is read again from the right place.
"""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial

from tracemend.model.work import Work
from tracemend.scan.builder import Builder
from tracemend.scan.chunks import Chunk, ChunkReader, ListSpec
from tracemend.scan.damage import Edit, Fault, NewHabitError, PastLimitError
from tracemend.scan.events import Gatherer, Rows
from tracemend.scan.gaps import Gap
from tracemend.scan.windows import HungryError, Window, Windows

_BYTES_PER_ITEM = 128  # a low guess

TextSink = Callable[[Builder], str]
"""Stores the raw texts of a chunk, on any thread, and returns the name that it gave them."""


@dataclass
class ItemList:
    rows: Gatherer = field(default_factory=Gatherer)
    texts: list[tuple[str, int]] = field(default_factory=list)  # per chunk: its name, and its rows
    faults: list[Fault] = field(default_factory=list)
    unplaced: Counter[str] = field(default_factory=Counter)  # further faults, by code
    edits: list[Edit] = field(default_factory=list)
    closed: bool = False
    bare_ends: bool = False  # no `E` event has args that are stored
    last_item_end: int = 0
    end: int = 0

    def __len__(self) -> int:
        return self.rows.count


def read_list(
    windows: Windows, offset: int, gap: Gap, spec: ListSpec, work: Work, sink: TextSink | None
) -> ItemList:
    size = windows.chunk_size
    expected = windows.source.path.stat().st_size // _BYTES_PER_ITEM
    items = ItemList(Gatherer(expected), bare_ends=True)
    ahead: dict[int, Future[tuple[Chunk, Rows] | None]] = {}
    carried: Gap | None = gap

    def stop(window: Window) -> int:
        return window.start + (window.size if window.final else size)

    def speculate(window: Window) -> tuple[Chunk, Rows] | None:
        reader = ChunkReader(window, stop(window), spec)
        try:
            start = reader.guess()
            return None if start is None else _finished(reader.read(start, None), sink)
        except HungryError, NewHabitError, PastLimitError:
            return None

    try:
        while True:
            window = windows.around(offset)
            index = window.start // size
            for later in range(index + 1, index + work.in_flight + 1):
                if later not in ahead and (following := windows.get(later)):
                    ahead[later] = work.pool.submit(speculate, following)
            guessed = ahead.pop(index).result() if index in ahead else None
            if guessed and not carried and guessed[0].first == offset:
                chunk, rows = guessed
            else:
                read = partial(_read_chunk, spec, stop(window), offset, carried)
                chunk, rows = _finished(windows.with_enough(window, read), sink)
            if len(rows.columns):
                items.rows.add(rows)
                items.texts.append((rows.text_name, len(rows.columns)))
            items.bare_ends &= chunk.bare_ends
            items.faults += chunk.faults
            items.unplaced += chunk.unplaced
            items.edits += chunk.edits if spec.keep_edits else []
            offset, carried = chunk.next, chunk.gap
            if chunk.ending and carried:
                items.closed = chunk.ending == "closed"
                items.last_item_end, items.end = carried.start, offset
                return items
    finally:
        wait([future for future in ahead.values() if not future.cancel()])


def _read_chunk(spec: ListSpec, stop: int, offset: int, gap: Gap | None, window: Window) -> Chunk:
    return ChunkReader(window, stop, spec).read(offset, gap)


def _finished(chunk: Chunk, sink: TextSink | None) -> tuple[Chunk, Rows]:
    builder = chunk.rows
    columns = builder.columns()
    for row, spans in chunk.mended_runs:
        rows = slice(row, row + len(spans))
        columns.offset[rows], columns.length[rows] = spans.T
    ends, text = builder.args.buffers()
    closing = (columns.ph == ord("E")).nonzero()[0]
    chunk.bare_ends = not (ends[closing + 1] - ends[closing] > len("{}")).any()
    kept, view = builder.kept.buffers()[1].view("int64"), text.data
    spans = zip(kept.tolist(), ends[kept].tolist(), ends[kept + 1].tolist(), strict=True)
    kept_args = {row: bytes(view[start:end]) for row, start, end in spans}
    name = sink(builder) if sink and len(columns) else ""
    labels = {"name": builder.names, "cat": builder.cats, "track": builder.tracks}
    return chunk, Rows(columns, labels, kept_args, name)
