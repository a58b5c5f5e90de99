"""Writes what a damaged file's producer meant to write, and a rest file for what does not fit."""

import json
import re
import shlex
import shutil
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from tracemend.export.outputs import COMPRESSIONS, Drafts, compression_of
from tracemend.export.repair_marks import add_marks
from tracemend.export.splice import Piece, edited, splice
from tracemend.formats import execution_trace, loss_marker
from tracemend.formats.layout import Layout
from tracemend.formats.recognise import recognise
from tracemend.model.catalogue import SYNTAX
from tracemend.model.completeness import LossCause
from tracemend.model.errors import TracemendError
from tracemend.model.findings import Finding, finding
from tracemend.model.units import encodable
from tracemend.model.work import Work
from tracemend.scan.damage import Edit
from tracemend.scan.document import Document, scan
from tracemend.scan.events import Events
from tracemend.store.cache import identity
from tracemend.store.data_loss import assess_faults, record_data_loss
from tracemend.store.diagnosis import diagnose, located
from tracemend.store.discovery import REST_MARK
from tracemend.store.meaning import interpret

MISDRAWN = {"crossing-pairs", "overlap", "wide-id", "wide-tid", "json-lines"}
"""What viewers get wrong even in a valid file."""

_SHOWN = {*SYNTAX, *MISDRAWN, "duplicate-node", "missing-parent", "mixed-ranks"}
_MIXED = (
    "two ranks wrote this file: its nodes may come from both, and describe a job that never ran"
)
Span = tuple[int, int]


class RepairedFile(Struct):
    path: str
    output: str | None
    events_kept: int
    events_lost: int
    findings: list[Finding]
    rest: str | None = None
    events_in_rest: int = 0
    placeholders: int = 0


def repair_file(
    path: Path, output: Path, outputs: Drafts, work: Work, name: str | None = None
) -> RepairedFile:
    """`name` is the one to show, where `path` is a copy."""
    name = name or str(path)
    before = identity(path)
    document = scan(path, work)
    result = RepairedFile(
        encodable(name), encodable(str(output)), len(document.items), document.lost, []
    )
    events = document.items.rows.events()
    layout = recognise(document, events)
    edits, moved = document.edits, _spans(document.tail.rows.events(), None)
    if document.nodes:
        edits, repeats = _whole_tree(document, events, result)
        moved = repeats + moved
    if marks := _build_marks(document, events, layout):
        edits = add_marks(document, edits, marks)
        result.placeholders += document.form != "object"
    work.both(
        lambda: _write(document, edits, output, outputs, work),
        lambda: result.findings.extend(_findings(document, events, layout, output, work)),
    )
    if marks and not result.events_kept:
        result.findings.append(finding("unreadable", "it has no whole event"))
    if moved:
        suffix = output.suffix if output.suffix.lower() in COMPRESSIONS else ""
        rest = output.with_name(_stem(output) + REST_MARK + suffix)
        with outputs.open(rest) as out:
            splice(path, _rest(document, Path(name).name, moved), out, work)
        result.rest, result.events_in_rest = encodable(str(rest)), len(moved)
    if identity(path) != before:
        raise TracemendError(f"{name} changed while it was read. Wait for its writer, or copy it.")
    return result


def _build_marks(document: Document, events: Events, layout: Layout) -> dict[str, Any]:
    """Return the members for the output's `tracemend` key. There are none if nothing was lost."""
    scanned = assess_faults(document, events, layout)
    if scanned.is_complete:
        return {}
    record_data_loss(document, events, layout)
    losses = {segment.rank or 0: segment.completeness for segment in layout.segments}
    marks: dict[str, Any] = {loss_marker.MARKER_KEY: loss_marker.encode_marker(losses)}
    if document.nodes and LossCause.SEVERAL_WRITERS in scanned.causes:
        marks[execution_trace.MIXED_MARK] = _MIXED
    return marks


def _write(
    document: Document, edits: list[Edit], output: Path, outputs: Drafts, work: Work
) -> None:
    same = not document.faults and not edits and document.compression == compression_of(output)
    with outputs.open(output, raw=same) as out:
        if same:
            with document.path.open("rb") as source:
                shutil.copyfileobj(source, out, 1 << 20)
        else:
            splice(document.path, edited(edits, document.size), out, work)


def _findings(
    document: Document, events: Events, layout: Layout, output: Path, work: Work
) -> list[Finding]:
    report = diagnose(document, events, layout)
    interpret(document, events, layout, report, work)
    findings = located(report, document.path, work, notes=False)
    drawn = output.with_name(_stem(output) + ".drawn.json")
    command = shlex.join(["tracemend", "convert", str(output), "-o", str(drawn)])
    for found in findings:
        if found.code in MISDRAWN:
            found.remedy = encodable(f"For a file that viewers draw right, run: {command}")
    return [found for found in findings if found.code in _SHOWN]


def _stem(path: Path) -> str:
    return re.sub(r"(\.jsonl?)?(\.gz|\.zst)?\Z", "", path.name, flags=re.IGNORECASE)


def _spans(events: Events, rows: list[int] | None) -> list[Span]:
    chosen = slice(None) if rows is None else rows
    starts, lengths = events.columns.offset[chosen], events.columns.length[chosen]
    return list(zip(starts.tolist(), (starts + lengths).tolist(), strict=True))


def _whole_tree(
    document: Document, events: Events, result: RepairedFile
) -> tuple[list[Edit], list[Span]]:
    """The edits that also make node ids unique and give every node its parent."""
    tree = execution_trace.inspect(events)
    repeats = _spans(events, tree.repeats.tolist())
    before = _spans(events, (tree.repeats - 1).tolist())
    # Each repeated node goes together with the separator before it, and the edits within both.
    removals = [Edit(start, end, b"") for (_, start), (_, end) in zip(before, repeats, strict=True)]
    bounds = [bound for removal in removals for bound in removal[:2]]
    edits = [edit for edit in document.edits if bisect_right(bounds, edit.start) % 2 == 0]

    schema = str(document.metadata.get("schema", "1.1.1"))
    nodes = execution_trace.placeholders(events, tree, schema == "1.0.1", schema >= "1.1.1")
    added = []
    if nodes:
        end = document.items.last_item_end
        added.append(Edit(end, end, b"".join(b",\n" + node for node in nodes)))
    result.events_kept -= len(repeats)
    result.placeholders = len(nodes)
    return sorted(added + edits + removals, key=lambda edit: edit[:2]), repeats


def _rest(document: Document, name: str, moved: list[Span]) -> Iterator[Piece]:
    """Takes no metadata but the schema: the rest may be another run's."""
    mended = {edit[:2]: edit.text for edit in (*document.items.edits, *document.tail.edits)}
    if document.form == "array":
        yield b"["
    else:
        top = {key: document.metadata[key] for key in ["schema"] if key in document.metadata}
        top["tracemend"] = {"rest_of": name}
        top["nodes" if document.nodes else "traceEvents"] = []
        yield json.dumps(top).encode().removesuffix(b"]}")
    for index, span in enumerate(moved):
        yield from (b",\n" if index else b"\n", mended.get(span, span))
    yield b"\n]\n" if document.form == "array" else b"\n]}\n"
