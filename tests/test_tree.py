"""The tree of a profiler trace and of an execution trace."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SHARED, complete, items, load, needs_shared, rows, write_trace

import tracemend


def tree(path, **options):
    with tracemend.open(path, **options) as run:
        return run.tree()


def by_name(root):
    return {node.name: node for _, node in root.walk()}


def label(name, ts, dur, **more):
    return complete(name, ts, dur, cat="user_annotation", **more)


def operator(name, ts, dur, number, **more):
    return complete(name, ts, dur, cat="cpu_op", args={"Sequence number": number}, **more)


def launch(ts, dur, name="gemm", tid=1, **args):
    link = {"correlation": ts}
    return [
        complete("cudaLaunchKernel", ts, 1, cat="cuda_runtime", tid=tid, args=link),
        complete(name, 1000 + 10 * ts, dur, cat="kernel", pid=0, tid=7, args=link | args),
    ]


def allocation(ts, size, tid=1):
    where = {"ph": "i", "name": "[memory]", "cat": "cpu_instant_event", "pid": 1, "tid": tid}
    return where | {"ts": ts, "args": {"Bytes": size, "Device Type": 1}}


def model(names, flows):
    """Two layers. The backward pass runs on another thread, and reduces a bucket."""
    node = "autograd::engine::evaluate_function: "
    bucket = {"Collective name": "allreduce", "In msg nelems": 25, "dtype": "Float"}
    events = [
        *(names(0, 0, 100), names(1, 10, 30), names(2, 50, 40)),
        *(operator("aten::mm", 12, 20, 1), *launch(15, 7), allocation(20, 64)),
        operator("aten::view", 42, 2, 2),  # shows the next number, and makes no node
        *(operator("aten::mm", 55, 20, 2), *launch(60, 11), allocation(62, 32), allocation(80, -8)),
        *(operator(f"{node}MmBackward0", 200, 50, 2, tid=2), *launch(210, 13, tid=2)),
        allocation(220, 16, tid=2),
        *(operator(f"{node}MmBackward0", 260, 20, 1, tid=2), *launch(265, 17, tid=2)),
        operator(f"{node}torch::autograd::AccumulateGrad", 290, 10, -1, tid=2),
        operator("c10d::allreduce_", 292, 6, -1, tid=2),
        *launch(294, 40, "ncclDevKernel_AllReduce", tid=2, **bucket),
        *(operator("aten::add_", 400, 5, -1), *launch(401, 3)),
    ]
    for number, start, end in [(1, 12, 260), (2, 55, 200)] * flows:
        flow = {"name": "fwdbwd", "cat": "fwdbwd", "id": number, "pid": 1}
        events += [flow | {"ph": "s", "ts": start, "tid": 1}]
        events += [flow | {"ph": "f", "bp": "e", "ts": end, "tid": 2}]
    return events


def frames(index, ts, dur):
    name = ("Net_0", "Linear_0", "Linear_1")[index]
    return complete(f"nn.Module: {name}", ts, dur, cat="python_function")


def recorded(index, ts, dur):
    return label(f"module: {('Net', 'layers.0', 'layers.1')[index]}", ts, dur)


@pytest.mark.parametrize("flows", [True, False])
@pytest.mark.parametrize("names", [frames, recorded])
def test_all_work_is_credited_to_its_module(names, flows, tmp_path):
    root = tree(write_trace(tmp_path / "t.json", model(names, flows)))
    [net] = root.children
    first, second = (node for _, node in root.walk() if not node.children)

    def times(node):
        keys = ("cpu_ns", "backward_cpu_ns", "gpu_ns", "backward_gpu_ns")
        return [getattr(node, key) / 1000 for key in keys]

    assert times(first) == [30 + 20 + 4, 24, 7 + 17, 17]
    assert times(second) == [40 + 50, 50, 11 + 13, 13]
    assert (net.own_cpu_ns, root.own_cpu_ns, root.gpu_ns) == (36_000, 5000, 51_000)
    assert (second.allocated_bytes, second.retained_bytes, net.allocated_bytes) == (48, 24, 112)
    assert net.own_collectives == net.backward_collectives == root.collectives == {"all_reduce": 1}
    assert (net.comm_bytes, net.comm_ns, first.collectives) == (100, 40_000, {})


def test_the_recorders_descriptions(tmp_path):
    layer = {"type": "Linear", "parameters": [["weight", "(Shard(0),)"], 7], "device_mesh": "mesh"}
    described = {"modules": {"Net": {"type": "my.Net"}, "layers.1": layer, "layers.0": None}}
    nodes = by_name(
        tree(write_trace(tmp_path / "t.json", model(recorded, True), tracemend=described))
    )
    assert list(nodes) == ["Global", "Net", "Net.layers", "Net.layers.0", "Net.layers.1"]
    assert [node.calls for node in nodes.values()] == [None, 1, None, 1, 1]
    found = nodes["Net.layers.1"]
    assert (found.type, found.parameters, found.device_mesh) == (
        "Linear",
        [("weight", "(Shard(0),)")],
        "mesh",
    )
    assert nodes["Net"].type == "my.Net"


def test_the_section_is_the_mean_of_ranks_and_withholds(tmp_path):
    write_trace(tmp_path / "a.json", model(frames, True), 0, 3)
    write_trace(tmp_path / "b.json", [frames(0, 0, 100), frames(2, 50, 10)], 1, 3)
    cut = write_trace(tmp_path / "c.json", model(frames, True), 2, 3)
    cut.write_text(cut.read_text()[:900])
    with tracemend.open(tmp_path) as run:
        report, damaged = run.report("modules"), run.select(ranks=[2]).tree()
    row = next(row for row in report["modules"] if row["path"] == "Net_0.Linear_1")
    assert (row["calls"], row["cpu_ns"], row["gpu_ns"]) == (1, (90_000 + 10_000) / 2, 24_000)
    assert [(each.ranks, each.reason) for each in report.withheld] == [([2], "the file is cut off")]
    assert (damaged.cpu_ns, damaged.origin.whole) == (None, False)


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.integers(1, 2), st.integers(0, 30), st.integers(0, 20)), min_size=1, max_size=9
    )
)
def test_each_moment_goes_to_the_call_that_began_last(tmp_path_factory, calls):
    events = [
        complete(f"nn.Module: M_{index}", ts, dur, tid=tid, cat="python_function")
        for index, (tid, ts, dur) in enumerate(calls)
    ]
    expected = Counter()
    for thread, moment in ((thread, moment) for thread in (1, 2) for moment in range(50)):
        open_calls = [
            (ts, -dur, index)
            for index, (tid, ts, dur) in enumerate(calls)
            if tid == thread and ts <= moment < ts + dur
        ]
        if open_calls:
            expected[f"M_{max(open_calls)[2]}"] += 1000
    root = tree(write_trace(tmp_path_factory.mktemp("calls") / "t.json", events))
    assert {n.label: n.own_cpu_ns for _, n in root.walk() if n.own_cpu_ns} == expected


def test_very_deep_calls_count_towards_an_ancestor(tmp_path):
    events = [frames(0, level, 5000 - 2 * level) for level in range(2100)]
    root = tree(write_trace(tmp_path / "t.json", events))
    depth, deepest = list(root.walk())[-1]
    assert (depth, deepest.cpu_ns, root.cpu_ns) == (2000, (5000 - 2 * 1999) * 1000, 5_000_000)


def test_a_filtered_trace_keeps_only_the_figures_that_it_supports(tmp_path):
    path = write_trace(tmp_path / "t.json", model(recorded, True))
    [no_kernels], [no_operators] = (tree(path, drop=cat).children for cat in ("kernel", "cpu_op"))
    assert (no_kernels.cpu_ns, no_kernels.gpu_ns, no_kernels.comm_ns) == (180_000, None, None)
    assert (no_operators.cpu_ns, no_operators.calls, no_operators.allocated_bytes) == (None,) * 3


def test_fsdp1_wrappers_are_numbered_in_turn(tmp_path):
    calls = [(0, 50), (10, 5), (20, 7), (100, 50), (110, 5), (120, 7)]
    events = [label("FullyShardedDataParallel.forward", *each) for each in calls]
    [outer] = tree(write_trace(tmp_path / "t.json", events)).children
    assert [(each.calls, each.cpu_ns) for each in outer.children] == [(2, 10_000), (2, 14_000)]


@needs_shared
def test_fsdp2_annotations():
    folder = SHARED / "cases" / "straggler" / "fsdp2"
    root = tree(folder, ranks=[1])
    query = "SELECT sum(bytes)::BIGINT, sum(dur)::BIGINT FROM collectives WHERE rank = 1"
    assert [(root.comm_bytes, root.comm_ns)] == rows(folder, query)
    for layer in root.children[0].children:  # each step gathers it twice and reduces it once
        assert (layer.calls, layer.collectives) == (5, {"all_gather": 10, "all_reduce": 5})
        assert layer.comm_bytes * 2 == root.comm_bytes


@needs_shared
def test_a_checkpointed_model_on_a_gpu():
    path = SHARED / "corpus" / "kineto" / "tracelens-mi300-resnet-ddp"
    [wrapper] = tree(path).children  # its frame crosses DDP's annotation
    [resnet] = wrapper.children
    convolutions = [node for _, node in resnet.walk() if node.type == "Conv2d"]
    assert (len(convolutions), {node.calls for node in convolutions}) == (20, {3})
    assert sum(node.recomputed_calls or 0 for node in convolutions) == 19 * 3
    assert all(0 < node.backward_gpu_ns < node.gpu_ns for node in convolutions)


@needs_shared
@pytest.mark.parametrize(
    ("path", "prefix"),
    [
        ("cases/execution-trace-race/clean/rank0.et.json.gz", "gloo:"),
        ("corpus/execution-trace/dlrm-8rank/dlrm_eg_0.json.gz", "nccl:"),
    ],
)
def test_an_execution_trace_keeps_every_edge(path, prefix):
    nodes = {node["id"]: node for node in items(load(SHARED / path))}
    edges = Counter(
        (nodes[parent]["name"], node["name"])
        for node in nodes.values()
        if (parent := node.get("ctrl_deps", node.get("parent"))) != node["id"] and parent in nodes
    )
    root, found = tree(SHARED / path), Counter()
    for node in (node for depth, node in root.walk() if depth):
        found.update({(node.name, child.name): child.calls for child in node.children})
    assert found == edges
    assert sum(root.collectives.values()) == sum(
        n["name"].startswith(prefix) for n in nodes.values()
    )


@needs_shared
def test_a_mixed_execution_trace_is_named():
    origin = tree(SHARED / "cases/execution-trace-race/lockstep/shared.et.json.gz").origin
    assert not origin.whole
    assert "Several processes wrote" in origin.notes[0]
