"""The timeline's answers, against SQL and against plain Python."""

import json
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulator import Job
from support import EXAMPLE, SHARED, complete, needs_shared, write_trace

import tracemend
from tracemend.model.work import Work
from tracemend.viewer import viewed as held
from tracemend.viewer.timeline import routes
from tracemend.viewer.timeline.layout import stacked
from tracemend.viewer.timeline.levels import Columns, Samples, Slices, Window
from tracemend.viewer.viewed import Params
from tracemend.viewer.views import ROUTES


class Asker:
    def __init__(self, source, **options):
        self.run = tracemend.open(source, **options)
        self.viewed = self.run._viewed(Work(1))

    def __call__(self, path, **params):
        return ROUTES[f"timeline/{path}"](
            self.viewed, Params({k: str(v) for k, v in params.items()})
        )

    def sql(self, query):
        query = query.replace("ORIGIN", str(self.viewed.origin))
        return [tuple(row.values()) for row in self.run.sql(query).to_pylist()]

    def levels(self, rank):
        """Each level's track and its items unmerged: start, end, row and name."""
        everything = f"timeline/window?rank={rank}"
        packed = self.viewed.once(routes.embedded)[everything]
        size = 8 + int(packed[:8])
        header, items = json.loads(packed[8:size]), np.frombuffer(packed[size:]).reshape(-1, 5)
        lines = np.split(items.astype(np.int64), np.cumsum(header["counts"]))
        for track in self("tracks", rank=rank):
            for line in lines[track.first : track.first + track.count] * (not track.bounds):
                yield track, [(a, b, row, header["names"][n]) for a, b, _, row, n in line.tolist()]


@pytest.fixture(scope="module")
def example():
    return Asker(EXAMPLE)


spans = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 30)), min_size=1, max_size=25)


@given(spans)
def test_stacking_takes_the_fewest_lines(drawn):
    start, length = np.array(drawn).T
    line, end = stacked(start, start + length), start + length
    for a, b in combinations(range(len(drawn)), 2):
        assert line[a] != line[b] or end[a] <= start[b] or end[b] <= start[a]
    assert line.max() + 1 == max(((start <= time) & (time < end)).sum() for time in start)


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(0, 9), st.floats(0, 1))
def test_nothing_vanishes_and_items_follow_pixels(seed, power, share):
    dice, grain = np.random.default_rng(seed), 2**power
    gap, dur = (dice.pareto(0.9, (2, 2000)) * 3).clip(0, 10**5).astype(np.int64)
    ts = np.cumsum(gap + dur) - dur
    start = int(ts[-1] * share) // grain * grain
    window = Window(0, start, start + 100 * grain, grain)
    level = Slices(Columns(ts, dur, np.arange(2000), np.zeros(2000)), dice.permutation(2000))
    first, last, count, row, _ = level.items(window).T
    assert len(first) <= 2 * 101 + 2
    for index in np.flatnonzero((ts + dur > start) & (ts <= window.end)):
        holders = (first <= ts[index]) & (ts[index] + dur[index] <= last)
        assert holders.any()
        assert dur[index] < grain or (holders & (count == 1) & (row == index)).any()
    assert ((count == 1) | (last - first < 2 * grain)).all()

    values = dice.normal(size=2000)
    _, low, high, _, _ = Samples(np.arange(2000), ts, values).items(window).T
    assert all(low.min() <= v <= high.max() for v in values[(ts >= start) & (ts <= window.end)])


def check_every_slice_is_drawn(ask):
    for rank in ask.viewed.ranks:
        drawn = []
        for track, items in ask.levels(rank):
            assert all(a[1] <= b[0] + 1000 for a, b in pairwise(items)), "more than rounding"
            drawn += [(a, b, name) for a, b, _, name in items] * (track.kind != "instants")
        expected = ask.sql(
            "SELECT ts - ORIGIN, ts - ORIGIN + greatest(dur, 0), coalesce(name, '') "
            f"FROM slices WHERE rank = {rank} AND ts NOT NULL"
        )
        assert [each[:2] for each in sorted(drawn)] == [each[:2] for each in sorted(expected)]
        assert {each[2] for each in drawn} >= {each[2] for each in expected if len(each[2]) < 300}


@pytest.mark.parametrize("options", [{}, {"drop": "user_annotation"}, {"min_duration": 20_000}])
def test_every_slice_is_drawn_once(options):
    check_every_slice_is_drawn(Asker(EXAMPLE, ranks=[1, 2], **options))


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "cases/byteps-server/server_profile.json",
        "cases/composer-two-nodes",
        "cases/meaning/duplicate_rank",
        "cases/meaning/overlap_child_outlives_parent.json",
        "cases/meaning/overlap_kernels.json",
        "cases/meaning/negative_dur.json",
        "cases/meaning/unmatched_begin.json",
        "corpus/kineto/hta-event-sync",
    ],
)
def test_odd_traces_are_drawn_whole(name):
    check_every_slice_is_drawn(Asker(SHARED / name))


def test_a_merged_file_is_drawn_whole(example, tmp_path):
    check_every_slice_is_drawn(Asker(example.run.write(tmp_path / "merged.json").output))


@pytest.mark.parametrize("back", ["", "1"])
def test_a_search_goes_through_every_match_and_round(example, back):
    expected = example.sql(
        "SELECT ts - ORIGIN, rank FROM slices WHERE name ILIKE '%ALL_reduce%' ORDER BY ALL"
    )
    order = list(range(len(expected)))[:: -1 if back else 1]
    hit = -1, -1, -1
    assert len(expected) > 5
    for index in [*order, order[0]]:
        found = example(
            "search", text="ALL_reduce", back=back, time=hit[0], rank=hit[1], row=hit[2]
        )
        hit = found["hit"]
        assert (found["count"], found["index"], hit[:2]) == (len(expected), index, expected[index])


def test_a_range_adds_up_as_sql_does(example):
    start, end = example.viewed.duration // 3, example.viewed.duration // 2
    levels = ",".join(f"1,{track.first},{track.count}" for track in example("tracks", rank=1))
    [tree] = example("trees", levels=levels, start=start, end=end)
    totals = {}
    for label, count, total in zip(tree["label"], tree["count"], tree["total"], strict=True):
        name = tree["names"][label]
        totals[name] = np.add(totals.get(name, 0), (count, total))
    expected = example.sql(
        f"SELECT name, count(*), sum(least(b, {end}) - greatest(a, {start}))::BIGINT FROM ("
        "SELECT name, ts - ORIGIN AS a, a + dur AS b FROM slices WHERE rank = 1"
        f") WHERE a < {end} AND b > {start} GROUP BY name"
    )
    assert len(expected) > 5
    assert sorted((name, *sums) for name, sums in totals.items()) == sorted(expected)


def test_a_collective_lists_its_calls_on_drifting_clocks(tmp_path, monkeypatch):
    monkeypatch.setattr(held, "HELD_ROWS", 1)
    ask = Asker(Job(drift_ppm=200, steps=6).write(tmp_path / "job"))
    for number in (0, 77):
        calls = ask("collective", id=number, open="0,1,2,3,4,5,6,7")
        expected = ask.sql(
            f"SELECT rank, ts - ORIGIN, dur FROM collectives WHERE id = {number} ORDER BY ts"
        )
        assert list(zip(calls["rank"], calls["start"], calls["dur"], strict=True)) == expected
        sheet = ask("event", rank=calls["rank"][1], row=calls["row"][1])
        at = sheet["row"].index(calls["row"][1])
        assert (sheet["collective"][at], sheet["start"][at]) == (number, expected[1][1])
    assert len(ask.viewed._traces._entries) == 1


def test_arrows_join_launches_and_flows(tmp_path):
    flow = {"name": "f", "cat": "c", "id": 9, "pid": 1, "tid": 1}
    events = [
        complete("cudaLaunchKernel", 0, 5, cat="cuda_runtime", args={"correlation": 7}),
        complete("gemm", 20, 5, cat="kernel", pid=0, args={"correlation": 7}),
        complete("forward", 10, 5),
        complete("backward", 30, 5, tid=2),
        flow | {"ph": "s", "ts": 11},
        flow | {"ph": "f", "ts": 30, "tid": 2, "bp": "e"},
        {"ph": "B", "name": "pair", "pid": 1, "tid": 3, "ts": 0},
        {"ph": "E", "pid": 1, "tid": 3, "ts": 3, "args": {"result": 1}},
    ]
    ask = Asker(write_trace(tmp_path / "t.json", events))
    arrows = [ask("event", rank=0, row=row)["arrows"] for row in range(4)]
    assert arrows == [[[0], [1]], [[0], [1]], [[2], [3]], [[2], [3]]]
    assert json.loads(ask("event", rank=0, row=6)["args"][0]) == {"result": 1}
