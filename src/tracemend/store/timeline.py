"""One segment's events while their meaning is worked out, and the findings on the way."""

from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from tracemend.formats import kineto_names
from tracemend.formats.layout import Layout
from tracemend.model.catalogue import Severity
from tracemend.model.findings import MOST_PLACES, Finding, finding
from tracemend.model.flags import HAS_ID
from tracemend.model.summary import Role, Track
from tracemend.model.units import ABSENT, shortened
from tracemend.scan.columns import Array, Columns, marked
from tracemend.scan.events import Events


@dataclass
class Report:
    """A file's findings, each with the offsets of its first places."""

    entries: dict[tuple[str, ...], tuple[Finding, list[int]]] = field(default_factory=dict)

    def add(self, new: Finding, offsets: list[int], topic: str = "") -> None:
        """Findings with the same code, severity and topic are grouped."""
        first, known = self.entries.setdefault((new.code, new.severity, topic), (new, []))
        if first is not new:
            first.count += new.count
        known += offsets[: MOST_PLACES - len(known)]


@dataclass
class Derived:
    """Columns that the events imply. -1 stands for none."""

    role: Array
    status: Array
    self_dur: Array
    depth: Array
    parent: Array  # a row: of the slice around a slice or a flow event
    step: Array
    lane: Array
    trim: Array  # what a writer takes off the duration, so that rounding makes no overlap
    ref: Array  # flow and async ids, numbered from 0

    @classmethod
    def blank(cls, count: int) -> Derived:
        kinds = (np.uint8, np.uint8, np.int64, np.int32, np.int32, np.int32, np.int32, np.int16)
        derived = cls(*(np.zeros(count, kind) for kind in (*kinds, np.int32)))
        derived.parent[:] = derived.step[:] = -1
        return derived

    def put(self, rows: Array, part: Derived) -> None:
        part.parent = np.where(part.parent < 0, -1, rows[part.parent])
        for column in fields(self):
            getattr(self, column.name)[rows] = getattr(part, column.name)


Sparse = list[tuple[Array, Array]]
"""Rows, and a value for each."""


@dataclass
class Timeline:
    """`ts` and `dur` become ABSENT where they cannot be right. What they were is kept."""

    events: Events
    layout: Layout
    tracks: list[Track]
    report: Report
    rows: Columns
    derived: Derived
    recorded_ts: Sparse = field(default_factory=list)
    recorded_dur: Sparse = field(default_factory=list)
    ends: Sparse = field(default_factory=list)  # of the begins, if ends may add args
    launches: Sparse = field(default_factory=list)  # of the GPU events

    def phase(self, letters: str) -> Array:
        mask: Array = self.rows.ph == ord(letters[0])
        for letter in letters[1:]:
            mask |= self.rows.ph == ord(letter)
        return mask

    def in_cats(self, cats: frozenset[str]) -> Array:
        return marked(self.events.in_cats(cats), self.rows.cat)

    @cached_property
    def on_gpu(self) -> Array:
        mask: Array = self.in_cats(kineto_names.GPU_CATS) & self.phase("X")
        return mask

    @property
    def is_slice(self) -> Array:
        mask: Array = self.derived.role == np.uint8(Role.SLICE)
        return mask

    def describe(self, row: int) -> str:
        """An event as a message names it."""
        name = self.events.names[self.rows.name[row]]
        text = f"`{shortened(name)}`" if name else f"the `{chr(self.rows.ph[row])}` event"
        if self.rows.link[row] != ABSENT and not self.rows.flags[row] & HAS_ID:
            text += f" (correlation {self.rows.link[row]})"
        return text

    def flag(
        self,
        code: str,
        rows: Array,
        message: str,
        severity: Severity | None = None,
        topic: str = "",
    ) -> None:
        """Reports rows. The message is about the first."""
        offsets = self.rows.offset[rows[:MOST_PLACES]].tolist()
        self.report.add(finding(code, message, len(rows), severity), offsets, topic)
