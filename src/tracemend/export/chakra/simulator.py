"""Adapts a rank's calls and process groups to what ASTRA-sim accepts.

Its Workload.cc models four collectives, replays a broadcast's duration, and throws on any other
type or on a missing size or peer. It parses `pg_name` with `stoi`, and exits unless a metadata node
has declared that group. A modelled collective never ends if its sizes differ between ranks, or if
it has one rank.
"""

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tracemend.export.chakra.calls import Call
from tracemend.model.calls import POINT_TO_POINT, Group

_SUBSTITUTES = {
    "barrier": "all_reduce",  # as NCCL runs it
    "reduce_scatter_block": "reduce_scatter",
    **dict.fromkeys(("reduce", "gather", "scatter"), "broadcast"),
}
_BARRIER_BYTES = 4
_NUMERIC_NAME = re.compile(r"0|[1-9][0-9]{0,8}")
_MAX_GROUP_ID = 2145  # stream ids start at (id + 1) * 1,000,000, in an int32

type _GroupKey = str | Group
"""A group's name, or the group itself if it has none."""


class SimulatedCall(NamedTuple):
    """What is written for the `recorded` call. Without an `operation` it is a compute node."""

    recorded: Call
    operation: str | None = None
    size: int | None = None
    group_id: str | None = None


class RunPlan(NamedTuple):
    """The values that all ranks must agree on."""

    group_ids: dict[_GroupKey, str]
    all_to_all_sizes: dict[tuple[int, Group | None], list[int]]
    """By rank and group, the mean size of each all-to-all, in order."""


def plan_run(calls_by_rank: dict[int, list[Call]]) -> RunPlan:
    calls = dict.fromkeys(call for calls in calls_by_rank.values() for call in calls)
    keys = dict.fromkeys(call.group.name or call.group for call in calls if call.group)
    candidates = itertools.chain(range(_MAX_GROUP_ID, -1, -1), itertools.count(_MAX_GROUP_ID + 1))
    free_ids = (name for name in map(str, candidates) if name not in keys)
    group_ids = {key: next(free_ids) for key in keys if not _is_numeric(key)}
    sizes: dict[Group | None, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for rank, rank_calls in calls_by_rank.items():
        for call in filter(_is_sized_all_to_all, rank_calls):
            sizes[call.group][rank].append(call.size or 0)
    means: dict[tuple[int, Group | None], list[int]] = {}
    for group, by_rank in sizes.items():
        members = (group.ranks if group else ()) or calls_by_rank
        if set(members) == by_rank.keys() and len(set(map(len, by_rank.values()))) == 1:
            columns = zip(*by_rank.values(), strict=True)
            group_means = [-(-sum(column) // len(column)) for column in columns]
            means |= {(rank, group): group_means for rank in by_rank}
    return RunPlan(group_ids, means)


class CallAdapter:
    """For the graphs of one rank, in order. `get_plan` reads all ranks, so it is called only for
    an all-to-all or a group without a numeric name."""

    def __init__(
        self, rank: int, world_size: int, get_plan: Callable[[], RunPlan], counts: Counter[str]
    ) -> None:
        self._rank, self._world_size = rank, world_size
        self._get_plan, self._counts = get_plan, counts
        self._declared_ids: set[str] = set()
        self._undeclared: dict[str, Sequence[int]] = {}
        self._all_to_all_counts: Counter[Group | None] = Counter()

    def accept_group_list(self, values: bytes) -> bool:
        """Return whether a node with these `inputs.values` can be a metadata node.

        Declaring a group again would reset its stream ids while other ranks still use them.
        """
        try:
            groups = json.loads(values[2:-2])
            names = {group["pg_name"] for group in groups if type(group["ranks"]) is list}
            is_valid = len(names) == len(groups) and all(map(_is_numeric, names))
        except ValueError, LookupError, TypeError, RecursionError:
            is_valid = False
        if not is_valid or names & self._declared_ids:
            self._counts["group_lists_as_compute"] += 1
            return False
        self._declared_ids |= names
        return True

    def adapt_calls(self, calls: list[Call]) -> list[SimulatedCall]:
        sized = [(call, self._choose_size(call)) for call in calls]
        adapted = {key: self._adapt_call(*key, count) for key, count in Counter(sized).items()}
        return [adapted[key] for key in sized]

    def take_group_list(self) -> str | None:
        """Return the `inputs.values` of a metadata node for the groups that still lack one."""
        groups = [{"pg_name": name, "ranks": list(r)} for name, r in self._undeclared.items()]
        self._counts["groups_declared"] += len(groups)
        self._undeclared = {}
        return f"['{json.dumps(groups)}']" if groups else None

    def _choose_size(self, call: Call) -> int | None:
        if call.operation == "barrier":
            return _BARRIER_BYTES
        if not _is_sized_all_to_all(call):
            return call.size
        means = self._get_plan().all_to_all_sizes.get((self._rank, call.group))
        self._all_to_all_counts[call.group] += 1
        return means[self._all_to_all_counts[call.group] - 1] if means else call.size

    def _adapt_call(self, call: Call, size: int | None, count: int) -> SimulatedCall:
        if reason := _find_compute_reason(call, size):
            self._counts[reason] += count
            return SimulatedCall(call, size=call.size)
        operation = _SUBSTITUTES.get(call.operation or "", call.operation)
        group_id = self._declare_group(call)
        name = call.group.name if call.group else None
        lacks_group = not (group_id or operation in POINT_TO_POINT or self._has_all_ranks(call))
        self._counts["calls_retyped"] += count * (operation != call.operation)
        self._counts["calls_resized"] += count * (operation == "all_to_all" and size != call.size)
        self._counts["calls_in_renumbered_group"] += count * (group_id not in (None, name))
        self._counts["calls_without_group"] += count * lacks_group
        return SimulatedCall(call, operation, size, group_id)

    def _has_all_ranks(self, call: Call) -> bool:
        size = len(call.ranks) or call.group_size or 0
        return size >= self._world_size and max(call.ranks, default=0) < size

    def _declare_group(self, call: Call) -> str | None:
        """Return the call's `pg_name`. Without one, the simulator takes all ranks."""
        group = call.group
        if not group or (not group.name and self._has_all_ranks(call)):
            return None
        key = group.name or group
        group_id = str(key) if _is_numeric(key) else self._get_plan().group_ids[key]
        if group_id not in self._declared_ids:
            if not (group.ranks or self._has_all_ranks(call)):
                return None
            self._declared_ids.add(group_id)
            self._undeclared[group_id] = group.ranks
        return group_id


def _find_compute_reason(call: Call, size: int | None) -> str | None:
    """Return the key of CHANGES under which the call becomes a compute node, if it must."""
    if not call.is_typed:
        return "calls_as_compute"
    if size is None:
        return "calls_without_size"
    if call.operation in POINT_TO_POINT:
        return "calls_without_peer" if call.peer is None else None
    return "calls_without_traffic" if call.group_size == 1 or size == 0 else None


def _is_numeric(name: object) -> bool:
    return isinstance(name, str) and bool(_NUMERIC_NAME.fullmatch(name))


def _is_sized_all_to_all(call: Call) -> bool:
    return call.operation == "all_to_all" and call.size is not None
