"""Sets each segment's completeness, from the scan's faults and from what the file itself states."""

import numpy as np

from tracemend.formats import kineto_names, loss_marker
from tracemend.formats.layout import Layout, whole_number
from tracemend.model.completeness import (
    Completeness,
    IntactPart,
    LossCause,
    combine_completeness,
)
from tracemend.model.findings import Finding, finding
from tracemend.model.units import ABSENT
from tracemend.scan.damage import Fault
from tracemend.scan.document import Document
from tracemend.scan.events import Events

_KINETO_WRITER_KEYS = ("trace_id", "cupti_version", "roctracer_version")
_CAUSE_BY_CODE = {
    "several-writers": LossCause.SEVERAL_WRITERS,
    "splice": LossCause.SPLICE,
    "nul-bytes": LossCause.NUL_BYTES,
    "lost-header": LossCause.LOST_HEADER,
    "corrupt-compression": LossCause.CORRUPT_COMPRESSION,
    "damaged-event": LossCause.DAMAGED_EVENT,
}


def record_data_loss(document: Document, events: Events, layout: Layout) -> list[Finding]:
    """Set `completeness` on the segments of `layout`. Return a finding for any earlier loss."""
    scanned = assess_faults(document, events, layout)
    marked = loss_marker.decode_marker(document.metadata, None if layout.vetted else events)
    unmarked = _assess_unmarked_loss(document, events, layout)
    earlier_losses = []
    for segment in layout.segments:
        entries = [
            completeness
            for rank, completeness in marked.items()
            if layout.format != "tracemend" or rank == str(segment.rank)
        ]
        is_known = entries or not scanned.is_complete
        earlier_losses.append(combine_completeness(entries if is_known else [unmarked]))
        segment.completeness = combine_completeness([scanned, earlier_losses[-1]])
    return describe_earlier_loss(combine_completeness(earlier_losses))


def describe_earlier_loss(completeness: Completeness) -> list[Finding]:
    if completeness.is_complete:
        return []
    message = f"this file was written from an incomplete trace: {completeness.reason}"
    return [finding("earlier-loss", message)]


def assess_faults(document: Document, events: Events, layout: Layout) -> Completeness:
    """Return what the faults of this scan have cost."""
    causes = {cause for fault in document.faults if (cause := _get_cause(fault, document))}
    # The closing bracket of a bare array is optional, and some writers never write it.
    may_stay_open = document.form != "object" and layout.format != "kineto"
    is_cut = any(fault.code.startswith("truncated") for fault in document.faults)
    has_cut_stream = any(fault.code.startswith("truncated-") for fault in document.faults)
    is_cut_in_list = is_cut and not document.items.closed
    if is_cut_in_list and (document.lost or has_cut_stream or not may_stay_open):
        causes.add(LossCause.TRUNCATED)
    intact = _find_intact_part(events, layout) if causes == {LossCause.TRUNCATED} else "none"
    return Completeness(tuple(c for c in LossCause if c in causes), document.lost, intact)


def _get_cause(fault: Fault, document: Document) -> LossCause | None:
    if fault.code == "nul-bytes" and fault.offset >= document.footer_end:
        return None  # padding after the document
    return _CAUSE_BY_CODE.get(fault.code)


def _assess_unmarked_loss(document: Document, events: Events, layout: Layout) -> Completeness:
    """Return the loss of a file that the recorder wrote, or that another program closed."""
    own_member = document.metadata.get(loss_marker.KEY)
    recording = own_member.get("recording") if isinstance(own_member, dict) else None
    if isinstance(recording, dict) and (count := whole_number(recording.get("events_lost"))):
        return Completeness((LossCause.DAMAGED_EVENT,), count)
    # Kineto ends with its own span and the trace's name.
    lacks_ending = (
        layout.format == "kineto"
        and "traceName" not in document.metadata
        and any(key in document.metadata for key in _KINETO_WRITER_KEYS)
        and not any(pid in kineto_names.BOOKKEEPING_PIDS for pid, _ in events.tracks)
    )
    if lacks_ending:
        return Completeness((LossCause.TRUNCATED,), 0, _find_intact_part(events, layout))
    return Completeness()


def _find_intact_part(events: Events, layout: Layout) -> IntactPart:
    """Return the blocks of a cut Kineto trace that are whole, because a later one has begun.

    That holds only if the file is seen to have Kineto's order of blocks.
    """
    if layout.format != "kineto" or len(layout.segments) > 1:
        return "none"
    block_of_cat = [kineto_names.BLOCKS.get(cat or "", -1) for cat in events.cats]
    blocks = np.array(block_of_cat, np.int8)[events.columns.cat]
    is_known = (blocks >= 0) & (events.columns.ts != ABSENT)
    blocks, times = blocks[is_known], events.columns.ts[is_known]
    if not len(blocks) or blocks[0] or not blocks[-1] or (np.diff(blocks) < 0).any():
        return "none"
    last_block_start = np.count_nonzero(blocks < blocks[-1])
    if times[last_block_start] >= times[:last_block_start].max():  # a tool may have sorted it
        return "none"
    return "frames" if blocks[-1] > 1 else "operators"
