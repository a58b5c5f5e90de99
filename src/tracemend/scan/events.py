"""All rows of a file in one set of columns, with names numbered across its chunks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tracemend.scan.builder import Texts
from tracemend.scan.columns import NAMES, TYPES, Array, Columns, labels, parse_json
from tracemend.scan.labels import Labels

Label = str | None

_MOST_EXPECTED = 1 << 24


@dataclass
class Rows:
    """One chunk's rows. Its names, cats and tracks are numbered within the chunk."""

    columns: Columns
    labels: dict[str, Texts]
    kept_args: dict[int, bytes]
    text_name: str


@dataclass
class Events:
    columns: Columns
    names: Labels
    cats: list[Label]
    tracks: list[tuple[Label, Label]]  # pid and tid, as spelled
    kept_args: dict[int, bytes]  # of the `M` events and of calls, by row

    def in_cats(self, cats: frozenset[str]) -> Array:
        return np.array([cat in cats for cat in self.cats], bool)

    def metadata_rows(self, *names: str) -> list[tuple[int, str]]:
        """Row and name of the `M` events with these names."""
        rows = np.fromiter(self.kept_args, np.int64)
        rows = rows[self.columns.ph[rows] == ord("M")]
        rows = rows[self.names.equal(*names)[self.columns.name[rows]]]
        used, name = self.names.only(self.columns.name[rows])
        texts = [each or "" for each in used]
        return [(row, texts[at]) for row, at in zip(rows.tolist(), name.tolist(), strict=True)]

    def metadata(self, *names: str) -> list[tuple[int, str, dict[str, Any]]]:
        """The same, with their args."""
        found = self.metadata_rows(*names)
        args = parse_json(b"[%s]" % b",".join(self.kept_args[row] or b"{}" for row, _ in found))
        return [(row, name, each) for (row, name), each in zip(found, args, strict=True)]


def phases(letters: str) -> Array:
    """For each byte, whether it is one of the letters. Index it with the ph column."""
    table = np.zeros(256, bool)
    table[list(letters.encode())] = True
    return table


class Gatherer:
    """Takes the rows of each chunk in turn, so that the next chunk can use its memory."""

    def __init__(self, expected: int = 0) -> None:
        self.count, self._expected = 0, min(expected, _MOST_EXPECTED)
        self._columns: list[Array] = [np.empty(0, kind) for kind in TYPES]
        self._labels = {"name": Texts(), "cat": Texts(), "track": Texts()}
        self._kept_args: dict[int, bytes] = {}
        self._events: Events | None = None

    def add(self, rows: Rows) -> None:
        start, self.count = self.count, self.count + len(rows.columns)
        self._kept_args |= {start + row: args for row, args in rows.kept_args.items()}
        for index, name in enumerate(NAMES):
            if self.count > len(old := self._columns[index]):
                # Room that stays unused is never touched, and so costs no memory.
                self._columns[index] = np.empty(max(2 * self.count, self._expected), old.dtype)
                self._columns[index][:start] = old[:start]
            part, into = getattr(rows.columns, name), self._columns[index][start : self.count]
            if name in self._labels:
                numbers = self._labels[name].absorb(*rows.labels[name].buffers())
                np.take(numbers, part, out=into, mode="clip")
            else:
                into[:] = part

    def events(self) -> Events:
        """Return all rows. None may be added afterwards."""
        self._events = self._events or self._build_events()
        return self._events

    def _build_events(self) -> Events:
        cats, ids = (labels(self._labels[key].buffers()[1]) for key in ("cat", "track"))
        tracks = list(zip(ids[::2], ids[1::2], strict=True))
        for column in self._columns:  # `ulimit` counts the unused room too
            column.resize(self.count, refcheck=False)
        columns = Columns(*self._columns)
        names, columns.name = Labels.scanned(self._labels["name"], columns.name)
        return Events(columns, names, cats, tracks, self._kept_args)
