"""The Parquet export, against the JSON that it came from and as other tools read it."""

import json
import re
import shutil
from collections import Counter
from decimal import Decimal
from pathlib import Path

import duckdb
import msgspec
import pandas
import polars
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from simulator import Job
from support import (
    CASES,
    EXAMPLE,
    ROOT,
    SHARED,
    cli,
    complete,
    findings,
    items,
    load,
    needs_shared,
    ns,
    rows,
    strict,
    table,
    write_trace,
)
from test_timeline import wild_events

import tracemend
from tracemend.query.database import TABLES

CORPUS = SHARED / "corpus"
VERSION_1 = CASES / "parquet" / "version-1.parquet"


def export(source, path, **options):
    with tracemend.open(source, **options) as run:
        run.write(path, force=True)
    return path


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return export(EXAMPLE, tmp_path_factory.mktemp("parquet") / "ddp.parquet")


def manifest(path):
    return json.loads(pq.read_metadata(path).metadata[b"tracemend"])


def recorded(path):
    """The events of a file with one source, rebuilt as docs/parquet.md describes."""
    [source], events = manifest(path)["sources"], []
    for row in pq.read_table(path).to_pylist():
        track = source["tracks"][row["track"]]
        event = {key: row[key] for key in ("ph", "name", "cat", "id", "bind_id", "bp")}
        event |= {key: track.get(f"{key}_label", row[key]) for key in ("pid", "tid")}
        for key in ("ts", "dur"):
            own = row[f"recorded_{key}"]
            if own is None and row[key] is not None:
                own = row[key] - row[f"{key}_shift"]
            event[key] = None if own is None else Decimal(own) / 1000
        if row["ph"] in ("B", "b"):
            event["dur"] = None
        event["args"] = row["args"] and strict(row["args"].encode())
        events.append(event | strict((row["extra"] or "{}").encode()))
    return events


def meant(event):
    """An event without its spelling: nulls, and quotes around a number."""
    event = {key: value for key, value in event.items() if value is not None}
    for key in event.keys() & {"pid", "tid", "ts", "dur", "id", "bind_id"}:
        if isinstance(event[key], str) and re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", event[key]):
            event[key] = Decimal(event[key])
    return event


def assert_keeps(path, document):
    [source] = manifest(path)["sources"]
    top = document if isinstance(document, dict) else {}
    assert strict(source["metadata"].encode()) == {
        key: value for key, value in top.items() if key not in ("traceEvents", "nodes")
    }
    if "nodes" in top:
        assert [event["args"] for event in recorded(path)] == top["nodes"]
        return
    for found, expected in zip(recorded(path), items(document), strict=True):
        assert meant(found) == meant(expected)


def assert_reopens_the_same(source, path, tables=TABLES, unlike=(), **options):
    with tracemend.open(source, **options) as run, tracemend.open(path) as again:
        assert again.ranks == run.ranks
        for name in sorted(set(tables) - {"files", "findings"}):
            columns = run.sql(f"FROM {name} LIMIT 0").column_names
            kept = ", ".join(f'"{each}"' for each in columns if each not in ("file", *unlike))
            query = f"SELECT {kept} FROM {name} ORDER BY ALL"
            found, expected = again.sql(query), run.sql(query)
            if found != expected:
                assert found.to_pylist() == expected.to_pylist(), name


def merged(source, path, **options):
    """Without the names of its inputs."""
    tracemend.open(source, **options).write(path, force=True)
    document = json.loads(path.read_bytes())
    for file in document["tracemend"]["files"]:
        del file["name"]
    return document


@needs_shared
@pytest.mark.parametrize("name", [row["path"] for row in table(CORPUS / "COUNTS.tsv")])
def test_a_trace_of_the_corpus_keeps_every_event(name, tmp_path):
    path = export(CORPUS / name, tmp_path / "t.parquet")
    again = export(path, tmp_path / "again.parquet")
    assert pq.read_table(again).drop(["file"]) == pq.read_table(path).drop(["file"])
    if pq.read_metadata(path).num_rows < 20_000 or settings.default.max_examples > 1000:
        tracemend.repair(CORPUS / name, tmp_path / "valid.json")
        assert_keeps(again, load(tmp_path / "valid.json"))
        assert merged(path, tmp_path / "a.json") == merged(CORPUS / name, tmp_path / "b.json")


@needs_shared
@pytest.mark.parametrize(
    "path", sorted(CORPUS.glob("execution-trace/*/*")), ids=lambda path: path.name
)
def test_an_execution_trace_keeps_every_node(path, tmp_path):
    once = export(path, tmp_path / "t.parquet")
    tracemend.repair(path, tmp_path / "valid.json")
    assert_keeps(export(once, tmp_path / "again.parquet"), load(tmp_path / "valid.json"))


@needs_shared
@pytest.mark.parametrize(
    "folder",
    [
        "corpus/kineto/dlrm-8rank",
        "cases/composer-two-nodes",
        "cases/execution-trace-race/clean",
        "cases/killed",
        "cases/odd-values",
        "cases/straggler/dp2-tp2",
    ],
)
def test_a_recorded_run_reopens_the_same(folder, tmp_path):
    path = export(SHARED / folder, tmp_path / "t.parquet")
    # Events that were stored twice are exported once, which renumbers the rows after them.
    numbers = ("id", "parent_id", "slice_id", "launch_id", "from_id", "to_id")
    assert_reopens_the_same(SHARED / folder, path, unlike=numbers * ("composer" in folder))


@pytest.mark.parametrize(
    "source",
    [*sorted(set((CASES / "meaning").iterdir()) - {CASES / "meaning/index.tsv"}), EXAMPLE],
    ids=lambda path: path.name,
)
def test_a_case_reopens_the_same(source, tmp_path):
    path = export(source, tmp_path / "t.parquet")
    assert_reopens_the_same(source, path, ["events", "slices", "flows"])
    assert merged(path, tmp_path / "a.json") == merged(source, tmp_path / "b.json")


def test_traces_that_pair_differently_share_a_file(tmp_path):
    pairs = [{"ph": ph, "name": "f", "ts": ts} for ts, ph in enumerate("BBEE", 1)]
    sources = [CASES / "byteps-server", write_trace(tmp_path / "t.json", pairs)]
    assert_reopens_the_same(sources, export(sources, tmp_path / "t.parquet"), ["slices"])


def test_some_ranks_of_a_merged_file(tmp_path):
    tracemend.open(EXAMPLE).write(source := tmp_path / "m.json")
    path = export(source, tmp_path / "t.parquet", ranks=[1, 2])
    query = "SELECT * EXCLUDE (id, parent_id, file) FROM slices ORDER BY ALL"
    assert rows(path, query) == rows(EXAMPLE, query, ranks=[1, 2])
    tracemend.open(path).write(tmp_path / "back.json")
    assert rows(tmp_path / "back.json", query) == rows(EXAMPLE, query, ranks=[1, 2])


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return lambda name: tmp_path_factory.mktemp("wild") / name


@settings(max_examples=max(12, settings.default.max_examples // 5))
@given(st.lists(wild_events, min_size=1, max_size=12), st.booleans())
def test_any_events_reopen_the_same(fresh, events, merge_first):
    source = write_trace(fresh("t.json"), events)
    if merge_first:
        tracemend.open(source).write(source := fresh("m.json"))
        assume(items(load(source)))
    path = export(source, fresh("t.parquet"))
    assert_reopens_the_same(source, path, ["events", "slices"], unlike=["extra"])
    before, after = (rows(each, "SELECT extra FROM events ORDER BY id") for each in (source, path))
    assert [json.loads(each or "{}") for [each] in after] == [
        json.loads(each or "{}") for [each] in before
    ]


def test_what_no_column_holds_is_kept(tmp_path):
    events = [
        complete("a", 1.00001, 2, tts=7, args={"text": "\ud800", "n": 10**40}),
        complete('"\n', 5, -1, cat=["x"], args=3, pid="GPU", bind_id=4, flow_out=True),
        {"ph": "s", "ts": 6, "id": "0x1f"},
        {"ph": "f", "ts": 7, "id": -(2**61), "bp": "e"},
        {"ph": "b", "ts": 8, "id2": {"local": "0x2"}, "args": {}},
        {"name": "no phase"},
    ]
    source = write_trace(tmp_path / "t.json", events, note="\udc00")
    path = export(source, tmp_path / "t.parquet")
    assert_keeps(export(path, tmp_path / "again.parquet"), load(source))
    assert pq.read_table(path)["id"].to_pylist() == [None, None, None, -(2**61), None, None]


def test_many_chunks_and_row_groups(tmp_path):
    events = [
        complete(f"n{i % 5000}", i, 1, args={"i": i, "pad": "x" * 80}) for i in range(200_000)
    ]
    path = export(write_trace(tmp_path / "t.json", events), tmp_path / "t.parquet")
    assert pq.read_metadata(path).num_row_groups > 1
    right = "name = 'n' || id % 5000 AND ts = 1000 * id AND (args->>'i')::INT = id"
    assert rows(path, f"SELECT count(*) FROM events WHERE {right}") == [(len(events),)]


@pytest.mark.parametrize(
    "selection",
    [
        {"steps": "typical"},
        {"between": (5_000_000, 9_000_000), "drop": ["cpu_op"]},
        {"min_duration": 50_000, "ranks": [0, 3]},
    ],
)
def test_a_selection_and_its_stamp(selection, tmp_path):
    path = export(EXAMPLE, tmp_path / "t.parquet", **selection)
    with tracemend.open(EXAMPLE, **selection) as run:
        assert manifest(path)["selections"] == json.loads(msgspec.json.encode(run.selections))
        tracemend.open(export(path, tmp_path / "again.parquet")).write(tmp_path / "t.json")
        assert tracemend.open(tmp_path / "t.json").selections == run.selections != []
    query = "SELECT rank, ph, name, pid, tid, ts, dur, args FROM events ORDER BY ALL"
    assert rows(path, query) == rows(EXAMPLE, query, **selection)


def test_a_selection_keeps_pairs_and_verdicts(tmp_path):
    """The early kernel is no outlier, though it looks like one without the launch."""
    kernels = [complete("k", ts, 90, cat="kernel", pid=0) for ts in (10, 9e6)]
    host = [complete("op", ts, dur, cat="cpu_op") for ts, dur in ((1, 1), (9e6, 90))]
    pairs = [
        {"ph": ph, "name": "f", "ts": 9e6 + ts}
        for ph, ts in zip("BBEE", (0, 1, 2, 90), strict=True)
    ]
    source = write_trace(tmp_path / "t.json", kernels + host + pairs)
    path = export(source, tmp_path / "t.parquet", min_duration=50_000)
    assert rows(path, "SELECT name, dur, status FROM slices ORDER BY name") == [
        (name, 90_000, "ok") for name in ("f", "k", "k", "op")
    ]


def test_drifting_clocks_give_back_the_recorded_times(tmp_path):
    Job(pp=1, steps=40, drift_ppm=2000).write(folder := tmp_path / "run")
    path = export(folder, tmp_path / "t.parquet")
    assert any(clock["drift_ppm"] < 0 for clock in manifest(path)["ranks"])
    query = "SELECT rank, ts, dur FROM {} ORDER BY ALL"
    assert duckdb.sql(query.format(f"'{path}'")).fetchall() == rows(folder, query.format("events"))
    assert rows(path, query.format("events"), align="none") == rows(
        folder, query.format("events"), align="none"
    )


def expected_slices():
    trace = load(EXAMPLE / "rank1.pt.trace.json.gz")
    return sorted(
        (event["name"], trace["baseTimeNanoseconds"] + ns(event["ts"]), ns(event["dur"]))
        for event in items(trace)
        if event["ph"] == "X"
    )


def test_duckdb_reads_it(example):
    query = f"SELECT name, ts, dur FROM '{example}' WHERE rank = 1 AND ph = 'X'"
    assert sorted(duckdb.sql(query).fetchall()) == expected_slices()


def test_pandas_reads_it_to_the_nanosecond(example):
    frame = pandas.read_parquet(example)
    assert {str(frame[name].dtype) for name in ("ts", "dur", "pid", "id")} == {"Int64"}
    some = frame[(frame["rank"] == 1) & (frame.ph == "X")]
    assert sorted(zip(some.name, some.ts, some.dur, strict=True)) == expected_slices()


def test_polars_reads_it(example):
    frame = polars.read_parquet(example).filter(rank=1, ph="X")
    assert sorted(frame.select("name", "ts", "dur").rows()) == expected_slices()


def test_its_columns_are_those_of_sql(example):
    columns = "rank, ph, name, cat, pid, tid, ts, step, args, extra, process, thread, status"
    theirs = duckdb.sql(f"SELECT {columns} FROM '{example}'").fetchall()
    assert Counter(theirs) == Counter(rows(EXAMPLE, f"SELECT {columns} FROM events"))


def test_the_page_describes_the_file(example):
    page, described = (ROOT / "docs" / "parquet.md").read_text(), manifest(example)
    [source, *_] = described["sources"]
    names = [*pq.read_schema(example).names, *described, *source, *source["segments"][0]]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_version_1_opens():
    """Never write this file again: users keep theirs."""
    assert tracemend.check(VERSION_1).ok
    source = CASES / "meaning" / "id_collision"
    assert_reopens_the_same(source, VERSION_1)


def test_beside_its_traces_it_counts_once(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "run")
    export(EXAMPLE, tmp_path / "run" / "all.parquet")
    query = "SELECT rank, count(*) FROM events GROUP BY ALL ORDER BY ALL"
    assert rows(tmp_path / "run", query) == rows(EXAMPLE, query)


def test_every_command_reads_it_by_its_content(example, tmp_path):
    path = shutil.copy(example, tmp_path / "run.bin")
    report = json.loads(cli("check", path, "--json").stdout)
    assert [(file["format"], file["path"]) for file in report["files"]] == [
        ("kineto", str(path))
    ] * 4
    assert cli("sql", "SELECT max(rank) AS n FROM slices", path, "--csv").stdout.split() == [
        "n",
        "3",
    ]
    assert cli("convert", path, "-o", tmp_path / "t.json").returncode == 0
    refusal = cli("repair", path, "-o", tmp_path / "r.json")
    assert refusal.returncode == 2
    assert "Parquet" in refusal.stderr


def test_a_finding_names_its_source(tmp_path):
    path = export(CASES / "meaning" / "negative_dur.json", tmp_path / "t.parquet")
    [found] = [each for each in tracemend.check(path).all_findings if each.code == "unfinished"]
    assert found.message.startswith("in negative_dur.json, ")
    assert (found.line, found.offset) == (None, None)


@needs_shared
def test_a_mix_of_two_ranks_stays_marked(tmp_path):
    path = export(SHARED / "cases/execution-trace-race/uneven-batch", tmp_path / "t.parquet")
    assert "mixed-ranks" in findings(export(path, tmp_path / "again.parquet"))


def test_a_rank_with_nothing_selected(tmp_path):
    for rank in (0, 1):
        write_trace(tmp_path / "run" / f"{rank}.json", [complete("a", 5, 10**rank)], rank, 2)
    path = export(tmp_path / "run", tmp_path / "t.parquet", min_duration=5000)
    assert rows(path, "SELECT rank, dur FROM slices") == [(1, 10_000)]
    path = export(tmp_path / "run", tmp_path / "none.parquet", min_duration=50_000)
    assert rows(path, "SELECT count(*) FROM events") == [(0,)]


def test_its_clocks_hold_without_their_evidence(tmp_path):
    Job(pp=1).write(folder := tmp_path / "run")
    options = {"drop": ["kernel"], "offsets": {2: 12345}}
    assert_reopens_the_same(
        folder, export(folder, tmp_path / "t.parquet", **options), [], **options
    )


@needs_shared
def test_it_gives_the_same_chakra_graphs(tmp_path):
    def graphs(source, name):
        files = tracemend.open(source).write(tmp_path / name).files
        return [Path(file).read_bytes() for file in files]

    source = SHARED / "cases/execution-trace-race/clean"
    assert graphs(export(source, tmp_path / "t.parquet"), "a.et") == graphs(source, "b.et") != []
