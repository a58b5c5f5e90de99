"""Matching and alignment of simulated jobs, whose clocks and collectives are known."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulator import DIALECTS, Job
from skewed import BREACHES
from support import CASES, cli, findings, load, ns, rows, value

import tracemend

CALLS = "SELECT id, (args->>'truth')::INT AS truth, rank FROM collectives"


def matches(run):
    """The calls with an id, and the ids that join calls of different collectives."""
    truths, matched = defaultdict(set), 0
    for call in run.sql(f"{CALLS} WHERE id IS NOT NULL").to_pylist():
        truths[call["id"]].add(call["truth"])
        matched += 1
    return matched, [each for each in truths if len(truths[each]) > 1]


def assert_aligned(job, run, limit_us=30):
    for clock in run.ranks:
        assert job.error(clock) <= min(clock.uncertainty_ns / 1000 + 0.002, limit_us), clock
    assert matches(run)[1] == []
    assert run.sql(BREACHES).column(0)[0].as_py() == 0


@settings(max_examples=15)
@given(
    st.builds(
        Job,
        seed=st.integers(0, 10**6),
        tp=st.sampled_from([2, 4]),
        dp=st.integers(1, 3),
        pp=st.integers(1, 3),
        dialect=st.sampled_from(["seq", "named", "batched"]),
        ranks_per_host=st.sampled_from([1, 2, 4]),
        host_names=st.booleans(),
        drift_ppm=st.sampled_from([0, 300]),
        straggler_us=st.sampled_from([0, 30000]),
        ragged=st.integers(0, 5),
    )
)
def test_jobs_that_state_their_groups(job):
    with tempfile.TemporaryDirectory() as folder, tracemend.open(job.write(Path(folder))) as run:
        assert_aligned(job, run, limit_us=60 if job.drift_ppm else 30)
        assert matches(run)[0] >= 0.85 * sum(map(len, job.calls))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect(dialect, seed, tmp_path):
    job = Job(seed, pp=1 if dialect == "gloo" else 2, dialect=dialect)  # its sends name no peer
    with tracemend.open(job.write(tmp_path)) as run:
        assert_aligned(job, run, limit_us=2000 if dialect == "gloo" else 30)
        assert matches(run)[0] >= 0.7 * sum(map(len, job.calls))
        assert {clock.drift_ppm for clock in run.ranks} == {0}


def test_the_table_tells_waiting_from_transfer(tmp_path):
    job = Job(pp=1, ranks_per_host=4, dialect="seq")
    true = defaultdict(dict)
    for rank, calls in enumerate(job.calls):
        for start, end, *_, operation, size, _, _, truth, _ in calls:
            if operation == "allreduce":
                true[truth][rank] = start, end, 4 * size
    query = """SELECT (args->>'truth')::INT, rank, wait, transfer, last_to_arrive, bytes, group_size
        FROM collectives WHERE operation = 'all_reduce'"""
    found = rows(job.write(tmp_path), query)
    assert len(found) == sum(map(len, true.values()))
    for truth, rank, wait, transfer, last, size, group in found:
        start, end, true_size = true[truth][rank]
        latest = max(each[0] for each in true[truth].values())
        assert (wait, transfer) == pytest.approx(
            ((latest - start) * 1e3, (end - latest) * 1e3), abs=2
        )
        assert (last, size, group) == (start == latest, true_size, len(true[truth]))


def test_a_missing_and_a_cut_rank(tmp_path):
    job = Job()
    cut = job.write(tmp_path, ranks=[0, 1, 2, 4, 5, 6, 7]) / "rank5.json"
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    with tracemend.open(tmp_path) as run:
        assert_aligned(job, run)
        query = "SELECT DISTINCT wait FROM collectives WHERE group_ranks = '2-3'"
        assert run.sql(f"{query} AND operation = 'all_reduce'").to_pylist() == [{"wait": None}]


def test_successive_windows_share_a_clock(tmp_path):
    job = Job(steps=6, drift_ppm=100)
    for rank in range(job.world):
        for window, steps in enumerate(([0, 1], [4, 5])):
            (tmp_path / f"rank{rank}.{window}.json").write_text(json.dumps(job.trace(rank, steps)))
    with tracemend.open(tmp_path) as run:
        assert_aligned(job, run)
        assert matches(run)[0] == run.sql(CALLS).num_rows


def test_a_shift_that_cannot_be_told_from_zero_is_not_applied(tmp_path):
    job = Job(offset_s=0, host_names=False)
    query = "SELECT DISTINCT offset_ns, drift_ppm, method FROM ranks WHERE rank > 0"
    assert rows(job.write(tmp_path), query) == [(0, 0, "within-error")]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gpu{host}_{rank}.1735632360123456789.pt.trace.json", {}),
        ("node{host}/rank{rank}.json", {}),
        ("rank{rank}.json", {"ranks_per_host": 4}),
    ],
)
def test_hosts_come_from_names_folders_or_the_user(name, options, tmp_path):
    job = Job(ranks_per_host=4, host_names=False)
    for rank in range(job.world):
        path = tmp_path / name.format(host=rank // 4, rank=4000 + rank)
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(job.trace(rank)))
    with tracemend.open(tmp_path, **options) as run:
        assert_aligned(job, run)
        assert len({(clock.host, clock.offset_ns) for clock in run.ranks}) == 2


def test_collectives_can_prove_that_one_name_is_two_clocks(tmp_path):
    job = Job(ranks_per_host=4)
    for path in job.write(tmp_path).iterdir():
        path.write_text(path.read_text().replace("node1", "node0"))
    with tracemend.open(tmp_path) as run:
        assert_aligned(job, run)
        assert "host-clocks-differ" in {found.code for found in run.findings}


def test_a_rank_without_evidence_is_left_alone_and_named(tmp_path):
    job = Job()
    trace = job.trace(6)
    trace["traceEvents"] = [event for event in trace["traceEvents"] if event["cat"] != "kernel"]
    (job.write(tmp_path) / "rank6.json").write_text(json.dumps(trace))
    query = "SELECT offset_ns, uncertainty_ns, method FROM ranks WHERE rank = 6"
    assert rows(tmp_path, query) == [(0, None, "none")]
    assert "rank 6" in findings(tmp_path)["unaligned"].message


@pytest.mark.parametrize("dialect", ["seq", "named"])
def test_two_jobs_are_not_forced_together(dialect, tmp_path):
    for seed, ranks in ((1, [0, 1]), (2, [2, 3])):
        Job(seed, tp=4, dp=1, pp=1, dialect=dialect, jitter=0.3).write(tmp_path, ranks)
    assert "different-jobs" in findings(tmp_path)
    query = "SELECT count(*) FROM (FROM collectives SELECT id GROUP BY id HAVING count(*) > 2)"
    assert value(tmp_path, query) == 0
    query = "SELECT uncertainty_ns, method FROM ranks WHERE rank > 1 ORDER BY rank"
    assert rows(tmp_path, query) == [(None, "none"), (None, "island")]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_later_run_of_one_script_is_not_taken_for_a_wrong_clock(dialect, tmp_path):
    for seed, ranks in ((1, [0, 1]), (2, [2, 3])):
        job = Job(seed, tp=4, dp=1, pp=1, dialect=dialect, ranks_per_host=2)
        job.offset[2:] = 600e6
        job.write(tmp_path, ranks)
    assert "far-apart" in findings(tmp_path)
    assert rows(tmp_path, "SELECT DISTINCT offset_ns FROM ranks") == [(0,)]


def test_the_user_overrides_an_offset(tmp_path):
    job = Job()
    source = job.write(tmp_path / "in")
    result = cli("merge", source, "-o", tmp_path / "out.json", "--offset", "6-7=-1.5ms", "--json")
    ranks = json.loads(result.stdout)["ranks"]
    assert [(each["offset_ns"], each["method"]) for each in ranks[6:]] == [(-1500000, "user")] * 2
    assert ranks[5]["offset_ns"] == pytest.approx(-1000 * job.offset[5], abs=30000)
    for wrong in ("9=1ms", "1=soon"):
        assert cli("merge", source, "-o", tmp_path / "no.json", "--offset", wrong).returncode == 2


@pytest.mark.parametrize("drift_ppm", [0, 300])
def test_a_merged_file_keeps_clocks_matches_and_recorded_times(drift_ppm, tmp_path):
    source, merged = Job(drift_ppm=drift_ppm).write(tmp_path / "in"), tmp_path / "merged.json"
    tracemend.open(source).write(merged)
    for query in (
        "SELECT rank, host, offset_ns, drift_ppm, uncertainty_ns, method FROM ranks",
        "SELECT rank, name, ts, dur FROM slices ORDER BY ALL",
        "SELECT count(id), count(DISTINCT id) FROM collectives",
    ):
        assert rows(merged, query) == rows(source, query)
    query = "SELECT {} FROM slices ORDER BY rank, 1"
    recorded = rows(source, query.format("ts"), align="none")
    for [own], [true] in zip(rows(merged, query.format("own_ts")), recorded, strict=True):
        assert abs(own - true) <= bool(drift_ppm)


def test_arrows_join_each_collective_and_mark_the_last(tmp_path):
    job = Job(pp=1, ranks_per_host=4)
    tracemend.open(job.write(tmp_path / "in")).write(tmp_path / "merged.json")
    tracemend.open(tmp_path / "merged.json").write(tmp_path / "again.json")
    for name in ("merged.json", "again.json"):
        events = load(tmp_path / name)["traceEvents"]
        calls = {
            (e["pid"], e["tid"], ns(e["ts"])): e["args"]["truth"]
            for e in events
            if e.get("cat") == "kernel"
        }
        flows, marks = defaultdict(list), {}
        for event in (each for each in events if each.get("cat") == "tracemend"):
            truth = calls[event["pid"], event["tid"], ns(event["ts"])]
            if event["ph"] == "i":
                marks[truth] = ns(event["ts"])
            else:
                flows[event["id"]].append((event["ph"], truth))
        assert len(flows) == job.collectives
        for flow in flows.values():
            assert "".join(ph for ph, _ in flow) in ("sf", "sttf")
            assert len({truth for _, truth in flow}) == 1
        assert marks == {
            truth: ts for (_, _, ts), truth in sorted(calls.items(), key=lambda c: c[0][2])
        }


ODD = st.sampled_from([None, -1, 2**70, 1.5, "", "x", "[0, 1, ...]", [], [[1]], {}, True])


@settings(max_examples=15)
@given(st.sampled_from(list(DIALECTS)), st.randoms(), st.lists(ODD, min_size=1, max_size=6))
def test_odd_values_in_calls_break_nothing(dialect, rng, values):
    job = Job(pp=1, steps=2, dialect=dialect)
    traces = [job.trace(rank) for rank in range(job.world)]
    for odd in values:
        trace = rng.choice(traces)
        holders = [event["args"] for event in trace["traceEvents"] if "args" in event]
        holder = rng.choice(trace["distributedInfo"].get("pg_config", []) * 20 + holders)
        holder[rng.choice([*sorted(holder), "Process Group Ranks"])] = odd
    with tempfile.TemporaryDirectory() as name:
        for rank, trace in enumerate(traces):
            Path(name, f"rank{rank}.json").write_text(json.dumps(trace))
        with tracemend.open(name) as run:
            assert run.sql("FROM collectives").num_rows == sum(map(len, job.calls))
            assert run.write(Path(name, "merged.json")).events


def test_call_that_overlaps_the_edge_of_the_next_collective_is_matched():
    query = "SELECT list(DISTINCT step), count(*) FROM collectives GROUP BY id ORDER BY 1"
    assert rows(CASES / "touching-calls", query) == [([step], 2) for step in range(2, 10)]
