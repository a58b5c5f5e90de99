"""Values on the nodes of a graph, from differences along its edges."""

import heapq
import math
from collections import defaultdict

import numpy as np

from tracemend.scan.columns import Array


class Graph:
    """Edge k says something of value[b[k]] - value[a[k]]. Each component's root is its lowest
    node, or `first`, and has the value 0."""

    def __init__(self, count: int, a: Array, b: Array, first: int) -> None:
        self.count, self.a, self.b = count, a, b
        self._edges: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        for edge, (tail, head) in enumerate(zip(a.tolist(), b.tolist(), strict=True)):
            self._edges[tail].append((head, edge, 1))
            self._edges[head].append((tail, edge, -1))
        self.root = np.full(count, -1)
        for root in (first, *range(count)):
            reached = [root]
            while reached:
                if self.root[node := reached.pop()] < 0:
                    self.root[node] = root
                    reached += [other for other, _, _ in self._edges[node]]

    def distances(self, lengths: Array) -> Array:
        """From each node's root."""
        return self._search(lengths, lengths, 1)[0]

    def fit(self, differences: Array, errors: Array) -> Array:
        """Least squares, from the tree of the surest edges. Edges far from that count little."""
        value = self._search(errors, differences, 0)[1]
        for _ in range(3):
            residual = differences - (value[self.b] - value[self.a])
            value += self._least_squares(residual, 1 / (errors**2 + (residual / 3) ** 2))
        rooted: Array = value - value[self.root]
        return rooted

    def _search(self, lengths: Array, differences: Array, memory: int) -> tuple[Array, Array]:
        """Dijkstra's search with a `memory` of 1 for the way so far, and Prim's with 0. Returns
        each node's cost, and the sum of the differences on its way."""
        costs, steps = lengths.tolist(), differences.tolist()
        cost, value = [math.inf] * self.count, [0.0] * self.count
        waiting = [(0.0, root, 0.0) for root in np.unique(self.root).tolist()]
        while waiting:
            length, node, total = heapq.heappop(waiting)
            if length < cost[node] == math.inf:
                cost[node], value[node] = length, total
                for other, edge, way in self._edges[node]:
                    if cost[other] == math.inf:
                        further = length * memory + costs[edge]
                        heapq.heappush(waiting, (further, other, total + way * steps[edge]))
        return np.array(cost), np.array(value)

    def _least_squares(self, differences: Array, weights: Array) -> Array:
        """By conjugate gradients, each step of which is linear in the edges."""

        def at_nodes(amounts: Array, sign: int = -1) -> Array:
            heads, tails = (np.bincount(ends, amounts, self.count) for ends in (self.b, self.a))
            return heads + sign * tails

        scale = 1 / np.maximum(at_nodes(weights, 1), 1e-300) * (self.root != np.arange(self.count))
        value, left = np.zeros(self.count), at_nodes(weights * differences)
        direction = scale * left
        size = first = float(left @ direction)
        for _ in range(400):
            if size <= 1e-12 * first:
                break
            pull = at_nodes(weights * (direction[self.b] - direction[self.a]))
            step = size / float(direction @ pull)
            value += step * direction
            left = left - step * pull
            size, before = float(left @ (scale * left)), size
            direction = scale * left + size / before * direction
        return value
