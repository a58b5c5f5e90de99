"""`shrink`: what fits, what goes first and what never goes, read back with Python's own parser."""

import json
import random
import re
import shlex
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    CASES,
    EXAMPLE,
    SHARED,
    cli,
    complete,
    items,
    load,
    needs_shared,
    rows,
    text_of,
    write_trace,
)

import tracemend

STEPS = {1: 5000, 2: 5400, 3: 9000, 4: 5200, 5: 5100, 6: 5300, 7: 5050}  # us; 4 is the median
ORDER = ["whitespace", "args", "python_frames", "memory_events", "nested_operators", "steps"]


def training(rank):
    """Each step has ten layers: a frame, an operator, one inside it, a late kernel and memory."""
    draw, events, start, level = random.Random(rank), [], 10_000, 10**6
    for step, length in STEPS.items():
        events.append(complete(f"ProfilerStep#{step}", start, length, cat="user_annotation"))
        for layer in range(10):
            ts, link = start + 10 + 400 * layer, 100 * step + layer
            args = {"Ev Idx": link, "Input Strides": [[], []], "Input Dims": [[4, 8], []]}
            gpu, flow = {"pid": 0, "tid": 7}, {"cat": "ac2g", "name": "ac2g", "id": link}
            linked = {"args": {"correlation": link}}
            events += [
                complete("net.py(7): forward", ts, 300 + layer, cat="python_function"),
                complete("aten::linear", ts + 1, 200, cat="cpu_op", args=args),
                complete("aten::addmm", ts + 2, 20 + 10 * layer, cat="cpu_op", args=args),
                complete("cudaLaunchKernel", ts + 3, 2, cat="cuda_runtime", **linked),
                complete(f"gemm {step}.{layer}", ts + 3000, 1, cat="kernel", **gpu, **linked),
                {"ph": "s", "pid": 1, "tid": 1, "ts": ts + 3, **flow},
                {"ph": "f", "bp": "e", "ts": ts + 3000, **gpu, **flow},
            ]
            for tick in range(8):
                level += (change := draw.randint(-999, 999))
                facts = {"Device Type": 1, "Device Id": 0, "Bytes": change}
                facts |= {"Total Allocated": level}
                place = {"pid": 1, "tid": 1, "ts": ts + 10 + tick, "args": facts}
                events.append({"ph": "i", "cat": "cpu_instant_event", "name": "[memory]"} | place)
        start += length
    return events


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    for rank in (0, 1):
        write_trace(folder / f"worker{rank}.json", training(rank), rank, 2, host_name="node")
    return folder


def steps_in(events):
    return sorted(int(e["name"][13:]) for e in events if e["name"].startswith("ProfilerStep#"))


def peaks(events, steps):
    marks = {int(e["name"][13:]): e for e in events if e["name"].startswith("ProfilerStep#")}
    levels = [(e["ts"], e["args"]["Total Allocated"]) for e in events if e["name"] == "[memory]"]
    return [
        max(level for ts, level in levels if 0 <= ts - marks[step]["ts"] < marks[step]["dur"])
        for step in steps
    ]


def assert_sound(events, rank):
    """What must stay of the steps that are there, does."""
    steps = steps_in(events)
    kernels = [e["name"] for e in events if e.get("cat") == "kernel"]
    assert sorted(kernels) == [f"gemm {step}.{layer}" for step in steps for layer in range(10)]
    assert sum(e["name"] == "cudaLaunchKernel" for e in events) == len(kernels)
    flows = defaultdict(str)
    for event in events:
        flows[event.get("id")] += event["ph"]
    assert [each for key, each in flows.items() if key] == ["sf"] * len(kernels)
    assert peaks(events, steps) == peaks(training(rank), steps)


@pytest.mark.parametrize(
    ("limit", "last"),
    [
        (200_000, "whitespace"),
        (146_000, "args"),
        (140_000, "python_frames"),
        (80_000, "memory_events"),
        (47_000, "nested_operators"),
        (30_000, "steps"),
    ],
)
def test_it_gives_up_in_order_and_no_more_than_it_must(job, tmp_path, limit, last):
    shrunk = tracemend.open(job / "worker0.json").shrink(tmp_path / "out.json", max_size=limit)
    went = [loss.what for loss in shrunk.given_up]
    assert (tmp_path / "out.json").stat().st_size == shrunk.files[0].size <= limit
    assert went == ORDER[: ORDER.index(last) + 1]
    events = items(load(tmp_path / "out.json"))
    assert_sound(events, 0)
    assert (steps_in(events) == list(STEPS)) == (last != "steps")
    assert all("Input Dims" in e["args"] for e in events if e.get("cat") == "cpu_op")
    assert any("Ev Idx" in e.get("args", {}) for e in events) == (last == "whitespace")


@settings(max_examples=15)
@given(limit=st.integers(12_000, 330_000), per_rank=st.booleans())
def test_any_limit_holds_and_the_report_adds_up(job, tmp_path_factory, limit, per_rank):
    output = tmp_path_factory.mktemp("shrunk") / ("ranks" if per_rank else "out.json.gz")
    shrunk = tracemend.open(job).shrink(output, max_size=limit + 8000 * (not per_rank))
    written = Counter()
    for file in shrunk.files:
        assert len(text_of(file.output)) <= shrunk.max_size
        events = items(load(file.output))
        written.update(e["cat"] for e in events if e["ph"] != "M")
        assert steps_in(events) == sorted(shrunk.steps_kept * len(file.ranks))
        if per_rank:
            assert_sound(events, *file.ranks)
    assert written == Counter({share.category: share.events_kept for share in shrunk.space})
    lost = sum(loss.events for loss in shrunk.given_up)
    assert lost == len(training(0) + training(1)) - written.total()
    stamps = tracemend.open(output).selections
    assert [stamp.events_left_out for stamp in stamps] in ([lost], [] if not lost else None)


def test_a_typical_and_the_slowest_step_stay_on_every_rank(job, tmp_path):
    shrunk = tracemend.open(job).shrink(tmp_path / "ranks", max_size=17_000)
    assert (shrunk.typical_step, shrunk.slowest_step, shrunk.steps_kept) == (4, 3, [3, 4])
    for rank in (0, 1):
        path = tmp_path / f"ranks/rank{rank}.pt.trace.json"
        assert steps_in(items(load(path))) == [3, 4]
        assert re.search(rb'"rank":\s+(\d+)', path.read_bytes())[1] == b"%d" % rank  # as HTA does


def test_outer_operators_go_before_the_slowest_step(job, tmp_path):
    shrunk = tracemend.open(job / "worker0.json").shrink(tmp_path / "out.json", max_size=13_500)
    assert shrunk.steps_kept == [3, 4] and "other_slices" in [x.what for x in shrunk.given_up]
    assert_sound(items(load(tmp_path / "out.json")), 0)


def test_a_selection_comes_first(job, tmp_path):
    run = tracemend.open(job).select(ranks=[1], steps=[5, 6, 7])
    shrunk = run.shrink(tmp_path / "out.json", max_size=30_000)
    events = items(load(tmp_path / "out.json"))
    assert steps_in(events) == shrunk.steps == [5, 6, 7]
    assert_sound(events, 1)
    before = [e for e in training(1) if e["name"] == "[memory]"][4 * 80 - 1]
    assert next(e for e in events if e["name"] == "[memory]")["args"] == before["args"]


def test_where_one_step_cannot_fit_it_names_the_split_command(job, tmp_path):
    result = cli("shrink", job, "-o", tmp_path / "new/out.json", "--max-size", "4kB")
    assert result.returncode == 2 and "step 4 alone takes" in result.stderr
    expected = ["tracemend", "split", str(job), "-o", f"{tmp_path}/new/out", "--max-size", "4kB"]
    assert shlex.split(result.stderr.splitlines()[-1]) == expected
    assert not list(tmp_path.iterdir())


def test_a_trace_without_steps_loses_its_shortest_slices(tmp_path):
    events = [complete("work", 1000 * dur, dur) for dur in range(1, 400)]
    run = tracemend.open(write_trace(tmp_path / "t.json", events))
    [loss] = run.shrink(tmp_path / "out.json", max_size=15_000).given_up[-1:]
    kept = [e["dur"] for e in items(load(tmp_path / "out.json")) if e["ph"] == "X"]
    assert kept == list(range(loss.under_ns // 1000, 400)) and loss.events == 399 - len(kept)


def test_memory_events_without_a_total_all_stay(tmp_path):
    event = {"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "args": {"Bytes": 8}}
    path = write_trace(tmp_path / "t.json", [event | {"ts": ts} for ts in range(1, 400)])
    with pytest.raises(tracemend.TracemendError, match="has no steps"):
        tracemend.open(path).shrink(tmp_path / "out.json", max_size=15_000)


@pytest.mark.parametrize(
    "source",
    [EXAMPLE, CASES / "byteps-server", *sorted((CASES / "meaning").glob("*.json"))],
    ids=lambda path: path.name,
)
def test_with_room_enough_it_equals_a_merge(source, tmp_path):
    run = tracemend.open(source)
    run.write(tmp_path / "merged.json")
    shrunk = run.shrink(tmp_path / "shrunk.json")
    assert load(tmp_path / "shrunk.json") == load(tmp_path / "merged.json")
    lines = (tmp_path / "shrunk.json").read_bytes().splitlines()
    own = [line for line in lines if line.startswith(b'{"ph":"X"')]
    assert sum(share.size for share in shrunk.space) >= sum(len(line) + 1 for line in own)


def test_the_command_says_what_took_the_space_and_what_went(job, tmp_path):
    arguments = "shrink", job, "-o", tmp_path / "ranks.v2/", "--max-size", "30kB"
    assert "or in / for a file per rank" in cli(*arguments).stderr
    (tmp_path / "ranks.v2").mkdir()
    printed = cli(*arguments).stdout
    assert re.search(r"cpu_instant_event +1,120 ", printed) and "Slowest: 3." in printed
    assert re.search(r"Python frames under 400 us +[0-9]+", printed)
    assert "--force" in cli(*arguments).stderr
    report = json.loads(cli(*arguments, "--force", "--json").stdout)
    assert [file["ranks"] for file in report["files"]] == [[0], [1]]
    assert "is no size" in cli(*arguments[:-1], "big").stderr


def test_an_input_is_never_replaced(job, tmp_path):
    tracemend.open(job).shrink(tmp_path)
    (tmp_path / "rank0.pt.trace.json").unlink()
    (tmp_path / "rank0.pt.trace.json").symlink_to(job / "worker0.json")
    with pytest.raises(tracemend.TracemendError, match="is an input"):
        tracemend.open(job).shrink(tmp_path, force=True)


@needs_shared
def test_a_recording_keeps_its_step_times_and_peak_memory(tmp_path):
    source = SHARED / "cases/kineto-memory/trace.pt.trace.json.gz"
    tracemend.open(source).shrink(tmp_path / "out.json", max_size=len(text_of(source)) // 10)

    def facts(events):
        marks = {e["name"]: e["dur"] for e in events if e["name"].startswith("ProfilerStep#")}
        return marks, max(e["args"]["Total Allocated"] for e in events if e["name"] == "[memory]")

    assert facts(items(load(tmp_path / "out.json"))) == facts(items(load(source)))


@needs_shared
def test_eight_ranks_keep_their_kernels_and_collectives(tmp_path):
    source = SHARED / "corpus/kineto/megatron-tp8"
    tracemend.open(source).shrink(tmp_path / "out.json", max_size=10_000_000)
    for query in (
        "SELECT rank, name, ts, dur, step, launch_ts FROM kernels ORDER BY ALL",
        "SELECT rank, id, operation, bytes, wait FROM collectives ORDER BY ALL",
    ):
        assert rows(tmp_path / "out.json", query) == rows(source, query) != []


@pytest.mark.parametrize("marks", [[], [complete("ProfilerStep#1", 0, 9000)]])
def test_where_nothing_fits_it_prints_a_split_that_works(marks, tmp_path):
    kernels = [complete("gemm", 10 * k, 5, cat="kernel", tid=7) for k in range(800)]
    source = write_trace(tmp_path / "a b.json", marks + kernels)
    result = cli("shrink", source, "-o", tmp_path / "out.json", "--max-size", "20kB")
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [source])
    assert cli(*shlex.split(result.stderr.splitlines()[-1])[1:]).returncode == 0
    assert rows(tmp_path / "out", "SELECT count(*) FROM kernels") == [(800,)]
