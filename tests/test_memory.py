"""Memory from Kineto's events, against a plain replay of them."""

import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SHARED, complete, items, load, needs_shared, write_trace

import tracemend
from tracemend.analysis.memory import ANALYSES
from tracemend.analysis.memory.recorded import series_of
from tracemend.analysis.memory.series import EARLIER, UNEXPLAINED
from tracemend.query.trace import each_rank

MB = 10**6
RECORDING = SHARED / "cases/kineto-memory"


def report(path, **options):
    with tracemend.open(path, **options) as run:
        return run.report(*ANALYSES[0].sections)


def held(found, section="peak_operators", key="operator"):
    return {row[key]: row["bytes"] for row in found[section]}


class Recorder:
    """Writes events as the allocator of one GPU would, ten microseconds apart."""

    def __init__(self, earlier=0, kind=1):
        self.events, self.now, self.total, self.kind = [], 0, earlier, kind

    def change(self, address, size, operator="aten::mm", name="[memory]", reserved=None):
        self.total += size * (name == "[memory]")
        args = {"Device Type": self.kind, "Device Id": 0, "Addr": address, "Bytes": size}
        args |= {"Total Allocated": self.total, "Total Reserved": reserved or self.total}
        event = {"ph": "i", "cat": "cpu_instant_event", "name": name, "pid": 1, "tid": 1}
        self.events += [
            complete(operator, self.now + 2, 6, cat="cpu_op"),
            complete("aten::empty", self.now + 3, 4, cat="cpu_op"),
            event | {"ts": self.now + 5, "args": args},
        ]
        self.now += 10

    def steps(self, kept, first=0):
        """Each step has a temporary, and keeps so many bytes."""
        for step, size in enumerate(kept, first):
            start = self.now
            self.change(1, 50 * MB)
            if size:
                self.change(100 + step, size, "aten::exp")
            self.change(1, -50 * MB)
            mark = complete(f"ProfilerStep#{step}", start, self.now - start, cat="user_annotation")
            self.events.append(mark)
        return self

    def write(self, folder, name="t.json"):
        return write_trace(folder / name, self.events, 0, 1, schemaVersion=1, profile_memory=1)


@pytest.fixture(scope="module")
def recording():
    return report(RECORDING / "trace.pt.trace.json.gz")


@needs_shared
def test_the_peak_of_a_recording(recording):
    truth = json.loads((RECORDING / "truth.json").read_text())
    [row] = recording["memory"]
    assert (row["device"], row["peak_bytes"]) == ("cpu", truth["peak_total_allocated"])
    assert sum(held(recording, "peak_modules", "module").values()) == row["peak_bytes"]
    assert recording["memory_growth"][0]["steps"] == truth["steps"]
    assert not recording.verdicts


@needs_shared
def test_its_operators_are_those_of_a_replay(recording):
    events = items(load(RECORDING / "trace.pt.trace.json.gz"))
    changes = sorted((e for e in events if e["name"] == "[memory]"), key=lambda e: e["ts"])
    peak = max(changes, key=lambda e: e["args"]["Total Allocated"])
    last = {e["args"]["Addr"]: e for e in changes[: changes.index(peak) + 1]}
    operators = [e for e in events if e.get("cat") == "cpu_op" and "empty" not in e["name"]]
    expected = Counter()
    for event in (e for e in last.values() if e["args"]["Bytes"] > 0):
        around = [o for o in operators if o["ts"] <= event["ts"] <= o["ts"] + o["dur"]]
        inner = min((o for o in around if "resize" not in o["name"]), key=lambda o: o["dur"])
        expected[inner["name"]] += event["args"]["Bytes"]
    assert held(recording) == expected


@needs_shared
def test_events_without_totals_give_no_peak():
    found = report(min((SHARED / "corpus/kineto/tbplugin-resnet50").glob("*.gz")))
    assert {row["peak_bytes"] for row in found["memory"]} == {None}
    assert [each.section for each in found.withheld] == ["memory"]


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(1, 99), st.sampled_from("abc")), min_size=1)
)
def test_what_is_live_at_every_moment(tmp_path_factory, moves):
    """A move frees its address if that is in use, and else allocates it."""
    live = {0: (EARLIER, 7), 1: (EARLIER, 300)}
    recorder, expected = Recorder(307), []
    for address, size, operator in moves:
        if address in live:
            recorder.change(address, -live.pop(address)[1])
        else:
            live[address] = operator, size
            recorder.change(address, size, operator)
        expected.append(sum((Counter({name: size}) for name, size in live.values()), Counter()))
    recorder.events.reverse()
    with tracemend.open(recorder.write(tmp_path_factory.mktemp("live"))) as run:

        def replay(trace):
            [series] = series_of(trace)
            moments = (series.index_at(10_000 * (move + 1)) for move in range(len(moves)))
            return [{h.name: h.bytes for h in series.live(at, "operator")} for at in moments]

        assert run._do(lambda aligned, work: each_rank(aligned, work, replay, ""))[0] == expected


def test_bytes_that_no_event_explains_are_not_given_to_anyone(tmp_path):
    recorder = Recorder(100)
    recorder.change(1, 10)
    recorder.total += 5
    recorder.change(2, 20)
    assert held(report(recorder.write(tmp_path))) == {EARLIER: 100, "aten::mm": 30, UNEXPLAINED: 5}


def test_blocks_are_not_followed_across_windows(tmp_path):
    first, second = Recorder(), Recorder(4)
    first.change(1, 10, "aten::add")
    second.now = 1000
    second.change(2, 20)
    first.write(tmp_path, "a.json"), second.write(tmp_path, "b.json")
    assert held(report(tmp_path)) == {EARLIER: 4, "aten::mm": 20}


def test_modules_hold_what_their_calls_allocate(tmp_path):
    recorder = Recorder()
    for address, name in enumerate(["encoder", "head"]):
        recorder.events.append(complete(f"module: {name}", recorder.now, 9, cat="user_annotation"))
        recorder.change(address, 10 + address)
    recorder.change(5, 1)
    found = report(recorder.write(tmp_path))
    assert held(found, "peak_modules", "module") == {"head": 11, "encoder": 10, None: 1}


@pytest.mark.parametrize(
    ("kept", "steady"),
    [
        ([90 * MB, 2 * MB, 2 * MB, 2 * MB], True),
        ([90 * MB, 40 * MB, 2 * MB, 2 * MB, 2 * MB, 2 * MB], True),
        ([90 * MB, 0, 0, 0, 0], False),
        ([90 * MB, 40 * MB, 20 * MB, 0], False),
        ([MB * 2] * 8 + [0], False),
        ([2 * MB] * 3, False),
        ([512] * 9, False),
    ],
)
def test_only_steady_growth_is_a_verdict(tmp_path, kept, steady):
    found = report(Recorder().steps(kept).write(tmp_path))
    [row] = found["memory_growth"]
    assert (row["first_bytes"], row["last_bytes"], row["steady"]) == (kept[0], sum(kept), steady)
    assert [verdict.code for verdict in found.verdicts] == ["memory-growth"] * steady
    if steady:
        assert (row["per_step_bytes"], row["operator"]) == (2 * MB, "aten::exp")


@pytest.mark.parametrize(("kind", "codes"), [(1, ["memory-growth"]), (0, [])])
def test_growth_between_windows_counts_except_on_the_cpu(tmp_path, kind, codes):
    recorder = Recorder(kind=kind)
    for first in range(0, 50, 10):
        recorder.total += 30 * MB
        recorder.steps([0], first)
    assert [verdict.code for verdict in report(recorder.write(tmp_path)).verdicts] == codes


@pytest.mark.parametrize(
    ("operator", "reserved", "codes"),
    [
        ("aten::mm", 71 * MB, ["out-of-memory"]),
        ("aten::mm", 90 * MB, ["out-of-memory", "fragmentation"]),
        ("aten::cudnn_convolution", 71 * MB, []),
    ],
)
def test_a_failed_request(tmp_path, operator, reserved, codes):
    recorder = Recorder(70 * MB)
    recorder.change(0, 15 * MB, operator, "[OutOfMemory]", reserved)
    recorder.change(1, 1)
    found = report(recorder.write(tmp_path))
    [row] = found["out_of_memory"]
    assert (row["requested_bytes"], row["allocated_bytes"]) == (15 * MB, 70 * MB)
    assert (row["operator"], row["reserved_bytes"]) == (operator, reserved)
    assert [verdict.code for verdict in found.verdicts] == codes


def test_a_cut_trace_has_no_peak(tmp_path):
    path = Recorder().steps([2 * MB] * 6).write(tmp_path)
    path.write_bytes(path.read_bytes()[:-300])
    found = report(path)
    assert found["memory"][0]["peak_bytes"] is None
    assert (found["peak_operators"], found.verdicts) == ([], [])
    assert [(each.section, each.reason) for each in found.withheld] == [
        (section, "the file is cut off") for section in ("memory", "peak_operators", "peak_modules")
    ]


def test_a_selection_keeps_what_it_can_support(tmp_path):
    path = Recorder().steps([2 * MB] * 6).write(tmp_path)
    found = report(path, drop="cpu_op")
    assert found["memory"][0]["peak_bytes"] == 62 * MB
    assert not found["peak_operators"] and "peak_operators" in [w.section for w in found.withheld]
    expected = {"aten::mm": 50 * MB, EARLIER: 6 * MB, "aten::exp": 2 * MB}
    assert held(report(path, steps=[3])) == expected


@pytest.mark.parametrize("odd", [None, "x", [1], -5, 10**30, 1.5])
def test_odd_values_give_no_traceback(tmp_path, odd):
    recorder = Recorder().steps([2 * MB] * 5)
    recorder.change(0, 1, name="[OutOfMemory]")
    changes = [event["args"] for event in recorder.events if "args" in event]
    for args, key in zip(changes, changes[0], strict=False):
        args[key] = odd
    changes[-1].update(dict.fromkeys(changes[-1], odd))
    assert len(report(recorder.write(tmp_path))["out_of_memory"]) == 1
