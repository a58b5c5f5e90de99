"""The modules that FSDP1's hooks and prefetches work for. Its annotations name none.

FSDP1 prefetches by the order of the forward pass: in it the next unit to begin, and in the backward
pass the unit that ended before the current one.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise

import numpy as np

from tracemend.analysis.tree.around import latest
from tracemend.analysis.tree.calls import labelled
from tracemend.analysis.tree.spans import Pieces, Spans, callers
from tracemend.formats import module_names
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array


class Fsdp1Passes:
    """The calls of the outermost wrapper. A pass lasts until the next begins."""

    def __init__(self, trace: RankTrace, calls: Pieces, nodes: Array, backward: Array) -> None:
        """`nodes` are the rows of autograd nodes, and `backward` marks the rows within them."""
        self._trace, self._nodes, self._backward = trace, nodes, backward
        wrappers = self._find_forward_rows(module_names.FSDP1_WRAPPER)
        outermost = wrappers[callers(trace, wrappers) < 0]
        self._starts = trace.ts[outermost]
        self._roots: list[int] = calls.modules_at(trace, outermost).tolist()
        # Only a unit with parameters has a prefetch annotation, even if it prefetches nothing.
        prefetches = self._find_forward_rows(module_names.FSDP1_FORWARD_PREFETCH)
        ends = self._find_forward_rows(module_names.FSDP1_POST_FORWARD)
        rows = np.concatenate((prefetches, ends))
        self._modules = dict(
            zip(rows.tolist(), calls.modules_at(trace, rows).tolist(), strict=True)
        )
        self._prefetches = self._split_by_pass(prefetches)
        self._end_orders: list[list[int]] = []
        for begin_rows, end_rows in zip(self._prefetches, self._split_by_pass(ends), strict=True):
            units = set(self._get_modules(begin_rows))
            self._end_orders.append([m for m in self._get_modules(end_rows) if m in units])

    def find_forward_spans(self) -> Spans:
        return self._create_spans(
            pair
            for rows in self._prefetches
            for pair in zip(rows.tolist(), self._get_modules(rows)[1:], strict=False)
        )

    def find_backward_spans(self, pieces: Pieces) -> Spans:
        """`pieces` must give each parameter's gradient accumulation to its module."""
        rows = self._find_rows(module_names.FSDP1_POST_BACKWARD_PREFETCH)
        modules: list[int] = pieces.modules_at(self._trace, rows).tolist()
        units = dict(zip(rows.tolist(), modules, strict=True))
        pairs = []
        for order, pass_rows in zip(self._end_orders, self._split_by_pass(rows), strict=True):
            previous = {module: earlier for earlier, module in pairwise(order)}
            pairs += [(row, previous.get(units[row], units[row])) for row in pass_rows.tolist()]
        return self._create_spans([*pairs, *self._assign_pre_backward_rows()])

    def _assign_pre_backward_rows(self) -> Iterator[tuple[int, int]]:
        """Yield each hook with its unit, and the prefetch within it with the unit before."""
        prefetches = self._find_rows(module_names.FSDP1_PRE_BACKWARD_PREFETCH)
        hooks = self._find_latest(self._find_rows(module_names.FSDP1_PRE_BACKWARD), prefetches)
        nodes = self._find_latest(self._nodes, prefetches)
        passes = zip(self._roots, self._end_orders, self._split_by_pass(prefetches), strict=True)
        for root, order, rows in passes:
            previous = {module: earlier for earlier, module in pairwise(order)}
            units = _order_backward_units(order, [nodes[row] for row in rows.tolist()])
            for index, row in enumerate(rows.tolist()):
                unit = units[index] if units else root
                yield row, previous.get(unit, unit) if units else root
                if hooks[row] >= 0:
                    yield hooks[row], unit

    def _find_latest(self, candidates: Array, rows: Array) -> dict[int, int]:
        """Return by row the last of `candidates` to begin on its thread, or -1. Parents cannot
        tell, because Python frames cross annotations."""
        track, ts = self._trace.track, self._trace.ts
        candidates = candidates[np.argsort(ts[candidates], kind="stable")]
        indexes = latest(track[candidates], ts[candidates], track[rows], ts[rows])
        return dict(zip(rows.tolist(), np.append(candidates, -1)[indexes].tolist(), strict=True))

    def _find_rows(self, name: str) -> Array:
        rows = labelled(self._trace, name)
        rows = rows[self._trace.names.equal(name)[self._trace.name[rows]]]
        by_time: Array = rows[np.argsort(self._trace.ts[rows], kind="stable")]
        return by_time

    def _find_forward_rows(self, name: str) -> Array:
        """Without those that an activation checkpoint repeats."""
        rows = self._find_rows(name)
        forward_rows: Array = rows[~self._backward[rows]]
        return forward_rows

    def _split_by_pass(self, rows: Array) -> list[Array]:
        return list(np.split(rows, self._trace.ts[rows].searchsorted(self._starts))[1:])

    def _get_modules(self, rows: Array) -> list[int]:
        return [self._modules[row] for row in rows.tolist()]

    def _create_spans(self, pairs: Iterable[tuple[int, int]]) -> Spans:
        rows, modules = np.array(list(pairs), np.int64).reshape(-1, 2).T
        return Spans.of(self._trace, rows, modules.astype(np.int32))


def _order_backward_units(end_order: list[int], nodes: list[int]) -> list[int] | None:
    """Return the unit of each pre-backward hook, given its autograd node. None if the count of
    hooks does not fit, as when a unit is frozen or called twice."""
    if not end_order or len(nodes) % len(end_order):
        return None
    remaining = iter(end_order[::-1] * (len(nodes) // len(end_order)))
    units = []
    # Nested units that return the same tensor have their hooks on one node, the innermost first.
    for node, hooks in groupby(nodes):
        same_node = [next(remaining) for _ in hooks]
        units += same_node if node < 0 else same_node[::-1]
    return units
