"""Turns a scan's faults into findings: the likely cause in the user's terms, and the place."""

from collections import defaultdict
from pathlib import Path

from tracemend.formats import kineto, kineto_names
from tracemend.formats.layout import Layout
from tracemend.model.catalogue import CATALOGUE, SYNTAX
from tracemend.model.findings import Finding, Place, finding
from tracemend.model.units import encodable, plural
from tracemend.model.work import Work
from tracemend.scan.damage import NOWHERE, Fault
from tracemend.scan.document import Document
from tracemend.scan.events import Events
from tracemend.scan.places import locate
from tracemend.store.timeline import Report

_SEVERITIES = ["error", "warning", "note"]


def diagnose(document: Document, events: Events, layout: Layout) -> Report:
    grouped: dict[str, list[Fault]] = defaultdict(list)
    for fault in document.faults:
        grouped[fault.code].append(fault)
    report = Report()
    noun = "node" if document.nodes else "event"
    for code, faults in grouped.items():
        sentences = [CATALOGUE[code].meaning]
        if code.startswith("truncated"):
            whole = faults[0].offset == NOWHERE
            sentences += ["all of its text is there"] if whole else _cut(document, events, layout)
        elif code == "several-writers":
            sentences += _writers(document, noun)
        if lost := sum(fault.lost for fault in faults):
            sentences.append(f"{plural(lost, 'torn ' + noun)} cannot be recovered")
        first, *others = sentences
        message = ". ".join([first, *(each[0].upper() + each[1:] for each in others)])
        found = finding(code, message, len(faults) + document.items.unplaced[code])
        if code == "truncated" and layout.format in ("byteps-server", "horovod"):
            found.remedy = "`tracemend repair` closes it and keeps every whole event."
        report.add(found, [fault.offset for fault in faults if fault.offset != NOWHERE])
    return report


def _cut(document: Document, events: Events, layout: Layout) -> list[str]:
    if document.items.closed:
        return ["the job was killed at the end of its export: every event is there"]
    if document.nodes:
        return ["the job ended while it recorded: the root, open operators and finish_ts are lost"]
    if layout.format == "byteps-server":
        return ["a BytePS server never closes its profile"]
    if layout.format == "kineto":
        gpu = kineto.devices(document.metadata) or events.in_cats(kineto_names.LAUNCH_CATS).any()
        lost = "all later events are lost"
        if events.in_cats(kineto_names.GPU_CATS).any():
            lost = "the later GPU events are lost"
        elif gpu:
            lost = "all GPU events are lost, since they are written last"
        return [f"the job was killed during export, or the disk was full: {lost}"]
    return ["its writer was stopped, or never writes the closing bracket"]


def _writers(document: Document, noun: str) -> list[str]:
    sentences = []
    if document.habits.raced and document.nodes:
        sentences.append(
            "they overwrote each other: at most one rank's worth of nodes is left, mixed from "
            "both, and the mix can describe a job that never ran"
        )
    elif document.habits.raced and document.lost:
        sentences.append(f"an {noun} at a seam between them may hold values from both")
    if document.tail.end:
        held = f", with {plural(len(document.tail), 'intact ' + noun)}" * bool(document.tail)
        sentences.append(f"a complete trace is followed by the rest of another{held}")
    return sentences


def located(report: Report, path: Path, work: Work, notes: bool = True) -> list[Finding]:
    """The findings, worst first. Placing notes costs a pass over a healthy file, so is optional."""
    entries = sorted(
        report.entries.values(),
        key=lambda each: (
            _SEVERITIES.index(each[0].severity),
            each[0].code not in SYNTAX,
            each[1][:1],
            each[0].code,
        ),
    )
    wanted = [each for each in entries if each[1] and (notes or each[0].severity != "note")]
    places = locate(path, (offset for _, offsets in wanted for offset in offsets), work)
    for found, offsets in entries:
        found.message, found.offset = encodable(found.message), offsets[0] if offsets else None
    for found, offsets in wanted:
        found.line, found.column, found.excerpt, found.caret = places[offsets[0]]
        found.places = [Place(places[at].line, places[at].column, at) for at in offsets]
    return [found for found, _ in entries]
