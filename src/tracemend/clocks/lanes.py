"""Splits each trace's calls into lanes: runs of calls that may all belong to one group."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tracemend.clocks.calls import RunCalls, stored_columns
from tracemend.model.calls import POINT_TO_POINT, RECV, SEND, UNEVEN, Group, Kind
from tracemend.scan.columns import Array
from tracemend.store.ranks import Member

_COUNTERPARTS: dict[str | None, str] = {SEND: RECV, RECV: SEND}

Split = Callable[["Lanes", int], Array]
"""Gives each call of a member the number of its lane."""


@dataclass(frozen=True)
class Circle:
    """The ranks that take part in a call: its group, or a sender and then a receiver."""

    group: Group
    point_to_point: bool = False
    sure: bool = True  # otherwise its group may have more ranks
    tag: int = 0  # messages keep their order only within one tag


@dataclass(eq=False)
class Lane:
    member: Member
    window: int  # the member's place among those of its rank
    calls: Array
    circle: int
    kinds: list[Kind]
    operations: set[int]
    counterparts: set[int]
    alone: bool  # its member has no other queue
    free: bool = True

    @property
    def identity(self) -> tuple[int, int, int]:
        return int(self.calls[0]), int(self.calls[-1]), len(self.calls)

    @property
    def in_pipeline(self) -> bool:
        calls = self.member.segment.calls
        return bool(calls and any(kind.operation in POINT_TO_POINT for kind in calls.kinds))

    @property
    def exchanges(self) -> bool:
        return all(kind.operation in POINT_TO_POINT for kind in self.kinds)


def families(lanes: list[Lane]) -> list[list[Lane]]:
    """Lanes with the same kinds of call, the longest first. A trace has one lane in each."""
    found: dict[tuple[object, int], list[Lane]] = defaultdict(list)
    seen: Counter[tuple[object, int]] = Counter()
    for lane in sorted(lanes, key=lambda each: -len(each.calls)):
        kinds = frozenset((_class(kind), kind.operation, _size(kind)) for kind in lane.kinds)
        found[kinds, seen[kinds, id(lane.member)]].append(lane)
        seen[kinds, id(lane.member)] += 1
    return [sorted(family, key=lambda each: each.member.rank) for family in found.values()]


class Lanes:
    """`circle` holds each call's index in `circles`, or -1 while that is unknown."""

    def __init__(self, calls: RunCalls) -> None:
        self.calls = calls
        self.circles: dict[Circle, int] = {}
        self.circle = np.empty(len(calls), np.int64)
        self._windows: list[int] = []
        seen: Counter[int] = Counter()
        for index, member in enumerate(calls.members):
            kinds, kind = _distinct(calls.kind[calls.span(index)])
            stated = [_stated_circle(calls.kinds[each], member.rank) for each in kinds]
            numbers = [-1 if circle is None else self.number(circle) for circle in stated]
            self.circle[calls.span(index)] = np.array(numbers)[kind]
            self._windows.append(seen[member.rank])
            seen[member.rank] += 1

        operations: dict[str | None, int] = {None: -1}
        self._labels = np.array([_labels(kind, operations) for kind in calls.kinds])
        self._classes = np.array([_class(kind) for kind in calls.kinds])

    def number(self, circle: Circle) -> int:
        return self.circles.setdefault(circle, len(self.circles))

    def assign(self, lane: Lane, circle: Circle) -> None:
        self.circle[lane.calls] = self.number(circle)

    def labels(self, with_seq: bool) -> Array:
        """What must agree between partners. Sends and graphs are not counted alike on all ranks."""
        labels: Array = self._labels[self.calls.kind]
        labels[:, 3] = np.where(labels[:, 3] * with_seq, self.calls.seq, -1)
        return labels

    def split(self, chosen: Array, how: Split) -> Iterator[Lane]:
        for index, member in enumerate(self.calls.members):
            span = self.calls.span(index)
            if not len(own := np.flatnonzero(chosen[span])):
                continue
            keys = (how(self, index) * 8 + self._classes[self.calls.kind[span]])[own]
            order = np.lexsort((self.calls.epoch[span][own], keys))
            edges = np.flatnonzero(np.diff(keys[order])) + 1
            for calls in np.split(own[order] + span.start, edges):
                kinds = np.unique(self.calls.kind[calls]).tolist()
                yield Lane(
                    member,
                    self._windows[index],
                    calls,
                    int(self.circle[calls[0]]),
                    [self.calls.kinds[kind] for kind in kinds],
                    set(self._labels[kinds, 0].tolist()),
                    set(self._labels[kinds, 1].tolist()),
                    alone=how is Lanes.by_queue and len(calls) == self.calls.matchable[span].sum(),
                )

    def by_circle(self, member: int) -> Array:
        return self.circle[self.calls.span(member)]

    def _by_track(self, member: int) -> Array:
        """NCCL gives each group a stream. A graph's kernels are on any stream, at each replay."""
        classes = self._classes[self.calls.kind[self.calls.span(member)]]
        in_graph = (classes == _GRAPH) | (classes == _CUSTOM_GRAPH)
        return np.where(in_graph, 0, stored_columns(self.calls.members[member])["track"])

    def by_queue(self, member: int) -> Array:
        """gloo starts two threads for each group, one after the other. Either takes any call."""
        keys, kind = self._by_track(member), self.calls.kind[self.calls.span(member)]
        if not (on_cpu := self._classes[kind] == _CPU).any():
            return keys
        owner = self.calls.members[member]
        if len({group.ranks for group in owner.segment.groups}) == 1:
            return np.where(on_cpu, 0, keys)
        tracks = owner.file.tracks
        threads = sorted(np.unique(keys[on_cpu]).tolist(), key=lambda each: tracks[each].tid or 0)
        while len(threads) > 1:
            first, second = keys == threads.pop(0), keys == threads[0]
            if len(threads) % 2 or np.isin(kind[first], kind[second]).any():
                keys[first] = threads.pop(0)
        return keys

    def as_one(self, member: int) -> Array:
        return np.zeros_like(self.by_circle(member))

    def by_kind(self, member: int) -> Array:
        labels = self._labels[self.calls.kind[self.calls.span(member)]]
        keys: Array = labels[:, 0] * (len(self._labels) + 1) + _distinct(labels[:, 2])[1]
        return keys


_CPU, _GPU, _GRAPH, _SENDS, _RECEIVES, _EXCHANGES, _CUSTOM, _CUSTOM_GRAPH = range(8)


def _class(kind: Kind) -> int:
    """Calls of different classes never share a lane."""
    if kind.custom:
        return _CUSTOM_GRAPH if kind.in_graph else _CUSTOM
    if kind.in_graph:
        return _GRAPH
    if kind.operation in POINT_TO_POINT:
        return {SEND: _SENDS, RECV: _RECEIVES}.get(kind.operation, _EXCHANGES)
    return _GPU if kind.on_gpu else _CPU


def _labels(kind: Kind, operations: dict[str | None, int]) -> tuple[int, int, int, bool]:
    """Operation, counterpart, size, and whether its seq counts."""
    names = kind.operation, _COUNTERPARTS.get(kind.operation, kind.operation)
    operation, counterpart = (operations.setdefault(name, len(operations)) for name in names)
    return operation, counterpart, _size(kind), _class(kind) in (_CPU, _GPU)


def _size(kind: Kind) -> int:
    return -1 if kind.size is None or kind.operation in UNEVEN else kind.size


def _stated_circle(kind: Kind, rank: int) -> Circle | None:
    if kind.operation not in POINT_TO_POINT:
        return Circle(kind.group) if kind.group else None
    if kind.peer is None:
        return None
    pair = {SEND: [rank, kind.peer], RECV: [kind.peer, rank]}.get(kind.operation)
    name = kind.group.name if kind.group else None
    return Circle(
        Group.of(name, pair or sorted((rank, kind.peer))), point_to_point=True, tag=kind.tag
    )


def _distinct(values: Array) -> tuple[list[int], Array]:
    distinct, places = np.unique(values, return_inverse=True)
    return distinct.tolist(), places
