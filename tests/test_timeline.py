"""Nesting and merging, against brute force on random traces."""

import itertools
import json
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CASES, EXAMPLE, complete, items, load, ns, rows, value, write_trace

import tracemend

SLICES = """SELECT rank, pid, tid, name, cat, ts, dur, self_dur, depth, step, status, args
    FROM slices ORDER BY ALL"""

spans = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 25)), min_size=1, max_size=14)
anything = st.sampled_from([None, -1, 0, 7, 2**70, 1.0005, "3", "x", "\ud800", [], {"local": 1}])
wild_events = st.fixed_dictionaries(
    {"ph": st.sampled_from("XXXBEbeiCMsf"), "ts": st.integers(1, 30) | anything},
    optional={
        "name": st.sampled_from(["a", "b", "ProfilerStep#1", "thread_name"]) | anything,
        "cat": st.sampled_from(["kernel", "cpu_op", "cuda_runtime"]),
        "dur": st.integers(0, 20) | anything,
        "args": st.sampled_from([{}, {"correlation": 1}, {"finished": False}, {"name": 2}])
        | anything,
        **dict.fromkeys(["pid", "tid", "id", "id2", "bind_id", "bp", "other"], anything),
    },
)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("timeline"), itertools.count()
    return lambda: folder / f"{next(numbers)}.json"


def assert_nested(drawn):
    """No two slices of a thread partly overlap, so that no viewer drops one."""
    threads = defaultdict(list)
    for event in drawn:
        if event["ph"] == "X":
            threads[event["pid"], event["tid"]].append(
                (ns(event["ts"]), ns(event["ts"] + event["dur"]))
            )
    for slices in threads.values():
        ends = []
        for start, end in sorted(slices, key=lambda span: (span[0], -span[1])):
            ends = [open_end for open_end in ends if open_end > start]
            assert end <= min(ends, default=end)
            ends.append(end)


@given(spans)
def test_nesting_equals_brute_force(fresh, spans):
    spans = [(10 * start, 10 * (start + length)) for start, length in spans]
    path = write_trace(fresh(), [complete("s", start, end - start) for start, end in spans])
    found = rows(path, "SELECT id, parent_id, depth, self_dur // 1000 FROM slices ORDER BY id")
    crossing = any(a < c < b < d for (a, b), (c, d) in itertools.permutations(spans, 2))
    for row, parent, depth, self_dur in found:
        start, end = spans[row]
        around = [
            other
            for other, (first, last) in enumerate(spans)
            if first <= start < last and end <= last and (first, -last, other) < (start, -end, row)
        ]
        assert parent in around if parent is not None else crossing or not around
        assert crossing or depth == len(around)
        covered = {t for child, its, *_ in found if its == row for t in range(*spans[child])}
        assert self_dur == end - start - len(covered)


@settings(max_examples=max(40, settings.default.max_examples // 5))
@given(st.lists(wild_events, min_size=1, max_size=12))
def test_any_events_merge_to_a_drawable_file_that_reopens_the_same(fresh, events):
    run, output = tracemend.open(write_trace(fresh(), events)), fresh()
    run.write(output)
    assert_nested(items(load(output)))
    if items(load(output)):
        assert tracemend.open(output).sql(SLICES) == run.sql(SLICES)


def test_thousands_of_crossing_slices_stay_drawable(tmp_path):
    events = [complete("s", 5 * i, 5000) for i in range(20_000)]
    tracemend.open(write_trace(tmp_path / "t.json", events)).write(tmp_path / "m.json")
    drawn = items(load(tmp_path / "m.json"))
    assert_nested(drawn)
    assert 1000 <= len({event["tid"] for event in drawn}) <= 3000


@pytest.mark.parametrize("suffix", [".json", ".json.gz", ".json.zst"])
def test_the_example_reopens_the_same(suffix, tmp_path):
    run = tracemend.open(EXAMPLE)
    run.write(tmp_path / f"m{suffix}")
    again = tracemend.open(tmp_path / f"m{suffix}")
    assert again.sql(SLICES) == run.sql(SLICES)
    assert again.ranks == run.ranks
    assert [found.code for found in again.findings] == ["earlier-loss"]  # rank 2 is cut off
    magic = {".json": b'{"', ".json.gz": b"\x1f\x8b", ".json.zst": b"\x28\xb5"}[suffix]
    assert (tmp_path / f"m{suffix}").read_bytes().startswith(magic)


def test_merged_times_are_the_recorded_ones(tmp_path):
    tracemend.open(EXAMPLE, ranks=[1, 3]).write(tmp_path / "m.json")

    def slices(trace):
        base = trace["baseTimeNanoseconds"]
        return Counter(
            (e["name"], base + ns(e["ts"]), e["dur"]) for e in items(trace) if e["ph"] == "X"
        )

    merged = load(tmp_path / "m.json")
    one, three = (slices(load(EXAMPLE / f"rank{rank}.pt.trace.json.gz")) for rank in (1, 3))
    assert slices(merged) == one + three
    assert max(event.get("ts", 0) for event in items(merged)) < 10**7
    names = sorted(
        (e["pid"], e["args"]["name"]) for e in items(merged) if e["name"] == "process_name"
    )
    assert [name.split()[1] for _, name in names] == ["1", "1", "3", "3"]


def test_byteps_pairs_have_their_true_durations(tmp_path):
    folder = CASES / "byteps-server"
    text = (folder / "server_profile.json").read_text()
    waiting, expected = defaultdict(list), Counter()
    for event in json.loads(text[: text.rindex("}") + 1] + "]}")["traceEvents"]:
        if event["ph"] == "B":
            waiting[event["name"]].append(event["ts"])
        else:
            expected[event["name"], event["ts"] - waiting[event["name"]].pop(0)] += 1
    tracemend.open(folder).write(tmp_path / "m.json")
    drawn = items(load(tmp_path / "m.json"))
    assert (
        Counter((e["name"], e["dur"]) for e in drawn if e["ph"] == "X" and "args" not in e)
        == expected
    )
    assert expected.total() == 158
    assert_nested(drawn)


def test_unknown_keys_and_both_ends_args_survive(tmp_path):
    track = {"pid": 1, "tid": 1, "name": "\U0001f680"}
    events = [
        track | {"ph": "B", "ts": 1, "tts": 5, "args": {"batch": 0, "text": "\U0001f680"}},
        track | {"ph": "E", "ts": 9, "args": {"batch": 1}},
    ]
    tracemend.open(write_trace(tmp_path / "t.json", events)).write(tmp_path / "m.json")
    [drawn] = [event for event in items(load(tmp_path / "m.json")) if event["ph"] == "X"]
    assert drawn["tts"] == 5
    assert drawn["args"] == {"batch": 0, "text": "\U0001f680", "end_args": {"batch": 1}}
    assert b"\\ud" not in (tmp_path / "m.json").read_bytes()


def test_a_kernel_is_in_the_step_of_its_launch(tmp_path):
    link = {"args": {"correlation": 5}}
    events = [
        complete("ProfilerStep#1", 0, 100),
        complete("ProfilerStep#2", 100, 100),
        complete("cudaLaunchKernel", 90, 5, cat="cuda_runtime", **link),
        complete("late", 150, 5, cat="kernel", pid=0, **link),
    ]
    assert value(write_trace(tmp_path / "t.json", events), "SELECT step FROM kernels") == 1


def test_flows_counters_and_async_pairs(tmp_path):
    track = {"pid": 1, "tid": 1, "cat": "c"}
    events = [
        complete("first", 0, 10, bind_id="0xa", flow_out=True),
        complete("second", 20, 10, bind_id="0xa", flow_in=True),
        track | {"ph": "s", "name": "f", "id": 1, "ts": 5},
        track | {"ph": "f", "name": "f", "id": 1, "ts": 15},
        track | {"ph": "C", "name": "load", "ts": 1, "args": {"cpu": 0.5, "gpu": "7"}},
        track | {"ph": "b", "name": "io", "id": "x", "ts": 2},
        track | {"ph": "e", "name": "io", "id": "x", "ts": 27, "tid": 2},
    ]
    path = write_trace(tmp_path / "t.json", events)
    assert rows(path, "SELECT from_id, to_id FROM flows") == [(0, 1), (0, 1)]
    assert rows(path, "SELECT series, value FROM counters") == [("cpu", 0.5), ("gpu", 7)]
    assert rows(path, "SELECT name, dur FROM slices WHERE is_async") == [("io", 25_000)]
