"""The processes and threads of a merged file: small distinct ids, named and ordered by rank."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace

from tracemend.formats.kineto_names import BOOKKEEPING_PIDS
from tracemend.formats.merged import Origin, Thread
from tracemend.model.summary import FileSummary, Track
from tracemend.query.run import AlignedRun
from tracemend.scan.columns import Array
from tracemend.store.ranks import Member


@dataclass
class Threads:
    origins: list[Origin] = field(default_factory=list)
    threads: list[Thread] = field(default_factory=list)
    naming_events: list[dict[str, Any]] = field(default_factory=list)
    of_track: dict[tuple[int, int], Thread] = field(default_factory=dict)  # by file id and track

    def first_ids(self, file: FileSummary) -> tuple[Array, Array]:
        """For each track of a file, its pid and the tid of its first lane; 0 if it is left out."""
        threads = [self.of_track.get((id(file), index)) for index in range(len(file.tracks))]
        pids = np.array([thread.pid if thread else 0 for thread in threads], np.int32)
        return pids, np.array([thread.tids[0] if thread else 0 for thread in threads], np.int32)


def plan_threads(run: AlignedRun) -> Threads:
    plan = Threads()
    origins: dict[tuple[object, ...], int] = {}
    has_step_offsets = any(each.step_offset or each.segment.step_offsets for each in run.members())
    for member in sorted(run.members(), key=_origin_key):
        if origins.setdefault(_origin_key(member), len(origins)) == len(plan.origins):
            segment = member.segment
            framework = segment.layer == "framework"
            facts = segment.world_size, segment.rounding_ns, segment.marker, segment.groups
            plan.origins.append(Origin(member.rank, segment.producer, framework, *facts))
            plan.origins[-1].first_operator_id = segment.first_operator_id
        if has_step_offsets:
            plan.origins[-1].step_offsets += member.step_offsets

    # Successive windows of a rank share their threads.
    threads: dict[tuple[object, ...], Thread] = {}
    for file, members in run.by_file():
        origin_of = {member.index: origins[_origin_key(member)] for member in members}
        for index, track in enumerate(file.tracks):
            if track.lanes and track.segment in origin_of:
                track = replace(track, segment=origin_of[track.segment])
                key = track.segment, track.pid, track.tid, track.series
                thread = plan.of_track[id(file), index] = threads.setdefault(
                    key, Thread(0, [], track)
                )
                thread.track.lanes = max(thread.track.lanes, track.lanes)

    processes: dict[tuple[int, ...], list[Thread]] = {}
    for thread in sorted(threads.values(), key=lambda each: _thread_order(each.track)):
        processes.setdefault(_process_order(thread.track), []).append(thread)
    next_tid = len(processes) + 1
    for pid, (_, members_of) in enumerate(sorted(processes.items(), key=lambda each: each[0]), 1):
        for thread in members_of:
            thread.pid, thread.tids = pid, list(range(next_tid, next_tid + thread.track.lanes))
            next_tid += thread.track.lanes
        plan.threads += members_of
        origin = plan.origins[members_of[0].track.segment]
        plan.naming_events += _naming_events(members_of, origin, run.clocks[origin.rank].host)
    return plan


def _origin_key(member: Member) -> tuple[int, int, bool, str]:
    return (
        member.rank,
        member.instance,
        member.segment.layer != "framework",
        member.segment.producer,
    )


def _process_order(track: Track) -> tuple[int, ...]:
    if track.pid_label in BOOKKEEPING_PIDS:
        return track.segment, 1
    return track.segment, 0, track.process_order, track.pid is None, track.pid or 0


def _thread_order(track: Track) -> tuple[object, ...]:
    series = track.series or ""
    return track.thread_order, track.tid_label or "", track.tid or 0, len(series), series


def _naming_events(threads: list[Thread], origin: Origin, host: str | None) -> list[dict[str, Any]]:
    track, pid = threads[0].track, threads[0].pid
    process = track.process or (origin.producer if track.pid is None else f"pid {track.pid}")
    if track.pid_label in BOOKKEEPING_PIDS:
        process = "profiler"
    name = f"rank {origin.rank}" + f" ({host})" * bool(host) + f": {process}"
    events = _named("process", name, pid, threads[0].tids[0])
    for thread in threads:
        track = thread.track
        label = track.thread or ("main" if track.tid is None or track.tid_label == "" else None)
        for lane, tid in enumerate(thread.tids):
            name = (label or f"thread {track.tid}") + f" (lane {lane + 1})" * bool(lane)
            events += _named("thread", name, pid, tid)
    return events


def _named(what: str, name: str, pid: int, tid: int) -> list[dict[str, Any]]:
    facts = {"name": name, "sort_index": pid if what == "process" else tid}
    return [
        {"ph": "M", "name": f"{what}_{key}", "pid": pid, "tid": tid, "args": {key: value}}
        for key, value in facts.items()
    ]
