"""One line per clock, from the evidence of all links: an offset, and a drift where one shows."""

from dataclasses import dataclass

import numpy as np

from tracemend.clocks.bounds import CLOSE_ENDS, MOST_DRIFT
from tracemend.clocks.graph import Graph
from tracemend.scan.columns import Array

_SURE_DRIFT = 3  # standard errors
_PRECISE_DRIFT = 50e-6  # a slope with a larger standard error is noise, whatever its size


@dataclass
class Solution:
    """Clock k reads `time` when its root reads time + offset[k] + rate[k] * (time - pivot[k])."""

    graph: Graph
    evidence: Array
    offset: Array
    rate: Array
    pivot: Array
    rate_doubt: Array

    def shift(self, clock: Array, time: Array) -> Array:
        shift: Array = self.offset[clock] + self.rate[clock] * (time - self.pivot[clock])
        return shift

    def difference(self, moment: str) -> Array:
        """For each link, what this solution adds to b's clock beyond a's."""
        at = self.evidence[moment]
        difference: Array = self.shift(self.graph.b, at[:, 1]) - self.shift(self.graph.a, at[:, 0])
        return difference

    def slack(self) -> tuple[Array, Array]:
        """How far each link's bracket lets that difference fall, and rise."""
        low, high = self.evidence["low"], self.evidence["high"]
        return self.difference("low_at") - low, high - self.difference("high_at")

    def conflicts(self) -> Array:
        """The links that it breaks by more than their noise."""
        mask: Array = np.minimum(*self.slack()) < -CLOSE_ENDS - 4 * self.evidence["lag_error"]
        return mask

    def reach(self) -> Array:
        """How far each clock may be off, if ends differ by no more than a transfer takes. Where
        one link shows that they differ by more, as on a shared GPU, that holds for its clocks."""
        graph, apart = self.graph, np.abs(self.evidence["lag"] - self.difference("lag_at"))
        excess = np.zeros(graph.count)
        for ends in (graph.a, graph.b):
            np.maximum.at(excess, ends, apart - self.evidence["reach"])
        excess = np.maximum(excess[graph.a], excess[graph.b])
        return graph.distances(self.evidence["reach"] + apart + excess)


def solve(evidence: Array, clock_of: Array, reference: int, drifting: bool = False) -> Solution:
    """`clock_of` numbers each rank's clock from 0. With `drifting`, every slope is believed."""
    count = int(clock_of.max()) + 1
    graph = Graph(count, clock_of[evidence["a"]], clock_of[evidence["b"]], clock_of[reference])
    slope_error = evidence["slope_error"]
    slope = graph.fit(evidence["slope"], slope_error)
    rate_error = np.sqrt(graph.distances(slope_error**2))
    shows = (np.abs(slope) > _SURE_DRIFT * rate_error) & (rate_error < _PRECISE_DRIFT)
    shows |= drifting & (rate_error < MOST_DRIFT)
    # A slope is per unit of the root's time, and a rate per unit of the clock's own.
    rate = np.where(shows, slope / (1 - np.where(shows, slope, 0)), 0)
    doubt = np.minimum(np.where(shows, 0, np.abs(slope)) + 3 * rate_error, MOST_DRIFT)

    ends = np.concatenate((graph.a, graph.b))
    links = np.maximum(np.bincount(ends, minlength=count), 1)
    pivot = np.bincount(ends, evidence["lag_at"].T.ravel(), count) / links
    solution = Solution(graph, evidence, np.zeros(count), rate, pivot, doubt)
    solution.offset = graph.fit(
        evidence["lag"] - solution.difference("lag_at"), evidence["lag_error"]
    )
    return solution


def split_hosts(evidence: Array, clock_of: Array, reference: int) -> Array:
    """The clocks that proven links show to be several."""
    alone = np.arange(len(clock_of))
    if int(clock_of.max()) + 1 == len(clock_of) or not evidence["proven"].any():
        return alone[:0]
    solution = solve(evidence[evidence["proven"]], alone, reference)
    graph, reach = solution.graph, np.full(len(alone), np.inf)
    for ends in (graph.a, graph.b):
        np.minimum.at(reach, ends, np.maximum(*solution.slack()))
    _, first, host = np.unique(
        clock_of * len(alone) + graph.root, return_index=True, return_inverse=True
    )
    mate, time = first[host], solution.pivot
    apart = np.abs(solution.shift(alone, time) - solution.shift(mate, time))
    return np.unique(clock_of[apart > reach + reach[mate] + CLOSE_ENDS])
