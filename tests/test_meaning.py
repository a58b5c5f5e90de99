"""Faults of meaning: a test for each row of cases/meaning/index.tsv."""

import pytest
from support import BASE, CASES, findings, items, load, rows, value

import tracemend

MEANING = CASES / "meaning"
RANGE = "SELECT max(ts + coalesce(dur, 0)) - min(ts) FROM events WHERE ph != 'M'"
GPU_TIME = "SELECT sum(dur) FROM kernels"


def merged(source, tmp_path):
    tracemend.open(source).write(tmp_path / "merged.json")
    return items(load(tmp_path / "merged.json"))


def test_clean():
    assert findings(MEANING / "clean.json") == {}
    assert value(MEANING / "clean.json", RANGE) == 950_000
    assert rows(MEANING / "clean.json", "SELECT step, dur FROM steps") == [(3, 900_250)]
    query = """SELECT child.name, parent.name AS up, child.depth, child.self_dur, child.step
        FROM slices child JOIN slices parent ON child.parent_id = parent.id"""
    assert ("aten::mm", "train.py(88): run_step", 2, 108_625, 3) in rows(
        MEANING / "clean.json", query
    )


@pytest.mark.parametrize(
    ("name", "code"), [("kernel_ts_zero", "no-timestamp"), ("ts_outlier", "time-outlier")]
)
def test_misplaced_kernel(name, code):
    path = MEANING / f"{name}.json"
    assert "correlation 32" in findings(path)[code].message
    assert value(path, RANGE) == 950_000
    assert value(path, GPU_TIME + " WHERE ts IS NOT NULL") == 80_500
    assert rows(path, "SELECT ts, status FROM kernels WHERE correlation = 32") == [
        (None, "no-timestamp")
    ]


@pytest.mark.parametrize(
    ("name", "code"), [("negative_dur", "unfinished"), ("dur_overflow", "impossible-duration")]
)
def test_unusable_duration(name, code):
    path = MEANING / f"{name}.json"
    assert "aten::mul" in findings(path)[code].message
    assert rows(path, "SELECT dur, self_dur FROM slices WHERE name = 'aten::mul'") == [(None, None)]
    assert value(path, RANGE) == 950_000


def test_overlap_kernels(tmp_path):
    path = MEANING / "overlap_kernels.json"
    assert "5.5 us" in findings(path)["overlap"].message
    assert value(path, "SELECT max(ts + dur) - min(ts) FROM kernels") == 95_000
    drawn = [event for event in merged(path, tmp_path) if event.get("cat") == "kernel"]
    assert [event["dur"] for event in drawn] == [80.5, 20]
    assert drawn[0]["tid"] != drawn[1]["tid"]


def test_overlap_child_outlives_parent():
    path = MEANING / "overlap_child_outlives_parent.json"
    message = findings(path)["overlap"].message
    assert "`aten::item` crosses the end of `aten::mm`" in message
    assert "29.25 us" in message
    assert value(path, "SELECT min(self_dur) FROM slices") >= 0
    assert value(path, "SELECT count(*) FROM slices WHERE name IN ('aten::item', 'aten::mm')") == 2


def test_overlap_rounding(tmp_path):
    path = MEANING / "overlap_rounding.json"
    assert "overlap" not in findings(path)
    first, second = (event for event in merged(path, tmp_path) if event.get("cat") == "kernel")
    assert first["tid"] == second["tid"]
    assert first["ts"] + first["dur"] == second["ts"]
    assert first["args"]["tracemend"] == {"dur": 80.5}


def test_overlap_dur_overrun():
    path = MEANING / "overlap_dur_overrun.json"
    assert "correlation 31" in findings(path)["overrun"].message
    assert value(path, GPU_TIME) == 35_000


def test_unmatched_begin():
    path = MEANING / "unmatched_begin.json"
    assert "`ALLREDUCE` on pid 2 at ts 4207600" in findings(path)["unmatched-begin"].message
    query = "SELECT ts, ts + dur, status FROM slices WHERE name = 'ALLREDUCE' AND pid = 2"
    assert rows(path, query) == [(4207600_000, 4208700_000, "unfinished")]


def test_unmatched_end():
    path = MEANING / "unmatched_end.json"
    assert "pid 1 at ts 4205420" in findings(path)["unmatched-end"].message
    query = "SELECT dur // 1000, args->>'dtype' FROM slices WHERE name = 'ALLREDUCE' ORDER BY ts"
    assert rows(path, query) == [(1160, "float32"), (1160, "float32")]


def test_string_ts():
    path = MEANING / "string_ts.json"
    assert findings(path)["string-time"].count == 12
    assert value(path, "SELECT min(ts) FROM slices") == 1736935200000100125
    assert rows(path, "SELECT to_ts - from_ts FROM flows") == [(20_250,)] * 3


def test_id_above_2p53(tmp_path):
    path = MEANING / "id_above_2p53.json"
    assert "3 ids" in findings(path)["wide-id"].message
    assert (
        value(path, "SELECT count(DISTINCT id) FROM flows WHERE from_id + to_id IS NOT NULL") == 3
    )
    assert {event["id"] for event in merged(path, tmp_path) if "id" in event} == {1, 2, 3}


def test_tid_above_2p32(tmp_path):
    path = MEANING / "tid_above_2p32.json"
    assert sorted(rows(path, "SELECT count(*) FROM events GROUP BY tid")) == [(5,), (6,)]
    tids = {event["tid"] for event in merged(path, tmp_path)}
    assert len(tids) == 2
    assert max(tids) < 100


def test_dangling_flow():
    path = MEANING / "dangling_flow.json"
    assert {found.message for found in tracemend.check(path).all_findings} == {
        "flow 32 has no end",
        "flow 33 has no start",
        "the kernel of launch 32 is missing",
    }
    launch = value(path, "SELECT launch_ts FROM kernels WHERE correlation = 33")
    assert launch == BASE + 5402113200250_000


def test_no_gpu_events():
    found = findings(MEANING / "no_gpu_events.json")["no-gpu-events"]
    assert "CUPTI_ERROR_NOT_INITIALIZED" in found.message


def test_no_distributed_info():
    path = MEANING / "no_distributed_info.json"
    assert [(code, found.severity) for code, found in findings(path).items()] == [
        ("no-rank", "note")
    ]
    assert rows(path, "SELECT DISTINCT rank FROM slices") == [(0,)]


def test_missing_rank(tmp_path):
    path = MEANING / "missing_rank"
    assert "rank 2 of 4 is missing" in findings(path)["missing-rank"].message
    written = tracemend.open(path).write(tmp_path / "merged.json")
    assert ([clock.rank for clock in written.ranks], written.missing_ranks) == ([0, 1, 3], [2])


def test_duplicate_rank(tmp_path):
    path = MEANING / "duplicate_rank"
    message = findings(path)["duplicate-rank"].message
    assert "worker_a.json" in message
    assert "worker_b.json" in message
    expected = sum(event["ph"] == "X" for file in path.iterdir() for event in items(load(file)))
    assert value(path, "SELECT count(*) FROM slices") == expected
    assert sum(event["ph"] == "X" for event in merged(path, tmp_path)) == expected


def test_base_time_differs(tmp_path):
    drawn = merged(MEANING / "base_time_differs", tmp_path)
    first, second = (event["ts"] for event in drawn if event["name"].startswith("ncclDevKernel"))
    assert first == second


def test_id_collision(tmp_path):
    drawn = merged(MEANING / "id_collision", tmp_path)
    assert len({event["pid"] for event in drawn if event["ph"] == "X"}) == 4
    rank = {e["pid"]: e["args"]["name"].split(":")[0] for e in drawn if e["name"] == "process_name"}
    flows = {}
    for event in drawn:
        if event["ph"] in "sf" and event["cat"] != "tracemend":
            flows.setdefault(event["id"], []).append(rank[event["pid"]])
    assert sorted(flows.values()) == [["rank 0"] * 2] * 2 + [["rank 1"] * 2] * 2
