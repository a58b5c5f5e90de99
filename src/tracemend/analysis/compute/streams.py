"""Each stream's gaps, and the queue of launches that wait on it."""

import numpy as np

from tracemend.analysis.answer import Row
from tracemend.analysis.compute.activity import work_stretches
from tracemend.analysis.compute.idle import KERNEL_GAP_NS
from tracemend.analysis.compute.section import Found, device_section, rank_by_rank
from tracemend.analysis.compute.tally import groups_of
from tracemend.analysis.device import device_work
from tracemend.analysis.gaps import Need
from tracemend.formats import device_names
from tracemend.model.summary import Track
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array


def _streams(trace: RankTrace) -> list[tuple[Row, Array]]:
    """Each stream's device and number, and its entries of the device work by time."""
    rows = trace.once(device_work).rows
    order = np.argsort(trace.ts[rows], kind="stable")
    known: dict[tuple[int | None, int | None], int] = {}
    of_track = np.array([known.setdefault((t.pid, t.tid), len(known)) for t in trace.tracks])
    rows = rows[order]
    tracks, found = trace.track[rows], []
    for group in groups_of(of_track[tracks]):
        first = group.item(0)
        track = trace.tracks[tracks.item(first)]
        stream = {"device": track.pid, "stream": _number(trace, rows.item(first), track)}
        found.append((stream, order[group]))
    return sorted(found, key=lambda each: [value or 0 for value in each[0].values()])


def _number(trace: RankTrace, row: int, track: Track) -> int | None:
    if trace.cats[trace.cat[row]] == device_names.MTIA_CAT:
        stated = trace.integers(np.array([row]), [device_names.STREAM_KEY]).item()
        return stated if stated >= 0 else track.tid
    spelled = device_names.STREAM_LABEL.match(track.tid_label or "")
    return int(spelled[1]) if spelled else track.tid


def _look(trace: RankTrace) -> Found[list[Row]]:
    work, found = trace.once(device_work), []
    for stream, entries in trace.once(_streams):
        rows, launch = work.rows[entries], work.launch[entries[1:]]
        done = np.maximum.accumulate(trace.end(rows))[:-1]
        unbroken = np.diff(trace.once(work_stretches)[entries]) == 0
        since = trace.ts[rows][1:] - done
        gaps = since.clip(0) * unbroken
        late = (launch >= 0) & (trace.ts[launch] > done)
        times = {
            "busy_ns": trace.dur[rows],
            "idle_ns": gaps,
            "host_wait_ns": gaps[late],
            "kernel_wait_ns": gaps[~late & (gaps < KERNEL_GAP_NS)],
            "other_wait_ns": gaps[~late & (gaps >= KERNEL_GAP_NS)],
        }
        sums = {name: int(each.sum()) for name, each in times.items()}
        found.append(stream | {"kernels": len(rows)} | sums)
    return Found(found)


def _look_at_queues(trace: RankTrace) -> Found[list[Row]]:
    work, found = trace.once(device_work), []
    for stream, entries in trace.once(_streams):
        entries = entries[work.launch[entries] >= 0]
        calls, firsts = np.unique(work.launch[entries], return_index=True)  # a graph is one launch
        if not len(calls):
            continue
        rows = work.rows[entries][firsts]
        joins, starts = trace.ts[calls], trace.ts[rows]
        leaves = np.maximum(starts, joins)
        times = np.append(joins, leaves)
        order = np.argsort(times, kind="stable")
        length = np.cumsum(np.where(order < len(calls), 1, -1))
        held = np.diff(times[order], append=times.max())
        figures = {
            "launches": len(calls),
            "mean_length": round(float(length.mean()), 6),
            "max_length": int(length.max()),
            "std_length": round(float(length.std(ddof=1)), 6),
            "queued_ns": int(held[length > 0].sum()),
            "full_ns": int(held[length >= device_names.QUEUE_LIMIT].sum()),
        }
        found.append(stream | figures)
    return Found(found)


STREAMS = device_section("streams", "Streams", Need.LAUNCHES, _look, rank_by_rank)
QUEUES = device_section("queues", "Launch queues", Need.LAUNCHES, _look_at_queues, rank_by_rank)
