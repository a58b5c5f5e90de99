"""Kineto traces of several ranks that another tool joined in one file.

SGLang's merger puts a label such as `[TP00-DP01] ` before each pid. Other scripts concatenate the
event lists, with or without new pids. Correlation ids hold within one process, so each process
must be a segment of its own. The top-level metadata is that of the first rank.
"""

import re
from typing import Any

import numpy as np
from msgspec.structs import replace

from tracemend.formats import kineto
from tracemend.formats.kineto_names import GPU_CATS, HOST_CATS, LAUNCH_CATS, OPERATOR_CATS
from tracemend.formats.layout import Layout
from tracemend.model.summary import Segment
from tracemend.scan.columns import Array, marked
from tracemend.scan.events import Events

_LABELED_PID = re.compile(r"(\[[^\]]*[0-9][^\]]*\]|rank[-_ ]?[0-9]+)[-_ :]?(.*)", re.I | re.S)
_AXIS = re.compile(r"(DP|PP|TP|EP|rank)[-_ ]?([0-9]{1,7})", re.IGNORECASE)
_AXIS_ORDER = ("RANK", "DP", "PP", "TP", "EP")
_MIN_PROCESS_COUNT = 2


def layout(metadata: dict[str, Any], events: Events) -> Layout | None:
    if not events.in_cats(HOST_CATS | GPU_CATS).any():
        return None
    if not (split := _split_by_label(events) or _split_by_order(events)):
        return None
    ranks, segment_of = split
    first_segment = kineto.segment("kineto", metadata)
    return Layout(
        "kineto", [_build_segment(first_segment, rank, ranks) for rank in ranks], segment_of
    )


def _build_segment(first_segment: Segment, rank: int, ranks: list[int]) -> Segment:
    """Return the segment of `rank`, with the first rank's metadata as far as it holds for all."""
    world_size = first_segment.world_size
    return replace(
        first_segment,
        rank=rank,
        host=first_segment.host if rank == min(ranks) else None,
        world_size=world_size if world_size and world_size > max(ranks) else None,
        groups=[group for group in first_segment.groups if rank in group.ranks],
        merged=True,
        checksums={},
    )


def _split_by_label(events: Events) -> tuple[list[int], Array] | None:
    """Return the ranks and each row's index into them. Remove the labels from `events.tracks`."""
    matches = [_LABELED_PID.fullmatch(pid or "") for pid, _ in events.tracks]
    if not (known_labels := [match[1] for match in matches if match]):
        return None
    columns = events.columns
    work_tracks = columns.track[marked(events.in_cats(HOST_CATS | GPU_CATS), columns.cat)]
    if not all(matches[track] for track in np.flatnonzero(np.bincount(work_tracks)).tolist()):
        return None
    axes = {
        label: {name.upper(): int(number) for name, number in _AXIS.findall(label)}
        for label in known_labels
    }
    labels = sorted(axes, key=lambda label: [axes[label].get(axis, 0) for axis in _AXIS_ORDER])
    stated_ranks = [axes[label].get("RANK", axes[label].get("TP", -1)) for label in labels]
    is_unique = len(set(stated_ranks) - {-1}) == len(labels)
    # What the merger added without a label goes with the first rank.
    segment_of_track = np.zeros(len(matches), np.int32)
    for track, match in enumerate(matches):
        if match:
            events.tracks[track] = match[2], events.tracks[track][1]
            segment_of_track[track] = labels.index(match[1])
    ranks = stated_ranks if is_unique else list(range(len(labels)))
    return ranks, segment_of_track[columns.track]


def _split_by_order(events: Events) -> tuple[list[int], Array] | None:
    """Do the same for processes that follow each other, and that each launched GPU work."""
    if not events.in_cats(LAUNCH_CATS).any():
        return None
    columns = events.columns
    pid_numbers: dict[str | None, int] = {}
    pid_of_track = np.array([pid_numbers.setdefault(p, len(pid_numbers)) for p, _ in events.tracks])
    launch_tracks = columns.track[marked(events.in_cats(LAUNCH_CATS), columns.cat)]
    host_pids = np.unique(pid_of_track[np.flatnonzero(np.bincount(launch_tracks))])
    if len(host_pids) < _MIN_PROCESS_COUNT:
        return None
    pid_of_row = pid_of_track[columns.track]
    is_host = marked(events.in_cats(OPERATOR_CATS | LAUNCH_CATS), columns.cat)
    host_rows = np.flatnonzero(is_host & np.isin(pid_of_row, host_pids))
    first_rows = host_rows[np.diff(pid_of_row[host_rows], prepend=-1) != 0]
    if len(first_rows) != len(host_pids):
        return None
    segment_of = np.searchsorted(first_rows[1:], np.arange(len(columns)), "right").astype(np.int32)
    # Events before a process's first operator, such as its names, go with the rest of their pid.
    is_timed = columns.ph != ord("M")
    for segment, pid in enumerate(pid_of_row[first_rows].tolist()):
        segment_of[pid_of_row == pid] = segment
    for pid in np.unique(pid_of_row[~is_timed]).tolist():
        is_of_pid = pid_of_row == pid
        if len(segments := np.unique(segment_of[is_of_pid & is_timed])) == 1:
            segment_of[is_of_pid] = segments[0]
    return list(range(len(first_rows))), segment_of
