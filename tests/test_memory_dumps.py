"""Memory from the CUDA allocator's snapshots and the profiler's timelines."""

import gzip
import json
import pickle

import numpy as np
import pytest
from support import EXAMPLE, SHARED, needs_shared
from test_memory import held, report

import tracemend
from tracemend.analysis.memory.dumped import memory_dumps
from tracemend.analysis.memory.series import EARLIER
from tracemend.formats.memory_timeline import CATEGORIES

CORPUS = SHARED / "corpus/torch-memory"
NOW = 1_760_000_000_000_000


def stack(line, *native):
    python = [("forward", "/lib/torch/nn/modules/linear.py", 9), ("forward", "net.py", line)]
    frames = [(name, "??", 0) for name in native] + python
    return [dict(zip(("name", "filename", "line"), each, strict=True)) for each in frames]


def snapshot(path, history, blocks, reserved=1000):
    actions = [
        {"action": action, "addr": address, "size": size, "time_us": NOW + time, "frames": frames}
        for time, (action, address, size, frames) in enumerate(history)
    ]
    blocks = [
        {"address": at, "size": 512, "requested_size": size, "frames": frames, "state": state}
        for at, size, frames, state in blocks
    ]
    segments = [{"device": 1, "total_size": reserved, "blocks": blocks}]
    path.write_bytes(pickle.dumps({"segments": segments, "device_traces": [[], actions]}))
    return path


@needs_shared
def test_the_peak_of_mosaic_counts_from_zero():
    [row] = report(CORPUS / "mosaic-snapshot")["memory"]
    with (CORPUS / "mosaic-snapshot/output.pickle").open("rb") as file:
        segments = pickle.load(file)["segments"]
    assert row["start_bytes"] == sum(b["requested_size"] for s in segments for b in s["blocks"])
    assert row["peak_bytes"] - row["start_bytes"] == 2255398132


@needs_shared
def test_the_categories_of_hta():
    with tracemend.open(CORPUS / "hta-memory-timeline") as run:
        [[series]] = (dump.series() for dump in memory_dumps(run._run))
    moment = np.unique(series.ts)[744 - 1]  # HTA gives the state at the start a moment of its own
    live = {each.name: each.bytes for each in series.live(series.index_at(moment), "category")}
    expected = [102440608, 102228128, 19395584, 0, 2618160128, 58417152, 41811968, 25494440]
    assert [live.get(name, 0) for name in CATEGORIES] == expected


def test_a_history_without_its_start_is_completed_from_the_end(tmp_path):
    history = [
        ("segment_alloc", 0, 400, []),
        ("alloc", 10, 100, stack(1, "at::_ops::empty_memory_format::call", "at::_ops::mm::call")),
        ("alloc", 20, 200, stack(2)),
        ("free_requested", 20, 200, []),
        ("free_completed", 20, 200, []),
        ("free_completed", 30, 30, []),
        ("oom", 0, 500, stack(3)),
    ]
    blocks = [
        (10, 100, stack(1), "active_allocated"),
        (40, 4, [], "active_allocated"),
        (50, 50, stack(5), "active_pending_free"),
        (60, 60, [], "inactive"),
    ]
    found = report(snapshot(tmp_path / "rank3.pickle", history, blocks))
    [row] = found["memory"]
    assert (row["rank"], row["device"], row["peak_ts"]) == (3, "cuda:1", None)
    assert (row["start_bytes"], row["peak_bytes"], row["end_bytes"]) == (84, 384, 154)
    named = {"forward (net.py:2)": 200, "forward (net.py:5)": 50, EARLIER: 34}
    assert held(found) == named | {"aten::mm": 100}
    assert held(found, "peak_modules", "module") == named | {"forward (net.py:1)": 100}
    [failure] = found["out_of_memory"]
    assert (failure["allocated_bytes"], failure["reserved_bytes"]) == (154, 1000)
    assert [verdict.code for verdict in found.verdicts] == ["out-of-memory", "fragmentation"]


def test_a_snapshot_without_history_has_no_peak(tmp_path):
    found = report(snapshot(tmp_path / "s", [], [(1, 70, stack(1), "active_allocated")]))
    [row] = found["memory"]
    assert (row["rank"], row["peak_bytes"], row["end_bytes"]) == (None, None, 70)
    assert "no history" in found.withheld[0].reason


def test_dumps_follow_the_choice_of_ranks_and_their_clocks(tmp_path):
    for rank in (0, 1):
        snapshot(tmp_path / f"rank{rank}.pickle", [("alloc", 1, 5, [])], [])
    [row] = report([EXAMPLE, tmp_path], ranks=[1], offsets={1: 7000})["memory"]
    assert (row["rank"], row["peak_ts"]) == (1, NOW * 1000 + 7000)
    assert [row["rank"] for row in report(tmp_path, ranks=[1])["memory"]] == [1]


RAW = [[-1, 1, 40, 0], [NOW * 1000, 2, 9, 7], [NOW * 1000 + 5000, 3, -9, 7]]
RAW += [[NOW * 1000 + 5000, 3, 9, 4], [NOW * 1000 + 6000, 2, 2, 5], [NOW * 1000 + 9000, 4, -9, 4]]
SUMMED = [
    [NOW, NOW, NOW + 5, NOW + 6, NOW + 9],
    [
        [0, 40, 0, 0, 0, a, g, 0, u]
        for a, g, u in ((0, 0, 0), (0, 0, 9), (9, 0, 0), (9, 2, 0), (0, 2, 0))
    ],
]


@pytest.mark.parametrize("timeline", [RAW, SUMMED], ids=["raw", "summed"])
def test_both_forms_of_a_timeline(tmp_path, timeline):
    (tmp_path / "t").write_bytes(gzip.compress(json.dumps(timeline, indent=1).encode("utf-8-sig")))
    found = report(tmp_path)
    [row] = found["memory"]
    assert (row["start_bytes"], row["peak_bytes"], row["end_bytes"]) == (40, 51, 42)
    with tracemend.open(tmp_path) as run:
        [[series]] = (dump.series() for dump in memory_dumps(run._run))
    assert series.ts[series.allocated.argmax()] == (NOW + 6) * 1000
    expected = {"parameter": 40, "activation": 9, "gradient": 2}
    assert held(found, "peak_categories", "category") == expected
