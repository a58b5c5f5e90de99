"""A run's rows as viewers should draw them: on one clock, with the planned pids, tids and ids."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from tracemend.export import cached_rows
from tracemend.export.cached_rows import CachedChunk
from tracemend.export.threads import Threads
from tracemend.model.calls import ADDED_CAT
from tracemend.model.clock import drift
from tracemend.model.summary import FileSummary, Role, Status
from tracemend.model.units import ABSENT
from tracemend.query.run import AlignedRun
from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels
from tracemend.store.ranks import Member
from tracemend.store.tracks import NAMING_EVENTS


@dataclass
class Targets:
    """Per track of a file, how its rows are written. A pid of 0 leaves them out."""

    selected: Array
    pid: Array
    tid: Array
    shift: Array
    anchor: Array
    rate: Array
    first_ref: Array
    has_arrows: bool  # of an earlier merge, which are drawn anew


def first_free_ref(run: AlignedRun) -> int:
    """No recorded flow has this id, or a higher one."""
    return 1 + sum(member.segment.links for member in run.members())


def chunks_to_draw(
    run: AlignedRun, plan: Threads, base: int, again: bool = False
) -> Iterator[tuple[CachedChunk, Targets]]:
    """The arguments of `drawn_rows`, which may run on any thread."""
    refs = accumulate((member.segment.links for member in run.members()), initial=1)
    first_refs = dict(zip(map(id, run.members()), refs, strict=False))
    for file, members in run.by_file():
        targets = _targets(run, file, members, plan, base, first_refs)
        for chunk in cached_rows.selected_chunks(run, file, again):
            if targets.selected.all() or targets.selected[chunk.rows["track"]].any():
                yield chunk, targets


def drawn_rows(chunk: CachedChunk, to: Targets) -> tuple[dict[str, Array], Array, Counter[str]]:
    """All rows, the indexes of those to write, and how many differ from the input, by cause."""
    rows = dict(chunk.rows)
    track, role, ph = rows["track"].astype(np.intp), rows["role"], rows["ph"]
    selected = to.selected[track] if chunk.kept is None else to.selected[track] & chunk.kept
    written = selected & ((role < int(Role.END)) | (ph == ord("e")) & (role == int(Role.END)))
    written[_absorbed(chunk)] = False
    if to.has_arrows:
        added = chunk.labels["cat"].equal(ADDED_CAT)
        written &= ~added[rows["cat"]] | (role != int(Role.POINT))
    _align(rows, track, to)
    rows["pid"], rows["tid"] = to.pid[track], to.tid[track] + rows["lane"]
    rows["ref"] = to.first_ref[track] + rows["ref"]

    is_slice, status = written & (role == int(Role.SLICE)), rows["status"]
    masks = {
        "events": written,
        "moved_to_lanes": is_slice & (rows["lane"] > 0),
        "trimmed": is_slice & (rows["trim"] > 0),
        "closed": is_slice & (ph == ord("B")) & (status == int(Status.UNFINISHED)),
        "without_duration": is_slice & (rows["dur"] == ABSENT),
        "without_time": written & (ph != ord("M")) & (rows["ts"] == ABSENT),
        "left_out": selected & (role == int(Role.IGNORED)),
    }
    counts = Counter({name: int(np.count_nonzero(mask)) for name, mask in masks.items()})
    return rows, np.flatnonzero(written), counts


def draws_any(chunk: CachedChunk) -> bool:
    """Every selection keeps the names of tracks, which may be all that it keeps of a chunk."""
    if chunk.kept is None:
        return True
    return bool(np.count_nonzero(chunk.kept) > np.count_nonzero(chunk.kept[_absorbed(chunk)]))


def _absorbed(chunk: CachedChunk) -> Array:
    """The events that name tracks. The plan has its own."""
    rows = np.flatnonzero(chunk.rows["ph"] == ord("M"))
    names = chunk.labels["name"].take(chunk.rows["name"][rows])
    absorbed: Array = rows[is_naming(names, chunk.rows["role"][rows])]
    return absorbed


def is_naming(names: Labels, roles: Array) -> Array:
    """For `M` events, whether each names a track."""
    mask: Array = names.equal(*NAMING_EVENTS) & (roles != int(Role.IGNORED))
    return mask


def _targets(
    run: AlignedRun,
    file: FileSummary,
    members: list[Member],
    plan: Threads,
    base: int,
    first_refs: dict[int, int],
) -> Targets:
    selected, rate = np.zeros(len(file.segments), bool), np.zeros(len(file.segments))
    shift, anchor, first_ref = np.zeros((3, len(file.segments)), np.int64)
    for member in members:
        at, line = member.index, run.line(member)
        selected[at], first_ref[at] = True, first_refs[id(member)]
        shift[at], anchor[at], rate[at] = line.shift - base, line.anchor, line.rate
    segment = [track.segment for track in file.tracks]
    pid, tid = plan.first_ids(file)
    lines = shift[segment], anchor[segment], rate[segment]
    ours = file.format == "tracemend"
    return Targets(selected[segment], pid, tid, *lines, first_ref[segment], ours)


def _align(rows: dict[str, Array], track: Array, to: Targets) -> None:
    """Starts and ends move alike, so that what was nested stays so."""
    ts, dur, moved = rows["ts"], rows["dur"], to.shift[track]
    if to.rate.any():
        lasting = (ts != ABSENT) & (dur != ABSENT)
        elapsed, rate = np.where(ts == ABSENT, 0, ts - to.anchor[track]), to.rate[track]
        at_start, at_end, at_trim = (
            drift(elapsed + later * lasting, rate).astype(np.int64)
            for later in (0, dur, dur - rows["trim"])
        )
        moved, rows["dur"] = moved + at_start, dur + at_end - at_start
        rows["trim"] = (rows["trim"] + at_end - at_trim).astype(np.int16)
    rows["ts"] = np.where(ts == ABSENT, ABSENT, ts + moved)
