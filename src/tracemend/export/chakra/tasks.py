"""What a rank did: the nodes of its execution trace, then the work that they set going."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracemend.export.chakra.calls import Call, Sites
from tracemend.export.chakra.indexing import at, nearest
from tracemend.export.chakra.nodes import Nodes
from tracemend.export.chakra.profile import Profile, Sort
from tracemend.formats import collectives, execution_trace, kineto_names
from tracemend.model.units import ABSENT
from tracemend.scan.columns import Array


class Hosts:
    """The nodes that their threads run in turn. gloo's collectives run beside them."""

    def __init__(self, nodes: Nodes, profile: Profile, row: Array) -> None:
        self.nodes, self.profile, self.row = nodes, profile, row
        self.is_host = ~nodes.named(lambda name: name.startswith(collectives.GLOO_LABEL))
        self.start, self.end = at(profile.start, row, ABSENT), at(profile.end, row, ABSENT)
        self.rows = np.flatnonzero(self.is_host)
        self._timed = np.flatnonzero(self.is_host & (self.start != ABSENT))
        self._clock = np.maximum.accumulate(self.start[self._timed])
        self._by_thread = np.sort(nodes.thread[self.rows] * len(nodes) + self.rows)
        self._thread_of = np.full(profile.thread.max(initial=0) + 1, -1)
        self._thread_of[profile.thread[row[self._timed]]] = nodes.thread[self._timed]

    @cached_property
    def owner(self) -> Array:
        """For each row of the profile, the innermost node around it."""
        node_of = np.full(len(self.profile), -1)
        node_of[self.row[self.row >= 0]] = np.flatnonzero(self.row >= 0)
        return at(node_of, nearest(self.profile.parent, node_of >= 0))

    def begun(self, time: Array) -> Array:
        """The last node, of any thread, that had begun by then."""
        return at(self._timed, np.searchsorted(self._clock, time, "right") - 1)

    def thread(self, rows: Array) -> Array:
        """Of rows of the profile."""
        found: Array = self._thread_of[self.profile.thread[rows]]
        return found

    def around(self, thread: Array, node: Array) -> tuple[Array, Array]:
        """The thread's last node up to this one, and its first after it."""
        size = max(len(self.nodes), 1)
        after = np.searchsorted(self._by_thread, thread * size + node, "right")
        sides = [np.divmod(at(self._by_thread, place), size) for place in (after - 1, after)]
        last, following = (np.where((t == thread) & (t >= 0), found, -1) for t, found in sides)
        return last, following

    @cached_property
    def helpers(self) -> list[tuple[int, int]]:
        """Each autograd thread, with the thread that waits for it in `backward`."""
        facts, thread = self.nodes.facts, self.nodes.thread
        in_scope = (facts["scope"] == execution_trace.BACKWARD_SCOPE) & (facts["fw_tid"] > 0)
        backward = np.flatnonzero(in_scope & (facts["fw_tid"] != facts["tid"]))
        helpers, first = np.unique(thread[backward], return_index=True)
        tids = np.unique(facts["tid"]).tolist()
        callers = zip(helpers.tolist(), facts["fw_tid"][backward[first]].tolist(), strict=True)
        return [(helper, tids.index(tid)) for helper, tid in callers if tid in tids]

    @cached_property
    def in_backward(self) -> Array:
        """The caller of `backward` runs the CPU's part of the pass, beside the autograd threads."""
        runs = self.nodes.named(lambda name: name.startswith(execution_trace.BACKWARD_PREFIX))
        runs |= self.nodes.facts["scope"] == execution_trace.BACKWARD_SCOPE
        return nearest(self.nodes.parent, runs) >= 0

    def own_time(self) -> Array:
        """Without the time in the nodes inside each, and in the backward pass that it waits for."""
        start, end, parent = self.start, self.end, self.nodes.parent
        timed = self.is_host & (end != ABSENT)
        outer = at(nearest(parent, timed), parent)
        inner = np.flatnonzero(timed)
        around = outer[inner]
        for helper, caller in self.helpers:
            tops = np.flatnonzero((around < 0) & (self.nodes.thread[inner] == helper))
            waiting = self.around(np.array(caller), inner[tops])[0]
            until = np.where(timed & ~self.in_backward, end, ABSENT)
            while (over := (waiting >= 0) & (until[waiting] < end[inner[tops]])).any():
                waiting[over] = outer[waiting[over]]
            around[tops] = waiting
        inner, around = inner[around >= 0], around[around >= 0]
        shared = np.minimum(end[inner], end[around])
        shared -= np.maximum(start[inner], start[around])
        own = end - start
        np.subtract.at(own, around, np.maximum(shared, 0))
        return np.where(end == ABSENT, ABSENT, np.maximum(own, 0))


@dataclass
class Tasks:
    """The nodes, then the GPU work in the order of its launch, then the NCCL calls that have no
    kernel in the profile."""

    hosts: Hosts
    gpu: Array  # the tasks that are GPU work
    row: Array  # of the profile
    node: Array  # itself, or the node that set it going
    holder: Array  # the node that has its tensors
    place: Array  # the last node that comes before it, or itself
    calls: dict[int, Call]

    def __len__(self) -> int:
        return len(self.row)

    @cached_property
    def is_host(self) -> Array:
        return np.append(self.hosts.is_host, np.zeros(len(self) - len(self.hosts.nodes), bool))

    @cached_property
    def start(self) -> Array:
        return at(self.hosts.profile.start, self.row, ABSENT)

    @cached_property
    def end(self) -> Array:
        return at(self.hosts.profile.end, self.row, ABSENT)

    @cached_property
    def order(self) -> Array:
        """One in which every task comes after those that it may depend on."""
        return np.argsort(self.place, kind="stable")

    @cached_property
    def turn(self) -> Array:
        """Each task's place in `order`."""
        turn = np.empty(len(self), np.int64)
        turn[self.order] = np.arange(len(self))
        return turn


def gather_tasks(hosts: Hosts, sites: Sites, counts: Counter[str]) -> Tasks:
    nodes, profile = hosts.nodes, hosts.profile
    gpu = _launched(hosts, counts)
    launch = profile.launch[gpu]
    owner = hosts.owner[launch]
    place = np.maximum.accumulate(np.maximum(hosts.begun(profile.start[launch]), owner))

    kernels = np.flatnonzero(np.isin(gpu, list(sites.profiled)))
    gloo = np.flatnonzero(~hosts.is_host)
    lost = _without_kernel(hosts, sites, owner[kernels])
    none = np.full(len(lost), -1)
    needed = [call.is_typed and call.group_size != 1 for call in sites.calls(lost, none)]
    lost = lost[np.array(needed, bool)]

    own = np.arange(len(nodes))
    node = np.concatenate((own, owner, lost))
    row = np.concatenate((hosts.row, gpu, none[: len(lost)]))
    added = len(nodes) + len(gpu) + np.arange(len(lost))
    calling = np.concatenate((gloo, len(nodes) + kernels, added))
    holder = node.copy()
    around = at(sites.holder, node[calling])
    holder[calling] = np.where(around < 0, node[calling], around)
    calls = dict(zip(calling.tolist(), sites.calls(node[calling], row[calling]), strict=True))
    places = np.concatenate((own, place, lost))
    return Tasks(hosts, len(nodes) + np.arange(len(gpu)), row, node, holder, places, calls)


def _launched(hosts: Hosts, counts: Counter[str]) -> Array:
    """The GPU work that a node launched, or the program itself between two nodes."""
    profile = hosts.profile
    gpu = profile.rows(Sort.GPU)
    launch = profile.launch[gpu]
    time, owned = at(profile.start, launch, ABSENT), at(hosts.owner, launch) >= 0
    in_operator = at(nearest(profile.parent, profile.sort == Sort.OPERATOR), launch) >= 0
    meanwhile = (hosts.begun(time) >= 0) & (time <= hosts.end.max(initial=ABSENT))
    kept = (time != ABSENT) & (owned | meanwhile & ~in_operator)
    counts["gpu_work_left_out"] += int((~kept).sum())
    gpu = gpu[kept]
    found: Array = gpu[np.lexsort((profile.start[gpu], time[kept]))]
    return found


def _without_kernel(hosts: Hosts, sites: Sites, served: Array) -> Array:
    """NCCL labels whose kernel is not in the profile, unless that shows that none was launched."""
    profile = hosts.profile
    labels = np.setdiff1d(sites.labels[hosts.is_host[sites.labels]], at(sites.label, served))
    if profile.cut or not len(profile.rows(Sort.GPU)):
        return labels
    runtime = profile.rows(Sort.RUNTIME)
    launching = hosts.nodes.names.passing(kineto_names.KERNEL_LAUNCH.search)[profile.name[runtime]]
    launched = at(sites.label, hosts.owner[runtime[launching]])
    found: Array = labels[(hosts.row[labels] < 0) | np.isin(labels, launched)]
    return found
