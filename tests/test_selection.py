"""Selection: the same rows in SQL and in every output, against independent readings."""

import json
from collections import Counter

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
    ns,
    rows,
    value,
    write_trace,
)

import tracemend

US = 1000


def point(ph, name, ts, **more):
    return {"ph": ph, "name": name, "pid": 1, "tid": 1, "ts": ts} | more


def memory(ts, allocated, device=0):
    args = {"Device Type": 1, "Device Id": device, "Bytes": 1, "Total Allocated": allocated}
    return point("i", "[memory]", ts, cat="cpu_instant_event", args=args)


def launch(number, ts, runs_at, dur=5):
    args, gpu, flow = {"correlation": number}, {"pid": 0, "tid": 7}, {"cat": "ac2g", "id": number}
    return [
        complete(f"launch {number}", ts, 2, cat="cuda_runtime", args=args),
        complete(f"kernel {number}", runs_at, dur, cat="kernel", args=args, **gpu),
        point("s", "ac2g", ts, **flow),
        point("f", "ac2g", runs_at, bp="e", **flow, **gpu),
    ]


@pytest.fixture
def job(tmp_path):
    """Steps 1 to 3 last 100, 300 and 200 us. Each one's kernel runs in the next."""
    events = [point("M", "thread_name", 0, args={"name": "trainer"})]
    for step, start, dur in ((1, 1000, 100), (2, 1100, 300), (3, 1400, 200)):
        events += [
            complete(f"ProfilerStep#{step}", start, dur, cat="user_annotation"),
            complete(f"op {step}", start + 10, 20, cat="cpu_op"),
            *launch(step, start + 12, start + dur + 50),
            memory(start + 40, 100 * step),
            memory(start + 50, 100 * step + 1),
            point("C", "queue", start + 60, args={"length": step}),
        ]
    events += [memory(1001, 77, device=1), point("C", "queue", 1002, args={"limit": 9})]
    return write_trace(tmp_path / "job.json", events, rank=0, world_size=1)


def names(source, **selection):
    return sorted(name for (name,) in rows(source, "SELECT name FROM slices", **selection))


def written(source, tmp_path, **selection):
    with tracemend.open(source) as run:
        run.select(**selection).write(tmp_path / "out.json", force=True)
    return load(tmp_path / "out.json")


def test_a_step_takes_its_late_kernel_and_not_the_one_before(job, tmp_path):
    expected = ["ProfilerStep#2", "kernel 2", "launch 2", "op 2"]
    assert names(job, steps=[2]) == expected
    events = items(written(job, tmp_path, steps=[2]))
    assert sorted(e["name"] for e in events if e["ph"] == "X") == expected
    assert sorted(e["ph"] for e in events if e.get("cat") == "ac2g") == ["f", "s"]
    assert {"name": "trainer"} in [e["args"] for e in events if e["ph"] == "M"]
    assert rows(tmp_path / "out.json", "SELECT name, step FROM kernels") == [("kernel 2", 2)]


def test_the_typical_step_has_the_median_length(job):
    assert rows(job, "SELECT step FROM steps", steps="typical") == [(3,)]


def test_levels_start_at_their_true_value(job):
    query = "SELECT device_id, allocated FROM memory ORDER BY ts"
    assert rows(job, query, steps=[3]) == [(1, 77), (0, 201), (0, 300), (0, 301)]
    assert rows(job, query, between=(145 * US, 146 * US)) == [(1, 77), (0, 200)]
    query = "SELECT series, value FROM counters ORDER BY ts"
    assert rows(job, query, steps=[3]) == [("limit", 9), ("length", 2), ("length", 3)]


def test_a_window_keeps_slices_across_its_edges_and_both_ends_of_flows(job):
    expected = ["ProfilerStep#2", "kernel 1", "launch 1"]
    assert names(job, between=(152 * US, 160 * US)) == expected
    assert value(job, "SELECT count(to_id) FROM flows", between=(152 * US, 160 * US)) == 1
    assert names(job, between=(155 * US, 160 * US)) == ["ProfilerStep#2"]
    assert names(job, between=(None, 10 * US)) == ["ProfilerStep#1"]


@pytest.mark.parametrize("selection", [{"drop": "kernel"}, {"min_duration": 3 * US}])
def test_a_flow_goes_with_either_slice(job, selection):
    assert value(job, "SELECT count(*) FROM events WHERE cat = 'ac2g'", **selection) == 0
    assert value(job, "SELECT count(*) FROM memory", **selection) == 7


def test_step_marks_outlast_filters(job):
    selection = {"drop": ["user_annotation"], "min_duration": 10**9}
    assert names(job, **selection) == [f"ProfilerStep#{step}" for step in (1, 2, 3)]


def test_a_reused_flow_id_and_a_flow_to_the_next_slice(tmp_path):
    events = []
    for start in (0, 100):
        events += [complete(f"from {start}", start, 10), point("s", "hop", start + 1, id=1)]
        events += [point("f", "hop", start + 20, id=1, tid=2)]
        events += [complete(f"to {start}", start + 30, 5, tid=2)]
    path = write_trace(tmp_path / "t.json", events)
    assert names(path, between=(131 * US, None)) == ["from 100", "to 100"]
    assert value(path, "SELECT count(*) FROM flows", min_duration=6 * US) == 0


def test_selections_stack_and_are_stamped(job, tmp_path):
    with tracemend.open(job) as run:
        part = run.select(steps=range(2, 9)).select(drop="cpu_op")
        result = part.write(tmp_path / "out.json")
        [[kept]] = part.sql("SELECT count(*) FROM events").to_pydict().values()
        assert run.selections == [] and len(run.sql("FROM steps")) == 3
    assert result.changes["not_selected"] == len(items(load(job))) - kept == 9
    stamps = load(tmp_path / "out.json")["tracemend"]["selections"]
    assert stamps == [
        {"events_left_out": 7, "steps": [2, 3]},
        {"events_left_out": 2, "drop": ["cpu_op"]},
    ]
    again = written(tmp_path / "out.json", tmp_path / "again", min_duration=1)
    assert again["tracemend"]["selections"][:2] == stamps
    assert "selections" not in written(job, tmp_path / "whole")["tracemend"]


def test_a_rank_keeps_its_clock_and_states_itself(tmp_path):
    with tracemend.open(EXAMPLE) as run:
        run.write(tmp_path / "merged.json")
        query = "SELECT name, ts FROM slices WHERE rank = 3 ORDER BY ALL"
        assert run.select(ranks=[3]).sql(query) == run.sql(query)
    document = written(tmp_path / "merged.json", tmp_path, ranks=[3])
    assert document["distributedInfo"]["rank"] == 3
    assert document["tracemend"]["selections"][0]["ranks_left_out"] == [0, 1, 2]
    assert rows(tmp_path / "out.json", "SELECT DISTINCT rank FROM slices") == [(3,)]


def test_the_summary_tables_count_what_is_selected(job):
    counted = "SELECT events, slices, start_ts, end_ts, (SELECT events_used FROM files) FROM ranks"
    assert rows(job, counted, steps=[1]) == [(12, 4, 1000 * US, 1155 * US, 12)]


def test_arrows_join_only_the_selected_collectives(tmp_path):
    step = value(EXAMPLE, "SELECT min(step) FROM collectives")
    events = items(written(EXAMPLE, tmp_path, steps=[step]))
    starts = {(e["pid"], e["tid"], e["ts"]) for e in events if e["ph"] == "X"}
    arrows = [(e["pid"], e["tid"], e["ts"]) for e in events if e.get("cat") == "tracemend"]
    assert arrows and set(arrows) <= starts


def test_ends_follow_their_begins():
    query = "SELECT count(*) FILTER (ph = 'B'), count(*) FILTER (ph = 'E') FROM events"
    source = CASES / "byteps-server"
    finished = "SELECT count(*) FROM slices WHERE status = 'ok' AND dur >= 50000"
    [(begins, ends)] = rows(source, query, min_duration=50 * US)
    assert 0 < ends == value(source, finished) <= begins < 158


SPANS = st.tuples(st.integers(1, 60), st.integers(0, 20), st.sampled_from(["a", "b", "a,c"]))


@settings(max_examples=25)
@given(
    spans=st.lists(st.tuples(SPANS, st.sampled_from(["X", "BE", "be"])), max_size=20),
    window=st.tuples(st.integers(0, 60), st.integers(1, 30)),
    drop=st.sets(st.sampled_from("abc")),
    shortest=st.integers(0, 10),
)
def test_any_selection_matches_a_plain_loop(tmp_path_factory, spans, window, drop, shortest):
    folder = tmp_path_factory.mktemp("selection")
    events = [point("i", "edge", ts, cat="a,b,c") for ts in (0, 100)]
    start, end, expected = window[0], sum(window), {}
    for number, ((ts, dur, cat), form) in enumerate(spans):
        name, more = f"s{number}", {"cat": cat} | ({"id": number} if form == "be" else {})
        if form == "X":
            events.append(complete(name, ts, dur, **more))
        else:
            events += [point(form[0], name, ts, **more), point(form[1], name, ts + dur, **more)]
        inside = ts < end and (ts >= start or ts + dur > start)
        if inside and dur >= shortest and not drop & set(cat.split(",")):
            expected[name] = len(form)
    path = write_trace(folder / "t.json", events)
    selection = {"between": (start * US, end * US), "drop": drop, "min_duration": shortest * US}
    query = "SELECT name, count(*) FROM events WHERE name != 'edge' GROUP BY name"
    assert dict(rows(path, query, **selection)) == expected
    drawn = items(written(path, folder, **selection))
    assert {e["name"] for e in drawn if e["ph"] in "Xb"} == set(expected)


@needs_shared
def test_a_real_step_has_the_kernels_that_it_launched(tmp_path):
    source = min((SHARED / "corpus/kineto/tbplugin-resnet50").glob("*.gz"))
    slices = [e for e in items(load(source)) if e["ph"] == "X"]
    mark = sorted((e for e in slices if "ProfilerStep" in e["name"]), key=lambda e: e["ts"])[2]
    inside = [e for e in slices if 0 <= e["ts"] - mark["ts"] < mark["dur"]]
    launched = {e["args"]["correlation"] for e in inside if e["cat"] == "Runtime"}

    def kernels(events):
        found = (e for e in events if e.get("cat") == "Kernel")
        return Counter((e["args"]["correlation"], ns(e["dur"])) for e in found)

    expected = {key: count for key, count in kernels(slices).items() if key[0] in launched}
    document = written(source, tmp_path, steps=[int(mark["name"].partition("#")[2])])
    assert kernels(items(document)) == expected != {}


@needs_shared
def test_a_trace_without_marks_goes_by_the_times_of_the_steps():
    source = SHARED / "cases/composer-two-nodes"
    query = "SELECT count(*) FROM slices WHERE step IS NULL"
    assert 0 < value(source, query, steps="typical") < value(source, query)


def test_the_command_line_selects(job):
    def selected(*options):
        result = cli("sql", "SELECT name FROM slices ORDER BY name", job, "--json", *options)
        return [row["name"] for row in json.loads(result.stdout)]

    options = "--steps", "1,3", "--drop", "cpu_op,kernel", "--min-duration", "3us"
    assert selected(*options) == ["ProfilerStep#1", "ProfilerStep#3"]
    assert selected("--between", "..10us") == ["ProfilerStep#1"]


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("--steps", "9", "which has steps 1-3"),
        ("--steps", "last", "no list of steps"),
        ("--between", "5", "no time range"),
        ("--between", "2ms..1ms", "range is empty"),
        ("--between", "1s..2s", "starts after the run"),
        ("--drop", "kernal", "The run has ac2g, cpu_instant_event"),
        ("--min-duration", "5", "no duration"),
    ],
)
def test_a_bad_selection_is_explained(job, tmp_path, option, text, message):
    result = cli("convert", job, "-o", tmp_path / "out.json", option, text)
    assert result.returncode == 2 and message in result.stderr
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize(
    "selection", [{"steps": 3}, {"steps": "3"}, {"ranks": 0}, {"between": 5}, {"min_duration": 0.5}]
)
def test_a_wrong_type_is_explained(job, selection):
    with pytest.raises(tracemend.TracemendError, match="Give"):
        tracemend.open(job).select(**selection)
