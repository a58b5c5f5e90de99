"""Reads a file's rows back from the cache, a chunk at a time, as plain arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tracemend.model.summary import FileSummary
from tracemend.query import parts
from tracemend.query.recent import Recent
from tracemend.query.run import AlignedRun, Pruning
from tracemend.scan.columns import TEXTS, Array
from tracemend.scan.labels import Labels
from tracemend.store.tables import NAME_NUMBER, read_names
lazy from tracemend.query.members import pruned

_USED = {"ph", "flags", "track", "ts", "dur", "role", "status", "lane", "trim", "ref"}
_USED |= {"recorded_ts", "recorded_dur", "slice_args", "cat", NAME_NUMBER}


@dataclass
class CachedChunk:
    """`name` and `cat` index `labels`."""

    rows: dict[str, Array]
    labels: dict[str, Labels]
    slice_args: Any
    text_path: Path
    file: FileSummary
    span: slice  # of the file's rows
    kept: Array | None = None  # by the run's selection; None for all
    pruning: Pruning | None = None

    def texts(self) -> dict[str, parts.Text]:
        """Offsets and bytes of each column of raw JSON."""
        return self.texts_and_savings()[0]

    def texts_and_savings(self) -> tuple[dict[str, parts.Text], Array]:
        """The same, and for each row the bytes of the args that pruning took."""
        columns = parts.read_columns(self.text_path, TEXTS) | {"slice_args": self.slice_args}
        texts = {name: parts.text_of(column) for name, column in columns.items()}
        saved = np.zeros(len(self.slice_args), np.int32)
        if self.pruning:
            chosen = (saved == 0 if self.kept is None else self.kept).view(np.uint8)
            for name in ("args", "slice_args"):  # the second stands in for the first
                texts[name], now = pruned(texts[name], chosen, *self.pruning)
                saved = np.where(np.diff(texts[name][0]) > 0, now, saved)
        return texts, saved


def chunks(file: FileSummary) -> Iterator[CachedChunk]:
    """All of a file, whatever is selected."""
    return _chunks(file, None, Recent(0), None)


def selected_chunks(
    run: AlignedRun, file: FileSummary, again: bool = False
) -> Iterator[CachedChunk]:
    """The chunks of which the selection keeps any row. `again` says that another pass follows."""
    kept = run.kept.get(id(file))
    return _chunks(file, kept, run.parts if again or kept is not None else Recent(0), run.pruning)


def kept_rows(run: AlignedRun, file: FileSummary, chunk: CachedChunk) -> Array:
    """For each row of a chunk, whether the run has it: by rank, and by the selection."""
    used = [m.index for m in run.assembly.members if m.file is file]
    own: Array = np.isin([track.segment for track in file.tracks], used)[chunk.rows["track"]]
    return own & run.kept[id(file)][chunk.span] if id(file) in run.kept else own


def _read(path: Path, names: Callable[[], Labels]) -> tuple[dict[str, Any], dict[str, Labels]]:
    rows, cats = parts.read_rows(path, _USED)
    own, rows["name"] = names().fewer(rows.pop(NAME_NUMBER))
    return rows, {"name": own, "cat": Labels.of(cats)}


def _chunks(
    file: FileSummary, kept: Array | None, recent: Recent, pruning: Pruning | None
) -> Iterator[CachedChunk]:
    first, names = 0, cache(partial(read_names, file))
    for part in file.parts:
        path, start = Path(file.folder, part.name), 0
        wanted = part.rows and (kept is None or kept[first : first + part.rows].any())
        for text, count in zip(part.texts, part.text_rows, strict=True) if wanted else ():
            span = slice(first + start, first + start + count)
            if kept is None or kept[span].any():
                rows, labels = recent.get(path, part.rows, partial(_read, path, names))
                some = {name: values[start : start + count] for name, values in rows.items()}
                slice_args, mask = some.pop("slice_args"), None if kept is None else kept[span]
                yield CachedChunk(
                    some, labels, slice_args, path.with_name(text), file, span, mask, pruning
                )
            start += count
        first += part.rows
