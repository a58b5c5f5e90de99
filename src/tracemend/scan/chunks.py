"""Reads one chunk of an event list: sound items by the scanner, damaged ones by the mender, and
the gaps between them here.

A chunk ends at the first readable item that starts at or after its stop, or inside a long gap.
Every decision looks a fixed distance ahead, so none depends on where the chunks are cut.
"""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from tracemend.model import units
from tracemend.scan import limits
from tracemend.scan.builder import Builder
from tracemend.scan.columns import Array
from tracemend.scan.damage import Edit, Fault, Habits, NewHabitError, PastLimitError
from tracemend.scan.gaps import Gap
from tracemend.scan.mender import Mending, mend
from tracemend.scan.packed import packed_edits
from tracemend.scan.remedies import Remedies, mend_alone
from tracemend.scan.repeats import REACH, Repeater, item_end
from tracemend.scan.scanner import Scanner
from tracemend.scan.tape import Wanted
from tracemend.scan.windows import HungryError, Window, padded
lazy from tracemend.scan.nested_items import DOCUMENT_FOOTER, find_nested_end

Form = Literal["object", "array", "lines"]

ITEM_MARK = rb'"(?:ph|ctrl_deps|parent)"\s{0,8}:'
_ITEM_START = rb'\{\s{0,200}"'
_FOOTER_KEYS = (
    rb"traceName|displayTimeUnit|baseTimeNanoseconds|finish_ts|distributedInfo|otherData|metadata"
    rb"|schemaVersion|deviceProperties|stackFrames|systemTraceEvents|INFO|WARNING|ERROR|tracemend"
)
_FOOTER = re.compile(rb'\]\s{0,200}(?:,\s{0,200}"(?:%s)"\s{0,8}:|\}\s{0,200}\Z)' % _FOOTER_KEYS)
_IN_DEBRIS = re.compile(
    rb"(?P<mark>%s)|(?P<brace>\}\s{0,200},?\s{0,200})|%s|\0|\](?=\s{0,200}(?:\Z|\}\s{0,200}\Z"
    rb'|,\s{0,200}"(?:%s)"))' % (ITEM_MARK, _ITEM_START, _FOOTER_KEYS)
)
_ANY_ITEM_START = re.compile(_ITEM_START)
_ANY_MARK = re.compile(ITEM_MARK)
_NULS = re.compile(rb"\0*")
_LOOK = 1024  # longer than any pattern above


@dataclass(frozen=True)
class ListSpec:
    form: Form
    nodes: bool
    habits: Habits
    keep_texts: bool
    keep_edits: bool = False
    tail: bool = False  # the bytes after a complete document

    @cached_property
    def remedies(self) -> Remedies:
        return Remedies(self.habits, int(self.form != "lines"))

    def separator(self, gap: Gap) -> bytes:
        return b",\n" if gap.wanted_commas else b"\n"


@dataclass
class Chunk:
    rows: Builder
    first: int  # where it starts
    next: int = 0  # where the next one starts; after the list's `]` if that is closed
    gap: Gap | None = None  # the gap that it stops in
    ending: Literal["closed", "open"] | None = None
    bare_ends: bool = False  # no `E` event has args that are stored
    faults: list[Fault] = field(default_factory=list)
    unplaced: Counter[str] = field(default_factory=Counter)  # further faults, by code
    edits: list[Edit] = field(default_factory=list)
    # The first row of each run of mended items, and the offset and length of each in the file.
    mended_runs: list[tuple[int, Array]] = field(default_factory=list)


class ChunkReader:
    def __init__(self, window: Window, stop: int, spec: ListSpec) -> None:
        self.window, self.spec, self.stop = window, spec, stop - window.start
        self.scanner, self.second_scanner = Scanner(spec.nodes), Scanner(spec.nodes)
        self.lookahead_scanner = Scanner()
        self.scanner.use(window.text)
        self.wary = spec.habits.raced or spec.tail

    def guess(self) -> int | None:
        """The offset of the first thing in the chunk that looks like a readable item."""
        starts = _ANY_ITEM_START.finditer(self.window.text, 0, self.window.size)
        for _, match in zip(range(1000), starts, strict=False):
            if match.start() >= self.stop:
                break
            at = match.start()
            if self.scanner.items(at, 0, wary=True) >= 0 or (
                not self.wary and self._checked(self._mended_alone(at), wary=True)
            ):
                return self.window.start + at
        return None

    def read(self, offset: int, gap: Gap | None) -> Chunk:
        """Starts inside a gap or, without one, at an item that is known to be readable."""
        size = min(self.window.size, max(self.stop, 0))
        self.chunk = Chunk(Builder(self.spec.nodes, self.spec.keep_texts, size), offset)
        at: int | None = offset - self.window.start
        self.gap = replace(gap, commas=[*gap.commas]) if gap else Gap(offset, 0)
        self.repeater = Repeater(self.chunk.faults)
        while at is not None:
            at = self._step(at)
        self.chunk.unplaced = self.repeater.unplaced()
        return self.chunk

    def _step(self, at: int) -> int | None:
        """Reads the next thing in the gap. Returns None once the chunk is complete."""
        window, gap = self.window, self.gap
        if not gap.in_debris:
            at = window.skip_space(at)
        if at >= window.size and window.final:
            self._end_of_text()
            return None
        if at >= window.size or (at >= self.stop and gap.damage_at is not None):
            self.chunk.next, self.chunk.gap = window.start + at, gap
            return None
        if gap.steps > limits.MAX_GAP_STEPS:
            raise PastLimitError("a long stretch of text without any event", gap.start)
        byte = window.text[at]
        if byte == 0:
            return self._nuls(at)
        if byte == ord("{"):
            return self._item(at)
        if byte == ord("]"):
            return self._bracket(at)
        if gap.in_debris:
            return self._debris(at)
        gap.steps += 1
        if byte == ord(","):
            gap.commas.append(window.start + at)
            return at + 1
        return self._other(at)

    def _nuls(self, at: int) -> int:
        gap, match = self.gap, _NULS.match(self.window.text, at, self.window.size)
        gap.steps += gap.in_debris
        gap.damaged(self.window.start + at)
        gap.end_debris()
        gap.has_nuls = True
        return match.end() if match else at + 1

    def _debris(self, at: int) -> int:
        """Skips broken text, up to what may be an item, a hole or the list's end."""
        window, gap = self.window, self.gap
        window.need(at, 2 * _LOOK)
        trusted = window.size if window.final else window.size - _LOOK
        while (
            match := _IN_DEBRIS.search(window.text, at, window.size)
        ) and match.start() < trusted:
            if not match.lastgroup:
                if match.start() > at or window.text[at] in b"{]\0":
                    return match.start()
            elif match.lastgroup == "mark":
                gap.marks += 1
            else:
                gap.brace_end = window.start + match.end()
            at = match.end()
            gap.steps += 1
            if gap.steps > limits.MAX_GAP_STEPS:
                return at
        return max(at, trusted)

    def _bracket(self, at: int) -> int | None:
        window, gap, spec = self.window, self.gap, self.spec
        window.need(at, _LOOK)
        gap.steps += 1
        clean = gap.damage_at is None
        if spec.form == "object" and not spec.tail:
            if clean or _FOOTER.match(window.text, at, window.size):
                self._close(at)
                return None
        elif spec.form == "array" and not spec.tail:
            after = window.skip_space(at + 1)
            window.need(after, 1)
            another = window.text[after] == ord("[") or spec.habits.raced
            if after == window.size or (clean and not another):
                self._close(at)
                return None
            if not gap.in_debris:
                gap.damaged(window.start + after)
                gap.has_writers = True
                return after
        gap.begin_debris(window.start + at, head=False)
        return at + 1

    def _other(self, at: int) -> int:
        """An entry that is no object, another writer's `[`, or broken text."""
        window, gap = self.window, self.gap
        if gap.damage_at is None and len(gap.commas) == gap.wanted_commas and not self.wary:
            end = self._validated(at)
            after = window.skip_space(max(end, 0))
            window.need(after, 1)
            if end >= 0 and window.text[after] in b",]" and self.spec.form != "lines":
                self.second_scanner.use(blank := padded(b"{}"))
                self._keep_copy(blank, at, end, self.second_scanner.items(0, 0))
                self.gap = Gap(window.start + end, 1)
                return end
            if ~end >= window.size or (end >= 0 and after == window.size):
                return self._cut_item()
        if window.text[at] == ord("[") and self.spec.form == "array":
            gap.damaged(window.start + at)
            gap.has_writers = True
            return at + 1
        gap.begin_debris(window.start + at, head=False)
        return at

    def _validated(self, at: int) -> int:
        """Reads any value, unless it is a whole list of items."""
        self.window.need(at, _LOOK)
        if self.window.text[at] == ord("[") and _ANY_MARK.search(self.window.text, at, at + _LOOK):
            return ~at
        end: int = self.scanner.validate(at)
        if end < 0:
            self._check_limits(at, ~end)
        return end

    def _check_limits(self, at: int, fault: int) -> None:
        if self.scanner.wanted == Wanted.LESS_DEPTH:
            reason = f"brackets nested more than {limits.MAX_DEPTH} deep"
            raise PastLimitError(reason, self.window.start + fault)
        if self.scanner.wanted == Wanted.FEWER_KEYS:
            reason = f"one event with more than {limits.MAX_KEYS:,} keys"
            raise PastLimitError(reason, self.window.start + at)
        if fault - at > limits.MAX_VALUE_SIZE:
            reason = f"one event of more than {units.size(limits.MAX_VALUE_SIZE)}"
            raise PastLimitError(reason, self.window.start + at)
        if fault >= self.window.size and not self.window.final:
            raise HungryError(self.window.start + at)

    def _item(self, at: int) -> int | None:
        window, gap, spec, scanner = self.window, self.gap, self.spec, self.scanner
        if spliced_end := spec.habits.spliced_items.get(window.start + at):
            return self._skip_spliced_item(at, spliced_end - window.start)
        wary = self.wary or gap.damage_at is not None
        stop = 0 if wary != self.wary else self.stop
        end = scanner.items(at, stop, spec.form != "lines", wary, spec.habits.unescaped)
        mending = None
        if end < 0:
            fault = ~end
            if self._swallows_items(at, fault):
                return self._not_an_item(at, at)
            self._check_limits(at, fault)
            if fault >= window.size:
                return self._not_an_item(at, fault) if gap.in_debris else self._cut_item()
            if scanner.wanted == Wanted.WHOLE_ITEM or not (mending := self._mended(at, fault)):
                return self._not_an_item(at, fault)
            end = at + mending.end
        if gap.in_debris and (nested_end := find_nested_end(window, at, self.lookahead_scanner)):
            return nested_end
        earlier = len(self.chunk.edits)
        self._end_gap(at, gap.wanted_commas)
        if at >= self.stop:
            self.chunk.next = window.start + at
            return None
        if mending:
            self._keep_copy(mending.text, at, end, mending.length)
            start = window.start + at
            self.chunk.faults += [Fault(code, start + place) for code, place, _ in mending.faults]
            self.chunk.edits.append(
                Edit(start, start + mending.end, bytes(mending.text[: mending.length]))
            )
        else:
            self.chunk.rows.add(window.text, scanner.tape, scanner.count, window.start)
        edits = self.chunk.edits
        again = 0 < earlier < len(edits) and window.start + at - edits[earlier - 1].end < REACH
        if again and not (self.wary or spec.nodes):
            end = self._mended_run(end)
        self.gap = Gap(window.start + end, int(spec.form != "lines"))
        return end

    def _skip_spliced_item(self, start: int, end: int) -> int:
        self.window.need(start, end - start)
        self.gap.damaged(self.window.start + start)
        self.gap.end_debris(self.window.start + start)
        self.gap.has_splice = True
        self.gap.lost += 1
        return end

    def _mended_run(self, start: int) -> int:
        """Reads on from an item's end, for as long as the items are damaged in known ways."""
        window, chunk, scanner = self.window, self.chunk, self.second_scanner
        stop = self.stop if window.final else min(self.stop, window.size - REACH)
        spliced_starts = (offset - window.start for offset in self.spec.habits.spliced_items)
        if any(start <= offset < stop + REACH for offset in spliced_starts):
            return start
        known = self.spec.remedies.__getitem__
        end: int = self.repeater.run(window.text, start, stop, window.size, window.start, known)
        if end > start:
            text, spans = self.repeater.text, self.repeater.spans.copy()
            chunk.mended_runs.append((first := chunk.rows.count, spans))
            scanner.use(text)
            at = 0
            while chunk.rows.count < first + len(spans):
                item = _ANY_ITEM_START.search(text.data, at)
                assert item
                at = scanner.items(item.start(), len(text), self.spec.form != "lines")
                assert at >= 0
                chunk.rows.add(text, scanner.tape, scanner.count, 0)
            if self.spec.keep_edits:
                chunk.edits += packed_edits(text.data, self.repeater.patches)
        return end

    def _swallows_items(self, at: int, fault: int) -> bool:
        """An item torn inside a list takes all later items for entries of that list."""
        if fault - at < limits.MEND_REACH:
            end = min(fault + _LOOK, self.window.size)
            self.window.need(at, fault - at + _LOOK)
            footer = DOCUMENT_FOOTER.search(self.window.text, at, end)
            return bool(footer and footer.start() < fault)
        marks = _ANY_MARK.finditer(self.window.text, at, at + limits.MEND_REACH)
        return sum(1 for _ in marks) > 100

    def _keep_copy(self, text: bytearray, at: int, end: int, length: int) -> None:
        scanner = self.second_scanner
        self.chunk.rows.add(text, scanner.tape, scanner.count, self.window.start + at, end - at)

    def _mended(self, at: int, fault: int) -> Mending | None:
        window, scanner = self.window, self.second_scanner
        window.need(at, REACH)
        if alone := self._checked(self._mended_alone(at), self.wary):
            return alone
        for reach in (2048, limits.MEND_REACH):
            length = fault - at + reach
            window.need(at, length)
            text = padded(window.read(at, at + length))
            mending = mend(text, scanner, self.spec.habits, self.spec.nodes)
            # An end near the edge of the short copy may have been chosen for lack of a better one.
            if mending.end and (mending.end < length - 512 or reach > 2048):
                return self._checked(mending, self.wary)
            stuck = not mending.end and not mending.ran_out
            if stuck and len(_ANY_MARK.findall(text, mending.stuck_at)) > 1:
                break  # the short copy held all of the item
        return None

    def _mended_alone(self, at: int) -> Mending | None:
        window, spec = self.window, self.spec
        if not (end := item_end(window.text, at, window.size)):
            return None
        return mend_alone(window.read(at, end), self.second_scanner, spec.habits, spec.nodes)

    def _checked(self, mending: Mending | None, wary: bool) -> Mending | None:
        return mending if mending and mending.is_item(self.second_scanner, wary) else None

    def _not_an_item(self, at: int, fault: int) -> int:
        self.gap.begin_debris(self.window.start + fault, head=True)
        self.gap.steps += 1 + (fault - at) // 4096
        return at + 1

    def _cut_item(self) -> int:
        """The text ends inside an item, and all that it holds belongs to that item."""
        self.gap.lost += 1
        return self.window.size

    def _end_gap(self, at: int, wanted_commas: int, before_item: bool = True) -> None:
        gap, spec, end = self.gap, self.spec, self.window.start + at
        if gap.damage_at is None:
            if len(gap.commas) != wanted_commas:
                for fault, edit in gap.comma_faults(end, wanted_commas):
                    self.chunk.faults.append(fault)
                    self.chunk.edits.append(edit)
            return
        gap.end_debris(end if before_item else None)
        self._report_damage()
        self.chunk.edits.append(Edit(gap.start, end, spec.separator(gap) if before_item else b"\n"))

    def _report_damage(self) -> None:
        gap, spec = self.gap, self.spec
        gap.has_writers |= spec.nodes and gap.lost > 0
        fault = gap.damage_fault(self.wary)
        if fault.code == "several-writers" and not self.wary:
            raise NewHabitError(replace(spec.habits, raced=True))
        self.chunk.faults.append(fault)

    def _close(self, at: int) -> None:
        self._end_gap(at, 0, before_item=False)
        self.chunk.next, self.chunk.gap = self.window.start + at + 1, self.gap
        self.chunk.ending = "closed"

    def _end_of_text(self) -> None:
        gap, spec, end = self.gap, self.spec, self.window.start + self.window.size
        gap.end_debris(footer=spec.tail)
        lost = gap.lost
        has_cause = gap.has_nuls or gap.has_writers or gap.has_splice
        if gap.damage_at is not None and (has_cause or lost != 1):
            self._report_damage()
            lost = 0
        if lost or spec.form != "lines":
            self.chunk.faults.append(Fault("truncated", end, lost))
        if lost or gap.damage_at is not None or spec.form != "lines" or gap.commas:
            closer = {"object": b"\n]", "array": b"\n]\n", "lines": b"\n"}[spec.form]
            self.chunk.edits.append(Edit(gap.start, end, closer))
        self.chunk.next, self.chunk.gap, self.chunk.ending = end, gap, "open"
