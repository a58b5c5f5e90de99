"""The critical path and the costs of collectives."""

import csv
from collections import Counter
from itertools import pairwise

import pytest
from gpu_job import GpuJob
from hypothesis import given, settings
from hypothesis import strategies as st
from skewed import MEGATRON
from support import SHARED, complete, load, needs_shared, rows, write_trace

import tracemend
from tracemend.analysis.ranks import critical_path

US = 1000
KINETO = SHARED / "corpus/kineto"


def path_of(source, **options):
    with tracemend.open(source, **options) as run:
        found = run.report("critical_path", "critical_path_segments")
    segments = found["critical_path_segments"]
    assert all(a["end_ts"] == b["start_ts"] for a, b in pairwise(segments))
    length = segments[-1]["end_ts"] - segments[0]["start_ts"]
    assert sum(row["time_ns"] for row in found["critical_path"]) == length
    return segments, {row["name"]: row for row in found["critical_path"]}


def collectives(source, **options):
    with tracemend.open(source, **options) as run:
        return run.report("collectives")


def test_it_leads_through_the_late_rank_and_only_the_exposed_bucket(tmp_path):
    segments, totals = path_of(GpuJob(noise=0, late={(2, None): 5000}).write(tmp_path))
    assert (totals["augment"]["ranks"], totals["gemm"]["ranks"]) == ([2], [2])
    assert totals["augment"]["time_ns"] == 5098 * US
    assert totals["gemm"]["time_ns"] == 4 * 2000 * US
    assert totals["ncclDevKernel_AllReduce"]["time_ns"] == 500 * US
    work = [row["name"] for row in segments if row["kind"] in ("compute", "communication")]
    assert work == ["gemm"] * 4 + ["ncclDevKernel_AllReduce", "update"]


def test_a_slow_network_takes_the_place_of_the_layers_that_it_hides(tmp_path):
    _, totals = path_of(GpuJob(noise=0, transfer_us=5000).write(tmp_path))
    assert totals["ncclDevKernel_AllReduce"]["time_ns"] == 4 * 5000 * US
    assert totals["gemm"]["time_ns"] == 2000 * US


def test_a_cpu_that_runs_ahead_is_not_on_it(tmp_path):
    _, totals = path_of(GpuJob(noise=0, synchronise=False).write(tmp_path))
    assert {row["kind"] for row in totals.values()} == {"compute", "communication", "gap"}


@settings(max_examples=10)
@given(st.integers(0, 999), st.booleans(), st.sampled_from([100, 2000, 3000]))
def test_a_segment_is_part_of_a_slice_of_that_name(tmp_path_factory, seed, marks, transfer_us):
    job = GpuJob(seed=seed, marks=marks, transfer_us=transfer_us, noise=0.5, steps=3)
    folder = job.write(tmp_path_factory.mktemp("job"))
    slices = rows(folder, "SELECT rank, tid, name, ts, ts + dur FROM slices")
    for each in path_of(folder)[0]:
        assert each["name"].startswith("(") or any(
            ids == [each["rank"], each["tid"], each["name"]]
            and start <= each["start_ts"] < each["end_ts"] <= end
            for *ids, start, end in slices
        )


def test_autograds_thread_stands_in_for_the_main_one(tmp_path):
    backward = "autograd::engine::evaluate_function: MmBackward0"
    events = [
        complete("ProfilerStep#1", 0, 100, cat="user_annotation"),
        complete("backward", 10, 80, cat="user_annotation"),
        complete(backward, 20, 60, cat="cpu_op", tid=2),
        complete("aten::mm", 30, 40, cat="cpu_op", tid=2),
        complete("aten::empty", 31, 5, cat="cpu_op", tid=2),
        complete("aten::pin_memory", 0, 100, cat="cpu_op", tid=3),
    ]
    _, totals = path_of(write_trace(tmp_path / "trace.json", events))
    times = {name: row["time_ns"] // US for name, row in totals.items()}
    assert times == {"aten::mm": 40, backward: 20, "backward": 20, "(outside operators)": 20}


def test_a_long_path_is_listed_in_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(critical_path, "MOST_SEGMENTS", 10)
    segments, totals = path_of(GpuJob(ranks=1, marks=False, noise=0).write(tmp_path))
    assert len(segments) < 20
    assert totals["gemm"]["time_ns"] == 6 * 4 * 2000 * US


@needs_shared
def test_it_has_the_device_work_of_htas_path():
    folder = KINETO / "hta-critical-path"
    overlay = load(folder / "expected/overlaid_critical_path_trace.json.gz")["traceEvents"]
    marked = [each for each in overlay if each.get("args", {}).get("critical")]
    expected = Counter(each["name"] for each in marked if each["cat"] == "gpu_memcpy")
    segments, _ = path_of(next(folder.glob("*.gz")))
    ours = Counter(row["name"] for row in segments if row["kind"] in ("compute", "copy"))
    assert ours == expected
    # HTA also counts five kernels, which were over before the CPU asked for them.
    kernels = [each for each in marked if each["cat"] == "kernel"]
    calls = [each for each in marked if each["name"] == "cudaDeviceSynchronize"]
    asked = min(each["ts"] for each in calls if each["ts"] > kernels[0]["ts"])
    assert [each["ts"] + each["dur"] < asked for each in kernels] == [True] * 5


@needs_shared
@pytest.mark.parametrize("name", ["hta-amd-mi250", "hta-event-sync/*multi*", "dlrm-8rank"])
def test_real_traces_have_one(name):
    segments, _ = path_of(KINETO / name)
    assert {"cpu", "launch"} < {row["kind"] for row in segments}


def test_waiting_is_told_from_transfer(tmp_path):
    [row] = collectives(GpuJob(noise=0, late={(2, None): 5000}).write(tmp_path))["collectives"]
    assert (row["operation"], row["bytes"], row["calls"]) == ("all_reduce", 10**6, 4 * 6 * 4)
    assert row["transfer_ns"] == row["calls"] * 500 * US
    assert row["algorithm_bytes_per_s"] == pytest.approx(10**6 / 500e-6)
    assert row["bus_bytes_per_s"] == pytest.approx(10**6 / 500e-6 * 2 * 3 / 4)
    (tmp_path / "rank2.json").unlink()
    [row] = collectives(tmp_path)["collectives"]
    assert (row["wait_ns"], row["transfer_ns"], row["at_least"]) == (None, None, True)


def test_a_group_with_a_slow_link(tmp_path):
    job = GpuJob(ranks=8, group_size=2, slow_link={4: 3})
    [verdict] = collectives(job.write(tmp_path)).verdicts
    assert (verdict.code, verdict.at_stake_ns) == ("slow-group", 4 * 1000 * US)
    assert "ranks 4-5" in verdict.message


@needs_shared
def test_collectives_equal_tracelens_and_hta():
    folder = KINETO / "tracelens-mi300-resnet-ddp"
    found = collectives(next(folder.glob("*.gz")))["collectives"]
    with (folder / "expected/coll_analysis.csv").open() as file:
        expected = {
            (
                round(float(each["In msg size (MB)_first"]) * 2**20),
                int(each["operation_count"]),
            ): round(float(each["dur_sum"]) * US)
            for each in csv.DictReader(file)
        }
    assert {(r["bytes"], r["calls"]): r["time_ns"] for r in found if r["bytes"]} == expected
    found = collectives(KINETO / "hta-nccl-metadata")["collectives"]
    assert sum(row["calls"] for row in found) == 21
    assert ("all_reduce", 2049000 * 4, "0") in {
        (r["operation"], r["bytes"], r["group"]) for r in found
    }


@needs_shared
def test_the_section_agrees_with_sql_on_a_selection():
    options = {"ranks": [1, 6], "between": (100 * 10**6, 300 * 10**6)}
    query = "SELECT bytes, count(*), sum(wait)::BIGINT, sum(transfer)::BIGINT FROM collectives"
    found = collectives(MEGATRON, **options)["collectives"]
    ours = {(r["bytes"], r["calls"], r["wait_ns"], r["transfer_ns"]) for r in found}
    assert ours == set(rows(MEGATRON, query + " GROUP BY 1", **options))
