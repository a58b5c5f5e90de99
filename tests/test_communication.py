"""Communication outside NCCL's kernels, and what torch 2.16's backends and profilers write."""

import itertools
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from recorded import ENVIRONMENT, TRAINING
from simulator import Job
from support import SHARED, complete, load, needs_shared, rows, write_trace

import tracemend
from tracemend.formats import communication_names
from tracemend.query.trace import each_rank
from tracemend.scan.labels import Labels
from tracemend.viewer.timeline.links import tone_categories
from tracemend.viewer.timeline.window import tones_of

COMMUNICATION_KERNELS = {
    "void dpsk::ep::internode::dispatch<false, 8, true, 8>(int4*, float*)": "all_to_all",
    "void dpsk::ep::internode::cached_notify<false>(int, int)": "barrier",
    "void dpsk::ep::internode::combine_ll<3, 10, 7168, 9>(void*)": "all_to_all",
    "void deep_ep::intranode::notify_dispatch<8>(int const*)": "barrier",
    "void deep_ep::internode_ll::dispatch<true, false, 7168>(void*)": "all_to_all",
    "void deep_ep::elastic::hybrid_combine_impl<false, 26>(ncclDevComm)": "all_to_all",
    "void hybrid_ep::dispatch_kernel<unsigned short, 4>(params)": "all_to_all",
    "EpCombineIntraNodeKernel_bf16": "all_to_all",
    "void tensorrt_llm::kernels::moe_comm::moeA2ADispatchKernel<8>(int*)": "all_to_all",
    "void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)": "barrier",
    "void rdxn_on_stream_kernel<float, (rdxn_ops)5>(int, float*)": "all_reduce",
    "nvshmemi_proxy_rma_entrypoint(void*, void*)": None,
    "c10d::nvshmem_extension::allToAllV(void*, void*, long*)": "all_to_all",
    "c10d::symmetric_memory::put_signal_kernel(unsigned int**, int)": None,
    "c10d::nccl_extension::lsa_put_kernel(void**, int)": None,
    "void (anonymous namespace)::multimem_all_gather_kernel<16>(char*)": "all_gather",
    "void (anonymous namespace)::multimem_one_shot_reduce_kernel<float, 16>(float*)": "reduce",
    "void allreduce7<__half>(__half*, mscclpp::MemoryChannelDeviceHandle*)": "all_reduce",
    "void flashinfer::trtllm_mnnvl_allreduce::oneshotAllreduceFusionKernel<4>(T*)": "all_reduce",
    "_ZN5aiter26cross_device_reduce_2stageIDF16bLi8EEEvPNS_8RankDataE": "all_reduce",
    "void aiter::allgather_vec<std::bfloat16_t, 4>(aiter::RankData*)": "all_gather",
    "void aiter::reduce_scatter_cross_device_store<std::bfloat16_t, 2>()": "reduce_scatter",
    "void quickreduce::allreduce_prototype_twoshot<Codec, __half>(__half const*)": "all_reduce",
    "void userbuffers_fp16_sum_inplace_gpu_rr_rs_oop<8>(int)": "reduce_scatter",
    "kuserbuffers_pushsend(int*, int*)": None,
    "ncclSymkDevKernel_ReduceScatter_LD_sum_bf16(ncclSymkDevWorkArgs4K)": "reduce_scatter",
    "void rcclGenericKernel<2, false>(ncclDevKernelArgsStorage<4096ul>)": None,
}
COMPUTE_KERNELS = [
    "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float> >(R)",
    "void at::native::_scatter_gather_elementwise_kernel<128, 4>(int)",
    "void cub::DeviceReduceByKeyKernel<cub::DispatchReduceByKey<long*> >(long*)",
    "void at_cuda_detail::cdpsk::ep::DeviceScanKernel<int>(int)",
    "void dpsk::ep::cuda::get_dispatch_layout<256, 32, 8>(long const*)",
    "void deep_ep::elastic::combine_reduce_epilogue_impl<true>(void*)",
    "void flash::flash_fwd_splitkv_combine_kernel<Traits, 4>(Params)",
    "void cublasLt::splitKreduce_kernel<32, 16, int, float>(params)",
    "void aiter::local_device_load_rmsnorm<std::bfloat16_t, 512, 2>(aiter::RankSignals)",
    "void flashinfer::trtllm_allreduce::lamport_initialize_kernel<float>(float*)",
    "void tensorrt_llm::kernels::moe_comm::moeA2ASanitizeExpertIdsKernel(int*)",
    "triton_poi_fused_all_gather_into_tensor_mul_3",
    "void block_all_reduce_sum_f32_kernel<256>(float*)",
    "void smallGatherKernel<float>(float*)",
    "void srcClampKernel(AsyncClearParams)",
    "_combined_routing_compute",
    "moe_dispatch_permute_kernel",
]
correlations = itertools.count(1)


def operator(name, start, end, category="cpu_op", **args):
    """Times are microseconds."""
    return complete(name, start, end - start, cat=category, pid=99, args=args)


def launch(name, time, start, duration, category="kernel", call_category="cuda_runtime", **args):
    link = {"correlation": next(correlations)}
    return [
        operator("cudaLaunchKernel", time, time + 1, call_category, **link),
        complete(name, start, duration, cat=category, pid=0, tid=7, args=link | args),
    ]


def copy(time, start, duration):
    return launch("Memcpy PtoP (Device -> Device)", time, start, duration, "gpu_memcpy")


def get_communication_ns(path):
    """Return the communication time, after checking that every table agrees on it."""
    with tracemend.open(path) as run:
        report = run.report("gpu", "kernels", "collectives")
        [sql] = run.sql(
            """SELECT (SELECT coalesce(sum(dur), 0) FROM collectives)::BIGINT AS calls,
            (SELECT count(*) FROM kernels WHERE is_communication != id IN
                (SELECT slice_id FROM collectives)) AS disagreements"""
        ).to_pylist()
    expected_ns = sum(row["comm_ns"] for row in report["gpu"])
    kernels = [row for row in report["kernels"] if row["kind"] == "communication"]
    assert sum(row["total_ns"] for row in kernels) == expected_ns
    assert sum(row["time_ns"] for row in report["collectives"]) == expected_ns
    assert sql == {"calls": expected_ns, "disagreements": 0}
    return expected_ns


def test_kernels_are_classified_by_name_without_a_launch(tmp_path):
    events = [
        complete(name, 100 * index, 50, cat="kernel", pid=0, tid=7)
        for index, name in enumerate([*COMMUNICATION_KERNELS, *COMPUTE_KERNELS])
    ]
    path = write_trace(tmp_path / "trace.json", events, schemaVersion=1)
    assert dict(rows(path, "SELECT name, operation FROM collectives")) == COMMUNICATION_KERNELS
    assert get_communication_ns(path) == 50_000 * len(COMMUNICATION_KERNELS)


NAME_PARTS = [*"<>()_ 7A", "::", "_ZN", "void ", "all", "reduce", "to", "nccl", "deep_ep", "ep_"]


@given(st.lists(st.sampled_from([*NAME_PARTS, "dispatch"]) | st.text(max_size=3), max_size=12))
def test_any_name_gives_a_boolean(parts):
    name = "".join(parts)
    [is_found] = communication_names.find_communication_kernels(Labels.of([name]))
    assert not is_found or communication_names.classify_kernel(name) is not None


def test_copies_of_a_copy_engine_collective_are_one_call(tmp_path):
    stated = {"Collective name": "_allgather_base", "In msg nelems": 1000, "Out msg nelems": 4000}
    stated |= {"dtype": "Float", "Process Group Name": "0", "Process Group Ranks": "[0, 1, 2, 3]"}
    events = [
        operator("record_param_comms", 0, 50, **stated),
        operator("nccl:_all_gather_base", 5, 45, "user_annotation"),
        *copy(10, 100, 10),
        *copy(20, 110, 10),
        *copy(30, 120, 20),
        operator("aten::copy_", 60, 70),
        *copy(62, 200, 7),
    ]
    path = write_trace(tmp_path / "trace.json", events, 0, 4)
    assert get_communication_ns(path) == 40_000
    query = "SELECT count(*) FILTER (NOT is_auxiliary), sum(bytes) FROM collectives"
    assert rows(path, query) == [(1, 16_000)]
    with tracemend.open(path) as run:
        report = run.report("collectives", "copies")
    [row] = report["collectives"]
    assert (row["operation"], row["calls"], row["bytes"]) == ("all_gather", 1, 16_000)
    assert row["algorithm_bytes_per_s"] == pytest.approx(16_000 / 40e-6)
    assert [each["total_ns"] for each in report["copies"]] == [7000]


@pytest.mark.parametrize(
    ("name", "category", "is_collective"),
    [
        ("nccl:all_reduce", "user_annotation", True),
        ("c10d::allreduce_", "cpu_op", True),
        ("symm_mem::fused_all_gather_matmul", "cpu_op", True),
        ("mylib::custom_all_reduce", "cpu_op", True),
        ("FSDP::all_gather", "user_annotation", False),
        ("all_reduce", "user_annotation", False),
        ("fsdp::all_gather_copy_in", "cpu_op", False),
        ("symm_mem::_async_input_mm", "cpu_op", False),
        ("aten::scatter_reduce", "cpu_op", False),
    ],
)
def test_only_direct_launches_of_a_collective_count(name, category, is_collective, tmp_path):
    events = [
        operator(name, 0, 90, category),
        *launch("vendor_kernel_17", 5, 100, 1),
        *copy(10, 110, 2),
        *launch("sm90_xmma_gemm_bf16", 15, 120, 4),
        operator("aten::mul", 20, 30),
        *launch("vendor_kernel_17", 22, 130, 8),
        *copy(25, 140, 16),
    ]
    path = write_trace(tmp_path / "trace.json", events, schemaVersion=1)
    assert get_communication_ns(path) == 3000 * is_collective


def test_the_viewer_colors_the_same_events_as_communication(tmp_path):
    events = [
        operator("nccl:all_gather", 0, 9, "user_annotation"),
        *copy(2, 100, 5),
        *copy(20, 110, 5),
        *launch("void deep_ep::intranode::combine<8>(int4*)", 30, 120, 5),
    ]
    path = write_trace(tmp_path / "trace.json", events, schemaVersion=1)

    def list_tones(trace):
        rows = trace.slices({"kernel", "gpu_memcpy"})
        names = trace.names.take(trace.name[rows])
        return tones_of(names, trace.cats, trace.once(tone_categories)[rows])

    with tracemend.open(path) as run, run._work() as work:
        tones = each_rank(run._run, work, list_tones, "Coloring")
    assert tones == {0: ["collective", "device", "collective"]}


@needs_shared
def test_symmetric_memory_calls_of_a_real_trace_have_their_size():
    directory = SHARED / "corpus/kineto/tracelens-b200-eager"
    events = load(next(directory.glob("*.json*")))["traceEvents"]
    operators = [e for e in events if e.get("name") == "symm_mem::multimem_all_reduce_"]
    expected_bytes = sum(2 * event["args"]["Input Dims"][0][0] for event in operators)
    query = "SELECT count(*), sum(bytes) FROM collectives WHERE operation = 'all_reduce'"
    assert rows(directory, query) == [(73, expected_bytes)]


@pytest.mark.parametrize(
    ("kernel", "is_matched"),
    [
        ("void deep_ep::internode::dispatch<false, 8>(int4*)", True),
        ("void deep_ep::internode_ll::dispatch<false, 8>(int4*)", False),
    ],
)
def test_only_synchronizing_kernels_align_clocks(kernel, is_matched, tmp_path):
    job = Job(tp=4, dp=1, pp=1, dialect="bare")
    for rank in range(job.world):
        trace = job.trace(rank)
        kernels = [e for e in trace["traceEvents"] if "AllReduce" in e["name"]]
        trace["traceEvents"] = [event | {"name": kernel} for event in kernels]
        (tmp_path / f"rank{rank}.json").write_text(json.dumps(trace))
    with tracemend.open(tmp_path) as run:
        assert "unmatched-collectives" not in {finding.code for finding in run.findings}
        for clock in run.ranks[1:]:
            assert (clock.uncertainty_ns is not None) == is_matched
            assert not is_matched or job.error(clock) <= clock.uncertainty_ns / 1000


def test_nccl2_states_the_peer_as_its_rank_in_the_group(tmp_path):
    job = Job(tp=2, dp=1, pp=3, ranks_per_host=2)
    for rank in range(job.world):
        trace = job.trace(rank)
        for args in (event["args"] for event in trace["traceEvents"] if "args" in event):
            for key in args.keys() & {"Dst Rank", "Src Rank"}:
                args["Rank"] = job.groups_of[rank][args["Process Group Name"]].index(args.pop(key))
        (tmp_path / f"rank{rank}.json").write_text(json.dumps(trace))
    query = """SELECT DISTINCT count(*), count(DISTINCT args->>'truth') FROM collectives
        WHERE operation IN ('send', 'recv') GROUP BY id"""
    assert rows(tmp_path, query) == [(2, 1)]


@pytest.fixture(scope="module")
def torch_outputs(tmp_path_factory):
    """The traces of tests/training/torch_traces.py."""
    directory = tmp_path_factory.mktemp("torch")
    command = [sys.executable, TRAINING / "torch_traces.py", directory]
    subprocess.run(command, env=ENVIRONMENT, check=True, timeout=240, capture_output=True)
    return directory


def test_sends_of_a_real_gloo_pipeline_meet_their_receives(torch_outputs):
    query = """SELECT list(rank ORDER BY operation DESC), count(DISTINCT bytes) FROM collectives
        WHERE operation IN ('send', 'recv') GROUP BY id"""
    matches = rows(torch_outputs / "pipeline", query)
    expected_pairs = [[0, 2], [2, 0], [1, 3], [3, 1]] * 3
    assert sorted(matches) == sorted((pair, 1) for pair in expected_pairs)
    assert rows(torch_outputs / "pipeline", "SELECT count(*) FROM ranks WHERE offset_ns != 0") == [
        (0,)
    ]


def test_a_gloo_receive_may_end_before_the_label_of_its_send_starts(tmp_path):
    for rank, (name, label, start) in enumerate([("send", "send", 80), ("recv_", "recv", 5)]):
        values = {"Concrete Inputs": ["", "", str(1 - rank), "0"]}
        events = [
            operator(f"c10d::{name}", 0, start + 2, **values),
            operator(f"gloo:{label}", start, start + 10, "user_annotation"),
        ]
        write_trace(tmp_path / f"rank{rank}.json", events, rank, 2, host_name="node0")
    assert rows(tmp_path, "SELECT id, group_ranks FROM collectives") == [(0, "0-1")] * 2


def test_every_torch_dtype_has_its_size(torch_outputs, tmp_path):
    sizes = json.loads((torch_outputs / "element_sizes.json").read_text())
    events = [
        complete(
            "gloo:broadcast",
            10 * index,
            5,
            cat="user_annotation",
            args={"Input Dims": [[3]], "Input type": [name]},
        )
        for index, name in enumerate(sizes)
    ]
    query = "SELECT args->'Input type'->>0, bytes // 3 FROM collectives"
    assert dict(rows(write_trace(tmp_path / "trace.json", events), query)) == sizes


def test_a_trace_from_the_cuspy_exporter(torch_outputs):
    with tracemend.open(torch_outputs / "cuspy.json") as run:
        report = run.report("copies", "syncs", "collectives", "gpu")
    assert {row["copy"]: row["bytes"] for row in report["copies"]} == {
        "Memcpy HtoD (Pinned -> Device)": 4096,
        "Memcpy DtoH (Device -> Pageable)": 8,
    }
    assert [(row["call"], row["count"]) for row in report["syncs"]] == [("cudaMemcpyAsync", 1)]
    [call] = report["collectives"]
    assert (call["operation"], call["bytes"], call["group_size"]) == ("all_reduce", 4096, 2)
    assert report["gpu"][0]["comm_ns"] == 50_000


@pytest.mark.parametrize("category", ["privateuse1_runtime", "privateuse1_driver"])
def test_launches_of_an_out_of_tree_backend_are_linked(category, tmp_path):
    events = [
        operator("ProfilerStep#4", 0, 50, "user_annotation"),
        operator("aten::mm", 10, 20),
        *launch("vendor_gemm", 12, 100, 30, call_category=category),
    ]
    path = write_trace(tmp_path / "trace.json", events, schemaVersion=1)
    assert rows(path, "SELECT ts - launch_ts, step FROM kernels") == [(88_000, 4)]
    with tracemend.open(path) as run:
        assert run.report("operators")["operators"][0]["gpu_ns"] == 30_000
