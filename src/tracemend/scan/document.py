"""Scans a whole file: its header, its event list, its footer and whatever follows them."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tracemend.model.errors import NotATraceError, UnreadableError
from tracemend.model.work import Work
from tracemend.scan.chunks import Form, ListSpec
from tracemend.scan.columns import parse_json
from tracemend.scan.damage import NOWHERE, Edit, Fault, Habits, NewHabitError, PastLimitError
from tracemend.scan.foreign import EncodedTraceError
from tracemend.scan.frame import (
    EncodedError,
    NoTraceError,
    OtherJsonError,
    read_footer,
    read_header,
)
from tracemend.scan.gaps import Gap
from tracemend.scan.lists import ItemList, TextSink, read_list
from tracemend.scan.source import Source
from tracemend.scan.windows import Windows
lazy from tracemend.scan.splices import find_splices

_LIST_HEAD_SIZE = 1 << 16
_NOT_SPACE = re.compile(rb"[^ \n\r\t]")


@dataclass
class Document:
    """Applied in order, `edits` turn the file's text into valid JSON, if the scan kept them."""

    path: Path
    compression: str | None
    form: Form
    nodes: bool
    habits: Habits
    list_start: int
    header: bytes  # top-level members before the list, as valid JSON
    footer: bytes = b""
    items: ItemList = field(default_factory=ItemList)
    tail: ItemList = field(default_factory=ItemList)  # sound items after the document's end
    faults: list[Fault] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    size: int = 0
    header_edit_count: int = 0  # the first so many of `edits`
    footer_end: int = 0
    list_head: bytes = b""  # the text of the first items

    @property
    def members(self) -> bytes:
        return b", ".join(filter(None, (self.header, self.footer)))

    @cached_property
    def metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = parse_json(b"{%s}" % self.members)
        return metadata

    @property
    def lost(self) -> int:
        return sum(fault.lost for fault in self.faults)


def scan(path: Path, work: Work, sink: TextSink | None = None, with_edits: bool = True) -> Document:
    habits = Habits()
    while True:
        with Source(path) as source:
            windows = Windows(source, work)
            try:
                document = _read(windows, habits, work, sink, with_edits)
                _check_splices(document)
                return document
            except NewHabitError as new:
                habits = new.habits
                work.advance(-windows.reported)
            except EncodedError as error:
                raise EncodedTraceError(path, str(error)) from None
            except NoTraceError as other:
                if source.damage and not source.position:
                    reason = (
                        f"its {source.compression} stream is {source.damage}, and gives no text"
                    )
                    raise UnreadableError(path, reason, "Copy or record it again.") from None
                raise NotATraceError(path, str(other), isinstance(other, OtherJsonError)) from None
            except PastLimitError as past:
                raise UnreadableError(
                    path,
                    f"{past.reason}, at byte {past.offset:,}",
                    "No profiler writes that: look at the file there, or record it again.",
                ) from None


def _check_splices(document: Document) -> None:
    """Add a fault for each splice between two items. One inside an item restarts the scan."""
    faults, habits = document.items.faults, document.habits
    if not faults:
        return
    columns = document.items.rows.events().columns
    spans = find_splices(document.path, columns, faults, habits, document.nodes)
    if item_ends := {start: end for start, end in spans if start < end}:
        # The other habits may have been inferred from these items.
        raise NewHabitError(Habits(spliced_items=habits.spliced_items | item_ends))
    document.faults += [Fault("splice", start) for start, _ in spans]


def _read(
    windows: Windows, habits: Habits, work: Work, sink: TextSink | None, with_edits: bool
) -> Document:
    source = windows.source
    header = windows.with_enough(windows.around(0), partial(read_header, habits))
    document = Document(
        source.path,
        source.compression,
        header.form,
        header.nodes,
        habits,
        header.end,
        header.members,
    )
    faults, edits = document.faults, document.edits
    faults += header.faults
    edits += header.edits
    document.header_edit_count = len(edits)
    spec = ListSpec(header.form, header.nodes, habits, sink is not None, with_edits)
    end = header.end
    if not header.cut:
        window = windows.around(end)
        document.list_head = window.read(end - window.start, end - window.start + _LIST_HEAD_SIZE)
        items = document.items = read_list(windows, end, Gap(end, 0), spec, work, sink)
        faults += items.faults
        edits += items.edits
        end = items.end
        if header.form == "object" and not items.closed:
            edits.append(Edit(end, end, b"\n}\n"))
        elif header.form == "object":
            footer = windows.with_enough(windows.around(end), partial(read_footer, habits, end))
            # Without its header, a bare array cannot be told from an object that is cut here.
            faults += footer.faults if footer.members or not header.is_lost else []
            edits += footer.edits
            document.footer, end = footer.members, footer.end
    document.footer_end = end
    if (start := _next_text(windows, end)) is not None:
        _read_tail(document, windows, start, replace(spec, keep_texts=False, tail=True), work)
    document.size = source.position
    if source.damage:
        code = (
            f"truncated-{source.compression}" if source.damage == "cut" else "corrupt-compression"
        )
        cuts = [fault._replace(code=code) for fault in faults if fault.code == "truncated"]
        faults[:] = [fault for fault in faults if fault.code != "truncated"]
        faults += cuts or [Fault(code, NOWHERE)]
    return document


def _next_text(windows: Windows, offset: int) -> int | None:
    while True:
        window = windows.around(offset)
        if found := _NOT_SPACE.search(window.text, offset - window.start, window.size):
            return window.start + found.start()
        if window.final:
            return None
        offset = window.start + window.size


def _read_tail(
    document: Document, windows: Windows, start: int, spec: ListSpec, work: Work
) -> None:
    """Bytes after a complete document: padding, or the end of an earlier, longer text."""
    tail = document.tail = read_list(windows, start, Gap(start, 0), spec, work, None)
    lost = sum(fault.lost for fault in tail.faults)
    codes = {fault.code for fault in tail.faults}
    padding = not lost and not len(tail) and "nul-bytes" in codes
    document.faults.append(Fault("nul-bytes" if padding else "several-writers", start, lost))
    document.edits.append(Edit(start, tail.end, b""))
