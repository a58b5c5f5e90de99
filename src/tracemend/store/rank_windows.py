"""Relates the successive windows of a rank: whether one process wrote them, and their steps."""

from collections import defaultdict
from itertools import pairwise

from tracemend.model import units
from tracemend.model.completeness import Completeness, LossCause, combine_completeness
from tracemend.model.findings import Finding, finding
from tracemend.model.step_numbers import compute_step_stride, describe_repeated_steps
from tracemend.store.ranks import Member, is_restart


def mark_restarts(members: list[Member]) -> list[Finding]:
    """Record in their completeness the ranks that several processes recorded, one after another."""
    restarts: dict[int, tuple[Member, Member]] = {}
    for windows in _group_windows(members):
        # Our own outputs keep the pid and the first operator id. Other tools replace the pid.
        recorded = [member for member in windows if member.segment.clock or not member.is_derived]
        for earlier, later in pairwise(recorded):
            if is_restart(earlier.segment, later.segment):
                restarts.setdefault(later.rank, (earlier, later))
    several_jobs = Completeness((LossCause.SEVERAL_JOBS,))
    for member in members:
        if member.rank in restarts and member.segment.layer == "events":
            completeness = member.segment.completeness
            member.segment.completeness = combine_completeness([completeness, several_jobs])
    if not restarts:
        return []
    earlier, later = restarts[min(restarts)]
    message = (
        f"several processes recorded {units.rank_list(restarts)}, as in {earlier.name} and "
        f"{later.name}: the job was restarted, or these are different jobs"
    )
    return [finding("different-jobs", message, len(restarts))]


def separate_repeated_steps(members: list[Member]) -> list[Finding]:
    """Set `step_offset`, so that windows which reuse step numbers have separate steps.

    A cycle is a run of windows with rising step numbers. Cycle n adds n times a stride. A rank
    with fewer cycles than another takes their numbers from that rank's, by time.
    """
    stepped = [member for member in members if member.segment.steps and member.span]
    rank_cycles = [_split_cycles(windows) for windows in _group_windows(stepped)]
    if len(reference_cycles := max(rank_cycles, key=len, default=[])) < 2:
        return []
    ranges = [member.segment.steps for member in stepped if member.segment.steps]
    first_step, last_step = min(r.first for r in ranges), max(r.last for r in ranges)
    stride = compute_step_stride(first_step, last_step, len(reference_cycles))
    reference_starts = [_get_start(cycle) for cycle in reference_cycles]
    for cycles in rank_cycles:
        cycle_index = -1
        for position, cycle in enumerate(cycles):
            last_candidate = len(reference_cycles) - len(cycles) + position
            distances = {
                index: abs(reference_starts[index] - _get_start(cycle))
                for index in range(cycle_index + 1, last_candidate + 1)
            }
            cycle_index = min(distances, key=distances.__getitem__)
            for member in cycle:
                member.step_offset = cycle_index * stride
    return [describe_repeated_steps(len(reference_cycles), stride)]


def _group_windows(members: list[Member]) -> list[list[Member]]:
    """Return the members that follow each other. `members` is sorted by rank, then by time."""
    groups: dict[tuple[int, int, str], list[Member]] = defaultdict(list)
    for member in members:
        if member.segment.layer == "events":
            groups[member.rank, member.instance, member.segment.producer].append(member)
    return list(groups.values())


def _split_cycles(windows: list[Member]) -> list[list[Member]]:
    cycles = [[windows[0]]]
    for earlier, later in pairwise(windows):
        earlier_steps, later_steps = earlier.segment.steps, later.segment.steps
        assert earlier_steps
        assert later_steps
        # The chunks of one window may each have the mark of the step that they share.
        is_same_mark = earlier_steps.last_start_ns == later_steps.first_start_ns
        if later_steps.first <= earlier_steps.last and not is_same_mark:
            cycles.append([])
        cycles[-1].append(later)
    return cycles


def _get_start(cycle: list[Member]) -> int:
    return cycle[0].span[0] if cycle[0].span else 0
