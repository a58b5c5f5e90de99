"""A clock that is set while the job runs: the uncertainty covers it, and no rank is blamed."""

import json

import pytest
from simulator import DIALECTS
from skewed import MEGATRON, is_call, skew, slim
from stepped_job import SteppedJob
from support import BASE, complete, needs_shared, rows, write_trace

import tracemend

WRONG_MATCHES = """SELECT id FROM collectives WHERE id IS NOT NULL
    GROUP BY id HAVING count(DISTINCT args->>'truth') > 1"""
SECOND = 10**9


def get_step_messages(run):
    return [finding.message for finding in run.findings if finding.code == "clock-step"]


def assert_covered(job, run):
    for clock in run.ranks:
        assert job.get_error_us(clock) <= clock.uncertainty_ns / 1000 + 0.002, clock
        assert clock.uncertainty_ns / 1000 < 1.1 * abs(job.step_us) + 8000
    assert len(get_step_messages(run)) == 1
    assert run.sql(WRONG_MATCHES).num_rows == 0


@pytest.mark.parametrize("position", [0.3, 0.7])
@pytest.mark.parametrize("step_us", [400, -1500, 20e3, -128e3, 90e6])
def test_the_uncertainty_covers_a_step(step_us, position, tmp_path):
    job = SteppedJob(pp=1, drift_ppm=30, step_us=step_us, position=position)
    with tracemend.open(job.write(tmp_path)) as run:
        assert_covered(job, run)
        [step] = run.ranks[1].clock_steps
        assert step.size_ns == pytest.approx(1000 * step_us, abs=50_000)
        assert get_step_messages(run)[0].startswith("the clock of rank 1 steps")
        assert max(clock.uncertainty_ns for clock in run.ranks[2:]) < 400_000 + abs(step_us)


@pytest.mark.parametrize("stepped_host", [0, 1])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_step_of_either_host_in_every_dialect(dialect, stepped_host, tmp_path):
    job = SteppedJob(
        pp=1, steps=8, dialect=dialect, ranks_per_host=2, step_us=128e3, stepped_host=stepped_host
    )
    with tracemend.open(job.write(tmp_path)) as run:
        assert_covered(job, run)


@pytest.mark.parametrize("step_us", [2000, -1e6])
def test_a_step_between_windows_withholds_no_figure(step_us, tmp_path):
    job = SteppedJob(pp=1, steps=6, step_us=step_us)
    with tracemend.open(job.write_windows(tmp_path, [[0, 1], [4, 5]])) as run:
        assert_covered(job, run)
        assert len(run.report("gpu")["gpu"]) == job.world


@pytest.mark.parametrize(("step_us", "step_count"), [(1500, 12), (300e3, 2), (300e3, 8)])
def test_no_rank_is_blamed_for_a_step(step_us, step_count, tmp_path):
    reports = []
    for size_us in (0, step_us):
        job = SteppedJob(pp=1, steps=step_count, straggler_us=0, step_us=size_us, position=0.6)
        with tracemend.open(job.write(tmp_path / str(size_us))) as run:
            reports.append(run.report())
    intact, stepped = reports
    codes = [{verdict.code for verdict in report.verdicts} for report in reports]
    assert codes[1] - {"incomplete-run"} <= codes[0]
    assert stepped["stragglers"] == []
    expected_ns = {row["rank"]: row["total_ns"] for row in intact["gpu"]}
    for row in stepped["gpu"]:
        assert row["total_ns"] == pytest.approx(expected_ns[row["rank"]], rel=0.01)


def test_waits_after_a_step_are_true(tmp_path):
    query = """SELECT (args->>'truth')::INT, rank, wait FROM collectives
        WHERE wait IS NOT NULL AND operation = 'all_reduce'"""
    intact, stepped = (
        {
            (truth, rank): wait
            for truth, rank, wait in rows(
                SteppedJob(pp=1, step_us=step_us).write(tmp_path / str(step_us)), query
            )
        }
        for step_us in (0, 50e3)
    )
    assert len(stepped) > 0.95 * len(intact)
    assert stepped == pytest.approx({key: intact[key] for key in stepped}, abs=20_000)


def test_written_files_keep_the_step(tmp_path):
    with tracemend.open(SteppedJob(pp=1, step_us=20e3).write(tmp_path / "input")) as run:
        expected = run.ranks, get_step_messages(run)
        outputs = [tmp_path / name for name in ("merged.json", "run.parquet")]
        for output in outputs:
            run.write(output)
    for output in outputs:
        with tracemend.open(output) as run:
            assert (run.ranks, get_step_messages(run)) == expected


@pytest.mark.parametrize("handshake_seconds", [(0, 10), (0, 3, 7, 10)])
@pytest.mark.parametrize("step_ns", [2_000_000, -128_000_000])
def test_handshakes_alone_cover_a_step(step_ns, handshake_seconds, tmp_path):
    def read_clock(rank, time):
        return time + rank * (SECOND + step_ns * (time > 4 * SECOND))

    for rank in range(2):
        handshakes = [
            {
                "time_ns": BASE + read_clock(rank, time),
                "offset_ns": time - read_clock(rank, time),
                "error_ns": 30_000 * rank,
                "server": "node0",
            }
            for time in (seconds * SECOND for seconds in handshake_seconds)
        ]
        recording = {"version": 1, "rank": rank, "run": "r", "window": 0, "events_lost": 0}
        events = [complete("mark", read_clock(rank, k * SECOND) / 1000, 1) for k in range(11)]
        write_trace(
            tmp_path / f"rank{rank}.json",
            events,
            rank,
            2,
            schemaVersion=1,
            baseTimeNanoseconds=BASE,
            host_name=f"node{rank}",
            tracemend={"recording": recording | {"handshakes": handshakes}},
        )
    with tracemend.open(tmp_path) as run:
        clock, is_reported = run.ranks[1], bool(get_step_messages(run))
    for time in range(0, 11 * SECOND, SECOND):
        assert abs(clock.aligned(BASE + read_clock(1, time)) - BASE - time) <= clock.uncertainty_ns
    # Between only two handshakes, 2 ms in 10 s may as well be drift.
    assert is_reported == (len(handshake_seconds) > 2 or abs(step_ns) > 10**7)


@needs_shared
def test_a_step_in_a_real_gpu_recording(tmp_path):
    directory = tmp_path / "skewed"
    skew(slim(MEGATRON, tmp_path / "slim"), directory, ranks_per_host=4)
    with tracemend.open(directory) as run:
        assert get_step_messages(run) == []
    traces = {path: json.loads(path.read_text()) for path in sorted(directory.iterdir())[4:]}
    starts = sorted(e["ts"] for e in next(iter(traces.values()))["traceEvents"] if is_call(e))
    for path, trace in traces.items():
        for event in trace["traceEvents"]:
            if event.get("ts", 0) >= starts[len(starts) // 3]:
                event["ts"] = round(event["ts"] - 20_000, 3)
        path.write_text(json.dumps(trace))
    with tracemend.open(directory) as run:
        assert run.ranks[4].clock_steps[0].size_ns == pytest.approx(-20e6, abs=1e5)
        assert 20e6 < run.ranks[4].uncertainty_ns < 25e6
