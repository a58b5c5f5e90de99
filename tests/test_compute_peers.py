"""The figures that HTA, TraceLens and TensorBoard's profiler plugin state for the corpus.

Where a peer drops or rounds events, the test writes a trace of just what that peer looks at.
"""

import csv
from collections import Counter
from functools import cache
from statistics import mean

import pytest
from support import SHARED, needs_shared, write_trace

import tracemend
from tracemend.analysis import compute

pytestmark = needs_shared

CORPUS = SHARED / "corpus" / "kineto"
SECTIONS = [name for analysis in compute.ANALYSES for name in analysis.sections]
ON_GPU = "cat IN ('kernel', 'gpu_memcpy', 'gpu_memset')"
CORRELATION = "(args->>'correlation')"


def traces(name):
    return sorted((CORPUS / name).glob("*.json*"))


@cache
def report(name):
    with tracemend.open(traces(name)) as run:
        return run.report(*SECTIONS)


def slices(name, where):
    with tracemend.open(traces(name)) as run:
        return run.sql(
            f"SELECT name, cat, pid, tid, ts, dur, step, {CORRELATION}::BIGINT AS correlation"
            f" FROM slices WHERE {where} ORDER BY ts"
        ).to_pylist()


def report_of(folder, rows, *sections):
    origin = min(row["ts"] for row in rows)
    events = [
        {key: row[key] for key in ("name", "cat", "pid", "tid")}
        | {"ph": "X", "ts": (row["ts"] - origin) / 1000, "dur": row["dur"] / 1000}
        | {"args": {"correlation": row["correlation"]} if row["correlation"] else {}}
        for row in rows
    ]
    with tracemend.open(write_trace(folder / "selected.json", events)) as run:
        return run.report(*sections)


def us(value, **tolerance):
    """In nanoseconds, within 0.1% unless the peer's own test allows more."""
    return pytest.approx(value * 1000, **(tolerance or {"rel": 0.001}))


def column(rows, key):
    return [row[key] for row in rows]


def one(rows, **wanted):
    [row] = [row for row in rows if wanted.items() <= row.items()]
    return row


def assert_timeline(gpu, name, recomputed="False"):
    with (CORPUS / name / "expected" / "gpu_timeline.csv").open() as file:
        rows = [
            row for row in csv.DictReader(file) if row.get("is_recompute", "False") == recomputed
        ]
    stated = {row["type"]: float(row["time ms"]) * 1000 for row in rows}
    ours = {"computation": "compute", "total_comm": "comm", "total_memcpy": "memcpy"}
    assert len(stated) == 8
    for key, value in stated.items():
        key = key.removesuffix("_time")
        # TraceLens holds microseconds in doubles.
        assert gpu[ours.get(key, key) + "_ns"] == us(value, rel=0.001, abs=20), key


@pytest.mark.parametrize(
    "name",
    [
        *("h100-bert-small", "mi210-gpu-only", "mi300-bert-small", "mi300-torch-compile"),
        *("sglang-decode-graph", "vllm-decode-graph"),
    ],
)
def test_tracelens_timeline(name):
    [gpu] = report(f"tracelens-{name}")["gpu"]
    assert_timeline(gpu, f"tracelens-{name}")


def launched(name, calls="true"):
    launches = f"SELECT {CORRELATION} FROM slices WHERE cat LIKE 'cuda_%' AND {calls}"
    return slices(name, f"{ON_GPU} AND {CORRELATION} IN ({launches})")


def test_tracelens_drops_work_without_a_launch(tmp_path):
    name = "tracelens-h100-qwen"
    assert sum(column(report(name)["kernels"], "count")) == 1707
    assert report(name)["ranks"][0]["gpu"]["busy_ns"] == us(45647)
    assert sum(column(report(name)["launches"], "count")) == 1198
    assert_timeline(report_of(tmp_path, launched(name), "gpu")["gpu"][0], name)


@pytest.mark.parametrize("recomputed", [False, True])
def test_tracelens_splits_by_recomputation(tmp_path, recomputed):
    name = "tracelens-mi300-resnet-ddp"
    frames = slices(name, "name LIKE '%: recompute_fn'")
    inside = " OR ".join(
        f"tid = {each['tid']} AND ts BETWEEN {each['ts']} AND {each['ts'] + each['dur']}"
        for each in frames
    )
    # The reference also lacks this trace's fills.
    rows = launched(name, f"({inside}) = {recomputed} AND name != 'hipMemsetAsync'")
    assert_timeline(report_of(tmp_path, rows, "gpu")["gpu"][0], name, str(recomputed))
    assert sum(column(report(name)["kernels"], "count")) == 3653


def test_tracelens_gpu_time_per_operator():
    with (CORPUS / "tracelens-h100-qwen" / "expected" / "ops_summary.csv").open() as file:
        stated = {r["name"]: float(r["total_direct_kernel_time_sum"]) for r in csv.DictReader(file)}
    rows = report("tracelens-h100-qwen")["operators"]
    ours = {row["operator"]: row["self_gpu_ns"] for row in rows if row["self_gpu_ns"]}
    assert ours == {name: us(value) for name, value in stated.items()}


@pytest.mark.parametrize("name", ["sglang", "vllm"])
def test_graphs_own_the_kernels_of_their_launch(name):
    name = f"tracelens-{name}-decode-graph"
    kernels = launched(name, "name LIKE '%GraphLaunch'")
    graphs = report(name)["graphs"]
    sizes = [row["kernels"] for row in graphs for _ in range(row["launches"])]
    assert sorted(sizes) == sorted(Counter(column(kernels, "correlation")).values())
    assert sum(column(graphs, "gpu_ns")) == sum(column(kernels, "dur")) > 0


EIGHT_RANKS = {
    "megatron-tp8": {
        "total_ns": [595241, 620790, 610855, 625603, 630624, 630631, 606299, 625330],
        "idle_ns": [222514, 7383, 65886, 20297, 3329, 7978, 208748, 11015],
        "kernel_ns": [131390, 131923, 131474, 132743, 131874, 131544, 133554, 132271],
        "overlap_pct": [0] * 8,
        "step_ns": [603240, 588992, 588760, 604842, 616090, 615864, 625731, 608635],
    },
    "dlrm-8rank": {
        "total_ns": [13009, 18749, 11350, 18853, 16589, 16392, 11410, 10967],
        "idle_ns": [6419, 6428, 7046, 8145, 8887, 9121, 7051, 8308],
        "kernel_ns": [1034, 1246, 1068, 1240, 1126, 1041, 1051, 1059],
        "overlap_pct": [4.5, 2.47, 7.88, 3.31, 0.56, 0.64, 7.56, 9.51],
        "step_ns": [14455, 19901, 13017, 19313, 17979, 17797, 13091, 12509],
    },
}


@pytest.mark.parametrize("name", EIGHT_RANKS)
def test_hta_on_eight_ranks(name):
    stated, found = EIGHT_RANKS[name], report(name)
    for key in ("total_ns", "idle_ns", "kernel_ns"):
        assert column(found["gpu"], key) == list(map(us, stated[key]))
    assert column(found["gpu"], "overlap_pct") == pytest.approx(stated["overlap_pct"], abs=0.0051)
    assert column(found["ranks"], "step_ns") == list(map(us, stated["step_ns"]))
    assert "exposed-communication" in {verdict.code for verdict in found.verdicts}


@pytest.fixture(scope="module")
def mtia():
    return slices(
        "hta-mtia-training", "cat LIKE 'mtia%' OR name LIKE 'Prof%' OR name = 'aten::mul'"
    )


def test_hta_mtia_breakdowns_after_its_rounding(tmp_path, mtia):
    [step] = [row for row in mtia if row["name"].startswith("ProfilerStep")]
    rounded = []
    for row in mtia:
        if row["cat"].startswith("mtia") and step["ts"] <= row["ts"]:
            start, end = -(-row["ts"] // 1000) * 1000, (row["ts"] + row["dur"]) // 1000 * 1000
            rounded.append(row | {"ts": start, "dur": end - start})
    found = report_of(tmp_path, rounded, "gpu", "kernels", "streams")
    [gpu] = found["gpu"]
    assert gpu["total_ns"] == us(13328347)
    assert gpu["idle_ns"] == us(5648827)
    assert gpu["kernel_ns"] == us(7305596)
    assert gpu["exposed_memcpy_ns"] == us(373924)
    assert sum(row["total_ns"] for row in found["kernels"] if row["kind"] == "compute") == us(
        7305597
    )
    assert one(found["kernels"], kernel="add-dtype_Float", kind="compute")["total_ns"] == us(77283)
    # HTA's kernel table lacks the copies that name no stream, which are those of the last track.
    copies = one(found["kernels"], kind="copy")["total_ns"]
    assert copies - found["streams"][-1]["busy_ns"] == us(400892)
    stream = found["streams"][0]
    assert stream["host_wait_ns"] == us(417937)
    assert round(stream["host_wait_ns"] / stream["idle_ns"], 2) == 0.07


def test_hta_mtia_queue():
    queues = report("hta-mtia-training")["queues"]
    assert column(queues, "stream") == [1, 102]
    queue = queues[1]
    assert (2 * queue["launches"], queue["mean_length"], queue["max_length"]) == (6, 0.5, 1)
    assert queue["std_length"] == 0.547723
    assert queue["queued_ns"] == us(1060)


def test_hta_mtia_launch(tmp_path, mtia):
    rows = [row for row in mtia if row["correlation"] == 423]
    [launch] = report_of(tmp_path, rows, "launches")["launches"]
    assert (launch["cpu_ns"], launch["gpu_ns"]) == (us(435.2, abs=2000), us(124.768, abs=2000))
    assert launch["mean_delay_ns"] == 0


def test_hta_mtia_delays_of_an_operator_with_one_kernel(tmp_path, mtia):
    kernel = "customized_fba_mul_const-dtype_Float"
    links = {row["correlation"] for row in mtia if row["name"] == kernel}
    rows = [row for row in mtia if row["correlation"] in links or row["name"] == "aten::mul"]
    launch = one(report_of(tmp_path, rows, "launches")["launches"], operator="aten::mul")
    assert launch["count"] == 822
    assert launch["mean_setup_ns"] == us(1092.545, abs=2000)
    assert launch["mean_latency_ns"] == us(293.113, abs=2000)


def test_hta_inference_without_steps():
    found = report("hta-mtia-inference")
    work = slices("hta-mtia-inference", "cat = 'mtia_ccp_events' AND name NOT LIKE 'event%'")
    assert (found["steps"], found["ranks"][0]["step_ns"]) == ([], None)
    assert sum(column(found["kernels"], "count")) == len(work) > 0


def test_hta_annotations(tmp_path):
    name = "hta-ns-resolution"
    with tracemend.open(traces(name), steps=range(101, 105)) as run:
        found = run.report("annotations", "kernels", "steps")
    sides = Counter(column(found["annotations"], "side"))
    assert (sides["GPU"], sides["CPU"] + len(found["steps"])) == (3, 12)
    assert sum(column(found["kernels"], "count")) == 4876

    # With the last step, HTA drops the labels on the GPU that start after that step's start.
    last = report(name)["steps"][-1]["start_ts"]
    rows = slices(name, f"{ON_GPU} AND step < 105 OR cat = 'gpu_user_annotation' AND ts < {last}")
    labels = report_of(tmp_path, rows, "annotations")["annotations"]
    assert one(labels, annotation="Optimizer.step#SGD.step")["kernels"] == 27
    rows = [row for row in rows if row["correlation"] in (None, 135139)]
    labels = report_of(tmp_path, rows, "annotations")["annotations"]
    assert one(labels, kernels=1)["annotation"] == "DistributedDataParallel.forward"


def test_hta_queues_and_copies():
    found = report("hta-queue-length")
    kinds = {row["copy"].partition(" (")[0] for row in found["copies"]}
    assert (len(found["queues"]), len(kinds)) == (6, 4)
    changes = sum(column(found["queues"], "launches")) + sum(column(found["copies"], "count"))
    assert 2 * changes >= 12000
    assert min(column(found["queues"], "mean_length") + column(found["copies"], "bytes_per_s")) > 0


def test_hta_sync_events_are_not_work():
    path = CORPUS / "hta-event-sync" / "event_sync_trace.json.gz"
    with tracemend.open(path) as run:
        found = run.report("streams", "syncs")
        off_stream = run.sql("SELECT * FROM slices WHERE cat = 'cuda_sync' AND tid = -1")
    assert (len(off_stream), column(found["streams"], "stream")) == (3, [7])
    calls = {"cudaStreamSynchronize", "cudaEventSynchronize", "cudaDeviceSynchronize"}
    assert calls <= set(column(found["syncs"], "call"))


def test_hta_hardware_counters():
    rows = report("hta-cupti-counters")["hardware"]
    assert len(rows) == 77
    assert "fft2d_r2c_32x32" in rows[5]["kernel"]
    assert rows[5]["operator"] == "aten::conv2d"
    assert rows[5]["smsp__sass_thread_inst_executed_op_fadd_pred_on.sum"] == 86114304


def test_hta_triton():
    rows = report("hta-triton")["shapes"]
    [row] = [row for row in rows if row["operator"].startswith("triton")]
    assert (row["operator"], row["count"]) == ("triton_poi_fused_add_cos_sin_0", 1)
    assert (row["shapes"], row["self_gpu_ns"]) == ("[10, 10] [10, 10] [10, 10]", 1760)


def test_plugin_step_breakdown():
    found = report("tbplugin-resnet50")
    steps = found["steps"]
    assert column(steps, "step") == [5, 6, 7, 8, 9, 10]
    assert column(steps, "kernel_ns") == list(map(us, [98598, 98570, 98596, 98623, 98504, 98641]))
    stated = {"span": 177592, "kernel": 98589, "memcpy": 1915, "memset": 89, "runtime": 2908}
    for key, value in (stated | {"data": 59262, "cpu": 13674, "other": 1156}).items():
        assert mean(column(steps, f"{key}_ns")) == us(value, abs=501), key
    used = sum(row["utilisation_pct"] * row["span_ns"] for row in steps)
    assert round(used / sum(column(steps, "span_ns")), 2) == 55.51
    assert [verdict.code for verdict in found.verdicts] == ["data-loading"]


def test_plugin_kernel_table():
    kernels = [row for row in report("tbplugin-resnet50")["kernels"] if row["kind"] == "compute"]
    assert (len(kernels), kernels[0]["count"], kernels[0]["total_ns"]) == (67, 162, 80756000)


@pytest.mark.parametrize("name", ["hta-ns-resolution", "tracelens-vllm-decode-graph"])
def test_a_busy_gpu_gets_no_verdict(name):
    assert report(name).verdicts == []


def test_even_cpu_ranks_get_no_verdict():
    with tracemend.open(SHARED / "cases" / "straggler" / "ddp-even") as run:
        found = run.report(*SECTIONS)
    assert found.verdicts == []
    assert [(row["steps"], row["gpu"]) for row in found["ranks"]] == [(5, None)] * 4
    assert all(0 < row["exposed_comm_ns"] <= row["comm_ns"] for row in found["steps"])
