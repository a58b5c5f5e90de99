"""What arrows join: a launch and its kernel, the slices of a flow, the calls of a collective."""

from typing import NamedTuple

import numpy as np

from tracemend.clocks.calls import stored_columns
from tracemend.model.calls import Kind
from tracemend.model.clock import drift
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array
from tracemend.viewer.viewed import Viewed
lazy from tracemend.analysis.answer import Place, Row
lazy from tracemend.analysis.device import device_work
lazy from tracemend.clocks.arrivals import arrivals
lazy from tracemend.query.ties import Ties


class Calls(NamedTuple):
    """The calls of all ranks, by arrival. `number` counts those of the run's alignment, and `place`
    those of a rank, as `call_rows` gives them. `collective` is -1 for one that is not matched, and
    `wait` unless every rank of the group is there."""

    number: Array
    collective: Array
    rank: Array
    place: Array
    start: Array
    dur: Array
    wait: Array


def arrows(trace: RankTrace) -> Array:
    """The rows at which arrows start, and below them those at which they end."""
    work = trace.once(device_work)
    pairs = [np.stack((work.launch, work.rows))]
    for source in trace.sources:
        ties = Ties(source.outline)
        holders = np.where(ties.holders == ties.points, -1, ties.holders)
        holders = source.in_trace(np.where(ties.own_row, holders, ties.points))
        flow, segment = source.outline.ref[ties.points], source.outline.segment(ties.points)
        later = np.flatnonzero((np.diff(flow) == 0) & (np.diff(segment) == 0)) + 1
        pairs.append(np.stack((holders[later - 1], holders[later])))
    start, end = np.concatenate(pairs, axis=1)
    both = np.unique((start << 32 | end)[(start >= 0) & (end >= 0) & (start != end)])
    return np.stack((both >> 32, both & 0xFFFFFFFF))


def call_rows(trace: RankTrace, keep_places: bool = False) -> Array:
    """The rank's calls of collectives. With `keep_places`, -1 for each that is not selected."""
    sources = {id(each.outline.file): each for each in trace.sources}
    found = [sources[id(m.file)].in_trace(stored_columns(m)["row"]) for m in trace.members]
    rows = np.concatenate(found)
    return rows if keep_places else rows[rows >= 0]


def tone_categories(trace: RankTrace) -> Array:
    """Return each row's index in `trace.cats`, or the number of those for communication.
    Get it through `trace.once`."""
    if not len(rows := call_rows(trace)):
        return trace.cat
    categories = trace.cat.astype(
        np.promote_types(trace.cat.dtype, np.min_scalar_type(len(trace.cats)))
    )
    categories[rows] = len(trace.cats)
    return categories


def timed_calls(viewed: Viewed) -> Calls:
    if not (found := viewed.run.alignment.collectives):
        return Calls(*np.zeros((7, 0), np.int64))
    calls, came = found.calls, arrivals(found)
    spans = {id(member): calls.span(index) for index, member in enumerate(calls.members)}
    rank, place, start, end = np.full((4, len(calls)), -1)
    for number, members in viewed.ranks.items():
        count = 0
        for member in (each for each in members if id(each) in spans):
            span, stored, line = spans[id(member)], stored_columns(member), viewed.run.line(member)
            rank[span] = number
            place[span] = np.arange(count, count := count + span.stop - span.start)
            for column, key in ((start, "start"), (end, "end")):
                drifted = drift(stored[key] - line.anchor, line.rate).astype(np.int64)
                column[span] = stored[key] + drifted + (line.shift - viewed.origin)
    order = np.argsort(start, kind="stable")
    order = order[((rank >= 0) & calls.timed)[order]]
    columns = came.id, rank, place, start, end - start, np.where(came.complete, came.wait, -1)
    return Calls(order, *(column[order] for column in columns))


def longest_call(viewed: Viewed, row: Row) -> Place | None:
    """Of those that a row of the report's collectives sums up."""
    if not (found := viewed.run.alignment.collectives):
        return None
    calls, ranks = viewed.once(timed_calls), row["group_size"]

    def is_alike(kind: Kind) -> bool:
        return (kind.operation, kind.whole_size(ranks)) == (row["operation"], row["bytes"])

    sizes = [len(each.group.ranks) * each.sure for each in found.circles]
    alike = np.array(list(map(is_alike, found.calls.kinds)), bool)[found.calls.kind]
    alike &= np.array([*sizes, 0])[found.circle] == (ranks or 0)
    if not len(own := np.flatnonzero(alike[calls.number])):
        return None
    at = own[calls.dur[own].argmax()]
    start = int(calls.start[at]) + viewed.origin
    return Place(int(calls.rank[at]), start, start + int(calls.dur[at]))
