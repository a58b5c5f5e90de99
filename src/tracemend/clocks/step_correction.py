"""Matches collectives across steps of a clock, such as NTP makes, and measures those steps.

Each clock stays one line. The steps are taken out of the calls' times before the clocks are
solved, so the line fits the part of the trace with the most calls, and the uncertainty grows by
the distance of the other parts from it.
"""

import heapq
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tracemend.clocks.bounds import CLOSE_ENDS, MOST_DRIFT
from tracemend.clocks.calls import RunCalls
from tracemend.clocks.matching import Link, Matcher
from tracemend.clocks.recording_order import find_calls_after_rewind
from tracemend.clocks.step_detection import LagSeries, LagStep, are_steps_sufficient, find_lag_steps
from tracemend.model.clock import ClockStep
from tracemend.scan.columns import Array
from tracemend.store.hosts import Hosts

_MIN_SYNCHRONIZED_PAIR_COUNT = 8
_MIN_KEPT_MATCH_FRACTION = 0.95
_REWIND_OFFSET = 2.0**50  # 13 days in nanoseconds; sorts the calls after a rewind last


@dataclass
class StepCorrection:
    """`calls` has the corrected times. `shift` and `is_ambiguous` have an entry per call; a call is
    ambiguous if it may lie on either side of a step. The others have one per clock."""

    calls: RunCalls
    shift: Array
    is_ambiguous: Array
    uncertainty: Array
    steps: dict[int, list[ClockStep]]


class _Edge(NamedTuple):
    """Pairs of matched calls, on a clock that is corrected already and on the next one."""

    parent: int
    child: int
    parent_calls: Array
    child_calls: Array


def match_across_steps(
    calls: RunCalls, hosts: Hosts, clock_of: Array, reference: int
) -> tuple[Matcher, StepCorrection]:
    """Return the matches by order, and the correction under which they hold. `clock_of` has the
    clock of each of `calls.ranks`, and `reference` is a clock.

    A correction from matching across a step counts only if more clocks or calls match with it.
    """
    clock_of_call, clock_count = clock_of[calls.owner], int(clock_of.max()) + 1

    def match_calls(candidate: RunCalls, tolerates_steps: bool = False) -> Matcher:
        matcher = Matcher(candidate, hosts, tolerates_steps)
        matcher.match_by_order()
        return matcher

    def score_matcher(matcher: Matcher) -> tuple[int, int]:
        return matcher.matched_count, -matcher.count_components(clock_of_call)

    strict = match_calls(calls)
    uncorrected = _StepEstimator(strict, clock_of_call, clock_count, reference).estimate_steps()
    has_gaps = strict.has_gaps(clock_of_call) or strict.count_components(clock_of_call) > 1
    # A call that spans a step back may have a negative duration. It still holds its place in order.
    is_matchable = np.array([kind.matchable for kind in calls.kinds])[calls.kind]
    calls = replace(calls, matchable=is_matchable & calls.has_start)
    candidates = [calls] * has_gaps
    if has_gaps or uncorrected.steps or strict.count_unmatched_clocks(clock_of_call) > 1:
        is_late = find_calls_after_rewind(calls, clock_of_call)
        candidates[:0] = [replace(calls, epoch=is_late * _REWIND_OFFSET)] * bool(is_late.any())
    corrections = [
        _StepEstimator(
            match_calls(each, True), clock_of_call, clock_count, reference
        ).estimate_steps()
        for each in candidates
    ]
    results = [
        (match_calls(each.calls), each) for each in (*corrections, uncorrected) if each.steps
    ]
    if results:
        matcher, correction = max(results, key=lambda result: score_matcher(result[0]))
        is_as_good = matcher.matched_count >= _MIN_KEPT_MATCH_FRACTION * strict.matched_count
        is_better = any(
            new > old
            for new, old in zip(score_matcher(matcher), score_matcher(strict), strict=True)
        )
        if is_better or (uncorrected.steps and is_as_good):
            return matcher, correction
    return strict, uncorrected


class _StepEstimator:
    """Corrects each clock against one that is corrected already, starting from the reference."""

    def __init__(
        self, matcher: Matcher, clock_of_call: Array, clock_count: int, reference: int
    ) -> None:
        self._matcher, self._clock_of_call, self._reference = matcher, clock_of_call, reference
        self._recorded = calls = matcher.calls
        corrected = replace(calls, start=calls.start.copy(), end=calls.end.copy())
        per_call = np.zeros(len(calls)), np.zeros(len(calls), bool)
        self._result = StepCorrection(corrected, *per_call, np.zeros(clock_count), {})
        self._root = np.arange(clock_count)
        self._error = np.zeros(clock_count)  # of the correction; a clock inherits its parent's
        self._root_steps: dict[int, list[ClockStep]] = {}
        # For each step, its clock, its size, and the parent's calls before and after it.
        self._observed: list[tuple[int, float, Array]] = []

    def estimate_steps(self) -> StepCorrection:
        result, root = self._result, self._root
        tree_edges, other_edges = _span_clocks(
            self._recorded, self._matcher.links, self._clock_of_call, self._reference
        )
        for edge in tree_edges:
            root[edge.child] = root[edge.parent]
            self._correct_child(edge, is_tree_edge=True)
        if result.steps or self._matcher.tolerates_steps:
            # The pairs of a tree edge may all lie on one side of a step that other pairs span.
            for edge in other_edges + tree_edges:
                if not self._is_correctable(edge.child):
                    edge = _Edge(edge.child, edge.parent, edge.child_calls, edge.parent_calls)
                if self._is_correctable(edge.child):
                    self._correct_child(edge, is_tree_edge=False)
        if result.steps:
            self._widen_unobserved_clocks(tree_edges)
        for clock, mirrored_steps in self._root_steps.items():
            others = set(np.flatnonzero(root == clock).tolist()) - {clock}
            if 2 * len(others & result.steps.keys()) > len(others):
                result.steps[clock] = mirrored_steps  # then it is likely the one that stepped
        return result

    def _is_correctable(self, clock: int) -> bool:
        return clock not in self._result.steps and self._root[clock] != clock

    def _correct_child(self, edge: _Edge, is_tree_edge: bool) -> None:
        result, recorded, edge = self._result, self._recorded, _select_pairs(self._recorded, edge)
        series = _build_series(result.calls, edge)
        steps, suspected_size = find_lag_steps(series)
        # Time that runs backwards in a file is evidence of its own.
        has_rewind = recorded.epoch[[edge.parent_calls, edge.child_calls]].any()
        needs_check = self._matcher.tolerates_steps and not (has_rewind and len(steps) == 1)
        if steps and needs_check and not are_steps_sufficient(series, steps):
            steps = []
        if not steps and not is_tree_edge:
            return
        error = self._error[edge.parent] + suspected_size + sum(step.error for step in steps)
        self._error[edge.child] = result.uncertainty[edge.child] = error
        if not steps:
            return
        indices = np.flatnonzero(self._clock_of_call == edge.child)
        largest_shift = _remove_steps(result, recorded, indices, edge.child_calls, steps)
        result.uncertainty[edge.child] += largest_shift * (1 + 2 * MOST_DRIFT)
        result.steps[edge.child] = [
            _describe_step(recorded, edge.child_calls, s, -1) for s in steps
        ]
        for step in steps:
            around = edge.parent_calls[step.position - 1 : step.position + 1]
            self._observed.append((edge.parent, abs(step.size) + step.error, around))
        if self._root[edge.parent] == edge.parent:
            mirrored_steps = [
                _describe_step(recorded, edge.parent_calls, step, 1) for step in steps
            ]
            self._root_steps.setdefault(edge.parent, mirrored_steps)

    def _widen_unobserved_clocks(self, tree_edges: list[_Edge]) -> None:
        """A step between two clocks may be the parent's. So a clock shares it, for all that is
        known, unless its path to the root has pairs both before and after it."""
        result, count = self._result, len(self._root)
        offset, first, last = np.zeros(count), np.full(count, -np.inf), np.full(count, np.inf)
        for edge in tree_edges:
            edge = _select_pairs(self._recorded, edge)
            pairs = np.array([edge.parent_calls, edge.child_calls])
            parent_end, child_end = result.calls.end[
                pairs[:, result.calls.waits[pairs].all(axis=0)]
            ]
            if not len(parent_end):
                first[edge.child] = np.inf
                continue
            offset[edge.child] = offset[edge.parent] + np.median(parent_end - child_end)
            first[edge.child] = max(first[edge.parent], parent_end[0] + offset[edge.parent])
            last[edge.child] = min(last[edge.parent], parent_end[-1] + offset[edge.parent])
        largest = np.zeros(count)
        for parent, size, around in self._observed:
            before, after = result.calls.end[around] + offset[parent]
            is_spanned = (first <= before + CLOSE_ENDS) & (last >= after - CLOSE_ENDS)
            is_unobserved = (self._root == self._root[parent]) & (~is_spanned | (after < before))
            largest = np.maximum(largest, size * is_unobserved)
        for clock in filter(self._is_correctable, range(count)):
            result.uncertainty[clock] += largest[clock] * (1 + 2 * MOST_DRIFT)


def _span_clocks(
    calls: RunCalls, links: list[Link], clock_of_call: Array, reference: int
) -> tuple[list[_Edge], list[_Edge]]:
    """Return a spanning forest of the clocks, from `reference` outwards along the most pairs, and
    the other edges."""
    neighbors: dict[int, dict[int, list[tuple[Array, Array]]]] = defaultdict(dict)
    weights: dict[tuple[int, int], float] = defaultdict(float)
    for link in links:
        first, second = int(clock_of_call[link.a[0]]), int(clock_of_call[link.b[0]])
        if first != second:
            neighbors[first].setdefault(second, []).append((link.a, link.b))
            neighbors[second].setdefault(first, []).append((link.b, link.a))
            synchronized = np.count_nonzero(calls.waits[link.a] & calls.waits[link.b])
            weights[first, second] += synchronized + len(link.a) / 1000
            weights[second, first] = weights[first, second]
    visited: set[int] = set()
    tree_edges: list[_Edge] = []
    other_edges: list[_Edge] = []
    for root in (reference, *sorted(neighbors)):
        queue = [(0.0, root, root)]
        while queue:
            _, parent, child = heapq.heappop(queue)
            if parent != child:
                pairs = np.concatenate(neighbors[parent][child], axis=1)
                (other_edges if child in visited else tree_edges).append(
                    _Edge(parent, child, *pairs)
                )
            if child in visited:
                continue
            visited.add(child)
            for other in neighbors[child].keys() - visited:
                heapq.heappush(queue, (-weights[child, other], child, other))
    return tree_edges, other_edges


def _select_pairs(calls: RunCalls, edge: _Edge) -> _Edge:
    """Return the pairs whose ends say the most about the clocks, in recording order."""
    parent, child = edge.parent_calls, edge.child_calls
    is_usable = calls.waits[parent] & calls.waits[child]
    if np.count_nonzero(is_usable) < _MIN_SYNCHRONIZED_PAIR_COUNT:
        is_usable = calls.waits[parent] | calls.waits[child]
        is_usable &= calls.finished[parent] & calls.finished[child]
    parent, child = parent[is_usable], child[is_usable]
    order = np.argsort(calls.end[child] + calls.epoch[child], kind="stable")
    return edge._replace(parent_calls=parent[order], child_calls=child[order])


def _build_series(calls: RunCalls, edge: _Edge) -> LagSeries:
    parent, child = edge.parent_calls, edge.child_calls
    parent_end, child_end = calls.end[parent], calls.end[child]
    # Either clock may have the step, which is no elapsed time.
    elapsed = np.diff([parent_end, child_end], prepend=[parent_end[:1], child_end[:1]])
    shorter, longer = elapsed.min(axis=0), elapsed.max(axis=0)
    return LagSeries(
        np.where(shorter < 0, np.maximum(longer, 0), shorter).cumsum(),
        parent_end - child_end,
        np.where(calls.waits[child], calls.start[parent] - child_end, -np.inf),
        np.where(calls.waits[parent], parent_end - calls.start[child], np.inf),
        calls.kind[child],
    )


def _remove_steps(
    result: StepCorrection, recorded: RunCalls, indices: Array, pairs: Array, steps: list[LagStep]
) -> float:
    """Shift the calls at `indices`, which share a clock. `pairs` has that clock's calls in the
    series of the `steps`. Return the largest shift."""
    epoch = recorded.epoch[indices]
    start, end = recorded.start[indices] + epoch, recorded.end[indices] + epoch
    times = np.sort(np.concatenate((start, end)))
    start_shift, end_shift = np.zeros((2, len(indices)))
    for step in steps:
        around = pairs[step.position - 1 : step.position + 1]
        last_before, first_after = recorded.end[around] + recorded.epoch[around]
        # A step forward leaves a gap in the clock's times, so the widest gap is the best guess.
        between = times[(times >= last_before) & (times <= first_after)]
        threshold = between[np.diff(between, append=between[-1]).argmax()]
        end_shift += step.size * (end > threshold)
        is_ambiguous = (end > last_before) & (start < first_after)
        if _spans_files(recorded, around):
            is_ambiguous[:] = False
        # An ambiguous start gets the earlier of its two times, which keeps causality valid.
        is_unknown = is_ambiguous & (start > last_before) & (np.ptp(recorded.epoch[around]) == 0)
        is_after = np.where(is_unknown, step.size < 0, start > threshold)
        start_shift += step.size * is_after
        result.is_ambiguous[indices[is_ambiguous]] = True
    levels, counts = np.unique(end_shift, return_counts=True)
    main_level = levels[counts.argmax()]
    result.calls.start[indices] += start_shift - main_level
    result.calls.end[indices] += end_shift - main_level
    result.shift[indices] = end_shift - main_level
    return float(np.abs(levels - main_level).max())


def _spans_files(calls: RunCalls, around: Array) -> bool:
    """Return whether the two calls `around` a step are from different recording windows."""
    first, second = (calls.members[bisect_right(calls.bounds, call) - 1] for call in around)
    if first.rank == second.rank or not first.span or not second.span:
        return first is not second
    return first.span[1] < second.span[0] or second.span[1] < first.span[0]


def _describe_step(calls: RunCalls, pairs: Array, step: LagStep, sign: int) -> ClockStep:
    around = pairs[step.position - 1 : step.position + 1]
    earliest, latest = sorted(calls.origin + round(time) for time in calls.end[around].tolist())
    return ClockStep(round(sign * step.size), earliest, latest, not _spans_files(calls, around))
