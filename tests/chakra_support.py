"""Builds execution traces with their Kineto traces, converts them and reads the graphs back."""

import graphlib
import json
from collections import Counter
from pathlib import Path

import chakra_reader as et
from support import complete, write_trace

import tracemend
from tracemend.export.chakra import CHANGES

PID, T0 = 77, 1_700_000_000_000_000


def convert(sources, path, allow_mixed=False, threads=None, **selection):
    with tracemend.open(sources, threads=threads, **selection) as run:
        written = run.write(path, allow_mixed=allow_mixed)
    return list(map(Path, written.files)), Counter(written.changes, nodes=written.events)


def graphs(sources, folder, **options):
    """Each rank's nodes, checked for what holds of every graph, and the counts."""
    paths, counts = convert(sources, folder / "out/job.et", **options)
    found = {}
    for path in paths:
        header, nodes = et.read(path)
        assert path.name == f"job.{header['rank']}.et"
        assert [node.id for node in nodes] == list(range(1, len(nodes) + 1))
        waits = {node.id: [*node.data_deps, *node.ctrl_deps] for node in nodes}
        assert sorted(graphlib.TopologicalSorter(waits).static_order()) == list(waits)
        found[header["rank"]] = nodes
    assert counts.pop("nodes", 0) == sum(map(len, found.values()))
    assert set(counts) <= set(CHANGES)
    return found, counts


def collectives(nodes, *keys):
    return [tuple(n.attr.get(key) for key in keys) for n in nodes if n.type == et.COLLECTIVE]


def ancestors(nodes, node):
    seen, left = set(), list(node.data_deps)
    while left:
        if (each := left.pop()) not in seen:
            seen.add(each)
            left += nodes[each - 1].data_deps
    return seen


def tensor(storage, count=256, offset=0, device="cuda:0"):
    return [storage + 1000, storage, offset, count, 4, device]


class Job:
    """One rank's two traces, written as torch would. Times are microseconds after T0."""

    def __init__(self):
        self.nodes, self.events, self.threads = [], [], {}
        self._node("[pytorch|profiler|execution_trace|process]", 1, 0)

    def _node(self, name, parent, tid, inputs=(), outputs=(), **facts):
        number = len(self.nodes) + 1
        facts = {"rf_id": number, "fw_parent": 0, "seq_id": -1, "scope": 0, "tid": tid} | facts
        sides = {
            side: {"values": list(values), "shapes": [], "types": []}
            for side, values in (("inputs", inputs), ("outputs", outputs))
        }
        attrs = [{"name": key, "type": "uint64", "value": value} for key, value in facts.items()]
        self.nodes.append({"id": number, "name": name, "ctrl_deps": parent, "attrs": attrs} | sides)
        return number

    def _event(self, cat, name, ts, dur, tid, pid=PID, **args):
        self.events.append(complete(name, T0 + ts, dur, cat=cat, pid=pid, tid=tid, args=args))

    def op(self, name, ts, dur, parent=None, tid=1, **more):
        if tid not in self.threads:
            self.threads[tid] = self._node("[pytorch|profiler|execution_trace|thread]", 1, tid)
        number = self._node(name, parent or self.threads[tid], tid, **more)
        self._event("cpu_op", name, ts, dur, 100 + tid, **{"Record function id": number})
        return number

    def runtime(self, name, ts, dur, tid=1):
        self._event("cuda_runtime", name, ts, dur, 100 + tid, correlation=len(self.events))

    def kernel(self, name, launch, ts, dur, stream=7, tid=1):
        self.runtime("cudaLaunchKernel", launch, 1, tid)
        self._event(
            "kernel", name, ts, dur, stream, 0, correlation=len(self.events) - 1, stream=stream
        )

    def call(self, operation, ts, given, result=None, label=None):
        """An NCCL call in group 3, of ranks 0 and 2. Its kernel is launched at `ts + 4`."""
        tensors = [result, given] if result else [[given]]
        outer = self.op(f"c10d::{operation}_", ts, 9, inputs=tensors)
        stated = [[given], [1, False], ["3", "tp"], 0, operation, [], [], 0, 2, 2, True]
        inner = self.op("record_param_comms", ts + 1, 7, outer, inputs=stated)
        self.op(label or f"nccl:{operation}", ts + 2, 5, inner, inputs=[given])

    def write(self, folder, rank=0, profile=True, name="", **top):
        folder.mkdir(exist_ok=True)
        graph = {"schema": "1.1.1-chakra.0.0.4", "pid": PID} | top | {"nodes": self.nodes[::-1]}
        (folder / f"rank{rank}{name}.et.json").write_text(json.dumps(graph))
        if profile:
            write_trace(folder / f"rank{rank}{name}.json", self.events, rank, 4, schemaVersion=1)
        return folder

    def converted(self, folder, **options):
        """The nodes by name, the names of those that each waits for, and the counts."""
        found, counts = graphs(self.write(folder / "in", **options), folder)
        waits = {n.name: {found[0][each - 1].name for each in n.data_deps} for n in found[0]}
        return {node.name: node for node in found[0]}, waits, counts


def overlapping_job():
    """A product is reduced on another stream, while other work runs; then the sum is used."""
    job = Job()
    job.op("aten::mm", 0, 10, inputs=[tensor(1), tensor(2)], outputs=[tensor(3)])
    job.kernel("gemm", 2, 20, 100)
    job.call("all_reduce", 20, tensor(3))
    job.kernel("ncclDevKernel_AllReduce", 24, 120, 300, stream=9)
    job.op("aten::relu", 40, 10, inputs=[tensor(1)], outputs=[tensor(4)])
    job.kernel("relu", 42, 120, 50)
    schema = "aten::add_(Tensor(a!) self, Tensor other, *, Scalar alpha=1) -> Tensor(a!)"
    job.op("aten::add_", 60, 10, inputs=[tensor(2), tensor(3), 1], op_schema=schema)
    job.kernel("add", 62, 420, 30)
    return job
