"""The `.pftrace` writer, against the merged JSON and against traces whose truth is known."""

import json
import random
from collections import Counter
from decimal import Decimal
from functools import partial
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pftrace_reader import read
from support import BASE, CASES, EXAMPLE, SHARED, complete, load, needs_shared, ns, write_trace
from test_properties import mutated, texts, values

import tracemend
from tracemend.export.pftrace import write_pftrace
from tracemend.export.pftrace.annotations import Annotator, Column
from tracemend.model.work import Work


def converted(run):
    """The file's bytes, and the writer's counts."""
    out = BytesIO()
    with Work() as work, pytest.MonkeyPatch.context() as patch:
        patch.setattr("tracemend.export.pftrace.writer._GROUP_EVENTS", 1000)
        counts = write_pftrace(run._run, out, work)
    return out.getvalue(), counts


@pytest.fixture(scope="module")
def convert(tmp_path_factory):
    """Writes events to a new file, and reads it in chunks of a few events."""

    def convert(events, **top):
        path = tmp_path_factory.mktemp("trace") / "trace.json"
        path.write_text(events) if isinstance(events, str) else write_trace(path, events, **top)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("tracemend.api.run.Work", partial(Work, chunk_size=256))
            with tracemend.open(path) as run:
                data, counts = converted(run)
        return read(data), counts

    return convert


def plain(value):
    """What a JSON value should read as."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items() if key != "tracemend"}
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return str(value)
    return float(value) if isinstance(value, Decimal) else value


def flow(ph, id_, ts, tid=1, **more):
    return {"ph": ph, "name": "flow", "id": id_, "pid": 1, "tid": tid, "ts": ts} | more


def arrow_names(shown):
    return sorted((source.name, target.name) for source, target in shown.arrows)


def assert_same_as_json(run, folder):
    written = run.write(folder / "merged.json")
    data, counts = converted(run)
    shown, events = read(data), load(folder / "merged.json")["traceEvents"]
    expected = Counter(
        (
            e["tid"],
            ns(e["ts"]),
            ns(e["dur"]) if e["ph"] == "X" else 0,
            e.get("name", "[No name]"),
            e.get("cat"),
            json.dumps(plain(e.get("args", {}))),
        )
        for e in events
        if e["ph"] == "X" or (e["ph"] in "iIR" and e.get("s", "t") == "t")
    )
    assert expected == Counter(
        (s.track, s.ts, s.dur, s.name, s.cat, json.dumps(plain(s.args)))
        for s in shown.slices
        if shown.tracks[s.track].HasField("thread")
    )
    names = {e["tid"]: e["args"]["name"] for e in events if e.get("name") == "thread_name"}
    assert names == {t.thread.tid: t.thread.name for t in shown.tracks.values() if t.thread.tid}
    assert counts["events"] + counts["unbound_flows"] + counts["unsupported"] == written.events
    changes = written.changes.keys() - {"not_selected", "execution_traces"}
    assert {key: counts[key] for key in changes} == {key: written.changes[key] for key in changes}
    return shown, events


@pytest.mark.parametrize(
    "source",
    [
        CASES / "byteps-server",
        *sorted(p for p in (CASES / "meaning").iterdir() if p.suffix != ".tsv"),
    ],
    ids=lambda path: path.name,
)
def test_cases_have_the_slices_of_the_merged_json(source, tmp_path):
    assert_same_as_json(tracemend.open(source), tmp_path)


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "cases/composer-two-nodes",
        "corpus/horovod/smdebug",
        "corpus/kineto/dlrm-8rank",
        "corpus/trace-event/ascend-npu",
        "corpus/trace-event/chrome-devtools",
    ],
)
def test_real_traces_have_the_slices_of_the_merged_json(name, tmp_path):
    assert_same_as_json(tracemend.open(SHARED / name), tmp_path)


@needs_shared
def test_each_kernel_has_an_arrow_from_its_launch():
    source = SHARED / "corpus/kineto/tracelens-h100-bert-small"
    shown = read(converted(tracemend.open(source))[0])
    joined = [(a.args["correlation"], b.args["correlation"]) for a, b in shown.arrows]
    kernels = [s.args["correlation"] for s in shown.slices if s.cat == "kernel"]
    assert kernels
    assert set(joined) >= set(zip(kernels, kernels, strict=True))


def test_a_run_has_its_ranks_in_order_and_its_collectives_joined(tmp_path):
    shown, events = assert_same_as_json(tracemend.open(EXAMPLE), tmp_path)
    processes = sorted((t.rank, t.process.name) for t in shown.tracks.values() if t.process.pid)
    ranks = [int(name.split()[1]) for _, name in processes]
    assert ranks == sorted(ranks)
    assert set(ranks) == {0, 1, 2, 3}
    assert shown.tracks[0].process_ordering == shown.tracks[0].thread_ordering == 1

    added = [e for e in events if e.get("cat", "").startswith("tracemend") and e["ph"] != "i"]
    found = [(chr(e.phase), e.unscoped_id, at.track, at.ts, at.name) for e, at, _ in shown.legacy]
    assert sorted(found) == sorted(
        (e["ph"], e["id"], e["tid"], ns(e["ts"]), e["name"]) for e in added
    )
    assert added
    assert all(at.ts == around.ts for _, at, around in shown.legacy)
    assert all(event.enclosing == (event.phase == ord("f")) for event, _, _ in shown.legacy)


def test_a_selection_is_written_and_stamped(tmp_path):
    part = tracemend.open(EXAMPLE).select(ranks=[1, 3], min_duration=100_000)
    shown, _ = assert_same_as_json(part, tmp_path)
    ours, manifest = json.loads(shown.metadata["tracemend"]), load(tmp_path / "merged.json")
    assert ours["selections"] == manifest["tracemend"]["selections"] != []
    assert [clock["rank"] for clock in ours["ranks"]] == [1, 3]


def test_a_trace_of_names_alone_has_no_events(convert):
    shown, _ = convert([complete("thread_name", 0, 0, ph="M", args={"name": "idle"})])
    assert shown.slices == []


def test_times_count_from_a_stated_base(convert):
    shown, _ = convert([complete("a", 2_000_001.234, 1)], baseTimeNanoseconds=BASE, job="x")
    assert shown.clocks == {6: 0, 1: BASE + 2 * 10**9}
    assert (shown.named("a").ts, shown.named("a").dur) == (1234, 1000)
    assert json.loads(shown.metadata["trace.json"])["job"] == "x"


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_slices_that_start_or_end_together_nest_in_any_file_order(convert, seed):
    rng, expected = random.Random(seed), []

    def fill(tid, start, end, depth):
        while start < end and len(expected) < 60:
            stop = rng.randint(start + 1, end - (depth > 0 and (start, end) in whole))
            if rng.random() < 0.8:
                expected.append((f"s{len(expected)}", tid, start, stop, depth))
                if stop - start > 1:
                    whole.add((start, stop))
                    fill(tid, start, stop, depth + 1)
            start = stop

    for tid in (1, 2):
        whole = set()  # a child is shorter than its parent, so that the nesting is beyond doubt
        fill(tid, 0, 30, 0)
    events = [complete(name, 10 * a, 10 * (b - a), tid=tid) for name, tid, a, b, _ in expected]
    for index, (name, tid, start, _, _) in enumerate(expected[::3]):
        inner = max(depth for _, t, a, b, depth in expected if t == tid and a <= start < b)
        events.append(complete(f"in {name}", 10 * start, 0, tid=tid, ph="Xi"[index % 2]))
        expected.append((f"in {name}", 0, start, start, inner + 1))
    rng.shuffle(events)
    shown, _ = convert([*events, complete("origin", 0, 0, tid=3)])
    assert {(s.name, s.ts, s.ts + s.dur, s.depth) for s in shown.slices if s.name != "origin"} == {
        (name, 10_000 * start, 10_000 * end, depth) for name, _, start, end, depth in expected
    }


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_slices_that_cross_keep_their_times(tmp_path_factory, seed):
    rng, folder = random.Random(seed), tmp_path_factory.mktemp("crossing")
    events = [
        complete(f"s{n}", rng.randrange(40), rng.randrange(20), ph=rng.choice("XXXXBi"))
        for n in range(60)
    ]
    assert_same_as_json(tracemend.open(write_trace(folder / "trace.json", events)), folder)


def test_windows_of_one_rank_share_threads_even_where_they_touch(tmp_path):
    windows = [
        [*(complete("a", ts, 1) for ts in range(1000)), complete("last", 1000, 0)],
        [complete("b", 1000, 500), complete("c", 1000, 1000)],
    ]
    for rank in (0, 1):
        for index, events in enumerate(windows):
            write_trace(tmp_path / f"in/{rank}-{index}.json", events, rank=rank, world_size=2)
    shown, _ = assert_same_as_json(tracemend.open(tmp_path / "in"), tmp_path)
    assert len({s.track for s in shown.slices}) == 2
    assert {(s.name, s.depth) for s in shown.slices} == {("a", 0), ("c", 0), ("b", 1), ("last", 2)}


def test_flows_join_the_slices_that_they_lie_on(convert):
    slices = [complete(name, 100 * at, 50, tid=1 + at % 2) for at, name in enumerate("abcdef")]
    flows = [
        *(flow("s", 1, 10), flow("t", 1, 110, 2), flow("f", 1, 250, bp="e")),
        *(flow("s", 2, 0), flow("f", 2, 260, 2)),  # binds to the next slice
        *(flow("s", 1, 400), flow("f", 1, 500, 2, bp="e")),  # the id again
        *(flow("s", 3, 0), flow("f", 4, 0, bp="e"), flow("s", 5, 0, 2), flow("f", 5, 900)),
    ]
    shown, counts = convert(flows + slices)
    assert arrow_names(shown) == [("a", "b"), ("a", "d"), ("b", "c"), ("e", "f")]
    assert counts["unbound_flows"] == 4


def test_inline_flows(convert):
    shown, _ = convert(
        [
            complete("c", 200, 10, bind_id="x", flow_in=True, flow_out=False),
            complete("b", 100, 10, bind_id="x", flow_in=True, flow_out=True, tid=2),
            complete("a", 0, 10, bind_id="x", flow_out=True),
            complete("within a", 0, 5),
        ]
    )
    assert arrow_names(shown) == [("a", "b"), ("b", "c")]


@pytest.mark.parametrize("dur", [20, 0])
def test_an_arrow_between_slices_that_start_together_keeps_its_direction(convert, dur):
    slices = [
        complete("to", 0, dur, tid=2),
        complete("child", 10, 10, tid=2),
        complete("from", 0, 9),
    ]
    shown, _ = convert([*slices, flow("s", 1, 1), flow("f", 1, 2, 2, bp="e")])
    assert arrow_names(shown) == [("from", "to")]


def test_instants_are_on_the_track_of_their_scope(convert):
    instants = [complete(scope, 5, 0, ph="i", s=scope, cname="red") for scope in "tpg"]
    shown, _ = convert([complete("around", 0, 10), *instants])
    thread, process, everywhere = (shown.tracks[shown.named(scope).track] for scope in "tpg")
    assert (shown.named("t").depth, thread.thread.pid) == (1, process.process.pid)
    assert (everywhere.name, everywhere.parent) == ("Global events", 0)
    assert shown.named("g").args == {"tracemend": {"cname": "red"}}


def test_async_events_keep_their_ids_and_args(convert):
    events = [
        flow("b", "0x1", 0, args={"size": 1}),
        flow("b", "0x2", 1),
        flow("n", "0x1", 2),
        flow("e", "0x1", 3, args={"ok": True}),
        flow("e", "0x2", 4),
        {"ph": "n", "pid": 1, "tid": 1, "ts": 5, "id2": {"local": 7}},
        {"ph": "n", "pid": 1, "tid": 1, "ts": 6},
        flow("O", 1, 7),
    ]
    shown, counts = convert(events)
    found = [(chr(e.phase), e.unscoped_id, e.local_id, at.args) for e, at, _ in shown.legacy]
    assert found == [
        ("b", 1, 0, {"size": 1}),
        ("b", 2, 0, {}),
        ("n", 1, 0, {}),
        ("e", 1, 0, {"ok": True}),
        ("e", 2, 0, {}),
        ("n", 0, 3, {}),
    ]
    assert counts["unsupported"] == 2


def test_counters_have_a_track_for_each_series(convert):
    def counter(ts, args, **more):
        return {"ph": "C", "name": "memory", "pid": 1, "tid": 1, "ts": ts, "args": args} | more

    events = [counter(ts, {"used": ts, "free": f"-{ts}.5"}) for ts in range(9)]
    events += [counter(9, {"used": 1e300}, id="gpu"), counter(9, {"used": 2}, pid=2, id=4)]
    events += [counter(10, {"a": None, "b": "1 GB", "c": [1], "used": 3}), counter(11, {})]
    shown, counts = convert(events)
    assert sorted(shown.counters) == sorted(
        [(1, "memory used", 1000 * ts, ts) for ts in range(9)]
        + [(1, "memory free", 1000 * ts, -ts - 0.5) for ts in range(9)]
        + [(1, "memory id: gpu used", 9000, 1e300), (2, "memory used", 9000, 2)]
        + [(1, "memory used", 10_000, 3)]
    )
    assert sum(track.HasField("counter") for track in shown.tracks.values()) == 4
    assert (counts["not_numbers"], counts["unsupported"]) == (3, 1)


def test_what_is_drawn_differently_has_a_note(convert):
    shown, _ = convert(
        [
            complete("trimmed", 0, 11, args={"a": 1}, tts=4),
            complete("next", 10, 10),
            complete("negative", 30, -5),
            complete("odd", 40, 1, args=[1, 2]),
            {"ph": "B", "name": "open", "pid": 1, "tid": 2, "ts": 1},
            {"ph": "X", "pid": 1, "tid": 3, "dur": 5},
        ]
    )
    assert {s.name: (s.dur, s.args) for s in shown.slices} == {
        "trimmed": (10_000, {"a": 1, "tracemend": {"tts": 4, "dur_ns": 11_000}}),
        "next": (10_000, {}),
        "negative": (0, {"tracemend": {"recorded_dur_ns": -5000, "finished": False}}),
        "odd": (1000, {"tracemend": {"args": [1, 2]}}),
        "open": (40_000, {"tracemend": {"finished": False}}),
        "[No name]": (0, {"tracemend": {"dur_ns": 5000}}),
    }


@settings(max_examples=15)
@given(
    st.lists(st.dictionaries(texts, values, max_size=4), min_size=1, max_size=4),
    st.sampled_from([None, 1]),
    st.booleans(),
)
def test_args_keep_their_values(convert, args, indent, ascii_):
    args = [*args, *args[:1] * 3, *({**each, "more": 1} for each in args)]
    events = [complete("same", index, 0, args=each) for index, each in enumerate(args)]
    shown, _ = convert(json.dumps(events, indent=indent, ensure_ascii=ascii_))
    assert json.dumps([each.args for each in shown.slices]) == json.dumps(plain(args))


@pytest.mark.parametrize(
    "spelling",
    [
        *map(str, (2**63 - 1, 2**63, 2**64 - 1, 2**64, -(2**63), -(2**63) - 1, 10**30)),
        *("-0", "-0.0", "1E+2", "1e-400", "1e999", "0.00043402777777777775", "1e99999999999999"),
        "0." + "0" * 400 + "1e401",
        '"' + "x" * 20_000 + '"',
        r'"\b\f\n\r\t\/\\\"\u0000\u00E9\u20ac\ud83d\uDE00"',
        "[" * 30 + "-1," * 6000 + "[],{},null" + "]" * 30,
    ],
    ids=lambda spelling: spelling[:24],
)
def test_values_at_the_limits(convert, spelling):
    shown, _ = convert(f'[{{"ph":"X","name":"a","ts":0,"dur":1,"args":{{"v":{spelling}}}}}]')
    assert repr(shown.named("a").args["v"]) == repr(plain(json.loads(spelling)))


def test_a_value_that_begins_like_the_last_is_not_taken_for_it(tmp_path):
    spellings = ['{"a": 1}', '{"a": 12}', '{"a": 1, "b": 2}', '{"a": 1, "c": 2}', '{"a":  1 }']
    event = '{{"ph":"X","name":"same","ts":{},"dur":0,"args":{}}}'
    events = [event.format(*each) for each in enumerate(spellings * 2)]
    (tmp_path / "trace.json").write_text(f"[{','.join(events)}]")
    shown = read(converted(tracemend.open(tmp_path))[0])
    assert [each.args for each in shown.slices] == [*map(json.loads, spellings * 2)]


def test_more_strings_than_the_table_holds(tmp_path):
    args = [{f"key {n % 9001}": f"value {n % 10_007}"} for n in range(25_000)]
    write_trace(tmp_path / "trace.json", [complete("a", n, 0, args=a) for n, a in enumerate(args)])
    assert [each.args for each in read(converted(tracemend.open(tmp_path))[0]).slices] == args


def test_lone_surrogates_are_replaced_and_counted(convert):
    args = {"\udc00": "a", "b": "\ud800\u0041"}
    shown, counts = convert([complete("same", ts, 0, args=args) for ts in range(3)])
    assert [each.args for each in shown.slices] == [{"\ufffd": "a", "b": "\ufffdA"}] * 3
    assert counts["lone_surrogates"] == 6


odd_events = st.fixed_dictionaries(
    {"ph": st.sampled_from("XXXBEiCMstfbenO"), "ts": st.integers(-3, 9) | values},
    optional={
        "name": texts | values,
        "cat": texts,
        "pid": st.integers(0, 1),
        "tid": st.integers(0, 1),
        "dur": st.integers(-1, 9) | values,
        "args": st.dictionaries(texts, values, max_size=2) | values,
        "id": st.integers(0, 1) | values,
        "bind_id": st.integers(0, 1),
        "flow_in": st.booleans(),
        "flow_out": st.booleans(),
        "bp": st.just("e"),
        "s": st.sampled_from("tpg") | values,
    },
)


@settings(max_examples=15)
@given(st.lists(odd_events, max_size=12))
def test_any_events_make_a_sound_trace(convert, events):
    shown, _ = convert([complete("first", 0, 1, tid=2), *events])
    assert len(shown.slices) > sum(event["ph"] == "X" for event in events)


documents = st.dictionaries(texts, values, max_size=4).map(lambda each: json.dumps(each).encode())


@settings(max_examples=150)
@given(st.lists(mutated(documents) | st.sampled_from([b'{"":' + b"[" * 9999, b'"":-']), max_size=4))
def test_the_annotator_stays_within_its_buffers_on_any_bytes(rows):
    rows = rows * 2
    ends = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    column = Column(ends, np.frombuffer(b"".join(rows), np.uint8))
    chosen, names = np.arange(len(rows)), np.zeros(len(rows), np.int32)
    annotator = Annotator(len(rows), 2 * int(ends[-1]))
    offsets, data = annotator.annotations(chosen, names, column, column, column)
    assert list(offsets) == sorted(offsets)
    assert offsets[-1] == len(data) <= 16 * ends[-1] + 32 * len(rows)
    assert set(Annotator(len(rows), int(ends[-1])).members(chosen, column)["row"]) <= set(chosen)
