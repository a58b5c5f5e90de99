"""The edits that put our own `tracemend` member into a repaired file."""

import json
import re
from typing import Any

import msgspec

from tracemend.formats import loss_marker
from tracemend.scan.damage import Edit
from tracemend.scan.document import Document


def add_marks(document: Document, edits: list[Edit], marks: dict[str, Any]) -> list[Edit]:
    """Return `edits`, changed so that the output has `marks` under the key `tracemend`."""
    if document.form != "object":
        return _append_marker_event(document, edits, marks[loss_marker.MARKER_KEY])
    earlier_marks = document.metadata.get(loss_marker.KEY)
    merged_marks = (earlier_marks if isinstance(earlier_marks, dict) else {}) | marks
    value = json.dumps(merged_marks).encode()
    if (footer := _replace_member(document.footer, value)) is not None:
        start, end = document.items.end, document.footer_end
        kept = [edit for edit in edits if edit.start < start or edit.start >= end]
        return _sort_edits([*kept, Edit(start, end, b",\n%s\n}" % footer)])
    if (header := _replace_member(document.header, value)) is None:
        member = b'"%s": %s' % (loss_marker.KEY.encode(), value)
        header = b",\n".join(filter(None, (document.header, member)))
    list_key = b"nodes" if document.nodes else b"traceEvents"
    text = b'{%s,\n"%s": [' % (header, list_key)
    if not document.items.end:  # the file ends within its header
        return [Edit(0, document.size, text + b"]}\n")]
    return [Edit(0, document.list_start, text), *edits[document.header_edit_count :]]


def _replace_member(members: bytes, value: bytes) -> bytes | None:
    """Return `members` with `value` for our key, or None if they lack that key."""
    raw_values = msgspec.json.decode(b"{%s}" % members, type=dict[str, msgspec.Raw])
    if (old_value := raw_values.get(loss_marker.KEY)) is None:
        return None
    pattern = rb'("%s"\s*:\s*)%s' % (loss_marker.KEY.encode(), re.escape(bytes(old_value)))
    return re.sub(pattern, lambda match: match[1] + value, members, count=1)


def _append_marker_event(
    document: Document, edits: list[Edit], marker: dict[int, Any]
) -> list[Edit]:
    separator = b",\n" if document.form == "array" and len(document.items) else b"\n"
    end = document.items.last_item_end
    return _sort_edits(
        [Edit(end, end, separator + loss_marker.encode_marker_event(marker)), *edits]
    )


def _sort_edits(edits: list[Edit]) -> list[Edit]:
    return sorted(edits, key=lambda edit: (edit.start, edit.end))
