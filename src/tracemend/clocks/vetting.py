"""Takes back the matches that the rest of the evidence refutes."""

import numpy as np

from tracemend.clocks.bounds import CLOSE_ENDS
from tracemend.clocks.causality import Causality
from tracemend.clocks.matching import Matcher
from tracemend.clocks.solver import Solution, solve
from tracemend.scan.columns import Array


def vet_inferred(matcher: Matcher, evidence: Array, ranks: int) -> Array:
    """A group is inferred from calls that end together. Where stated groups tie the same ranks,
    they show whether those ends do lie together, or only at a steady lag. Returns what holds."""
    inferred = evidence["inferred"]
    if inferred.all() or not inferred.any():
        return evidence
    alone, leader = np.arange(ranks), matcher.leader.copy()
    for link in matcher.links:
        if link.inferred:
            leader[link.a] = leader[link.b] = -1
    solution = solve(evidence[~inferred], alone, 0)
    causality = Causality(matcher.calls, leader, alone)
    if not causality.enforce(solution):
        return evidence
    fall, rise = causality.brackets(solution)
    a, b, at = evidence["a"], evidence["b"], evidence["lag_at"]
    beyond = evidence["lag"] - solution.shift(b, at[:, 1]) + solution.shift(a, at[:, 0])
    room = np.where(beyond > 0, rise[b] + fall[a], fall[b] + rise[a])
    room += (solution.rate_doubt[a] + solution.rate_doubt[b]) * _length(matcher, ranks)
    refuted = np.abs(beyond) > room + CLOSE_ENDS + 4 * evidence["lag_error"]
    refuted &= inferred & (solution.graph.root[a] == solution.graph.root[b])
    matcher.forget(evidence["link"][refuted].tolist())
    calls = evidence["tightest"][:, 0]
    matched = matcher.leader[calls] >= 0
    holds: Array = evidence[matched]
    return holds


def solve_consistently(matcher: Matcher, evidence: Array, clock_of: Array, first: int) -> Solution:
    """Links that conflict with the rest are unmatched. Stated ones stay if any clocks fit all."""
    solution = solve(evidence, clock_of, first)
    conflicts = solution.conflicts()
    if not conflicts.any():
        return solution
    causality = Causality(matcher.calls, matcher.leader, clock_of)
    if not evidence["inferred"][conflicts].any() and causality.enforce(solution):
        return solution
    for index in evidence["link"][conflicts].tolist():
        matcher.refuse(matcher.links[index])
    return solve(evidence[~conflicts], clock_of, first)


def _length(matcher: Matcher, ranks: int) -> float:
    """The longest time that one rank's calls span."""
    calls = matcher.calls
    begins, ends = np.full(ranks, np.inf), np.full(ranks, -np.inf)
    np.minimum.at(begins, calls.owner[calls.timed], calls.start[calls.timed])
    np.maximum.at(ends, calls.owner[calls.timed], calls.end[calls.timed])
    return float((ends - begins).max())
