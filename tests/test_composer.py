"""Composer's files: two time bases, events stored three times, and clock markers."""

import json
import shutil

import pytest
from support import SHARED, cli, items, load, needs_shared, ns, rows, value

import tracemend

NODES = SHARED / "cases" / "composer-two-nodes"
SLICES = "SELECT rank, name, ts, dur, self_dur FROM slices ORDER BY ALL"
REPORTED = [521662, 676957, 537099, 521094, 542351, 636291, 665198, 576674]


def write_rank(path, rank, sync, error=None):
    own = {"cat": "", "pid": rank, "tid": 900 + rank, "ts": sync - 50}
    stated = {"global_rank": rank, "clock_sync_timestamp_us": sync, "clock_sync_error_bound": error}
    events = [
        own | {"ph": "M", "name": k, "args": {"value": v}}
        for k, v in stated.items()
        if v is not None
    ]
    events += [own | {"ph": ph, "name": "batch", "ts": sync + 10 * i} for i, ph in enumerate("BE")]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(events))


@pytest.fixture
def reported(tmp_path):
    for rank, marker in enumerate(REPORTED):
        write_rank(tmp_path / "flat" / f"ep0-ba3-rank{rank}.json", rank, 1657466255_000000 + marker)
    return tmp_path / "flat"


def test_reported_case_gets_one_offset_a_node(reported):
    result = cli(
        "merge", reported, "-o", reported.parent / "m.json", "--ranks-per-host", 4, "--json"
    )
    ranks = json.loads(result.stdout)["ranks"]
    assert [rank["offset_ns"] for rank in ranks] == [0] * 4 + [(521094 - 542351) * 1000] * 4
    assert ranks[4]["uncertainty_ns"] == (676957 - 521094) * 1000


def test_reported_case_without_hosts_is_left_alone(reported):
    written = tracemend.open(reported).write(reported.parent / "m.json")
    assert [(clock.offset_ns, clock.uncertainty_ns) for clock in written.ranks[1:]] == [
        (0, None)
    ] * 7


def test_without_hosts_only_a_shift_above_the_error_applies(tmp_path):
    for rank, late in enumerate([0, 4000, 3_000_000]):
        write_rank(tmp_path / f"rank{rank}.json", rank, 1657466255_000000 + late, error=9000)
    assert [clock.offset_ns for clock in tracemend.open(tmp_path).ranks] == [0, 0, -3 * 10**9]
    assert [clock.offset_ns for clock in tracemend.open(tmp_path, align="none").ranks] == [0, 0, 0]


def test_folders_stand_for_hosts(tmp_path):
    for rank, late in enumerate([0, 700, 5000, 5900]):
        write_rank(tmp_path / f"n{rank // 2}" / f"rank{rank}.json", rank, 1657466255_000000 + late)
    clocks = [(clock.host, clock.offset_ns) for clock in tracemend.open(tmp_path).ranks]
    assert clocks == [("n0", 0), ("n0", 0), ("n1", -5_000_000), ("n1", -5_000_000)]


@needs_shared
def test_the_node_without_rank_0_merges(tmp_path):
    written = tracemend.open(NODES / "node1").write(tmp_path / "m.json")
    assert [clock.rank for clock in written.ranks] == [4, 5, 6, 7]
    assert (written.reference_rank, written.missing_ranks) == (4, [0, 1, 2, 3])


@needs_shared
def test_the_whole_folder_has_each_event_once(tmp_path):
    files = json.loads((NODES / "truth.json").read_text())["files"]
    expected = {f["global_rank"]: f["events"] for f in files if "clock_sync_error_bound" in f}
    assert dict(rows(NODES, "SELECT rank, count(*) FROM events GROUP BY 1")) == expected
    assert value(NODES, "SELECT max(ts) - min(ts) FROM events") < 5 * 10**9
    tracemend.open(NODES).write(tmp_path / "m.json.gz")
    assert rows(tmp_path / "m.json.gz", SLICES) == rows(NODES, SLICES)


@needs_shared
@pytest.mark.parametrize("name", ["ep0-ba3-rank5.json.gz", "merged_trace.json.gz"])
def test_embedded_events_get_the_time_that_torch_recorded(name, tmp_path):
    shutil.copy(NODES / "node1" / "composer_profiler" / name, tmp_path)
    torch = load(NODES / "node1" / "torch_profiler" / "rank5.3.pt.trace.json.gz")
    steps = [e for e in items(torch) if e["name"].startswith("ProfilerStep")]
    expected = sorted((torch["baseTimeNanoseconds"] + ns(event["ts"]),) for event in steps)
    assert (
        rows(tmp_path, "SELECT ts FROM steps WHERE rank = 5 ORDER BY 1", align="none") == expected
    )
