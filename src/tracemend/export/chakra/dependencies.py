"""What each task waits for. Every edge runs forward in `Tasks.order`, so there is no cycle."""

import re
from collections.abc import Iterator

import numpy as np

from tracemend.export.chakra.indexing import at, expanded, in_sequence
from tracemend.export.chakra.profile import Sort
from tracemend.export.chakra.tasks import Tasks
from tracemend.formats import execution_trace
from tracemend.model.calls import POINT_TO_POINT
from tracemend.model.units import ABSENT, MICROSECOND
from tracemend.scan.columns import Array
from tracemend.store.sweeps import number

Edges = tuple[Array, Array]

_WAITS = re.compile(r"(Device|Ctx|Stream|Event)Synchronize|Memcpy(WithStream)?\Z")
_WAITS_FOR_ALL = re.compile(r"(Device|Ctx)Synchronize")
_MOST_WRITES = 64  # to other parts of a storage, between a read and the write that it sees


def dependencies(tasks: Tasks, metadata_tasks: Array) -> Edges:
    """Turns: of each task that waits, in order, and of what it waits for.

    ASTRA-sim does not issue the nodes that a metadata node releases, so an edge from one of
    `metadata_tasks` starts at its parent instead.
    """
    edges = [*_control_flow(tasks), *_queues(tasks), *_waits(tasks), _tensors(tasks)]
    sources, targets = (np.concatenate(side) for side in zip(*edges, strict=True))
    for task in metadata_tasks[::-1]:
        sources[sources == task] = tasks.hosts.nodes.parent[task]
    first, then = at(tasks.turn, sources), at(tasks.turn, targets)
    keys = np.sort((then * len(tasks) + first)[(first >= 0) & (first < then)])
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return keys // max(len(tasks), 1), keys % max(len(tasks), 1)


def _control_flow(tasks: Tasks) -> Iterator[Edges]:
    hosts, nodes = tasks.hosts, tasks.hosts.nodes
    thread = nodes.thread[hosts.rows]
    yield in_sequence(hosts.rows, thread)
    for helper, waiting in hosts.helpers:
        turns = hosts.rows[
            (thread == helper) | (thread == waiting) & ~hosts.in_backward[hosts.rows]
        ]
        yield turns[:-1], turns[1:]
    started = np.flatnonzero(~hosts.is_host | (at(nodes.thread, nodes.parent) != nodes.thread))
    yield nodes.parent[started], started
    beside = np.flatnonzero(~hosts.is_host)
    yield tasks.holder[beside], beside
    added = np.arange(len(nodes), len(tasks))
    caller = tasks.place[added]
    launch = hosts.profile.launch[tasks.row[tasks.gpu]]
    on_thread = hosts.around(hosts.thread(launch), tasks.place[tasks.gpu])[0]
    caller[: len(launch)] = np.where(on_thread < 0, tasks.node[tasks.gpu], on_thread)
    yield caller, added


def _queues(tasks: Tasks) -> Iterator[Edges]:
    """A stream runs its work in order, and every rank calls a group's collectives in one order."""
    yield in_sequence(tasks.gpu, tasks.hosts.profile.thread[tasks.row[tasks.gpu]])
    groups: dict[object, int] = {}
    streamed = range(len(tasks.hosts.nodes), len(tasks.hosts.nodes) + len(tasks.gpu))
    queued = [
        (tasks.turn[task], groups.setdefault(call.group, len(groups)))
        for task, call in tasks.calls.items()
        if call.operation not in POINT_TO_POINT and (call.group or task not in streamed)
    ]
    turns, group = np.array(sorted(queued), np.int64).reshape(-1, 2).T
    yield in_sequence(tasks.order[turns], group)


def _waits(tasks: Tasks) -> Iterator[Edges]:
    """After a synchronisation, a thread goes on once the work that it waited for is done."""
    hosts, profile, names = tasks.hosts, tasks.hosts.profile, tasks.hosts.nodes.names
    waits = profile.rows(Sort.RUNTIME)
    waits = waits[
        names.passing(_WAITS.search)[profile.name[waits]] & (profile.end[waits] != ABSENT)
    ]
    start, end = profile.start[waits], profile.end[waits]
    for_all = names.passing(_WAITS_FOR_ALL.search)[profile.name[waits]]
    resumed = hosts.around(hosts.thread(waits), hosts.begun(end - 1))[1]
    streams = profile.thread[tasks.row[tasks.gpu]]
    for stream in np.unique(streams) if len(waits) else ():
        work = tasks.gpu[streams == stream]
        launch = profile.launch[tasks.row[work]]
        launched = profile.start[launch]
        last = at(work, np.searchsorted(launched, start, "right") - 1)
        done = at(tasks.end, last, ABSENT)
        # The trace does not say which stream was waited for. It is one that ran dry meanwhile.
        own = (at(tasks.node, last) == hosts.owner[waits]) & (hosts.owner[waits] >= 0)
        awaited = for_all | (done <= end + MICROSECOND) & ((done >= start) | own)
        yield last[awaited], resumed[awaited]


def _tensors(tasks: Tasks) -> Edges:
    """From the last task that wrote any of the bytes that a task reads."""
    task, tensor, writes = _accesses(tasks)
    tensors = tasks.hosts.nodes.tensors
    storage, first = tensors["storage"][tensor], tensors["first_byte"][tensor]
    after = first + tensors["bytes"][tensor]
    latest = np.maximum.accumulate(np.where(writes, np.arange(len(task)), -1))
    earlier = np.append(-1, latest[:-1])[: len(task)]
    earlier[storage[earlier] != storage] = -1
    reads = np.flatnonzero(tensors["argument"][tensor] >= 0)
    write = earlier[reads]
    pairs = [np.empty((2, 0), np.int64)]
    for _ in range(_MOST_WRITES):
        reads, write = reads[write >= 0], write[write >= 0]
        hit = (first[write] < after[reads]) & (first[reads] < after[write])
        hit &= task[write] != task[reads]
        pair = np.array([write[hit], reads[hit]])
        pairs.append(task[pair])
        reads, write = reads[~hit], earlier[write[~hit]]
    writer, reader = np.concatenate(pairs, axis=1)
    # Storage ids recur after a free. A kernel that began before another ended did not wait for it.
    on_gpu = np.zeros(len(tasks), bool)
    on_gpu[tasks.gpu] = tasks.start[tasks.gpu] != ABSENT
    early = tasks.start[reader] + MICROSECOND < tasks.end[writer]
    real = ~(on_gpu[writer] & on_gpu[reader] & early)
    return writer[real], reader[real]


def _accesses(tasks: Tasks) -> tuple[Array, Array, Array]:
    """By storage, then by turn: the task, the row of the tensor, and whether it is written."""
    nodes = tasks.hosts.nodes
    node, argument, storage = (nodes.tensors[key] for key in ("node", "argument", "storage"))
    schemas = [schema or "" for schema in nodes.schemas]
    changed = np.array(list(map(execution_trace.written_arguments, schemas)), np.int64)
    changed = changed[nodes.schema] | nodes.named(execution_trace.fills_first_argument)
    views = np.array(list(map(execution_trace.is_view, schemas)), bool)[nodes.schema]
    is_input = argument >= 0
    pair = number(node, storage)
    given = np.zeros(len(pair), bool)
    given[pair[is_input]] = True
    writes = np.where(is_input, changed[node] >> argument.clip(0, 62) & 1 > 0, ~given[pair])
    used = np.flatnonzero((writes | is_input & ~views[node]) & (nodes.tensors["bytes"] > 0))

    bounds = np.append(0, np.cumsum(np.bincount(node[used], minlength=len(nodes))))
    held = tasks.order[tasks.holder[tasks.order] >= 0]
    which, tensor = expanded(bounds[tasks.holder[held]], bounds[tasks.holder[held] + 1])
    task, tensor = held[which], used[tensor]
    if len(tasks.gpu):  # an operator does not wait for a device's tensors; its kernels do
        on_device = nodes.tensors["on_device"][tensor] > 0
        kept = np.where(task < len(nodes), ~on_device | ~tasks.is_host[task], on_device)
        task, tensor = task[kept], tensor[kept]
    order = np.argsort(storage[tensor], kind="stable")
    return task[order], tensor[order], writes[tensor[order]]
