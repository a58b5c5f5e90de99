"""Reads our Parquet export. Each source's rows are spelled as JSON and scanned like any trace,
which validates their raw texts and finds what lies in them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
lazy import pyarrow.compute as pc

from tracemend.formats import parquet
from tracemend.formats.layout import Layout
from tracemend.model import flags
from tracemend.model.errors import NotATraceError, UnreadableError
from tracemend.model.units import ABSENT
from tracemend.model.work import Work
from tracemend.scan.chunks import ListSpec
from tracemend.scan.columns import OUT_OF_RANGE, Array
from tracemend.scan.damage import Habits, NewHabitError, PastLimitError
from tracemend.scan.document import Document
from tracemend.scan.events import Events
from tracemend.scan.gaps import Gap
from tracemend.scan.labels import Labels
from tracemend.scan.lists import TextSink, read_list
from tracemend.scan.source import Pieces
from tracemend.scan.windows import Windows
from tracemend.store import arrays
from tracemend.store.timeline import Sparse
from tracemend.store.watch import Watch

_LABELS = ["ph", "cat", "name", "bp"]
_FOR_USERS = {"rank", "pid", "tid", "step", "correlation", "process", "thread", "file"}
_READ = [name for name in parquet.COLUMNS if name not in _FOR_USERS]
_AGAIN = "Copy it again, or convert the traces again."

Recorded = tuple[Sparse, Sparse]
"""The starts and the durations that were judged unusable when the file was written."""


class _ForeignError(NotATraceError):
    """In a folder, this is a stray file. One that is not `whole` is a stray only by its name."""

    def __init__(self, path: Path, reason: str, remedy: str, whole: bool) -> None:
        UnreadableError.__init__(self, path, reason, remedy)
        self.other_json = whole


class _ChangedError(ValueError):
    """Says what is not as it was written."""


class _Job(NamedTuple):
    """The rows that a source has in a row group."""

    group: int
    start: int
    rows: int
    first_row: int  # within the source
    nodes: bool


class ParquetRun:
    def __init__(self, path: Path) -> None:
        self.path, self.watch = path, Watch(path)
        self._metadata = _footer(path)
        with self._checked():
            try:
                manifest = parquet.read_manifest(self._metadata.metadata)
            except ValueError as error:
                raise _ChangedError(error) from None
            self.sources, self._segments = manifest.sources, parquet.segments(manifest)
            self._selections = manifest.selections
            groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
            self._groups = list(pairwise([0, *accumulate(group.num_rows for group in groups)]))
            self._rows = [0, *accumulate(source.rows for source in self.sources)]
            self._tracks = [0, *accumulate(len(source.tracks) for source in self.sources)]
            if self._rows[-1] != sum(end - start for start, end in self._groups):
                raise _ChangedError("rows were added or removed")
            types = {each.name: str(each.type) for each in self._metadata.schema.to_arrow_schema()}
            if wrong := [name for name in _READ if types.get(name) != parquet.COLUMNS[name]]:
                raise _ChangedError(f"the column `{wrong[0]}` is missing or has another type")

    def scan(
        self, index: int, work: Work, sink: TextSink | None
    ) -> tuple[Document, Events, Layout, Recorded]:
        """One source, as if it were read from its own file."""
        source, (start, end) = self.sources[index], self._rows[index : index + 2]
        parts: dict[str, list[Array]] = {}
        size = self.path.stat().st_size

        def pieces() -> Iterator[tuple[memoryview, int]]:
            jobs = [
                _Job(group, low - first, min(end, last) - low, low - start, source.nodes)
                for group, (first, last) in enumerate(self._groups)
                if (low := max(start, first)) < min(end, last)
            ]
            for at, (text, columns) in enumerate(parquet.few_at_once(work, self._read_group, jobs)):
                for name, values in columns.items():
                    parts.setdefault(name, []).append(values)
                yield text[0 if at else 1 :], size * len(columns["ts"]) // self._rows[-1]
            yield memoryview(b"]"), 0

        members = parquet.stamped(source, self._selections)[1:-1]
        document = Document(self.path, "parquet", "array", source.nodes, Habits(), 0, members)
        spec = ListSpec("array", source.nodes, Habits(), keep_texts=sink is not None)
        with self._checked():
            text = Pieces(self.path, pieces())
            items = document.items = read_list(Windows(text, work), 0, Gap(0, 0), spec, work, sink)
            if items.faults or len(items) != source.rows:
                raise _ChangedError("`args` or `extra` holds something other than JSON")
            items.closed, document.size = not source.cut, text.position
            _ = document.metadata
            events = items.rows.events()
            events.tracks = [(None, None)] * len(source.tracks)
            recorded = self._restore(index, events, parts)
        pa.default_memory_pool().release_unused()
        layout = parquet.layout(source, self._segments[index], events.columns.track)
        return document, events, layout, recorded

    def _restore(self, index: int, events: Events, parts: dict[str, list[Array]]) -> Recorded:
        """Fills in the columns that the JSON left out."""
        source, columns = self.sources[index], events.columns
        if not source.rows:
            return [], []
        np.concatenate(parts.pop("track"), out=columns.track)
        columns.track -= self._tracks[index]
        if columns.track.min() < 0 or columns.track.max() >= len(source.tracks):
            raise _ChangedError("its rows are out of order")
        if source.nodes:
            return [], []
        np.concatenate(parts.pop("ts"), out=columns.ts)
        np.concatenate(parts.pop("dur"), out=columns.dur)
        complete = columns.ph == ord("X")
        columns.flags |= np.concatenate(parts.pop("unfinished")) * complete
        starts, lengths = (
            list(zip(parts[f"{name}_rows"], parts[name], strict=True))
            for name in ("recorded_ts", "recorded_dur")
        )
        for rows, values in lengths:  # other events have no status without their faulty duration
            columns.dur[rows] = np.where(complete[rows], ABSENT, values)
        return starts, lengths

    def _read_group(self, job: _Job) -> tuple[Any, dict[str, Array]]:
        group, start, count, first_row, nodes = job
        with self.path.open("rb") as opened:
            file = pq.ParquetFile(
                opened,
                metadata=self._metadata,
                read_dictionary=[*_LABELS, "status"],
                pre_buffer=False,
                page_checksum_verification=True,
            )
            table = file.read_row_group(group, _READ, use_threads=False).slice(start, count)
        if table.num_rows != count:
            raise _ChangedError("rows were added or removed")
        rows = {name: _whole(table[name]) for name in _READ}
        for name in (*_LABELS, "status"):
            rows[name].validate(full=True)
        statuses = arrays.labels(rows["status"].dictionary)
        says = [flags.UNFINISHED * (each == "unfinished") for each in statuses]
        columns = {name: _unshifted(rows, name) for name in ("ts", "dur")}
        for name in ("recorded_ts", "recorded_dur"):
            values = _in_range(arrays.filled(rows[name], ABSENT))
            columns[f"{name}_rows"] = (found := np.flatnonzero(values != ABSENT)) + first_row
            columns[name] = values[found]
        columns["track"] = arrays.filled(rows["track"], -1).astype(np.int32)
        columns["unfinished"] = np.array([*says, 0], np.uint8)[_indexes(rows["status"])]
        return _spelled(rows, nodes), columns

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except _ChangedError as error:
            reason = f"this Parquet trace is damaged or was changed: {error}"
            raise UnreadableError(self.path, reason, _AGAIN) from None
        except pa.ArrowException, OSError, ValueError, NewHabitError, PastLimitError:
            reason = "this Parquet trace is damaged: its rows cannot be decoded"
            raise UnreadableError(self.path, reason, _AGAIN) from None


def _footer(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            metadata = pq.ParquetFile(file).metadata
        except pa.ArrowException, OSError, ValueError:
            reason = "it starts like Parquet, but is cut off or damaged at its end"
            raise _ForeignError(path, reason, _AGAIN, whole=False) from None
    version = (metadata.metadata or {}).get(parquet.VERSION_KEY)
    if version is None:
        reason = "it is a Parquet file that Tracemend did not write, or that another tool rewrote"
        remedy = "Give the trace itself, or the file that `tracemend convert` wrote."
        raise _ForeignError(path, reason, remedy, whole=True)
    if version.isdigit() and len(version) < 10 and int(version) > parquet.VERSION:
        reason = f"it is a Parquet trace of version {int(version)}"
        reason += f", and this Tracemend reads up to version {parquet.VERSION}"
        raise UnreadableError(path, reason, "Upgrade Tracemend.")
    return metadata


def _whole(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _indexes(column: Any) -> Array:
    """Into a column's labels. Null is one past the last."""
    return arrays.filled(column.indices, len(column.dictionary))


def _unshifted(rows: dict[str, Any], name: str) -> Array:
    aligned, shift = arrays.filled(rows[name], ABSENT), arrays.filled(rows[f"{name}_shift"], 0)
    return _in_range(np.where(aligned == ABSENT, ABSENT, aligned - shift))


def _in_range(times: Array) -> Array:
    return np.where(times == ABSENT, ABSENT, times.clip(-OUT_OF_RANGE, OUT_OF_RANGE))


def _spelled(rows: dict[str, Any], nodes: bool) -> Any:
    """The rows as items of a JSON list, each after a comma."""

    def literal(text: str) -> Any:
        return arrays.listed([text.encode()])[0]

    def joined(*parts: Any, nulls: str = "emit_null") -> Any:
        parts = (*parts, "")
        texts = [literal(part) if isinstance(part, str) else part for part in parts]
        return pc.binary_join_element_wise(*texts, null_handling=nulls)

    if nodes:
        items = joined(",\n", rows["args"])
    else:
        members = []
        for key in _LABELS:
            labels = arrays.labels(rows[key].dictionary) + Labels.of([None])
            spelled = arrays.strings(*labels.escaped().packed(b',"%s":"' % key.encode(), b'"'))
            members.append(spelled.take(arrays.numbers(_indexes(rows[key]))))
        for key in ("id", "bind_id", "args"):
            members.append(joined(f',"{key}":', rows[key].cast(pa.string())))
        extra = pc.binary_slice(rows["extra"].view(pa.binary()), 1, -1).view(pa.string())
        items = joined(',\n{"pid":0', *members, joined(",", extra), "}", nulls="replace")
    _, ends, text = items.buffers()
    first, last = np.frombuffer(ends, np.int32)[[items.offset, items.offset + len(items)]]
    return np.frombuffer(text or b"", np.uint8)[first:last].data
