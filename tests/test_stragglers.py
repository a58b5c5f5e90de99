"""Who is late, by how much and where: against planted delays."""

import json

import pytest
from gpu_job import GpuJob
from hypothesis import given, settings
from hypothesis import strategies as st
from simulator import Job
from skewed import STRAGGLERS, skew
from support import SHARED, complete, needs_shared, value, write_trace

import tracemend

MS = 10**6


def report(source, **options):
    with tracemend.open(source, **options) as run:
        return run.report("stragglers", "waiting", "collectives")


def step_ns(folder):
    return value(folder, "SELECT median(dur) FROM steps")


@needs_shared
@pytest.mark.parametrize("skewed", [False, True])
@pytest.mark.parametrize("folder", STRAGGLERS, ids=lambda folder: folder.name)
def test_recorded_stragglers(folder, skewed, tmp_path):
    truth = json.loads((folder / "truth.json").read_text())
    if skewed:
        skew(folder, tmp_path / "skewed", seed=3, ranks_per_host=1, drift_ppm=100)
    with tracemend.open(tmp_path / "skewed" if skewed else folder) as run:
        found = run.report()
    if truth["slow_rank"] is None:
        assert (found["stragglers"], found.verdicts) == ([], [])
        return
    [row] = found["stragglers"]
    assert (row["rank"], row["cause"]) == (2, "preprocess")
    assert row["delay_ns"] == pytest.approx(30 * MS, rel=0.2)
    assert row["detail"] == ("aten::mm" if truth["how"] == "compute" else None)
    assert found.verdicts[0].message.startswith("Rank 2 arrives 3")
    if truth["parallel"] == "dp2-tp2":
        assert "ranks 0, 3 through its own groups" in found.verdicts[0].evidence


@needs_shared
def test_the_late_worker_of_a_byteps_server():
    folder = SHARED / "cases/byteps-server"
    truth = json.loads((folder / "truth.json").read_text())
    [row] = report(folder)["stragglers"]
    assert row["rank"] == truth["workers"].index(truth["slow_worker"])
    assert row["detail"] == f"push-{truth['slow_worker']}"
    assert row["delay_ns"] == pytest.approx(truth["delay_us"] * 1000, rel=0.1)


@pytest.mark.parametrize("late_us", [0, 900])
def test_the_rank_that_horovod_waits_for(late_us, tmp_path):
    events = []
    for turn in range(12):
        start = turn * 5000
        events.append({"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "pid": 1, "ts": start})
        for rank in range(4):
            ts = start + 1 + (rank + turn) % 4 * 10 + late_us * (rank == 3)
            events.append({"ph": "X", "name": str(rank), "pid": 1, "ts": ts, "dur": 0})
        events.append({"ph": "E", "pid": 1, "ts": start + 1000})
    found = report(write_trace(tmp_path / "timeline.json", events))["stragglers"]
    assert [row["rank"] for row in found] == [3] * bool(late_us)
    assert all(row["delay_ns"] == pytest.approx(late_us * 1000, rel=0.05) for row in found)


@settings(max_examples=12)
@given(st.integers(0, 999), st.integers(2, 6), st.sampled_from([0, 1500, 30_000]))
def test_a_late_cpu_behind_overlapped_buckets(tmp_path_factory, seed, ranks, late_us):
    folder, slow = tmp_path_factory.mktemp("job"), seed % ranks
    found = report(GpuJob(ranks, seed=seed, late={(slow, None): late_us}).write(folder / "slow"))
    if not late_us:
        assert (found["stragglers"], found.verdicts) == ([], [])
        return
    [row] = found["stragglers"]
    assert (row["rank"], row["cause"], row["side"]) == (slow, "augment", "CPU")
    assert row["delay_ns"] == pytest.approx(late_us * 1000, rel=0.1)
    gain = step_ns(folder / "slow") - step_ns(GpuJob(ranks, seed=seed).write(folder / "even"))
    assert found.verdicts[0].at_stake_ns == pytest.approx(gain, rel=0.2)


def test_a_straggler_is_told_once(tmp_path):
    with tracemend.open(GpuJob(late={(1, None): 9000}).write(tmp_path / "late")) as run:
        assert [each.code for each in run.report().verdicts] == ["straggler"]
    with tracemend.open(GpuJob(transfer_us=5000).write(tmp_path / "network")) as run:
        assert [each.code for each in run.report().verdicts] == ["exposed-communication"]
    with tracemend.open(GpuJob().write(tmp_path / "healthy")) as run:
        assert run.report().verdicts == []


def test_a_delay_that_the_queue_hides_is_no_straggler(tmp_path):
    job = GpuJob(synchronise=False, late={(1, step): 4000 for step in range(1, 6)})
    assert report(job.write(tmp_path))["stragglers"] == []


def test_a_steady_delay_in_noisy_steps(tmp_path):
    job = GpuJob(noise=0.2, steps=5, late={(1, None): 1200}, seed=1)
    [row] = report(job.write(tmp_path))["stragglers"]
    assert (row["rank"], row["cause"]) == (1, "augment")
    assert row["delay_ns"] == pytest.approx(1.2 * MS, rel=0.1)


def test_a_rank_with_other_steps_does_not_hide_the_straggler(tmp_path):
    odd = GpuJob(late={(1, None): 9000}).write(tmp_path) / "rank3.json"
    odd.write_text(odd.read_text().replace("ProfilerStep#", "ProfilerStep#10"))
    found = report(tmp_path)
    assert [row["rank"] for row in found["stragglers"]] == [1]
    assert [each.ranks for each in found.withheld] == [[3]]


def test_a_slow_gpu(tmp_path):
    [row] = report(GpuJob(slow_gpu={3: 1.5}).write(tmp_path))["stragglers"]
    assert (row["rank"], row["cause"], row["side"]) == (3, "gemm", "GPU")
    assert row["delay_ns"] == pytest.approx(4 * MS, rel=0.1)


def test_two_slow_ranks_and_one_that_stalls_at_times(tmp_path):
    late = {(1, None): 3000, (5, None): 3000, (2, 1): 20_000, (2, 6): 20_000}
    found = report(GpuJob(ranks=8, steps=10, late=late).write(tmp_path))["stragglers"]
    assert sorted((row["rank"], row["late_steps"]) for row in found) == [(1, 10), (2, 2), (5, 10)]
    assert found[0]["delay_ns"] == pytest.approx(2 * 20 * MS / 10, rel=0.1)


def test_a_run_without_steps(tmp_path):
    job = GpuJob(marks=False, late={(0, None): 5000})
    [row] = report(job.write(tmp_path))["stragglers"]
    assert (row["rank"], row["cause"], row["steps"]) == (0, "augment", None)
    assert row["delay_ns"] == pytest.approx(job.steps * 5 * MS, rel=0.2)


def test_the_recorders_pause_is_nobodys_fault(tmp_path):
    job = GpuJob(late={(1, None): 9000}, label="tracemend:publish")
    assert report(job.write(tmp_path))["stragglers"] == []


@pytest.mark.parametrize("straggler_us", [0, 20_000])
def test_through_three_kinds_of_group_on_wrong_clocks(straggler_us, tmp_path):
    job = Job(seed=5, pp=3, steps=5, straggler_us=straggler_us)
    job.write(tmp_path)
    found = report(tmp_path)["stragglers"]
    assert [row["rank"] for row in found] == [job.slow] * bool(straggler_us)
    assert all(row["delay_ns"] == pytest.approx(20 * MS, rel=0.2) for row in found)


def test_a_stage_with_more_work(tmp_path):
    for rank, (operations, work) in enumerate([("send recv", 1000), ("recv send", 3000)]):
        events = []
        for step in range(3):
            start = step * 5000
            events.append(complete(f"ProfilerStep#{step}", start, 5000, cat="user_annotation"))
            spans = [(1000, 100), (1100, 3900)] if rank == 0 else [(0, 1100), (4100, 900)]
            assert sum(dur for _, dur in spans) == 5000 - work
            for name, (ts, dur) in zip(operations.split(), spans, strict=True):
                kernel = complete("ncclDevKernel_SendRecv", start + ts, dur, cat="kernel", pid=0)
                events.append(kernel | {"args": {"Collective name": name}})
        write_trace(tmp_path / f"rank{rank}.json", events, rank, 2)
    [verdict] = report(tmp_path).verdicts
    assert (verdict.code, verdict.at_stake_ns) == ("slow-stage", 2 * MS)
    assert "rank 1" in verdict.message


def test_ranks_that_cannot_tell_are_left_out(tmp_path):
    GpuJob(late={(1, None): 9000}).write(tmp_path)
    filtered = report(tmp_path, drop="kernel")
    assert filtered["stragglers"] == []
    assert "kernel was left out" in filtered.withheld[0].reason
    cut = tmp_path / "rank3.json"
    cut.write_text(cut.read_text()[:-5000])
    found = report(tmp_path)
    assert [row["rank"] for row in found["stragglers"]] == [1]
    assert {(*each.ranks, each.reason) for each in found.withheld} == {(3, "the file is cut off")}
