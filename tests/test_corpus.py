"""Other projects' traces, read in place."""

from collections import Counter

import pytest
from support import SHARED, items, load, needs_shared, ns, rows, strict, table, text_of, value

import tracemend
from tracemend.query.database import TABLES

pytestmark = needs_shared
CORPUS = SHARED / "corpus"
COUNTS = table(CORPUS / "COUNTS.tsv")
VALID = [row for row in COUNTS if row["events"] != "invalid"]
SLICES = """SELECT rank, pid, tid, name, cat, ts, dur, self_dur, depth, step, status, args
    FROM slices ORDER BY ALL"""


@pytest.mark.parametrize("row", VALID, ids=[row["path"] for row in VALID])
def test_valid_trace(row, tmp_path):
    path = CORPUS / row["path"]
    run = tracemend.open(path)
    assert [found for found in run.findings if found.severity == "error"] == []
    [counts] = run.sql("SELECT count(*) n, count(*) FILTER (ph = 'X') x FROM events").to_pylist()
    assert counts == {"n": int(row["events"]), "x": int(row["x_events"])}
    if counts["n"] > 30_000:
        return
    for name in TABLES:
        run.sql(f"SELECT * FROM {name}")
    if run.sql("SELECT 1 FROM slices").num_rows:
        run.write(tmp_path / "merged.json")
        assert tracemend.open(tmp_path / "merged.json").sql(SLICES) == run.sql(SLICES)


@pytest.mark.parametrize("path", [row["path"] for row in COUNTS if row not in VALID])
def test_unterminated_trace(path, tmp_path):
    [file] = tracemend.repair(CORPUS / path, tmp_path / "out.json").files
    assert load(tmp_path / "out.json") == strict(text_of(CORPUS / path).rstrip(b", \r\n\t") + b"]")
    assert file.events_lost == 0


def test_execution_traces():
    report = tracemend.check(CORPUS / "execution-trace")
    graphs = [file for file in report.files if file.format == "execution-trace"]
    assert report.ok
    assert len(graphs) > 5
    for file in graphs:
        nodes = items(load(file.path))
        expected = Counter((n["id"], n["name"], n.get("parent", n.get("ctrl_deps"))) for n in nodes)
        assert Counter(rows(file.path, "SELECT id, name, parent_id FROM nodes")) == expected


@pytest.mark.parametrize(
    "name",
    [
        "megatron-tp8/megatron_kineto_3.json.gz",
        "tracelens-mi300-bert-small/gaunernst_bert-small-uncased__1016001.json.gz",
        "tbplugin-gpu-metrics/gpu_metrics_input.json",
    ],
)
def test_kernels_equal_those_of_a_library_parser(name):
    trace = load(CORPUS / "kineto" / name)
    base = trace.get("baseTimeNanoseconds", 0)
    expected = [
        (event["name"], base + ns(event["ts"]), ns(event["dur"]), event["args"]["correlation"])
        for event in items(trace)
        if event.get("cat", "").lower() == "kernel"
    ]
    query = "SELECT name, ts, dur, correlation FROM kernels"
    assert sorted(rows(CORPUS / "kineto" / name, query)) == sorted(expected) != []


@pytest.mark.parametrize("job", ["megatron-tp8", "dlrm-8rank"])
def test_a_healthy_job_has_eight_ranks_and_only_notes(job):
    assert {found.severity for found in tracemend.check(CORPUS / "kineto" / job).all_findings} <= {
        "note"
    }
    assert value(CORPUS / "kineto" / job, "SELECT list(rank ORDER BY rank) FROM ranks") == [
        *range(8)
    ]
