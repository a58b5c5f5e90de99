"""The first pass: the times of the rows to write, and what follows from taking them in order."""

from dataclasses import dataclass

import numpy as np

from tracemend.export.cached_rows import CachedChunk
from tracemend.export.drawn_rows import Targets, drawn_rows
from tracemend.export.pftrace.annotations import Annotator, Column
from tracemend.export.pftrace.kinds import Part
from tracemend.export.pftrace.sweep import Sweep
from tracemend.model import flags
from tracemend.model.summary import Role
from tracemend.model.units import ABSENT
from tracemend.query import parts
from tracemend.scan.columns import Array
from tracemend.scan.events import phases

_PARTS = np.zeros(256, np.uint8)
_PARTS[phases("st")] |= np.uint8(Part.STARTS_FLOW)
_PARTS[phases("tf")] |= np.uint8(Part.ENDS_FLOW)
_PARTS[phases("iIR")] = Part.ON_THREAD
_SCOPES = {"p": Part.ON_PROCESS, "g": Part.GLOBAL}


@dataclass
class Survey:
    """Columns over the written rows of some files, in the files' order. `order` is the one in
    which begins must be read. `Sweep` explains `at_begin`, `at_end` and `links`."""

    ts: Array
    dur: Array
    tid: Array
    part: Array
    order: Array
    fate: Array
    at_begin: Array
    at_end: Array
    links: Array
    first_row: int  # of the whole output: it keeps flow ids distinct


def survey_chunk(chunk: CachedChunk, to: Targets, start: int) -> dict[str, Array]:
    """`start` is the time of events that have none."""
    rows, written, _ = drawn_rows(chunk, to)
    is_slice, timeless = rows["role"] == int(Role.SLICE), rows["ts"] == ABSENT
    lasting = is_slice & ~timeless & (rows["dur"] != ABSENT)
    part = _parts(chunk, rows, is_slice)
    in_flow = part >= int(Part.STARTS_FLOW)
    columns = {
        "ts": np.where(timeless, start, np.maximum(rows["ts"], 0)),
        "dur": np.where(lasting, np.maximum(rows["dur"] - rows["trim"], 0), 0),
        "tid": rows["tid"].astype(np.int32, copy=False),
        "part": part,
        "ref": np.where(in_flow, rows["ref"], 0).astype(np.int32),
    }
    return {name: column[written] for name, column in columns.items()}


def _parts(chunk: CachedChunk, rows: dict[str, Array], is_slice: Array) -> Array:
    ph, marks = rows["ph"], rows["flags"]
    part: Array = _PARTS[ph]
    instant = part == int(Part.ON_THREAD)
    part[(ph == ord("f")) & (marks & flags.ENCLOSED == 0)] |= np.uint8(Part.WAITS)
    part[~instant & (marks & flags.HAS_ID == 0)] = 0
    part[is_slice] = Part.ON_THREAD
    inline = is_slice & (marks & flags.INLINE_FLOW != 0)
    if not len(chosen := np.flatnonzero(instant | inline)):
        return part
    ends, text = parts.text_of(parts.read_columns(chunk.text_path, ["extra"])["extra"])
    reader = Annotator(len(chosen), int(ends[-1] - ends[0]))
    members = reader.members(chosen, Column(ends, text))
    row, (keys, key) = members["row"], reader.texts(members["key"])

    def named(name: str) -> Array:
        found: Array = np.array([each == name for each in keys], bool)[key]
        return found

    scoped = named("s") & instant[row]
    scopes, scope = reader.texts(members["string"][scoped])
    part[row[scoped]] = np.array([_SCOPES.get(each, Part.ON_THREAD) for each in scopes])[scope]
    true = inline[row] & (members["initial"] == ord("t"))
    part[row[true & named("flow_out")]] |= np.uint8(Part.STARTS_FLOW)
    part[row[true & named("flow_in")]] |= np.uint8(Part.ENDS_FLOW)
    return part


def survey(chunks: list[dict[str, Array]], first_row: int) -> Survey:
    """Empties the chunks, to save memory."""
    columns = {key: np.concatenate([each.pop(key) for each in chunks]) for key in list(chunks[0])}
    ts, dur, tid, part, ref = (columns[key] for key in ("ts", "dur", "tid", "part", "ref"))
    if len(in_flow := np.flatnonzero(ref)):
        ref[in_flow] -= ref[in_flow].min()
    order = _longest_first(ts, dur)
    sweep = Sweep(columns)
    sweep.run(order, tid)
    found = map(np.asarray, (sweep.fate, sweep.at_begin, sweep.at_end, sweep.links))
    fate, at_begin, at_end, links = found
    return Survey(ts, dur, tid, part, order, fate, at_begin, at_end, links, first_row)


def _longest_first(ts: Array, dur: Array) -> Array:
    """Traces come in sorted runs, which a stable sort only has to merge."""
    order = np.argsort(ts, kind="stable")
    starts, tied = ts[order], np.zeros(len(ts) + 1, bool)
    tied[1:-1] = starts[1:] == starts[:-1]
    del starts
    places = np.flatnonzero(tied[:-1] | tied[1:])
    rows, tie = order[places], np.cumsum(~tied[places])
    unsorted = np.zeros(len(places) + 1, bool)
    unsorted[tie[1:][tied[places[1:]] & (np.diff(dur[rows]) > 0)]] = True
    places, rows = places[unsorted[tie]], rows[unsorted[tie]]
    order[places] = rows[np.lexsort((-dur[rows], ts[rows]))]
    return order
