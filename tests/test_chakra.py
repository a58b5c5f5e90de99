"""Execution traces, linked to their Kineto traces and written as Chakra graphs."""

import ast
import json
from collections import Counter
from pathlib import Path

import chakra_reader as et
import pytest
from chakra_support import (
    PID,
    T0,
    Job,
    ancestors,
    collectives,
    convert,
    graphs,
    overlapping_job,
    tensor,
)
from support import EXAMPLE, ROOT, SHARED, load, needs_shared, text_of

import tracemend
from tracemend.export.chakra import CHANGES
from tracemend.model.errors import TracemendError

CORPUS, RACE = SHARED / "corpus", SHARED / "cases/execution-trace-race"


def both(name):
    return [CORPUS / "execution-trace" / name, CORPUS / "kineto" / name]


def test_kernels_wait_for_their_launch_their_stream_and_their_tensors(tmp_path):
    nodes, waits, counts = overlapping_job().converted(tmp_path)
    assert counts == {"groups_declared": 1}
    assert waits["gemm"] == {"aten::mm"}
    assert waits["ncclDevKernel_AllReduce"] == {"nccl:all_reduce", "gemm"}
    assert waits["relu"] == {"aten::relu", "gemm"}
    assert waits["add"] == {"aten::add_", "relu", "ncclDevKernel_AllReduce"}
    assert waits["aten::add_"] == {"aten::relu"}
    call = nodes["ncclDevKernel_AllReduce"]
    assert (call.type, call.start, call.duration) == (et.COLLECTIVE, T0 + 120, 300)
    assert call.ctrl_deps == [nodes["nccl:all_reduce"].id]
    expected = {
        "is_cpu_op": ("bool", False),
        "comm_type": ("int64", et.ALL_REDUCE),
        "comm_size": ("int64", 1024),
        "pg_name": ("string", "3"),
        "pg_ranks": ("string", "0, 2"),
        "stream": ("int64", 9),
    }
    assert {key: (call.slots[key], call.attr[key]) for key in expected} == expected
    assert [nodes[n].duration for n in ("c10d::all_reduce_", "nccl:all_reduce")] == [2, 5]


def test_a_read_waits_for_the_write_to_its_own_part_of_a_buffer(tmp_path):
    job = Job()
    for index in range(2):
        job.op("fill", 10 * index, 5, outputs=[tensor(1, 100, 100 * index)])
        job.kernel(f"write{index}", 10 * index + 1, 100 + 10 * index, 5, stream=index)
    job.op("sum", 30, 5, inputs=[tensor(1, 100)])
    job.kernel("read", 31, 200, 5, stream=5)
    assert job.converted(tmp_path)[1]["read"] == {"sum", "write0"}


def test_a_kernel_that_did_not_wait_has_no_dependency(tmp_path):
    job = Job()
    job.op("fill", 0, 5, outputs=[tensor(1)])
    job.kernel("slow", 1, 10, 500)
    job.op("sum", 30, 5, inputs=[tensor(1)])
    job.kernel("early", 31, 40, 5, stream=5)
    assert job.converted(tmp_path)[1]["early"] == {"sum"}


@pytest.mark.parametrize(
    ("call", "ends", "awaited"),
    [
        ("cudaDeviceSynchronize", 450, {"add", "ncclDevKernel_AllReduce"}),
        ("cudaStreamSynchronize", 421, {"ncclDevKernel_AllReduce"}),
        ("cudaEventQuery", 450, set()),
    ],
)
def test_a_thread_goes_on_after_the_work_that_it_waited_for(call, ends, awaited, tmp_path):
    job = overlapping_job()
    job.runtime(call, 80, ends - 80)
    job.op("after", 500, 1)
    assert job.converted(tmp_path)[1]["after"] == {"aten::add_", *awaited}


def test_the_backward_thread_runs_inside_its_caller(tmp_path):
    job = Job()
    outer = job.op("backward", 0, 100)
    job.op("ones", 1, 4, outer)
    job.op("MmBackward0", 10, 80, tid=2, scope=1, fw_tid=1)
    job.op("CpuBackward", 20, 3, outer, scope=1, fw_tid=1)
    job.op("step", 100, 10)
    job.op("loader", 5, 200, tid=3)
    nodes, waits, _ = job.converted(tmp_path)
    assert [nodes[name].duration for name in ("backward", "ones", "MmBackward0")] == [13, 4, 80]
    assert waits["step"] == {"MmBackward0", "CpuBackward"}
    assert waits["CpuBackward"] == {"ones"}
    assert nodes["ones"].id in ancestors(nodes_by_id(tmp_path), nodes["MmBackward0"])
    assert waits["loader"] == {"[pytorch|profiler|execution_trace|thread]"}


def nodes_by_id(folder):
    return et.read(folder / "out/job.0.et")[1]


def test_gpu_work_outside_the_graph_is_left_out(tmp_path):
    job = Job()
    job.kernel("before", 0, 5, 1)
    job.op("first", 10, 5)
    job.kernel("between", 20, 25, 1)
    job.op("last", 30, 5)
    job.kernel("after", 40, 45, 1)
    nodes, waits, counts = job.converted(tmp_path)
    assert waits["between"] == {"first"}
    assert not {"before", "after"} & set(nodes)
    assert counts == {"gpu_work_left_out": 2}


def test_sizes_are_inputs_and_sends_name_both_ends(tmp_path):
    job = Job()
    job.call("all_gather", 0, tensor(1, 10), tensor(2, 20))
    job.call("send", 20, tensor(1, 10), label="nccl:send 0->1")
    job.call("recv", 40, tensor(3, 5), label="nccl:recv 0<-1")
    [nodes] = graphs(job.write(tmp_path / "in", profile=False), tmp_path)[0].values()
    keys = ("comm_type", "comm_size", "comm_src", "comm_dst")
    assert [(n.type, *map(n.attr.get, keys)) for n in nodes if n.type != et.COMPUTE] == [
        (et.METADATA, None, None, None, None),
        (et.COLLECTIVE, et.ALL_GATHER, 40, None, None),
        (et.SEND, None, 40, 0, 2),
        (et.RECV, None, 20, 2, 0),
    ]
    assert nodes[-1].slots["comm_src"] == "int32"


def test_gloo_on_a_worker_thread_belongs_to_the_call_that_has_its_tensor(tmp_path):
    job, (whole, share, other) = Job(), (tensor(n, device="cpu") for n in (1, 2, 3))
    job.op("c10d::allgather_", 0, 5, inputs=[[[whole]], [share]])
    job.op("c10d::broadcast_", 10, 5, inputs=[[other]])
    job.op("gloo:all_gather", 20, 50, tid=2, inputs=[share])
    job.op("reads the share", 30, 5, inputs=[share])
    job.op("reads the whole", 80, 5, inputs=[whole])
    nodes, waits, _ = job.converted(tmp_path)
    assert (nodes["gloo:all_gather"].type, nodes["gloo:all_gather"].duration) == (et.COLLECTIVE, 50)
    assert {name for name in waits["gloo:all_gather"] if "c10d" in name} == {"c10d::allgather_"}
    assert [name for name in waits if "gloo:all_gather" in waits[name]] == ["reads the whole"]


def test_a_cut_off_profile_keeps_the_collective_and_gives_it_no_time(tmp_path):
    job = overlapping_job()
    job.events.sort(key=lambda event: event["cat"] != "cpu_op")
    profile = job.write(tmp_path / "in") / "rank0.json"
    text = profile.read_text()
    profile.write_text(text[: text.index("cudaLaunchKernel")])
    found, counts = graphs(tmp_path / "in", tmp_path)
    [call] = [node for node in found[0] if node.type == et.COLLECTIVE]
    assert (call.start, call.duration, call.attr["comm_size"]) == (None, None, 1024)
    assert call.id in found[0][-1].data_deps
    assert found[0][-1].duration == 10
    assert counts == {"calls_untimed": 1, "groups_declared": 1}


def test_a_collective_that_one_rank_lacks_is_counted(tmp_path):
    for rank, calls in ((0, 3), (2, 1), (3, 0)):
        job = Job()
        for index in range(calls):
            job.call("all_reduce", 20 * index, tensor(1))
        job.write(tmp_path / "in", rank, profile=False, pid=PID + rank)
    assert graphs(tmp_path / "in", tmp_path)[1]["calls_unmatched"] == 2


def test_another_process_or_name_is_never_linked(tmp_path):
    nodes, _, counts = overlapping_job().converted(tmp_path, pid=PID + 1)
    assert {node.start for node in nodes.values()} == {None}
    assert counts["graphs_without_profile"] == 1
    job = overlapping_job()
    job.events[0]["name"] = "aten::bmm"
    (tmp_path / "renamed").mkdir()
    nodes, _, counts = job.converted(tmp_path / "renamed")
    assert nodes["aten::mm"].duration is None
    assert counts == {"nodes_unlinked": 1, "gpu_work_left_out": 1, "groups_declared": 1}


def test_two_recordings_of_a_rank_follow_each_other(tmp_path):
    for name, start in (("a", 2), ("b", 1)):
        job = Job()
        job.op(name, 0, 1)
        job.write(tmp_path / "in", profile=False, name=name, start_ts=start)
    found, counts = graphs(tmp_path / "in", tmp_path)
    assert [node.name for node in found[0][2::3]] == ["b", "a"]
    assert 3 in ancestors(found[0], found[0][-1])
    assert counts["graphs_joined"] == 1


def test_every_count_is_documented():
    page = (ROOT / "docs/findings.md").read_text()
    assert all(f"| `{key}` | {text} |" in page for key, text in CHANGES.items())


def test_refusals_leave_nothing_behind(tmp_path):
    with pytest.raises(TracemendError, match="no execution trace"):
        convert(EXAMPLE, tmp_path / "job.et")
    for rank in range(2):
        overlapping_job().write(tmp_path / "in", rank, profile=False, pid=PID + rank)
    (tmp_path / "job.1.et").touch()
    with pytest.raises(TracemendError, match="--force"):
        convert(tmp_path / "in", tmp_path / "job.et")
    assert [path.name for path in tmp_path.glob("*job*")] == ["job.1.et"]
    paths, _ = convert(tmp_path / "in", tmp_path / "job.et.gz")
    assert [path.name for path in paths] == ["job.0.et.gz", "job.1.et.gz"]
    assert paths[0].read_bytes() != text_of(paths[0])


@needs_shared
def test_the_reader_reads_a_file_that_chakra_wrote():
    _, nodes = et.read(CORPUS / "chakra/feeder/chakra.0.et")
    first = {node.id: (node.type, node.attr["rf_id"]) for node in nodes if node.id in (216, 432)}
    assert first == {216: (et.COMPUTE, 2), 432: (et.COLLECTIVE, 110)}


@needs_shared
def test_dlrm_has_the_times_that_the_linked_traces_have(tmp_path):
    found, counts = graphs(both("dlrm-8rank"), tmp_path)
    assert set(counts) == {"nodes_linked_by_order", "gpu_work_left_out"}
    for rank, nodes in found.items():
        linked = load(CORPUS / f"chakra/dlrm-8rank-linked/dlrm_eg_{rank}_plus.json.gz")["nodes"]
        theirs = {n["rf_id"]: (n["name"], n["ts"]) for n in linked if n.get("rf_id")}
        operators = [n for n in nodes if n.attr["is_cpu_op"] and n.attr["rf_id"]]
        ours = {n.attr["rf_id"]: (n.name, n.start) for n in operators}
        # Those files give two nodes of rank 2 the times of later ones, outside their parent.
        differing = {rf_id for rf_id in ours | theirs if ours[rf_id] != theirs[rf_id]}
        assert differing == ({1310, 1311} if rank == 2 else set())
        [profile] = both("dlrm-8rank")[1].glob(f"worker{rank}_*")
        events = load(profile)["traceEvents"]
        launches = {e["args"]["correlation"] for e in events if e.get("cat") == "cuda_runtime"}
        work = [n for n in linked if "cat" in n and n["args"]["correlation"] in launches]
        gpu = [n for n in nodes if not (n.attr["is_cpu_op"] or "Memset" in n.name)]
        kernels = Counter((n.name, n.duration) for n in gpu)
        assert Counter((n["name"], n["dur"]) for n in work) == kernels
        assert collectives(nodes, "comm_type") == collectives(found[0], "comm_type")
    kinds = Counter(collectives(found[0], "comm_type", "pg_ranks"))
    assert kinds == {(et.ALL_TO_ALL, "0-7"): 5, (et.ALL_REDUCE, "0-7"): 3}


@needs_shared
def test_megatron_ranks_agree_and_hold_every_kernel(tmp_path):
    found, counts = graphs(both("megatron-tp8"), tmp_path)
    assert set(counts) == {"nodes_linked_by_order"}
    events = load(CORPUS / "kineto/megatron-tp8/megatron_kineto_3.json.gz")["traceEvents"]
    work = [e for e in events if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    assert Counter((e["name"], e["dur"], e["args"]["stream"]) for e in work) == Counter(
        (n.name, n.duration, n.attr["stream"]) for n in found[3] if not n.attr["is_cpu_op"]
    )
    keys = ("comm_type", "comm_size", "pg_size")
    assert len(expected := collectives(found[0], *keys)) == sum("nccl" in e["name"] for e in work)
    assert (et.ALL_REDUCE, 4 * 2048 * 4096 * 2, 8) in expected
    assert [collectives(nodes, *keys) for nodes in found.values()] == [expected] * 8
    # Where a dependency is real, the recording obeyed it.
    for node in found[0]:
        for earlier in (found[0][each - 1] for each in node.data_deps):
            if node.start and earlier.start:
                lasting = 0 if earlier.attr["is_cpu_op"] else earlier.duration
                assert earlier.start + lasting <= node.start + 1
    (tmp_path / "alone").mkdir()
    alone, _ = graphs(both("megatron-tp8")[0] / "megatron_et_0.json.gz", tmp_path / "alone")
    assert collectives(alone[0], *keys) == expected


@needs_shared
def test_a_gloo_job_has_its_operators_times_and_overlapping_collectives(tmp_path):
    found, counts = graphs(RACE / "clean", tmp_path)
    assert not counts
    for rank, nodes in found.items():
        trace = load(RACE / f"clean/rank{rank}.pt.trace.json.gz")
        events = {
            event["args"]["Record function id"]: event
            for event in trace["traceEvents"]
            if event.get("cat") in ("cpu_op", "user_annotation")
        }
        timed = [node for node in nodes if node.start]
        assert len(timed) == 492
        for node in timed:
            event = events[node.attr["rf_id"]]
            start = (trace["baseTimeNanoseconds"] + int(event["ts"] * 1000)) // 1000
            assert (node.name, node.start) == (event["name"], start)
        steps = sum(e["dur"] for e in events.values() if e["name"].startswith("ProfilerStep"))
        assert sum(n.attr["duration_ns"] for n in timed if n.attr["is_cpu_op"]) == steps * 1000
        keys = ("comm_type", "comm_size", "pg_name")
        assert collectives(nodes, *keys) == [(et.ALL_REDUCE, 353 * 4, "0")] * 3
        call = next(node for node in nodes if node.type == et.COLLECTIVE)
        assert call.id not in nodes[call.id].data_deps
        update = next(n for n in nodes if n.name.startswith("Optimizer.step") and n.id > call.id)
        assert call.id in ancestors(nodes, update)
        # ASTRA-sim takes the groups from between the first and last two characters.
        [groups] = [node for node in nodes if node.type == et.METADATA]
        assert json.loads(groups.inputs.values[2:-2])[0]["group_size"] == 2


@needs_shared
def test_a_selection_takes_its_nodes_and_keeps_their_time(tmp_path):
    found, counts = graphs(RACE / "clean", tmp_path, ranks=[1], steps=[2], min_duration=20_000)
    events = load(RACE / "clean/rank1.pt.trace.json.gz")["traceEvents"]
    [step] = [event for event in events if event["name"] == "ProfilerStep#2"]
    expected = Counter(
        event["name"]
        for event in events
        if event["ph"] == "X" and 0 <= event["ts"] - step["ts"] < step["dur"] and event["dur"] >= 20
    )
    [nodes] = found.values()
    assert Counter(node.name for node in nodes if node.start) == expected
    assert counts == {"nodes_not_selected": 495 - len(nodes)}
    on_thread = [node for node in nodes if node.start and node.attr["is_cpu_op"]]
    assert sum(node.attr["duration_ns"] for node in on_thread) == step["dur"] * 1000


@needs_shared
def test_order_gives_the_links_that_ids_give(tmp_path):
    (tmp_path / "in").mkdir()
    for path in (RACE / "clean").glob("*.gz"):
        text = text_of(path).replace(b'"Record function id"', b'"hidden"')
        (tmp_path / "in" / path.stem).write_bytes(text)
    by_order, counts = convert(tmp_path / "in", tmp_path / "order.et", threads=1)
    by_id, _ = convert(RACE / "clean", tmp_path / "id.et", threads=3)
    assert counts["nodes_linked_by_order"] == 2 * 492
    assert list(map(Path.read_bytes, by_order)) == list(map(Path.read_bytes, by_id))


@needs_shared
def test_one_step_among_many_is_linked_and_the_doubt_is_counted(tmp_path):
    _, counts = graphs(both("param-linear"), tmp_path)
    assert counts["nodes_linked_to_first"] == 931 - 3
    assert "nodes_unlinked" not in counts


@needs_shared
@pytest.mark.parametrize("name", ["hta-simple-add", "schema-1.0.2", "schema-1.1.1-pt2"])
def test_a_trace_alone_keeps_every_node_and_gets_no_times(name, tmp_path):
    [path] = (CORPUS / "execution-trace" / name).iterdir()
    [nodes] = graphs(path, tmp_path)[0].values()
    assert {(node.start, node.duration) for node in nodes} == {(None, None)}
    written = {node.attr["et_id"]: node for node in nodes if "et_id" in node.attr}
    source = json.loads(text_of(path))["nodes"]
    assert len(written) == len(source)
    for node in source:
        ours = written[node["id"]]
        facts = node | {attr["name"]: attr["value"] for attr in node.get("attrs", [])}
        for key in ("rf_id", "seq_id", "scope", "tid", "fw_tid", "op_schema"):
            assert ours.attr[key] == facts[key]
        parent = written[node.get("parent") or node["ctrl_deps"]]
        assert (ours.name, list(ours.ctrl_deps or [ours.id])) == (node["name"], [parent.id])
        for side in ("input", "output"):
            stated = node[f"{side}s"]
            if isinstance(stated, list):
                stated = {"values": stated} | {k: node[f"{side}_{k}"] for k in ("shapes", "types")}
            for key in ("values", "shapes", "types"):
                assert ast.literal_eval(getattr(getattr(ours, f"{side}s"), key)) == stated[key]


@needs_shared
def test_a_killed_run_keeps_its_whole_nodes(tmp_path):
    source = SHARED / "cases/killed/execution-trace/trace.et.json.gz"
    found, counts = graphs(source, tmp_path)
    assert len(found[0]) == load(source.with_name("truth.json"))["files"][0]["whole_events"]
    assert counts["nodes_without_parent"]


@needs_shared
@pytest.mark.parametrize("repaired", [False, True])
def test_a_mixed_file_needs_the_flag(repaired, tmp_path):
    source = RACE / "lockstep/shared.et.json.gz"
    if repaired:
        tracemend.repair(source, source := tmp_path / "repaired.json")
    with pytest.raises(TracemendError, match="--allow-mixed"):
        graphs(source, tmp_path)
    assert not (tmp_path / "out").exists()
    assert graphs(source, tmp_path, allow_mixed=True)[1]["graphs_mixed"] == 1
    assert et.read(tmp_path / "out/job.0.et")[0]["tracemend"] == "mixed_ranks"


def test_further_kernels_of_one_call_do_not_repeat_its_collective(tmp_path):
    job = Job()
    job.call("all_reduce", 20, tensor(3))
    job.kernel("ncclDevKernel_AllReduce", 24, 120, 300, stream=9)
    job.kernel("staging_copy", 25, 420, 5, stream=9)
    job.events[-1] |= {"cat": "gpu_memcpy", "name": "Memcpy DtoD (Device -> Device)"}
    found, _ = graphs(job.write(tmp_path / "in"), tmp_path)
    assert collectives(found[0], "comm_size") == [(1024,)]
    with tracemend.open(tmp_path / "in") as run:
        assert run.sql("SELECT 1 FROM collectives WHERE is_auxiliary").num_rows == 1
