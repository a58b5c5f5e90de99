"""Writes one rank's file: read, link, gather the tasks, encode."""

from collections import Counter
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from tracemend.export.chakra.calls import Call, Profiled, Sites
from tracemend.export.chakra.encoding import Encoder, encode_group_list, header
from tracemend.export.chakra.indexing import at, nearest
from tracemend.export.chakra.linking import link
from tracemend.export.chakra.nodes import Nodes, read_nodes
from tracemend.export.chakra.profile import Profile, Sort, partners, read_profile
from tracemend.export.chakra.simulator import CallAdapter, RunPlan
from tracemend.export.chakra.tasks import Hosts, Tasks, gather_tasks
from tracemend.formats import execution_trace
from tracemend.formats.layout import whole_number
from tracemend.model.units import ABSENT
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.scan.columns import Array, parse_json
from tracemend.store.ranks import Member

_BATCH = 4096


def write_rank(
    run: AlignedRun,
    rank: int,
    profiled: Profiled,
    get_plan: Callable[[], RunPlan],
    mixed: bool,
    out: IO[bytes],
    work: Work,
) -> tuple[Counter[str], list[Call]]:
    graphs = _list_graphs(run, rank)
    metadata = graphs[0][1] | {"finish_ts": graphs[-1][1].get("finish_ts")}
    out.write(header(metadata, rank, mixed).data)
    counts = Counter({"graphs_joined": len(graphs) - 1})
    sizes = [member.segment.world_size or member.rank + 1 for member in run.assembly.members]
    adapter = CallAdapter(rank, max(sizes), get_plan, counts)
    calls: list[Call] = []
    previous_id = 0
    for member, _ in graphs:
        tasks = _tasks(run, member, profiled, counts, work)
        metadata_tasks = _find_metadata_tasks(tasks.hosts.nodes, adapter)
        ordered = _order_calls(tasks)
        adapted = dict(zip(ordered, adapter.adapt_calls(list(ordered.values())), strict=True))
        if group_list := adapter.take_group_list():
            counts["nodes"] += 1
            out.write(encode_group_list(counts["nodes"], group_list).data)
        encoder = Encoder(tasks, adapted, metadata_tasks, rank, counts["nodes"] + 1, previous_id)
        turns = range(len(tasks))
        for data in work.in_order(encoder.encode, (turns[i : i + _BATCH] for i in turns[::_BATCH])):
            out.write(data.data)
        counts["nodes"] += len(tasks)
        previous_id = encoder.last_id
        calls += ordered.values()
    return counts, calls


def read_calls(run: AlignedRun, rank: int, profiled: Profiled, work: Work) -> list[Call]:
    """Return the calls that `write_rank` adapts, in the same order."""
    calls: list[Call] = []
    for member, _ in _list_graphs(run, rank):
        calls += _order_calls(_tasks(run, member, profiled, Counter(), work)).values()
    return calls


def _list_graphs(run: AlignedRun, rank: int) -> list[tuple[Member, dict[str, Any]]]:
    """Return the rank's execution traces with their metadata, in the order of recording."""
    graphs = [
        (member, parse_json(member.file.metadata.encode()))
        for member in run.members(nodes=True)
        if member.rank == rank
    ]
    return sorted(graphs, key=lambda graph: whole_number(graph[1].get("start_ts"), high=2**62) or 0)


def _order_calls(tasks: Tasks) -> dict[int, Call]:
    return dict(sorted(tasks.calls.items(), key=lambda item: tasks.turn[item[0]]))


def _find_metadata_tasks(nodes: Nodes, adapter: CallAdapter) -> Array:
    text, starts, sizes = nodes.arguments[0]
    rows = np.flatnonzero(nodes.named(execution_trace.GROUPS_NAME.__eq__))
    values = (text[starts[row] :][: max(sizes[row], 0)].tobytes() for row in rows)
    accepted: Array = rows[np.fromiter(map(adapter.accept_group_list, values), bool)]
    return accepted


def _tasks(
    run: AlignedRun, graph: Member, profiled: Profiled, counts: Counter[str], work: Work
) -> Tasks:
    nodes = read_nodes(graph.file, counts, work)
    members = partners(run, graph)
    profile = read_profile(run, members, nodes.names, work)
    row = link(nodes, profile, counts)
    if not profile.kept.all():
        nodes, row = _selected(nodes, profile, row, counts)
    if any(s.steps or s.between_ns or s.drop or s.min_duration_ns for s in run.stamps):
        counts["graphs_not_selected"] += not members
    hosts = Hosts(nodes, profile, row)
    tasks = gather_tasks(hosts, Sites(nodes, profile, profiled), counts)
    untimed = tasks.end == ABSENT
    counts["graphs_without_profile"] += not members
    operators = hosts.is_host & ~nodes.named(execution_trace.is_bookkeeping)
    counts["nodes_unlinked"] += int((untimed[: len(nodes)] & operators).sum())
    counts["gpu_work_untimed"] += int(untimed[tasks.gpu].sum())
    calling = np.setdiff1d(np.fromiter(tasks.calls, np.int64), tasks.gpu)
    counts["calls_untimed"] += int(untimed[calling].sum())
    return tasks


def _selected(
    nodes: Nodes, profile: Profile, row: Array, counts: Counter[str]
) -> tuple[Nodes, Array]:
    """A node stays if its operator does. One without an operator follows the node around it."""
    kept = at(profile.kept, at(row, nearest(nodes.parent, row >= 0)), False)
    kept |= nodes.named(execution_trace.is_bookkeeping)
    counts["nodes_not_selected"] += int((~kept).sum())
    profile.sort[~profile.kept & (profile.sort != Sort.RUNTIME)] = Sort.OTHER
    return nodes.take(np.flatnonzero(kept)), row[kept]
