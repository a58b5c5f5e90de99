"""What changed between two runs, and the gate."""

import json
import random

import numpy as np
import pytest
from support import CASES, SHARED, cli, complete, needs_shared, text_of, value, write_trace

import tracemend
from tracemend.analysis.diff import spread
from tracemend.model.errors import TracemendError

LOGS = CASES / "comm-debug"


def job(path, products, kernel="gemm", pause=0, stack=False):
    """A step for each duration of its matrix product, in microseconds."""
    events = []
    for step, product in enumerate(products):
        ts, link = step * 100_000, {"correlation": step}
        events += [
            complete(f"ProfilerStep#{step}", ts, product + pause + 500, cat="user_annotation"),
            complete("module: Net", ts + 10, product + 20, cat="user_annotation"),
            complete("aten::mm", ts + 20, product, cat="cpu_op"),
            complete("cudaLaunchKernel", ts + 30, 5, cat="cuda_runtime", args=link),
            complete(kernel, ts + 90_000, product // 2, cat="kernel", pid=0, tid=7, args=link),
            complete("load", ts + product + 100, 200, cat="user_annotation"),
        ]
        events += [complete("sleep", ts + product + 110, 150, cat="python_function")] * stack
        events += [complete("tracemend:export", ts + product + 400, pause, cat="user_annotation")]
    return write_trace(path, events)


def statuses(rows, on=None):
    return {row["name"]: row["status"] for row in rows if row.get("on") == on}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return job(tmp_path_factory.mktemp("base") / "t.json", [9000, 1010, 990, 1000, 980])


def test_a_change_is_found_at_each_level_despite_a_warm_up_step(base, tmp_path):
    slower = job(
        tmp_path / "t.json", [9000, 1310, 1290, 1300, 1280], "gemm2", pause=700, stack=True
    )
    diff = tracemend.diff(base, slower)
    step, gpu = diff["totals"]
    assert (step["before_ns"], step["change_ns"], gpu["change_ns"]) == (1_500_000, 300_000, 150_000)
    assert [(r["name"], r["on"], r["change_ns"]) for r in diff["operators"] if r["change_ns"]] == [
        *(("aten::mm", "CPU", 300_000), ("aten::mm", "GPU", 150_000)),
    ]
    assert statuses(diff["kernels"]) == {"gemm2": "added", "gemm": "removed"}
    assert statuses(diff["modules"], "CPU") == statuses(diff["modules"], "GPU") == {"Net": "slower"}
    assert (diff.exceeds(19), diff.exceeds(21)) == (True, False)
    assert not tracemend.diff(slower, base).exceeds(0)


def test_noise_is_not_called_change(base, tmp_path):
    diff = tracemend.diff(base, job(tmp_path / "t.json", [700, 1900, 800, 1700, 1200]))
    assert diff["totals"][0]["change_pct"] > 10
    assert statuses(diff["totals"]) == {"step": "within noise", "GPU work": "within noise"}
    assert not diff.exceeds(50)
    with pytest.raises(tracemend.TracemendError, match="within the noise"):
        diff.exceeds(5)


def test_steps_that_are_all_slower_fail_however_widely_they_spread(tmp_path):
    steady = job(tmp_path / "a.json", [1000, 1010, 990, 1005])
    assert tracemend.diff(steady, job(tmp_path / "b.json", [1100, 9000, 1200, 1500])).exceeds(5)


@pytest.mark.parametrize("steps", [3, 5, 20])
def test_chance_passes_the_interval_about_as_rarely_as_it_says(steps):
    chance, count = random.Random(steps), 2000
    series, step = np.divmod(np.arange(count * steps), steps)
    before, after = (
        spread.typical(series, step, np.array([chance.gauss(100, 5) for _ in step]), count, steps)
        for _ in range(2)
    )
    assert 0.015 < np.mean(abs(after.value - before.value) > spread.noise(before, after, 95)) < 0.07


def test_the_gate_never_passes_on_what_is_withheld(base, tmp_path):
    cut = tmp_path / "cut.json"
    cut.write_text(base.read_text()[:-700])
    diff = tracemend.diff(base, cut)
    assert diff["totals"] == diff["operators"] == []
    with pytest.raises(TracemendError, match="in the run after, the file is cut off"):
        diff.exceeds(5)
    filtered = tracemend.diff(base, base, drop="cpu_op")
    assert (filtered["operators"], filtered.exceeds(5)) == ([], False)
    assert {each.section for each in filtered.withheld} == {"operators", "modules"}


def test_steps_that_a_time_range_cuts_are_left_out(base):
    diff = tracemend.diff(base, base, between=(5_000_000, None))
    assert (diff["totals"][0]["before_ns"], "1 partial" in diff.notes[0]) == (1_495_000, True)


def test_runs_without_steps_and_of_different_kinds(base, tmp_path):
    short, long = (write_trace(tmp_path / f"{n}.json", [complete("work", 5, n)]) for n in (10, 12))
    diff = tracemend.diff(short, long)
    assert (diff["totals"][0]["change_pct"], diff["totals"][0]["noise_ns"]) == (20, None)
    assert statuses(diff["operators"], "CPU") == {"work": "slower"}
    for other, complaint in ((short, "marks no steps"), (LOGS, "two of one kind")):
        with pytest.raises(TracemendError, match=complaint):
            tracemend.diff(base, other)


def test_two_logs(tmp_path):
    text = text_of(LOGS / "noise1.txt.gz").decode().replace("Net", "FSDPNet")
    text = text.replace("all_reduce: 3", "all_reduce: 5").replace(
        "*bias: (Replicate(),)", "*bias: (P,)", 1
    )
    (tmp_path / "log.txt").write_text(text)
    diff = tracemend.diff(LOGS / "noise3.json.gz", tmp_path)
    assert [(row["before"], row["after"]) for row in diff["totals"]] == [(9, 11)]
    changed = {
        name: [r for r in table.rows if r["status"] != "same"]
        for name, table in diff.tables.items()
    }
    assert [(r["module"], r["pass"], r["change"]) for r in changed["modules"]] == [
        ("model", "forward", 2)
    ]
    assert statuses(changed["sharding"]) == {"model.layers.0.down.bias": "changed"}
    assert (changed["operators"], diff.exceeds(20), diff.exceeds(25)) == ([], True, False)
    (tmp_path / "log.txt").write_text(text[:5000])
    with pytest.raises(TracemendError, match="damaged"):
        tracemend.diff(LOGS, tmp_path).exceeds(5)


def test_exit_statuses(base, tmp_path):
    slower = job(tmp_path / "t.json", [2000] * 5)
    failed = cli("diff", base, slower, "--fail-above", "5%", "--json")
    assert (failed.returncode, json.loads(failed.stdout)["totals"][0]["status"]) == (1, "slower")
    assert cli("diff", base, base, "--fail-above", "0").returncode == 0
    assert cli("diff", base, slower, "--fail-above", "5%", "--min-duration", "1ms").returncode == 2


@needs_shared
def test_a_recorded_delay():
    diff = tracemend.diff(*(SHARED / "cases" / "straggler" / name for name in ("ddp-even", "ddp")))
    changed = {r["name"]: r["change_ns"] for r in diff["operators"] if r["status"] == "slower"}
    assert list(changed) == ["backward", "preprocess"]  # three ranks wait, and one of four sleeps
    assert changed["preprocess"] == pytest.approx(30e6 / 4, rel=0.05)
    assert diff.exceeds(5)


@needs_shared
def test_the_result_that_hta_states():
    folder = SHARED / "corpus" / "kineto" / "hta-diff-small"
    diff = tracemend.diff(folder / "base.json.gz", folder / "test.json.gz", steps=[1010])
    assert diff["totals"][0]["before_ns"] == 122_149_000
    host = [row for row in diff["operators"] if row["on"] == "CPU"]
    assert sum(row["before_calls"] for row in host) == 6
    assert sum(row["before_calls"] == row["after_calls"] for row in host) == 5
    assert {
        row["name"]: row["status"] for row in host if row["status"] in ("added", "removed")
    } == {
        **dict.fromkeys(("AddmmBackward0", "All2All_Pooled_Req", "CatBackward0"), "added"),
        "nccl:all_reduce": "removed",
    }
    launched = "SELECT count(*) FROM kernels WHERE step = 1010 AND launch_id IS NOT NULL"
    assert value(folder / "base.json.gz", launched) == 1  # HTA drops work without a launch
    assert sum(row["after_calls"] < row["before_calls"] for row in diff["kernels"]) == 1
