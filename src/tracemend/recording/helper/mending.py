"""The edits that make torch's raw trace valid, and add what only the recorder knows."""

import json
import mmap
import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from tracemend.formats import collectives, recording
from tracemend.model.units import ABSENT
from tracemend.recording.identity import Identity
from tracemend.scan.damage import Edit
from tracemend.scan.document import Document
from tracemend.scan.events import Events

_ARGS = re.compile(rb'"args":\s*\{(?=\s*")')
_OWN_NAME = re.compile(rb'"traceName":\s*"([^"\\]*/)[^"/]*"\s*\}\s*\Z')


class Facts(msgspec.Struct):
    """From the training process. Pauses are in Unix nanoseconds; `groups` is by thread id."""

    groups: dict[str, str]
    modules: dict[str, Any] = {}
    pid: int = 0
    thread: int = 0
    opening: tuple[int, int] = (0, 0)
    closing: tuple[int, int] = (0, 0)


def all_edits(
    document: Document, facts: Facts, identity: Identity, stamp: recording.Recording
) -> list[Edit]:
    events = document.items.rows.events()
    top: dict[str, object] = {
        "host_name": identity.host,
        "distributedInfo": {"rank": identity.rank, "world_size": identity.world_size or 1},
    }
    top = {key: value for key, value in top.items() if key not in document.metadata}
    top[recording.KEY] = {"recording": msgspec.to_builtins(stamp), "modules": facts.modules}
    members = b",\n".join(filter(None, (document.header, _members(top))))
    end = document.items.last_item_end
    edits = [edit for edit in document.edits if edit.start >= document.list_start]
    bounds = [bound for edit in edits for bound in edit[:2]]
    with document.path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
        named = list(_group_names(text, events, facts.groups))
        if own := _OWN_NAME.search(text, end):  # the scratch folder is nobody's business
            named.append(Edit(*own.span(1), b""))
    edits += [edit for edit in named if bisect_right(bounds, edit.start) % 2 == 0]
    edits.append(Edit(0, document.list_start, b'{%s,\n"traceEvents": [' % members))
    edits.append(Edit(end, end, b"".join(_pauses(document, events, facts))))
    return sorted(edits, key=lambda edit: edit[:2])


def _group_names(text: mmap.mmap, events: Events, groups: dict[str, str]) -> Iterator[Edit]:
    """Gives gloo's events the argument by which NCCL's state their group."""
    columns = events.columns
    is_gloo = events.names.starting(collectives.GLOO_LABEL)
    rows = np.flatnonzero(is_gloo[columns.name])
    places = (column[rows].tolist() for column in (columns.track, columns.offset, columns.length))
    for track, start, length in zip(*places, strict=True):
        name = groups.get(events.tracks[track][1] or "")
        if name is not None and (args := _ARGS.search(text, start, start + length)):
            yield Edit(args.end(), args.end(), _members({collectives.GROUP_NAME: name}) + b",")


def _members(members: dict[str, object]) -> bytes:
    """With a space after each colon, which HTA needs."""
    return json.dumps(members)[1:-1].encode()


def _pauses(document: Document, events: Events, facts: Facts) -> Iterator[bytes]:
    """No profiler runs during them. They are kept clear of the thread's own slices, whose times
    torch converts from another clock."""
    columns, base = events.columns, document.metadata.get("baseTimeNanoseconds", 0)
    own = np.array([tid == str(facts.thread) for _, tid in events.tracks], bool)
    if not facts.thread or not len(columns):
        return
    slices = own[columns.track] & (columns.dur != ABSENT) & (columns.ts != ABSENT)
    starts, ends = columns.ts[slices], columns.ts[slices] + columns.dur[slices]
    (asked, opened), (stopped, resumed) = (
        [time - base for time in pause] for pause in (facts.opening, facts.closing)
    )
    for name, start, end in (
        (recording.OPENING, asked, int(starts.min(initial=opened))),
        (recording.CLOSING, int(ends.max(initial=stopped)), resumed),
    ):
        if 0 <= start < end:
            where = b'"name": "%s", "pid": %d, "tid": %d' % (name.encode(), facts.pid, facts.thread)
            when = b'"ts": %s, "dur": %s' % (_microseconds(start), _microseconds(end - start))
            yield b',\n{"ph": "X", "cat": "user_annotation", %s, %s, "args": {}}' % (where, when)


def _microseconds(ns: int) -> bytes:
    return b"%d.%03d" % divmod(ns, 1000)
