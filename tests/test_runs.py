"""Which files make a run, in the shapes in which users have them."""

import gzip
import json
import shutil

import pyarrow
import pytest
from support import BASE, CASES, EXAMPLE, complete, findings, rows, value, write_trace

import tracemend

CLEAN = CASES / "meaning" / "clean.json"
EVENTS = "SELECT rank, ph, name, pid, tid, ts, dur, json(args) FROM events"
BY_RANK = "SELECT rank, count(*) FROM slices GROUP BY 1 ORDER BY 1"


def dumped(**options):
    return lambda text: json.dumps(json.loads(text), **options).encode()


def reversed_keys(text):
    def flip(pairs):
        return dict(reversed(pairs) if {"ph", "traceEvents"} & dict(pairs).keys() else pairs)

    return json.dumps(json.loads(text, object_pairs_hook=flip)).encode()


VARIANTS = {
    "bom": lambda text: b"\xef\xbb\xbf" + text,
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "minified": dumped(separators=(",", ":")),
    "tabs": dumped(indent="\t"),
    "key-order": reversed_keys,
    "gzip": gzip.compress,
    "gzip-members": lambda text: gzip.compress(text[:999]) + gzip.compress(text[999:]),
    "zstd": lambda text: pyarrow.compress(text, "zstd", asbytes=True),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_layout_and_name_do_not_matter(variant, tmp_path):
    (tmp_path / "TRACE.TXT").write_bytes(VARIANTS[variant](CLEAN.read_bytes()))
    assert tracemend.check(tmp_path).ok
    assert rows(tmp_path, EVENTS) == rows(CLEAN, EVENTS)


def test_json_lines_and_array_form(tmp_path):
    events = [complete("a", 1, 5), complete("b", 2, 1)]
    (tmp_path / "lines.jsonl").write_text("\n".join(map(json.dumps, events)) + "\n")
    (tmp_path / "array.json").write_text(json.dumps(events))
    assert tracemend.check(tmp_path).ok
    assert rows(tmp_path / "lines.jsonl", EVENTS) == rows(tmp_path / "array.json", EVENTS) != []


def test_stray_files_are_skipped_and_a_lost_trace_is_named(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "job" / "deep")
    strays = {
        "config.json": b'{"lr": 1}',
        "list.json": b"[1]",
        "a.pt": b"PK\3\4",
        "._rank0.json": b"\0",
    }
    for name, content in (strays | {"rank9.pt.trace.json": b""}).items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "job" / "loop").symlink_to(tmp_path)
    assert rows(tmp_path, BY_RANK) == rows(EXAMPLE, BY_RANK)
    found = findings(tmp_path)
    assert found["stray-file"].count == 3
    assert found["unreadable"].path.endswith("rank9.pt.trace.json")


def test_globs_and_repeated_paths():
    run = tracemend.open(f"{EXAMPLE}/rank[01].*", EXAMPLE / "rank1.pt.trace.json.gz")
    assert run.sql("SELECT ranks FROM files")["ranks"].to_pylist() == [[0], [1]]


@pytest.mark.parametrize("stated", [True, False])
def test_successive_windows_are_one_rank(stated, tmp_path):
    for rank, window in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        events = [complete(f"ProfilerStep#{window}", 1000 * window + rank, 500)]
        name = f"host_{4100 + rank}.170000000{window}000.pt.trace.json"
        write_trace(tmp_path / "in" / name, events, rank if stated else None)
    steps = "SELECT rank, step FROM steps ORDER BY ALL"
    assert rows(tmp_path / "in", steps) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert "duplicate-rank" not in findings(tmp_path / "in")
    tracemend.open(tmp_path / "in").write(tmp_path / "m.json")
    assert rows(tmp_path / "m.json", steps) == rows(tmp_path / "in", steps)


def test_leftovers_repairs_and_merges_beside_their_sources_count_once(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    whole = gzip.decompress((EXAMPLE / "rank0.pt.trace.json.gz").read_bytes())
    (tmp_path / "rank0.pt.trace.json.tmp").write_bytes(whole[: len(whole) // 3])
    tracemend.repair(tmp_path, tmp_path / "repaired")
    tracemend.open(tmp_path).write(tmp_path / "merged.json")
    tracemend.open(tmp_path).write(tmp_path / "merged.json", force=True)
    assert rows(tmp_path, BY_RANK) == rows(EXAMPLE, BY_RANK)


def test_traces_that_only_begin_alike_both_count(tmp_path):
    events = [complete("a", 10 * i, 5) for i in range(20)]
    write_trace(tmp_path / "a.json", events, 0)
    write_trace(tmp_path / "b.json", [*events[:17], complete("other", 170, 5)], 0)
    assert value(tmp_path, "SELECT count(*) FROM slices") == 38
    assert "duplicate-rank" in findings(tmp_path)


def test_ranks_from_names_and_never_a_missing_ones_number(tmp_path):
    write_trace(tmp_path / "a.json", [complete("a", 1, 1)], 0, world_size=4)
    write_trace(tmp_path / "Trace_RANK-3.json", [complete("b", 1, 1)])
    write_trace(tmp_path / "c.json", [complete("c", 1, 1)])
    assert rows(tmp_path, "SELECT name, rank FROM slices ORDER BY 1") == [
        ("a", 0),
        ("b", 3),
        ("c", 4),
    ]


def test_a_base_time_lost_to_a_cut_comes_from_the_other_ranks(tmp_path):
    text = CLEAN.read_text()
    (tmp_path / "a.json").write_text(text)
    (tmp_path / "b.json").write_text(text.replace('"rank": 0', '"rank": 1')[:2000])
    assert rows(tmp_path, "SELECT start_ts FROM ranks") == [(BASE + 5402113200000_000,)] * 2
    assert "lost-base-time" in findings(tmp_path)


def test_ranks_from_different_days_are_noticed(tmp_path):
    for rank in (0, 1):
        write_trace(tmp_path / f"{rank}.json", [complete("a", rank * 10**11, 1)], rank)
    assert "far-apart" in findings(tmp_path)


def test_byteps_workers_and_horovod(tmp_path):
    for rank in (1, 0):
        event = complete(f"Comm.w{rank}", 5, 1, cat="Comm", pid=f"Comm.w{rank}", tid="total")
        write_trace(tmp_path / "bps" / str(rank) / "comm.json", [event])
    assert rows(tmp_path / "bps", "SELECT rank, process, thread FROM slices") == [
        (0, "Comm.w0", "total"),
        (1, "Comm.w1", "total"),
    ]
    assert rows(tmp_path / "bps", "SELECT DISTINCT format FROM files") == [("byteps-worker",)]
    anchor = {
        "ph": "M",
        "name": "process_name",
        "args": {"start_time_since_epoch_in_micros": 10**15},
    }
    write_trace(tmp_path / "hvd.json", [anchor, complete("0", 7, 0)])
    assert value(tmp_path / "hvd.json", "SELECT ts FROM slices") == 10**18 + 7000


def test_an_empty_trace_has_empty_tables(tmp_path):
    assert value(write_trace(tmp_path / "t.json", []), "SELECT count(args) FROM slices") == 0
    with pytest.raises(tracemend.TracemendError, match="no events"):
        tracemend.open(tmp_path).write(tmp_path / "m.json")
