"""Breakdowns and verdicts, on traces whose answers can be worked out by hand."""

import json
from collections import Counter
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CASES, EXAMPLE, complete, load, write_trace

import tracemend
from tracemend.analysis import compute
from tracemend.analysis.compute.spans import Spans
from tracemend.formats import flops

SECTIONS = [name for analysis in compute.ANALYSES for name in analysis.sections]
MS = 1_000_000
LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
links = count(1)


def cpu(name, start, end, cat="cpu_op", tid=1, **args):
    """Times are milliseconds."""
    dur = round((end - start) * 1000, 3)
    return complete(name, round(start * 1000, 3), dur, cat=cat, pid=99, tid=tid, args=args)


def label(name, start, end, tid=1):
    return cpu(name, start, end, "user_annotation", tid)


def step(number, start, end):
    return label(f"ProfilerStep#{number}", start, end)


def gpu(name, launch, start, end, cat="kernel", device=0, stream=7, **args):
    """A piece of work, and the call of 10 us that launches it."""
    args["correlation"] = link = next(links)
    work = cpu(name, start, end, cat, stream, **args) | {"pid": device}
    if launch is None:
        return [work]
    return [cpu("cudaLaunchKernel", launch, launch + 0.01, "cuda_runtime", correlation=link), work]


def shaped(name, start, end, *shapes):
    return cpu(name, start, end, **{"Input Dims": shapes, "Input type": ["float"] * len(shapes)})


def steps_of(contents, numbers=range(4)):
    """Steps of 100 ms."""
    return [e for n in numbers for e in (step(n, n * 100, n * 100 + 100), *contents(n * 100))]


@pytest.fixture
def report(tmp_path):
    def make(events, **options):
        with tracemend.open(
            write_trace(tmp_path / f"{next(links)}.json", events), **options
        ) as run:
            return run.report(*SECTIONS)

    return make


def in_ms(row, names):
    return [row[f"{name}_ns"] / MS for name in names.split()]


def verdicts(found):
    return {verdict.code: verdict.at_stake_ns / MS for verdict in found.verdicts}


intervals = st.lists(st.tuples(st.integers(-20, 40), st.integers(0, 12)), max_size=8)


@given(intervals, intervals, st.integers(-30, 60), st.integers(0, 60))
def test_spans_agree_with_sets(first, second, start, length):
    def both(pairs):
        starts, lengths = np.array(pairs, np.int64).reshape(-1, 2).T
        moments = {moment for at, size in pairs for moment in range(at, at + size)}
        return Spans.covering(starts, starts + lengths), moments

    (a, set_a), (b, set_b) = both(first), both(second)
    for spans, moments in ((a | b, set_a | set_b), (a - b, set_a - set_b)):
        assert spans.length == len(moments)
        [within] = spans.within(np.array([start]), np.array([start + length]))
        assert within == len(moments & set(range(start, start + length)))


def test_gpu_time_adds_up(report):
    found = report(
        [
            *gpu("gemm", 0, 1, 5),
            *gpu(NCCL, 0.1, 3, 9, stream=8),
            *gpu("Memcpy HtoD", 0.2, 8, 12, "gpu_memcpy", stream=9, bytes=8_000_000),
            *gpu("__amd_rocclr_copyBuffer", 0.3, 12, 13, stream=9),
            *gpu("Memset", None, 20, 21, "gpu_memset"),
        ]
    )
    names = "total compute exposed_comm exposed_memcpy idle busy comm"
    assert in_ms(found["ranks"][0]["gpu"], names) == [20, 5, 4, 4, 7, 13, 6]
    assert (found["gpu"][0]["overlap_pct"], found["gpu"][0]["utilisation_pct"]) == (33.333, 40)
    rates = {row["copy"]: row["bytes_per_s"] for row in found["copies"]}
    assert rates == {"Memcpy HtoD": 2 * 10**9, "__amd_rocclr_copyBuffer": None, "Memset": None}


def test_one_gpu_hides_nothing_of_another(report):
    found = report([*gpu("gemm", 0, 1, 11), *gpu(NCCL, 0.1, 1, 5, device=1)])
    assert [(row["device"], row["exposed_comm_ns"]) for row in found["gpu"]] == [
        (0, 0),
        (1, 4 * MS),
    ]
    assert in_ms(found["ranks"][0]["gpu"], "total busy exposed_comm") == [14, 14, 4]
    assert [row["max_length"] for row in found["queues"]] == [1, 1]


def test_gpus_that_take_turns_are_not_starved(report):
    def turns(at):
        return [*gpu("a", at, at + 1, at + 50), *gpu("b", at + 49, at + 50, at + 100, device=1)]

    found = report(steps_of(turns))
    assert found.verdicts == []
    assert found["steps"][1]["utilisation_pct"] == 49.5


def test_time_between_recorded_steps_is_not_idle(report):
    events = steps_of(lambda at: gpu("gemm", at, at + 1, at + 100), [0, 1, 7, 8])
    found = report(events + gpu("from before", None, 690, 699))
    assert in_ms(found["gpu"][0], "total idle") == [199 + 210, 1 + 3]
    assert found["streams"][0]["idle_ns"] == 4 * MS


def test_idle_time_by_cause(report):
    events = [
        *gpu("first", 0, 1, 2),
        *gpu("turnaround", 0.1, 2.02, 3),
        *gpu("queued", 0.2, 5, 6),
        label(LOADER, 6, 9),
        label("tracemend: writing", 9, 10),
        *gpu("late", 13, 14, 20),
        cpu("aten::item", 18, 20),
        cpu("cudaStreamSynchronize", 18, 20, "cuda_runtime"),
        *gpu("after the wait", 24, 25, 26),
        *gpu("orphan", None, 33, 34),
    ]
    found = report(events)
    names = "turnaround other data profiler host sync unknown idle"
    assert in_ms(found["idle"][0], names) == [0.02, 2, 3, 1, 4 + 3, 2, 7, 22.02]
    assert [(row["operator"], row["idle_ns"]) for row in found["syncs"]] == [("aten::item", 2 * MS)]


def test_a_cpu_step_waits_only_where_no_operator_works(report):
    events = [
        step(3, 0, 100),
        label(LOADER, 0, 10),
        cpu("aten::stack", 2, 8),
        cpu("aten::mm", 10, 60),
        cpu("_c10d_functional::wait_tensor", 40, 50),
        label("gloo:all_reduce", 30, 80, tid=2),
    ]
    [row] = report(events)["steps"]
    assert in_ms(row, "dur data cpu exposed_comm other comm") == [100, 10, 40, 30, 20, 50]
    assert (row["step"], row["kernel_ns"], row["utilisation_pct"]) == (3, None, None)


def test_a_step_lasts_until_its_gpu_work_is_done(report):
    events = [step(0, 0, 10), step(1, 10, 20), *gpu("a", 1, 2, 50), *gpu("b", 11, 50, 90)]
    rows = report(events)["steps"]
    assert [in_ms(row, "dur span kernel") for row in rows] == [[10, 50, 48], [10, 40, 40]]


def test_operators_count_nested_time_once(report):
    events = [
        label("forward", 0, 20),
        cpu("aten::linear", 0, 10),
        shaped("aten::mm", 1, 9, [8, 4], [4, 2]),
        cpu("PythonSubclass", 2, 8),
        shaped("aten::mm", 3, 6, [2, 4], [4, 2]),
        *gpu("gemm", 4, 12, 16),
    ]
    found = report(events)
    rows = {row["operator"]: row for row in found["operators"]}
    assert in_ms(rows["aten::mm"], "total self gpu self_gpu") == [8, 2 + 2.99, 4, 4]
    assert in_ms(rows["aten::linear"], "total self gpu self_gpu") == [10, 2, 4, 0]
    assert (found["annotations"][0]["gpu_ns"], found["annotations"][0]["kernels"]) == (4 * MS, 1)
    [product] = found["flops"]
    assert (product["flops"], product["flop_per_s"], product["timed_on"]) == (32, 8000, "GPU")
    [launch] = found["launches"]
    assert in_ms(launch, "mean_setup mean_delay mean_latency") == [1, 7.99, 8]


def test_gpu_time_reaches_the_top_of_a_deep_stack(report):
    events = [cpu(f"op{n}", n, 400 - n) for n in range(150)] + gpu("gemm", 200, 201, 203)
    assert {row["gpu_ns"] for row in report(events)["operators"]} == {2 * MS}


def test_flops_agree_with_torch():
    path = CASES / "flops" / "trace.json.gz"
    with tracemend.open(path) as run:
        rows = run.report("flops")["flops"]
    ours = Counter()
    for row in rows:
        ours[row["operator"]] += row["flops"]
    assert ours == load(path)["flops"]
    assert {row["timed_on"] for row in rows} == {"CPU"}


def test_no_rate_without_the_kernel_or_the_strides(report):
    lost = [shaped("aten::mm", 0, 1, [2, 2], [2, 2]), gpu("gemm", 0.5, 2, 3)[0]]
    found = report([*lost, shaped("aten::convolution", 5, 6, [1, 3, 8, 8], [4, 3, 3, 3])])
    assert [(row["flops"], row["flop_per_s"]) for row in found["flops"]] == [
        (None, None),
        (16, None),
    ]
    assert [each.section for each in found.withheld] == ["flops"]


def loading(at):
    return [label(LOADER, at, at + 30), *gpu("gemm", at + 30, at + 30, at + 100)]


def launch_bound(at):
    return [e for n in range(0, 100, 5) for e in gpu("add", at + n, at + n + 1, at + n + 2)]


def communicating(at):
    return [*gpu("gemm", at, at, at + 60), *gpu(NCCL, at + 1, at + 60, at + 100, stream=8)]


def copying(at):
    return [
        *gpu("Memcpy HtoD", at, at, at + 20, "gpu_memcpy"),
        *gpu("gemm", at + 1, at + 20, at + 100),
    ]


def synchronising(at):
    wait = cpu("cudaStreamSynchronize", at + 1, at + 40, "cuda_runtime")
    return [*gpu("a", at, at, at + 40), wait, *gpu("b", at + 60, at + 60, at + 100)]


def stalling(at):
    return [*gpu("a", at, at, at + 30), *gpu("b", at + 1, at + 70, at + 100)]


def hidden(at):
    """The same loading and communication, with the GPU at work meanwhile."""
    busy = gpu("gemm", at, at, at + 100) + gpu(NCCL, at + 1, at + 60, at + 100, stream=8)
    return [*busy, label(LOADER, at + 2, at + 32)]


def pausing(at):
    return [*gpu("gemm", at, at, at + 50), label("tracemend: writing", at + 50, at + 100)]


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (loading, {"data-loading": 30}),
        (launch_bound, {"gpu-starved": 80}),
        (communicating, {"exposed-communication": 40}),
        (copying, {"exposed-copies": 20}),
        (synchronising, {"blocking-sync": 20}),
        (stalling, {"gpu-stalled": 40}),
        (hidden, {}),
        (pausing, {}),
    ],
)
def test_each_problem_gets_its_own_verdict(report, contents, expected):
    found = report(steps_of(contents))
    assert verdicts(found) == pytest.approx(expected, rel=0.02)
    assert all(each.place.start_ts < each.place.end_ts for each in found.verdicts)


def test_ranks_with_one_problem_share_a_verdict(tmp_path):
    for rank, contents in enumerate([hidden, loading, loading]):
        write_trace(tmp_path / f"{rank}.json", steps_of(contents), rank, 3)
    with tracemend.open(tmp_path, align="none") as run:
        [verdict] = run.report("steps").verdicts
    assert verdict.message.startswith("On ranks 1-2, waiting for the data loader takes 30 ms per")


@pytest.mark.parametrize(
    ("slow", "name", "expected"),
    [
        ({4}, "checkpoint", {"slow-step": 50}),
        ({4}, "tracemend: writing", {}),
        ({0}, "warming up", {}),
        ({2, 4, 6}, "optimizer", {}),
    ],
)
def test_a_slow_step(report, slow, name, expected):
    events, at = [], 0
    for number in range(7):
        end = at + (400 if number in slow else 100)
        events += [step(number, at, end), *gpu("gemm", at, at, at + 100)]
        events += [label(name, at + 100, end)] * (number in slow)
        at = end
    found = report(events)
    assert {k: v for k, v in verdicts(found).items() if k == "slow-step"} == expected
    if expected:
        [verdict] = found.verdicts
        assert "300 ms more than the others in `checkpoint`" in verdict.evidence


def test_a_selection_withholds_what_it_falsifies(report):
    found = report(steps_of(loading), drop="kernel")
    assert (found["ranks"][0]["gpu"], found["gpu"], found.verdicts) == (None, [], [])
    assert [(row["dur_ns"], row["data_ns"]) for row in found["steps"]] == [(100 * MS, None)] * 4
    assert {"ranks", "gpu", "steps", "idle"} <= {each.section for each in found.withheld}
    found = report(steps_of(loading), between=(150 * MS, 400 * MS))
    assert [row["data_ns"] for row in found["steps"]] == [None, 30 * MS, 30 * MS]


def test_a_cut_file_keeps_its_row_and_is_left_out_of_sums():
    with tracemend.open(EXAMPLE) as run:
        found = run.report(*SECTIONS)
        intact = run.select(ranks=[0, 1, 3]).report("operators")
    assert [row["rank"] for row in found["ranks"]] == [0, 1, 2, 3]
    assert found["operators"] == intact["operators"] != []
    assert {(*each.ranks, each.reason) for each in found.withheld} == {(2, "the file is cut off")}


odd = st.recursive(
    st.sampled_from([None, True, -1, 0, 3, 2**70, 1e300, "", "[2, 0]", "True", "\ud800", {}]),
    lambda inner: st.lists(inner, max_size=5),
)
plausible = st.lists(st.lists(st.integers(0, 4), max_size=5), min_size=3, max_size=4)
settings_lists = st.lists(st.sampled_from(["[1, 1]", "[0]", "False", "True"]), min_size=11)


@given(st.sampled_from(sorted(flops.FORMULAS)), odd | plausible, odd | settings_lists)
def test_odd_inputs_give_a_count_or_none(operator, shapes, values):
    assert (flops.count_flops(operator, flops.Inputs(shapes, values)).flops or 0) >= 0


@settings(max_examples=15)
@given(st.lists(odd, min_size=4, max_size=4))
def test_odd_args_give_plain_tables(tmp_path_factory, values):
    keys = ("Input Dims", "Input type", "Concrete Inputs", "sm__x.sum")
    args = dict(zip(keys, values, strict=True))
    events = [
        cpu("aten::convolution", 0, 5, **args),
        cpu("range", 0, 1, "cuda_profiler_range", 3, **args),
        *gpu("dma_request", 1, 2, 2, "mtia_ccp_events", size=values[0], direction=values[1]),
    ]
    with tracemend.open(write_trace(tmp_path_factory.mktemp("odd") / "t.json", events)) as run:
        found = run.report(*SECTIONS)
    assert len(found["copies"]) == len(found["hardware"]) == 1
    json.dumps(found.to_dict(), allow_nan=False, ensure_ascii=False).encode()


def test_a_chosen_step_does_not_blame_loading_that_the_step_before_hid(report):
    def ahead(at):
        return [label(LOADER, at, at + 30), *gpu("gemm", at + 30, at + 31, at + 131)]

    assert report(steps_of(ahead), steps=[2]).verdicts == []
    assert verdicts(report(steps_of(communicating), steps=[2])) == {"exposed-communication": 40}


def test_a_rank_with_only_an_execution_trace_has_a_row(tmp_path):
    node = {"id": 1, "name": "[pytorch|profiler|execution_trace|process]", "ctrl_deps": 1}
    path = tmp_path / "et.json"
    path.write_text(json.dumps({"schema": "1.1.1-chakra.0.0.4", "pid": 1, "nodes": [node]}))
    with tracemend.open(path) as run:
        assert [(row["rank"], row["gpu"]) for row in run.report("ranks")["ranks"]] == [(0, None)]
