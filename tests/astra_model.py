"""A model of the rules by which ASTRA-sim's workload layer accepts and schedules Chakra graphs.

It has one CPU, one GPU and one communication slot per rank. A modelled collective lasts 1 us from
the arrival of its last rank. It raises AssertionError where the simulator throws, exits or stalls.
"""

import heapq
import json
import re
from collections import Counter, defaultdict

import chakra_reader as et

MODELLED = (et.ALL_REDUCE, et.ALL_GATHER, et.ALL_TO_ALL, et.REDUCE_SCATTER)


def parse_like_stoi(text):
    match = re.match(r"[0-9]+", text)
    assert match and int(match[0]) < 2**31, f"stoi throws on {text!r}"
    return int(match[0])


def get_resource(node):
    if node.attr["is_cpu_op"]:
        return "cpu"
    return {et.COMPUTE: "gpu", et.RECV: None}.get(node.type, "communication")


class RankState:
    def __init__(self, nodes):
        self.nodes = {node.id: node for node in nodes}
        self.parents = {node.id: {*node.data_deps, *node.ctrl_deps} for node in nodes}
        self.children = defaultdict(list)
        for node_id, parents in self.parents.items():
            for parent in parents:
                self.children[parent].append(node_id)
        self.ready = {node_id for node_id, parents in self.parents.items() if not parents}
        self.busy, self.groups, self.call_counts = set(), {}, Counter()

    def finish_node(self, node):
        self.busy.discard(get_resource(node))
        del self.nodes[node.id]
        for child in self.children[node.id]:
            self.parents[child].remove(node.id)
            if not self.parents[child]:
                self.ready.add(child)


class Simulation:
    def __init__(self, nodes_by_rank):
        self.ranks = {rank: RankState(nodes) for rank, nodes in nodes_by_rank.items()}
        self.time, self.events = 0, []
        self.arrivals = defaultdict(list)
        self.message_balance, self.receives = Counter(), defaultdict(list)

    def run(self):
        for rank in self.ranks:
            self.issue_ready_nodes(rank)
        while self.events:
            self.time, rank, node_id = heapq.heappop(self.events)
            self.ranks[rank].finish_node(self.ranks[rank].nodes[node_id])
            self.issue_ready_nodes(rank)
        for rank, state in self.ranks.items():
            assert not state.nodes, f"rank {rank} stalls at {state.nodes[min(state.nodes)].name}"

    def issue_ready_nodes(self, rank):
        """Nodes that become ready meanwhile wait for the next event."""
        state = self.ranks[rank]
        for node in map(state.nodes.get, sorted(state.ready)):
            if (resource := get_resource(node)) not in state.busy:
                state.ready.remove(node.id)
                state.busy |= {resource} - {None}
                self.issue_node(rank, node)

    def schedule(self, rank, node, duration=1):
        heapq.heappush(self.events, (self.time + (duration or 0.001), rank, node.id))

    def issue_node(self, rank, node):
        state = self.ranks[rank]
        if node.type == et.METADATA:
            for group in json.loads(node.inputs.values[2:-2]):
                state.groups[parse_like_stoi(group["pg_name"])] = group["ranks"] or list(self.ranks)
            state.finish_node(node)
        elif node.type == et.COMPUTE:
            self.schedule(rank, node, node.duration)
        else:
            assert not node.attr["is_cpu_op"] and "comm_size" in node.attr
            (self.issue_collective if node.type == et.COLLECTIVE else self.issue_transfer)(
                rank, node
            )

    def issue_collective(self, rank, node):
        state, group_id, members = self.ranks[rank], None, list(self.ranks)
        if "pg_name" in node.attr:
            group_id = parse_like_stoi(node.attr["pg_name"])
            assert group_id in state.groups, f"communicator group {group_id} not found"
            members = state.groups[group_id]
        if node.attr["comm_type"] == et.BROADCAST:
            self.schedule(rank, node, node.duration)
            return
        assert node.attr["comm_type"] in MODELLED, "unsupported collective comm type"
        assert rank in members and len(members) > 1
        state.call_counts[group_id] += 1
        call = (node.attr["comm_type"], node.attr["comm_size"], state.call_counts[group_id])
        arrivals = self.arrivals[group_id, frozenset(members), call]
        arrivals.append((rank, node))
        for arrival in arrivals if len(arrivals) == len(members) else ():
            self.schedule(*arrival)

    def issue_transfer(self, rank, node):
        key = tuple(node.attr.get(f"comm_{name}") for name in ("src", "dst", "tag", "size"))
        assert None not in key and key[node.type == et.RECV] == rank
        if node.type == et.SEND:
            self.message_balance[key] += 1
            self.schedule(rank, node)
        else:
            self.receives[key].append(node)
        if self.message_balance[key] and self.receives[key]:
            self.message_balance[key] -= 1
            self.schedule(key[1], self.receives[key].pop(0))
