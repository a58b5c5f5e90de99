"""Real damage, recorded with torch: kills, races and odd values."""

import json
from collections import Counter

import pytest
from support import SHARED, findings, items, load, needs_shared, rows, strict, text_of

import tracemend

pytestmark = needs_shared
RECORDED = SHARED / "cases"


def truth(folder):
    return json.loads((folder / "truth.json").read_text())


def salvage(path, tmp_path):
    """What a repair keeps: the output's items, and those of its rest file."""
    [file] = tracemend.repair(path, tmp_path / "out.json").files
    return items(load(file.output)), items(load(file.rest)) if file.rest else []


def counted(things):
    return Counter(json.dumps(thing, default=float, sort_keys=True) for thing in things)


def assert_tree(nodes):
    ids = [node["id"] for node in nodes]
    assert len(set(ids)) == len(ids)
    assert {node["ctrl_deps"] for node in nodes} <= set(ids)


@pytest.mark.parametrize("case", ["json", "gz", "gz-early", "python-export", "execution-trace"])
def test_killed(case, tmp_path):
    folder = RECORDED / "killed" / case
    for number, file in enumerate(f for f in truth(folder)["files"] if f["readable_bytes"]):
        output = tmp_path / f"{number}.json"
        [repaired] = tracemend.repair(folder / file["file"], output).files
        kept = items(load(output))
        assert repaired.events_kept == len(kept) - repaired.placeholders == file["whole_events"]
        if case == "execution-trace":
            assert_tree(kept)


def test_the_whole_trace_in_the_temporary_folder_replaces_the_cut_one():
    assert rows(RECORDED / "killed" / "gz", "SELECT rank, count(*) FROM events GROUP BY 1") == [
        (0, 9447)
    ]


@pytest.mark.parametrize(
    "case", ["lockstep", "late-open", "late-hole", "rank0-logs", "uneven-batch"]
)
def test_execution_trace_race(case, tmp_path):
    folder = RECORDED / "execution-trace-race" / case
    text = text_of(folder / "shared.et.json.gz").decode("latin-1")
    offsets = json.loads((folder / "intact.json").read_text())
    intact = counted(json.JSONDecoder().raw_decode(text, offset)[0] for offset, _ in offsets)
    output, rest = salvage(folder / "shared.et.json.gz", tmp_path)
    kept = counted(node for node in output + rest if "tracemend" not in node)
    assert intact - kept == Counter()
    assert (kept - intact).total() <= truth(folder)["spliced_nodes_that_parse"]
    assert_tree(output)
    assert "mixed-ranks" in findings(tmp_path / "out.json")
    assert "a path of its own" in findings(folder / "shared.et.json.gz")["several-writers"].remedy


@pytest.mark.parametrize("case", ["buffered", "flushed"])
def test_append_race(case, tmp_path):
    folder = RECORDED / "append-race" / case
    text = text_of(folder / "shared.trace.json.gz")
    lines = [line for path in folder.glob("writer-*") for line in text_of(path).splitlines()]
    intact = counted(strict(line) for line in lines if line in text)
    assert intact.total() == truth(folder)["events_intact"]
    output, rest = salvage(folder / "shared.trace.json.gz", tmp_path)
    assert output.pop()["name"] == "tracemend.damaged"
    kept = counted(output + rest)
    assert intact - kept == Counter()
    assert (kept - counted(map(strict, lines))).total() <= truth(folder)[
        "spliced_events_that_parse"
    ]


def test_odd_values(tmp_path):
    folder = RECORDED / "odd-values"
    tracemend.repair(folder, tmp_path)
    for case in truth(folder)["cases"]:
        for kind in ("kineto", "execution_trace"):
            facts = case[kind]
            repaired = load(tmp_path / facts["file"])
            assert len(items(repaired)) == facts["events"], facts["file"]
            if not facts["json_error"]:
                assert text_of(tmp_path / facts["file"]) == text_of(folder / facts["file"])
            elif case["case"].startswith("name-"):
                assert set(case["given"]) <= {item["name"] for item in items(repaired)}
            elif case["case"] == "metadata-quote":
                assert [repaired[f"note{i}"] for i in range(4)] == case["given"]
    notes = load(tmp_path / "metadata-json.pt.trace.json")
    assert [notes[f"note{i}"] for i in range(3)] == ["{'lr': 0.1}", {"loss": "NaN"}, "plain text"]


def test_execution_traces_join_their_profiles():
    folder = RECORDED / "execution-trace-race" / "clean"
    query = """SELECT nodes.rank, count(*), count(*) FILTER (nodes.name != slices.name) FROM nodes
        JOIN slices ON nodes.rank = slices.rank AND rf_id = (args->>'Record function id')::INT
        WHERE rf_id > 0 GROUP BY 1 ORDER BY 1"""
    assert [(rank, joined > 400, wrong) for rank, joined, wrong in rows(folder, query)] == [
        (0, True, 0),
        (1, True, 0),
    ]


def test_memory_table():
    path = RECORDED / "kineto-memory" / "trace.pt.trace.json.gz"
    events = [event["args"] for event in items(load(path)) if event["name"] == "[memory]"]
    expected = (
        len(events),
        max(e["Total Allocated"] for e in events),
        sum(e["Bytes"] for e in events),
    )
    assert rows(path, "SELECT count(*), max(allocated), sum(bytes) FROM memory") == [expected]
