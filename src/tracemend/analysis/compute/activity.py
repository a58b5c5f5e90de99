"""When a rank's devices and its host were doing what. Get each through `trace.once`."""

from typing import NamedTuple

import numpy as np

from tracemend.analysis.compute.spans import Spans
from tracemend.analysis.compute.tally import Keys, groups_of, keyed, pairs, reduce
from tracemend.analysis.device import Kind, device_work, runtime_calls
from tracemend.analysis.gaps import stretches
from tracemend.formats import collectives, kineto, kineto_detail, kineto_names, operator_names
from tracemend.model.summary import FileSummary
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array, parse_json
from tracemend.scan.labels import Test


class Device(NamedTuple):
    """`entries` index the device work. `recorded` runs from its first start to its last end in
    each stretch of recording. `kinds` has the time of each Kind."""

    number: int | None
    entries: Array
    recorded: Spans
    kinds: list[Spans]
    busy: Spans


class Host(NamedTuple):
    loading: Spans
    communicating: Spans
    paused: Spans


def uses_gpu(trace: RankTrace) -> bool:
    """Whether there is device work, or a sign that some may have been lost."""
    if len(trace.once(device_work).rows) or len(trace.once(runtime_calls)):
        return True
    return any(_may_list_gpu(each.outline.file) for each in trace.sources)


def _may_list_gpu(file: FileSummary) -> bool:
    metadata = parse_json(file.metadata.encode())
    metadata = metadata if isinstance(metadata, dict) else {}
    may_be_lost = file.format == "kineto" and not file.completeness.is_complete
    return (may_be_lost and kineto.DEVICES_KEY not in metadata) or bool(kineto.devices(metadata))


def devices(trace: RankTrace) -> list[Device]:
    numbers: dict[int | None, int] = {}
    of_track = np.array([numbers.setdefault(t.pid, len(numbers)) for t in trace.tracks], np.int32)
    tracks = trace.track[trace.once(device_work).rows]
    codes = of_track[tracks]
    pids = [pid for pid, used in zip(numbers, np.bincount(codes), strict=False) if used]
    found = [_device(trace, *each) for each in zip(pids, groups_of(codes), strict=True)]
    return sorted(found, key=lambda each: each.number or 0)


def all_devices(trace: RankTrace) -> Device:
    """As one, which is busy when any of them is."""
    if len(each := trace.once(devices)) == 1:
        return each[0]
    return _device(trace, None, np.arange(len(trace.once(device_work).rows)))


def stretch_starts(trace: RankTrace) -> Array:
    """For each step, whether the one before it is missing from the recording."""
    return np.diff(stretches(trace, trace.marks), prepend=-1) != 0


def work_stretches(trace: RankTrace) -> Array:
    """A small number for the stretch of each entry of the device work, even outside any step."""
    work, marks = trace.once(device_work), trace.marks
    later = np.flatnonzero(trace.once(stretch_starts))[1:]
    ends, starts = trace.end(marks[later - 1]), trace.ts[marks[later]]
    borders = np.minimum(ends + (starts - ends) // 2, starts)
    issued = trace.ts[np.where(work.launch < 0, work.rows, work.launch)]
    return pairs(borders.searchsorted(issued, "right"), trace.source_of(work.rows))


def label_rows(trace: RankTrace) -> Array:
    """The annotations on the CPU, without the steps."""
    rows = trace.slices({kineto_detail.LABEL_CAT})
    return rows[~np.isin(rows, trace.marks)]


def host(trace: RankTrace) -> Host:
    def spans(test: Test) -> Spans:
        return Spans.of(trace, named(trace, rows, test))

    prefixes = ("enumerate(", collectives.GLOO_LABEL, operator_names.PAUSE_PREFIX)
    cats = kineto_names.OPERATOR_CATS | {kineto_detail.LABEL_CAT}
    rows = trace.slices(cats, trace.names.starting(*prefixes))
    return Host(
        spans(operator_names.DATA_LOADING.match),
        spans(lambda name: name.startswith(collectives.GLOO_LABEL)),
        spans(lambda name: name.startswith(operator_names.PAUSE_PREFIX)),
    )


def named(trace: RankTrace, rows: Array, test: Test) -> Array:
    """Those of the rows whose name passes."""
    found: Array = rows[passes(trace, rows, test)]
    return found


def passes(trace: RankTrace, rows: Array, test: Test) -> Array:
    """For each row, whether its name passes. Only the names of these rows are tried."""
    return trace.names.passes(test, trace.name[rows])


def by_time(trace: RankTrace, rows: Array) -> Array:
    order = np.argsort(trace.ts[rows], kind="stable")
    ordered: Array = rows[order]
    return ordered


def name_of(trace: RankTrace, row: int) -> str | None:
    return None if row < 0 else trace.names[trace.name[row]]


def by_operator(trace: RankTrace, calls: Array, operators: Array) -> Keys:
    """The name of the operator around each call, or None for the row -1, and that of the call."""
    around = np.where(operators < 0, -1, trace.name[operators])
    call = pairs(trace.name[calls], np.zeros_like(calls))
    return keyed(trace.names, around, call, lambda at: (name_of(trace, calls[at]),))


def _device(trace: RankTrace, number: int | None, entries: Array) -> Device:
    work = trace.once(device_work)
    rows, kind = work.rows[entries], work.kind[entries]
    starts, ends = trace.ts[rows], trace.end(rows)
    stretch = trace.once(work_stretches)[entries]
    used = np.bincount(stretch) > 0
    first, last = (
        reduce("min_", stretch, starts, len(used)),
        reduce("max_", stretch, ends, len(used)),
    )
    kinds = [Spans.covering(starts[kind == each], ends[kind == each]) for each in Kind]
    recorded = Spans.covering(first[used], last[used])
    return Device(number, entries, recorded, kinds, Spans.covering(starts, ends))
