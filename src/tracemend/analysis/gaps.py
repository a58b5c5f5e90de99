"""What a rank's trace lacks through damage or selection, so that no figure passes for whole."""

from enum import Flag, auto
from itertools import pairwise

import numpy as np

from tracemend.analysis.clock_steps import find_clock_step_reason
from tracemend.analysis.losses import lost_work, stops_early
from tracemend.formats import kineto_detail, kineto_names
from tracemend.model.completeness import Completeness
from tracemend.model.stamp import Stamp
from tracemend.model.units import duration
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array


class Need(Flag):
    """What a figure needs all of, within the time that the trace covers."""

    ANNOTATIONS = auto()  # with the steps
    CALLS = auto()  # of collectives
    LABELS = ANNOTATIONS | CALLS
    OPERATORS = auto()
    FRAMES = auto()  # Python's, with those of modules
    MODULES = auto()  # only their frames, which `shrink` keeps as long as operators
    LAUNCHES = auto()
    DEVICE = auto()  # kernels, copies and fills
    MEMORY = auto()  # allocations and frees
    MEMORY_PEAK = auto()  # which `shrink` keeps to the last


_SLICES = Need.LABELS | Need.OPERATORS | Need.FRAMES | Need.LAUNCHES | Need.DEVICE
_ALL = ~Need(0)
_GPU_SIDE = Need.LAUNCHES | Need.DEVICE | Need.CALLS
_LOST_BEYOND = {
    "none": _ALL,
    "operators": _GPU_SIDE | Need.FRAMES | Need.MODULES,
    "frames": _GPU_SIDE,
    "host": Need.DEVICE,
}
_CATS = {
    Need.LABELS: {kineto_detail.LABEL_CAT},
    Need.OPERATORS: kineto_names.OPERATOR_CATS,
    Need.FRAMES: {kineto_detail.FRAME_CAT},
    Need.LAUNCHES: kineto_names.LAUNCH_CATS,
    Need.DEVICE: kineto_names.GPU_CATS | kineto_names.OTHER_DEVICE_CATS,
    Need.MEMORY | Need.MEMORY_PEAK: {kineto_names.INSTANT_CAT},
}
_GIVEN_UP = {
    "python_frames": Need.FRAMES,
    "memory_events": Need.MEMORY,
    "nested_operators": Need.OPERATORS,
    "other_slices": _SLICES & ~(Need.DEVICE | Need.CALLS) | Need.MODULES,
}


def lack(trace: RankTrace, needs: Need) -> str | None:
    """Why the trace cannot support a figure with these needs. None if it can."""
    for gaps in (_gaps, _gpu_gaps) if needs & (Need.LAUNCHES | Need.DEVICE) else (_gaps,):
        if reason := next((why for lacking, why in trace.once(gaps) if lacking & needs), None):
            return reason
    return None


def get_lost_data(completeness: Completeness) -> Need:
    return Need(0) if completeness.is_complete else _LOST_BEYOND[completeness.intact]


def stretches(trace: RankTrace, rows: Array) -> Array:
    """For each row, a number for the unbroken stretch of recording that it is in. The time between
    two stretches was not recorded or not selected, so it is neither idle nor part of any span."""
    steps = np.unique(trace.step[trace.marks])
    breaks = steps[1:][np.diff(steps) > 1]
    numbers: Array = trace.source_of(rows) * (len(breaks) + 1)
    return numbers + breaks.searchsorted(trace.step[rows], "right")


def _gaps(trace: RankTrace) -> list[tuple[Need, str]]:
    completeness = trace.completeness
    found = [(get_lost_data(completeness), completeness.reason)] if completeness.reason else []
    if reason := _mixture(trace):
        found.append((_ALL, reason))
    if reason := find_clock_step_reason(trace):
        found.append((_SLICES | Need.MODULES, reason))
    for stamp in trace.stamps:
        found += _left_out(stamp)
    return found


def _gpu_gaps(trace: RankTrace) -> list[tuple[Need, str]]:
    """What shows only in the events. A gap that is known already would leave the same signs."""
    known = any(lacking & (Need.LAUNCHES | Need.DEVICE) for lacking, _ in trace.once(_gaps))
    if not known and stops_early(trace):
        return [(Need.LAUNCHES | Need.DEVICE, "the GPU's events end before the CPU's")]
    return [(Need.DEVICE, reason)] if (reason := lost_work(trace)) else []


def _mixture(trace: RankTrace) -> str | None:
    """Why the rank's traces are no recording of one process."""
    own = [each for each in trace.members if each.segment.layer == "events"]
    spans = sorted((each.segment.producer, *each.span) for each in own if each.span)
    if any(one[0] == other[0] and other[1] < one[2] for one, other in pairwise(spans)):
        return "several traces claim one rank"
    return None


def _left_out(stamp: Stamp) -> list[tuple[Need, str]]:
    found = [
        (needs, f"the category {cat} was left out")
        for needs, cats in _CATS.items()
        for cat in stamp.drop
        if cat in cats
    ]
    if stamp.min_duration_ns:
        found.append((_SLICES, f"slices under {duration(stamp.min_duration_ns)} were left out"))
    for loss in stamp.given_up:
        if needs := _GIVEN_UP.get(loss.what):
            found.append((needs, f"shrinking gave up {loss.what.replace('_', ' ')}"))
    return found
