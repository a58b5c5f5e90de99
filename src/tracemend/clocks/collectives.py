"""Matches a run's collectives, and solves its clocks from them."""

import math
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from tracemend.clocks.bounds import ROUNDING
from tracemend.clocks.calls import RunCalls, gather_calls
from tracemend.clocks.causality import Causality
from tracemend.clocks.evidence import weigh
from tracemend.clocks.graph import Graph
from tracemend.clocks.handshakes import with_handshakes
from tracemend.clocks.lanes import Circle
from tracemend.clocks.solver import Solution, solve, split_hosts
from tracemend.clocks.step_correction import StepCorrection, match_across_steps
from tracemend.clocks.vetting import solve_consistently, vet_inferred
from tracemend.model.clock import Clock
from tracemend.scan.columns import Array
from tracemend.store.assembly import Assembly


@dataclass
class Collectives:
    """The arrays have an entry per call. `start` and `end` are on the solved clocks."""

    calls: RunCalls
    leader: Array
    circle: Array
    circles: list[Circle]
    start: Array
    end: Array
    clocks: dict[int, Clock]  # each against the lowest rank of its island
    islands: list[list[int]]  # ranks whose clocks are tied to each other
    strangers: list[tuple[int, int]]  # ranks of one group whose calls do not fit
    split_hosts: list[str]
    is_displaced: Array  # a clock step puts the call's slice elsewhere than `start` and `end`
    is_ambiguous: Array  # a call of its collective may lie on either side of a clock step

    def group_sizes(self, calls: Array | slice) -> Array:
        """How many ranks take part in each of these calls, or 0 where that is not sure."""
        sizes = [len(circle.group.ranks) * circle.sure for circle in self.circles]
        return np.array([*sizes, 0]).take(self.circle[calls])

    @property
    def unmatched(self) -> Array:
        """A group of one has nothing to match, and neither has a one-sided transfer."""
        lone = np.array([len(circle.group.ranks) == 1 for circle in self.circles] + [False])
        mask: Array = (self.leader < 0) & ~lone[self.circle]
        mask &= np.array([kind.matchable for kind in self.calls.kinds])[self.calls.kind]
        return mask


def match_and_solve(run: Assembly, reference: int) -> Collectives:
    calls = gather_calls(run.members)
    # Ranks without calls come last, and follow their host.
    ranks = calls.ranks + sorted({member.rank for member in run.members} - set(calls.ranks))
    hosts = [run.hosts[rank] for rank in ranks]
    first = ranks.index(reference)
    host_of = clock_of = _clock_numbers(ranks, hosts)
    matcher, correction = match_across_steps(calls, run.hosts, host_of, int(host_of[first]))
    calls, leader = matcher.calls, matcher.leader
    evidence = vet_inferred(matcher, weigh(calls, matcher.links, leader), len(calls.ranks))
    split = np.isin(clock_of, split_hosts(evidence, clock_of, first))
    trusted = [None if apart else host for host, apart in zip(hosts, split, strict=True)]
    clock_of = _clock_numbers(ranks, trusted)

    solution = solve_consistently(matcher, evidence, clock_of, first)
    hostless = np.zeros(len(solution.offset), bool)
    hostless[clock_of] = [host is None for host in trusted]
    causality = Causality(calls, leader, clock_of)
    if not causality.enforce(solution):  # which may be proof of a drift too small to show
        drifting = solve(solution.evidence, clock_of, first, drifting=True)
        solution = drifting if causality.enforce(drifting) else solution
    idle = _leave_alone(causality, solution, hostless)
    doubt = np.minimum(np.maximum(*causality.brackets(solution)), solution.reach())
    doubt += _drop_breaches(causality, solution, leader)

    clock = clock_of[calls.owner]
    start, end = (time + solution.shift(clock, time) for time in (calls.start, calls.end))
    island = solution.graph.root[clock_of]
    by_root: dict[int, list[int]] = {}
    for rank, root in sorted(zip(ranks, island.tolist(), strict=True)):
        by_root.setdefault(root, []).append(rank)
    islands, numbers = list(by_root.values()), dict(zip(ranks, clock_of.tolist(), strict=True))
    clocks = _clocks(run, numbers, solution, calls, idle, doubt)
    is_displaced = correction.shift != 0
    # Across a step, the line through the handshakes is off everywhere.
    needs_handshakes = not correction.steps or len(islands) > 1
    measured = with_handshakes(run, clocks, islands, reference) if needs_handshakes else None
    if correction.steps:  # time matches nothing safely then
        clocks, islands = measured or (clocks, islands)
        is_displaced |= bool(measured)
    elif measured:
        clocks, islands = measured
        start, end = (_on_clocks(calls, clocks, time) for time in (calls.start, calls.end))
        island_of = {rank: index for index, each in enumerate(islands) for rank in each}
        matcher.match_by_time(start, end, np.array([island_of[rank] for rank in ranks]))
    else:
        matcher.match_by_time(start, end, island)
        _drop_breaches(Causality(calls, leader, clock_of), solution, leader)

    for rank, host in zip(ranks, host_of.tolist(), strict=True):
        clocks[rank] = _add_steps(clocks[rank], correction, host, bool(measured))
    is_ambiguous = correction.is_ambiguous | np.isin(
        leader, leader[correction.is_ambiguous & (leader >= 0)]
    )
    cut = {member.rank for member in run.members if not member.segment.completeness.is_complete}
    return Collectives(
        calls,
        leader,
        matcher.lanes.circle[calls.main],
        list(matcher.lanes.circles),
        start,
        end,
        clocks,
        islands,
        _strangers(
            {pair for pair in matcher.refusals if cut.isdisjoint(pair)}, ranks, solution.evidence
        ),
        sorted({host for host, apart in zip(hosts, split, strict=True) if host and apart}),
        is_displaced,
        is_ambiguous,
    )


def _add_steps(clock: Clock, correction: StepCorrection, host: int, has_handshakes: bool) -> Clock:
    """Return `clock` with the steps of its `host`, and an uncertainty that covers them. Handshakes
    outrank a change of lag that is no certain step."""
    steps, uncertainty_ns = correction.steps.get(host, []), clock.uncertainty_ns
    if uncertainty_ns is not None and (steps or not has_handshakes):
        uncertainty_ns += math.ceil(correction.uncertainty[host])
    return replace(clock, uncertainty_ns=uncertainty_ns, clock_steps=steps)


def _on_clocks(calls: RunCalls, clocks: dict[int, Clock], time: Array) -> Array:
    lines = [(clocks[r].aligned(calls.origin) - calls.origin, clocks[r].rate) for r in calls.ranks]
    offset, rate = np.array(lines, float).T
    aligned: Array = time + offset[calls.owner] + rate[calls.owner] * time
    return aligned


def _clock_numbers(ranks: list[int], hosts: list[str | None]) -> Array:
    """In the order of each clock's lowest rank."""
    keys = [rank if host is None else host for rank, host in zip(ranks, hosts, strict=True)]
    numbers: dict[str | int, int] = {}
    for index in np.argsort(ranks).tolist():
        numbers.setdefault(keys[index], len(numbers))
    return np.array([numbers[key] for key in keys])


def _leave_alone(causality: Causality, solution: Solution, hostless: Array) -> Array:
    """Takes back the shifts that cannot be told from zero, and returns whose those were."""
    fall, rise = np.minimum(causality.brackets(solution), solution.reach())
    # Without hosts two ranks may share a clock, and a small shift would be false skew.
    unsure = (solution.offset <= fall) & (-solution.offset <= rise)
    unsure &= np.abs(solution.rate) <= 2 * solution.rate_doubt
    root = solution.graph.root
    unsure &= (hostless | hostless[root]) & (root != np.arange(len(root)))
    solution.rate_doubt += np.abs(solution.rate) * unsure
    solution.rate[unsure] = 0
    return causality.leave_alone(solution, unsure)


def _drop_breaches(causality: Causality, solution: Solution, leader: Array) -> Array:
    """Unmatches the collectives that cannot be, and calls left without a partner. Returns each
    clock's worst breach."""
    breach = np.maximum(*causality.breaches(solution))
    worst = np.zeros(len(solution.offset))
    np.maximum.at(worst, causality.clock, breach)
    keep = np.bincount(leader + 1, minlength=len(leader) + 1) > 1
    keep[leader[causality.chosen[breach > 0]] + 1] = False
    leader[~keep[leader + 1]] = -1
    return worst


def _strangers(
    refusals: set[tuple[int, int]], ranks: list[int], evidence: Array
) -> list[tuple[int, int]]:
    """A refusal counts unless other collectives join the two ranks."""
    if not refusals:
        return []
    root = dict(zip(ranks, Graph(len(ranks), evidence["a"], evidence["b"], 0).root, strict=True))
    return sorted((a, b) for a, b in refusals if root[a] != root[b])


def _clocks(
    run: Assembly,
    clock_of: dict[int, int],
    solution: Solution,
    calls: RunCalls,
    idle: Array,
    doubt: Array,
) -> dict[int, Clock]:
    times = [(clock_of[m.rank], t - calls.origin) for m in run.members for t in m.span or ()]
    clock, time = np.array(times or [(0, 0)], float).T
    clock = clock.astype(int)
    aligned, root = time + solution.shift(clock, time), solution.graph.root
    begins, ends = np.full(len(root), np.inf), np.full(len(root), -np.inf)
    np.minimum.at(begins, root[clock], aligned)
    np.maximum.at(ends, root[clock], aligned)
    begins = np.where(np.isfinite(begins), begins, 0)[root]
    length = np.maximum(ends[root] - begins, 0)
    doubt = doubt + solution.rate_doubt * length + ROUNDING

    rate, pivot = solution.rate, solution.pivot
    anchor = np.round((begins - solution.offset + rate * pivot) / (1 + rate))
    offset = solution.shift(np.arange(len(root)), anchor)
    lines = []
    for k, bound in enumerate(doubt.tolist()):
        is_root = root[k] == k
        lines.append(
            Clock(
                -1,
                None,
                round(offset[k]),
                float(rate[k]) * 1e6,
                0 if is_root else None if math.isinf(bound) else math.ceil(bound),
                "same-host" if is_root else "within-error" if idle[k] else "collectives",
                calls.origin + int(anchor[k]) if rate[k] else 0,
            )
        )
    return {r: replace(lines[k], rank=r, host=run.hosts[r]) for r, k in sorted(clock_of.items())}
