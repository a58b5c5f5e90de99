"""Which nodes communicate, and the operation, size and group of each."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracemend.clocks.calls import stored_columns
from tracemend.export.chakra.indexing import at, find, nearest
from tracemend.export.chakra.nodes import Nodes
from tracemend.export.chakra.profile import Profile
from tracemend.formats import collectives, execution_trace
from tracemend.model.calls import RECV, SEND, Group
from tracemend.query.run import AlignedRun
from tracemend.scan.columns import Array

COLLECTIVES = (
    *("all_reduce", "reduce", "all_gather", "gather", "scatter", "broadcast", "all_to_all"),
    *("reduce_scatter", "reduce_scatter_block", "barrier"),
)
"""In the order of Chakra's CollectiveCommType."""


class Call(NamedTuple):
    """None stands for unknown."""

    operation: str | None = None
    size: int | None = None  # the bytes that this rank puts in
    group: Group | None = None
    group_size: int | None = None
    peer: int | None = None

    @property
    def is_typed(self) -> bool:
        return self.operation in (*COLLECTIVES, SEND, RECV)

    @property
    def ranks(self) -> Sequence[int]:
        return self.group.ranks if self.group else ()


Profiled = dict[int, dict[int, Call]]
"""By the id of a member, then by the row of its file."""


def profiled_calls(run: AlignedRun) -> Profiled:
    if not (found := run.alignment.collectives):
        return {}
    groups = [circle.group if circle.sure else None for circle in found.circles] + [None]
    pairs = list(zip(found.calls.kind.tolist(), found.circle.tolist(), strict=True))
    made = {}
    for number, circle in set(pairs):
        kind = found.calls.kinds[number]
        group, size = groups[circle] or kind.group, kind.size
        group_size = len(group.ranks) if group else 0
        if size and kind.operation == "all_gather" and not kind.one_share:
            size = size // group_size if group_size else None
        made[number, circle] = Call(kind.operation, size, group, group_size or None, kind.peer)
    return {
        id(member): {
            row: made[pair]
            for row, pair in zip(
                stored_columns(member)["row"].tolist(), pairs[found.calls.span(index)], strict=True
            )
            if not found.calls.kinds[pair[0]].auxiliary  # which would repeat its collective
        }
        for index, member in enumerate(found.calls.members)
    }


class Sites:
    """A call's nodes nest: a `c10d::` operator, `record_param_comms`, and the backend's label."""

    def __init__(self, nodes: Nodes, profile: Profile, profiled: Profiled) -> None:
        self._nodes = nodes
        self.profiled = {
            first + row: call
            for member, first in profile.first_rows.items()
            for row, call in profiled.get(member, {}).items()
        }
        self.labels = np.flatnonzero(is_label := nodes.named(execution_trace.is_label))
        self._operator = nearest(nodes.parent, nodes.named(collectives.OPERATOR.__eq__))
        dispatched = nodes.named(lambda name: name.startswith(execution_trace.DISPATCHED))
        self._dispatched = nearest(nodes.parent, dispatched)
        apart = self.labels[(self._dispatched[self.labels] < 0) & (self._operator[self.labels] < 0)]
        self._dispatched[apart] = _dispatchers(nodes, apart, np.flatnonzero(dispatched))
        site = np.where(self._operator < 0, nearest(nodes.parent, is_label), self._operator)
        label_of = np.full(len(nodes) + 1, -1)
        label_of[site[self.labels]] = self.labels
        self.label = np.where(is_label, np.arange(len(nodes)), label_of[site])
        """Of the call that each node is part of."""
        self.holder = np.where(self._dispatched < 0, site, self._dispatched)
        """The node that has all the tensors of that call."""

        tensors = nodes.tensors
        given = np.flatnonzero(is_label[tensors["node"]] & (tensors["argument"] >= 0))
        self._sizes = np.full(len(nodes), -1)
        self._sizes[tensors["node"][given]] = 0
        np.add.at(self._sizes, tensors["node"][given], tensors["bytes"][given])
        self._names = list(nodes.names.numbers)
        self._declared = [
            group
            for row in np.flatnonzero(nodes.named(execution_trace.GROUPS_NAME.__eq__)).tolist()
            for group in execution_trace.declared_groups(nodes.call_inputs[row])
        ]

    def calls(self, nodes: Array, rows: Array) -> list[Call]:
        """What the profile says at each row, completed by the nodes around each node."""
        labels = at(self.label, nodes)
        columns = (self._nodes.name, self._operator, self._dispatched, self._sizes)
        facts = np.array([rows, *(at(column, labels) for column in columns)]).T.tolist()
        inputs = self._nodes.call_inputs
        known: dict[object, Call] = {}
        calls = []
        for row, label, operator, dispatched, size in facts:
            call = self.profiled.get(row, Call())
            stated = inputs.get(operator, []), inputs.get(dispatched, [])
            if (key := (call, label, size, repr(stated))) not in known:
                known[key] = call if label < 0 else self._completed(call, label, size, *stated)
            calls.append(known[key])
        return calls

    def _completed(
        self, call: Call, label: int, size: int, operator: list[Any], dispatched: list[Any]
    ) -> Call:
        name = self._names[label]
        kind, group_size = execution_trace.call_kind(name, operator, dispatched, self._declared)
        stated = [group for group in (call.group, kind.group) if group]
        group_name = next((group.name for group in stated if group.name), None)
        ranks = next((group.ranks for group in stated if group.ranks), ())
        operation = call.operation or kind.operation
        return Call(
            operation,
            size if size >= 0 else 0 if operation == "barrier" else call.size,
            Group.of(group_name, ranks) if group_name or ranks else None,
            len(ranks) or group_size,
            kind.peer if call.peer is None else call.peer,
        )


def _dispatchers(nodes: Nodes, labels: Array, dispatched: Array) -> Array:
    """gloo may open its label on a worker thread. The call is then the last one that was given
    the label's first tensor, or just the last one if the label has none."""
    holder, storage = nodes.tensors["node"], nodes.tensors["storage"]
    first = find(holder, labels)
    given = np.flatnonzero(np.isin(holder, dispatched))
    numbers = np.unique(storage[np.append(given, first[first >= 0])])
    keys = np.sort(np.searchsorted(numbers, storage[given]) * len(nodes) + holder[given])
    wanted = np.searchsorted(numbers, at(storage, first))
    found = at(keys, np.searchsorted(keys, wanted * len(nodes) + labels) - 1)
    number, node = np.divmod(found, max(len(nodes), 1))
    last = at(dispatched, np.searchsorted(dispatched, labels) - 1)
    return np.where(first < 0, last, np.where(number == wanted, node, -1))


def unmatched(written: dict[int, list[Call]]) -> int:
    """Count the collectives that some written rank of their group lacks, and the receives that
    their written peer does not send. An unknown group has all ranks."""
    everyone = frozenset(written)
    excess_receives: Counter[tuple[int, int]] = Counter()  # by source and destination
    for rank, calls in written.items():
        for call in calls:
            if call.peer is not None and call.peer in everyone:
                excess_receives[call.peer, rank] += call.operation == RECV
                excess_receives[rank, call.peer] -= call.operation == SEND
    tallies: dict[tuple[str | None, frozenset[int]], Counter[int]] = defaultdict(Counter)
    for rank, calls in written.items():
        kinds = Counter((call.operation, call.group) for call in calls if call.group_size != 1)
        for (operation, group), count in kinds.items():
            if operation in COLLECTIVES:
                members = everyone.intersection(group.ranks if group else ()) or everyone
                tallies[operation, members][rank] += count
    return (+excess_receives).total() + sum(
        max(tally.values()) - min(tally[rank] for rank in members)
        for (_, members), tally in tallies.items()
    )
