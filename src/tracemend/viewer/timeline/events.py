"""Single events: their facts, those that a search finds, and the call tree of a range."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tracemend.model.errors import TracemendError
from tracemend.model.summary import Role, Status
from tracemend.model.units import ABSENT
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array, first_places
from tracemend.scan.labels import Labels
from tracemend.store.arrays import numbers
from tracemend.store.sweeps import number
from tracemend.viewer.timeline.layout import layout_of
from tracemend.viewer.timeline.links import arrows, call_rows, timed_calls, tone_categories
from tracemend.viewer.timeline.window import tones_of
from tracemend.viewer.viewed import Viewed

MOST_ARROWS = 200
_MOST_PATHS = 300_000


def around(trace: RankTrace, row: int) -> tuple[Array, Array]:
    """An event, the slices that hold it and those that its arrows reach; and these arrows."""
    if not 0 <= row < len(trace):
        raise TracemendError(f"rank {trace.rank} has no event {row}.")
    joined = trace.once(arrows)
    joined = joined[:, (joined == row).any(axis=0)][:, :MOST_ARROWS]
    stack = [row]
    while (parent := int(trace.parent[stack[-1]])) >= 0:
        stack.append(parent)
    return np.union1d(stack, joined), joined


def sheet(viewed: Viewed, trace: RankTrace, rows: Array, joined: Array) -> dict[str, object]:
    """Columns of facts about sorted rows, without their args. -1 stands for none."""
    is_slice = np.isin(trace.role[rows], (Role.SLICE, Role.ASYNC_SLICE))
    calls, collective = viewed.once(timed_calls), np.full(len(trace) + 1, -1, np.int32)
    if (own := calls.rank == trace.rank).any():
        collective[call_rows(trace, keep_places=True)[calls.place[own]]] = calls.collective[own]
    label, texts = _labels(trace, rows)
    ts = trace.ts[rows]
    columns = {
        "row": rows,
        "label": label,
        "level": layout_of(trace).level[rows],
        "start": np.where(ts == ABSENT, -1, ts - viewed.origin),
        "dur": np.where(is_slice, np.maximum(trace.dur[rows], -1), -1),
        "self": np.where(is_slice, np.maximum(trace.column("self_dur", rows), -1), -1),
        "unfinished": trace.status[rows] == Status.UNFINISHED,
        "step": trace.step[rows],
        "parent": trace.parent[rows],
        "collective": collective[rows],
        "arrows": joined,
    }
    return {key: column.tolist() for key, column in columns.items()} | texts


def args_of(trace: RankTrace, rows: Array) -> list[str]:
    """As they were written: parsing would round large numbers."""
    chunks = trace.read_args(rows, lambda args, some: args.take(numbers(some)).tolist())
    own = [text or "" for chunk in chunks for text in chunk]
    if not np.isin(trace.ph[rows], list(b"Bb")).any():
        return own
    both = [text for each in trace.sources for text in each.outline.slice_args(each.in_file(rows))]
    return [joined or text for joined, text in zip(both, own, strict=True)]


def collective_calls(viewed: Viewed, chosen: Array, opened: Iterable[int]) -> object:
    """Columns of matched calls. `row` and `level` are -1 outside the `opened` ranks."""
    columns = {key: each[chosen] for key, each in viewed.once(timed_calls)._asdict().items()}
    place = columns.pop("place")
    del columns["number"]
    row, level = columns["row"], columns["level"] = np.full((2, len(place)), -1)
    for rank in opened:
        if (own := columns["rank"] == rank).any():
            trace = viewed.trace(rank)
            row[own] = rows = call_rows(trace, keep_places=True)[place[own]]
            level[own] = np.where(rows < 0, -1, layout_of(trace).level[rows])
    return {key: column.tolist() for key, column in columns.items()}


def search(
    viewed: Viewed, ranks: list[int], text: str, after: tuple[int, int, int], back: bool
) -> dict[str, Any]:
    """Matches go by time, rank and row. `hit` is the one that follows `after`, or that precedes it,
    going round at the ends; `index` is its place among all `count`."""
    count, earlier, sign = 0, 0, -1 if back else 1
    time = after[0] + viewed.origin
    nearest: list[tuple[int, int, int]] = []
    extremes = nearest.copy()
    for rank in ranks:
        trace = viewed.trace(rank)
        passing = trace.once(_lowered).holding(text)
        if not passing.any():
            continue
        rows = np.flatnonzero(passing.take(trace.name) & (layout_of(trace).level >= 0))
        ts = trace.ts.take(rows)
        ahead, tied = ts < time if back else ts > time, np.flatnonzero(ts == time)
        ahead[tied] = sign * (rank - after[1] or rows[tied] - after[2]) > 0
        count, earlier = count + len(rows), earlier + len(rows) - int(np.count_nonzero(ahead))
        for found, mask in ((nearest, ahead), (extremes, np.True_)):
            if len(rows) and mask.any():
                best = (
                    ts.max(where=mask, initial=ABSENT)
                    if back
                    else ts.min(where=mask, initial=~ABSENT)
                )
                row = rows[(ts == best) & mask][-1 if back else 0]
                found.append((int(best) - viewed.origin, rank, int(row)))
    if not count:
        return {"count": 0, "index": 0, "hit": None, "ranks": len(ranks)}
    hit, passed = (max if back else min)(nearest or extremes), earlier % count
    index = count - 1 - passed if back else passed
    return {"count": count, "index": index, "hit": hit, "ranks": len(ranks)}


def call_tree(trace: RankTrace, rows: Array, start: int, end: int) -> dict[str, object]:
    """The slices among these rows, cut to the range and added up by their path of names.
    Each path has a `parent` before it or -1, a `label`, a `count` and a `total` time."""
    rows = rows[trace.role[rows] != Role.POINT]
    depth = trace.depth[rows]
    rows = rows[np.argsort(depth.astype(np.min_scalar_type(depth.max(initial=0))), kind="stable")]
    path_of = np.full(len(trace) + 1, -1, np.int32)
    parts, known = [], 0
    for some in np.split(rows, np.cumsum(np.bincount(depth))[:-1]):
        parent = path_of[trace.parent[some]]
        path = number(parent.astype(np.int64), trace.name[some].astype(np.int64))
        inside = np.minimum(trace.end(some), end) - np.maximum(trace.ts[some], start)
        firsts = first_places(path)
        total = np.bincount(path, inside).astype(np.int64)
        parts.append((some[firsts], parent[firsts], np.bincount(path), total))
        path_of[some] = path + known
        if (known := known + len(firsts)) > _MOST_PATHS:
            raise TracemendError(
                f"this range has over {_MOST_PATHS:,} different stacks. Select a shorter one."
            )
    examples, parent, count, total = map(np.concatenate, zip(*parts, strict=True))
    label, texts = _labels(trace, examples)
    columns = {"parent": parent, "label": label, "count": count, "total": total}
    del texts["cats"]
    return {key: column.tolist() for key, column in columns.items()} | texts


def _labels(trace: RankTrace, rows: Array) -> tuple[Array, dict[str, object]]:
    """Each row's index in the lists of names, of categories and of tones."""
    tone = trace.once(tone_categories)
    category = trace.cat[rows].astype(np.int64) * 2 + (tone[rows] != trace.cat[rows])
    label = number(trace.name[rows].astype(np.int64), category)
    examples = rows[first_places(label)]
    names, cat = trace.names.take(trace.name[examples]), trace.cat[examples]
    return label, {
        "names": [each or "" for each in names],
        "cats": np.array(trace.cats, object).take(cat).tolist(),
        "tones": tones_of(names, trace.cats, tone[examples]),
    }


def _lowered(trace: RankTrace) -> Labels:
    return Labels.of((name or "").lower() for name in trace.names)
