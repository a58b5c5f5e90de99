"""The second pass: a chunk's rows as packets, on a sequence with its own interned data."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tracemend.export.cached_rows import CachedChunk
from tracemend.export.drawn_rows import Targets, drawn_rows
from tracemend.export.pftrace import descriptors
from tracemend.export.pftrace.annotations import Annotator, Column
from tracemend.export.pftrace.counters import counters
from tracemend.export.pftrace.kinds import Fate, Kind, Part
from tracemend.export.pftrace.notes import notes
from tracemend.export.pftrace.packets import packets
from tracemend.export.pftrace.survey import Survey
from tracemend.model import flags
from tracemend.model.calls import ADDED_CAT
from tracemend.scan.columns import Array
from tracemend.scan.events import phases
from tracemend.scan.labels import Labels

_FIRST_FLOW = 1 << 40  # Perfetto numbers legacy flows from 0, among the ids of the others
_NO_LINKS = np.zeros(1, np.int32)
_CATEGORIES, _NAMES = 1, 2  # fields of InternedData
_NO_NAME = Labels.of(["[No name]"])  # what Perfetto calls a slice without a name in JSON
_ASYNC = phases("ben")
_DRAWN = int(Part.ON_THREAD | Part.ON_PROCESS | Part.GLOBAL)


@dataclass
class Encoded:
    """`held` has the packets that must wait: their lengths, and their bytes."""

    pieces: list[bytes | memoryview]
    held: tuple[Array, Array]
    rows: int
    counts: Counter[str]


def encode_chunk(
    chunk: CachedChunk, to: Targets, survey: Survey, first: int, sequence: int
) -> Encoded:
    """`first` is where the chunk's written rows start in the survey."""
    rows, written, counts = drawn_rows(chunk, to)
    span = slice(first, first + len(written))
    ph, part, fate = rows["ph"][written], survey.part[span], survey.fate[span]
    kind = np.where(_ASYNC[ph] & (rows["flags"][written] & flags.HAS_ID != 0), ph, np.uint8(0))
    kind[part & _DRAWN != 0] = Kind.INSTANT
    kind[survey.dur[span] > 0] = Kind.BEGIN
    held = fate & int(Fate.HELD) != 0
    now = np.flatnonzero((kind != 0) & ~held)
    chosen = np.concatenate((now, np.flatnonzero(held)))
    row, surveyed = written[chosen], first + chosen

    texts = chunk.texts()
    texts["notes"] = notes(rows, texts)
    annotator = Annotator(len(ph), sum(int(ends[-1] - ends[0]) for ends, _ in texts.values()))
    columns = (Column(*texts[name]) for name in ("args", "slice_args", "notes"))
    bodies = annotator.annotations(row, rows["name"], *columns)
    names = chunk.labels["name"]
    nameless = (part[chosen] & int(Part.ON_THREAD) != 0) | (kind[chosen] == ord("b"))
    nameless &= names.lengths[rows["name"][row]] < 0
    name = np.where(nameless, len(names), rows["name"][row])
    events, labels = _labelled(names + _NO_NAME, name, chunk.labels["cat"], rows["cat"][row])
    track = np.where(part[chosen] == int(Part.ON_PROCESS), rows["pid"][row], survey.tid[surveyed])
    track = np.where(part[chosen] == int(Part.GLOBAL), descriptors.GLOBAL_TRACK, track)
    events |= {
        "ts": survey.ts[surveyed],
        "track": track,
        "kind": kind[chosen],
        "flags": rows["flags"][row],
        "value": rows["ref"][row],
        "flow": survey.at_begin[surveyed],
    }
    ends, data = packets(sequence, events, bodies, survey.links, _FIRST_FLOW + survey.first_row)
    interned = labels + annotator.interned.written().tobytes()
    pieces: list[bytes | memoryview] = [descriptors.new_sequence(sequence, interned)]
    pieces.append(data[: ends[len(now)]].data)

    is_counter, is_flow = ph == ord("C"), (kind == 0) & (part != 0)
    if len(chosen := np.flatnonzero(is_counter)):
        tracks, samples = counters(rows, names, texts, written[chosen], counts)
        samples["ts"] = survey.ts[span][np.searchsorted(written, samples["row"])]
        pieces += [tracks, _bare(descriptors.FIRST_SEQUENCE, samples)]
    unbound = int(np.count_nonzero(is_flow & (fate & int(Fate.JOINED) == 0)))
    unsupported = int(np.count_nonzero((kind == 0) & ~is_flow & ~is_counter))
    counts.update(unbound_flows=unbound, unsupported=unsupported, events=-unbound - unsupported)
    counts["lone_surrogates"] += annotator.lone_surrogates
    waiting = np.diff(ends[len(now) :]), data[ends[len(now)] :].copy()
    return Encoded(pieces, waiting, len(rows["ph"]), counts)


def encode_ends(survey: Survey, rows: Array) -> memoryview:
    """The ends of those rows that are slices with a duration."""
    rows = rows[survey.dur[rows] > 0]
    events = {
        "ts": survey.ts[rows] + survey.dur[rows],
        "track": survey.tid[rows],
        "kind": np.full(len(rows), Kind.END, np.uint8),
        "flow": survey.at_end[rows],
    }
    return _bare(descriptors.FIRST_SEQUENCE, events, survey.links, _FIRST_FLOW + survey.first_row)


def encode_arrows(rows: dict[str, Array], names: Labels, sequence: int) -> bytes:
    """Each lies at the start of its slice, where Perfetto binds a legacy flow event rightly."""
    events, labels = _labelled(
        names, rows["name"], Labels.of([ADDED_CAT]), np.zeros_like(rows["name"])
    )
    events |= {
        "ts": np.maximum(rows["ts"], 0),
        "track": rows["tid"],
        "kind": np.where(rows["ph"] == ord("i"), Kind.INSTANT, rows["ph"]),
        "flags": flags.ENCLOSED * (rows["ph"] == ord("f")),
        "value": rows["ref"],
    }
    return descriptors.new_sequence(sequence, labels) + _bare(sequence, events)


def _labelled(
    names: Labels, name: Array, cats: Labels, cat: Array
) -> tuple[dict[str, Array], bytes]:
    name, interned_names = descriptors.intern_labels(_NAMES, names, name)
    cat, interned_cats = descriptors.intern_labels(_CATEGORIES, cats, cat)
    return {"name": name, "cat": cat}, interned_names + interned_cats


def _bare(
    sequence: int, events: dict[str, Array], links: Array = _NO_LINKS, first: int = 0
) -> memoryview:
    bodies = np.zeros(len(events["ts"]) + 1, np.int64), np.zeros(0, np.uint8)
    data: memoryview = packets(sequence, events, bodies, links, first)[1].data
    return data
