"""Pieces fit their limit, are complete traces, and together open as the original run."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulator import Job
from support import (
    CASES,
    EXAMPLE,
    SHARED,
    cli,
    complete,
    findings,
    load,
    needs_shared,
    rows,
    value,
    write_trace,
)

import tracemend

SLICES = "rank, pid, tid, name, cat, ts, dur, self_dur, depth, step, status, args"
POINTS = "ph NOT IN ('M', 'X', 'B', 'E') AND cat IS DISTINCT FROM 'tracemend'"
QUERIES = [
    f"SELECT {SLICES} FROM slices",
    f"SELECT rank, ph, name, cat, pid, tid, ts, args, extra FROM events WHERE {POINTS}",
    "SELECT rank, name, from_ts, to_ts FROM flows",
    "SELECT rank, ts, operation, wait, traced_ranks FROM collectives",
    "SELECT rank, host, offset_ns FROM ranks",
]
RUNS = [
    EXAMPLE,
    CASES / "byteps-server",
    *sorted(path for path in (CASES / "meaning").iterdir() if path.suffix != ".tsv"),
]
OUTSIDE = [
    *sorted(SHARED.glob("cases/composer-two-nodes")),
    *sorted(SHARED.glob("cases/kineto-memory")),
    *sorted(p for kind in ("kineto", "byteps", "horovod") for p in SHARED.glob(f"corpus/{kind}/*")),
    *sorted(SHARED.glob("corpus/trace-event/[amt]*")),
]


def contents(source):
    with tracemend.open(source) as run:
        tables = [run.sql(query).to_pydict().values() for query in QUERIES]
        return [Counter(zip(*columns, strict=True)) for columns in tables], run.selections


def round_trip(source, folder, share=4):
    """Splits each rank into a few pieces. Those must open as a merge of the source does."""
    with tracemend.open(source) as run:
        run.write(folder / "merged.json")
        whole = max(run.split(folder / "ranks", by="rank").files, key=lambda file: file.size)
        fixed = Path(whole.output).read_bytes().rindex(b'"ph":"M"')
        limit = fixed + (whole.size - fixed) // share + 8000
        done = run.split(folder / "pieces", max_size=limit)
    assert max(Path(file.output).stat().st_size for file in done.files) <= limit
    assert contents(folder / "pieces") == contents(folder / "merged.json")
    return done


@pytest.mark.parametrize(
    "source",
    RUNS + [pytest.param(path, marks=needs_shared) for path in OUTSIDE],
    ids=lambda path: path.name,
)
def test_pieces_open_as_the_original(source, tmp_path):
    # A CUDA graph's kernels share one flow, which is most of those small files.
    round_trip(source, tmp_path, share=1 if "decode-graph" in source.name else 4)


@st.composite
def event_lists(draw):
    rng, events = draw(st.randoms(use_true_random=True)), []
    for step in range(draw(st.integers(0, 3))):
        events.append(complete(f"ProfilerStep#{step}", 100 + 300 * step, 280))
    for number in range(draw(st.integers(100, 300))):
        ts, tid = rng.randrange(1000), rng.randint(1, 3)
        dur, place = rng.choice([0, 1, 5, 5, 5, 5, 5, 400]), {"pid": 1, "tid": tid, "ts": ts}
        event = complete(rng.choice("ab"), ts, dur, tid=tid, args={"n": number, "pad": "x" * 300})
        events += [event] * rng.choice([1, 1, 1, 2])
        if number % 7 == 0:
            events.append({"ph": "C", "name": "level", **place, "args": {"v": number}})
        if number % 23 == 0:
            link = {"name": "f", "cat": "c", "id": number}
            later = place | {"ts": rng.randint(ts, 1000), "bp": "e"}
            events += [{"ph": "s", **link, **place}, {"ph": "f", **link, **later}]
    return events


@settings(max_examples=8)
@given(event_lists())
def test_any_events_survive_cuts(events):
    with tempfile.TemporaryDirectory() as name:
        done = round_trip(write_trace(Path(name, "in.json"), events, rank=0), Path(name), share=2)
        assert len(done.files) > 1
        query = "SELECT (args->>'n')::INT FROM slices WHERE args IS NOT NULL ORDER BY 1"
        numbers = sorted((e["args"]["n"],) for e in events if "n" in e.get("args", ()))
        assert rows(Path(name, "pieces"), query) == numbers


def test_by_step_cuts_all_ranks_alike_on_one_clock(tmp_path):
    source = Job(steps=3).write(tmp_path / "in")
    result = cli("split", source, "-o", tmp_path / "out", "--by", "step", "--json")
    assert len(json.loads(result.stdout)["files"]) == 3 * 8
    for step in range(3):
        for rank in range(8):
            trace = load(tmp_path / "out" / f"step{step}" / f"rank{rank}.pt.trace.json")
            marks = [e["name"] for e in trace["traceEvents"] if e["name"].startswith("Profiler")]
            assert (trace["distributedInfo"]["rank"], marks) == (rank, [f"ProfilerStep#{step}"])
    query = "SELECT rank, ts, dur FROM kernels ORDER BY ALL"
    assert rows(tmp_path / "out", query) == rows(source, query)


def test_a_step_keeps_the_kernels_that_it_launched(tmp_path):
    link = {"args": {"correlation": 1}}
    events = [
        complete("ProfilerStep#1", 0, 100),
        complete("ProfilerStep#2", 100, 100),
        complete("cudaLaunchKernel", 90, 5, cat="cuda_runtime", **link),
        complete("late", 150, 20, cat="kernel", pid=0, tid=7, **link),
        complete("forward", 149, 22, cat="gpu_user_annotation", pid=0, tid=7),
    ]
    tracemend.open(write_trace(tmp_path / "in.json", events, 0)).split(tmp_path / "out", by="step")
    query = "SELECT name FROM slices WHERE tid = 7 ORDER BY ts"
    on_gpu = [rows(tmp_path / "out" / f"step{n}", query) for n in (1, 2)]
    assert on_gpu == [[("forward",), ("late",)], []]
    assert [found.code for found in tracemend.open(tmp_path / "out/step1").findings] == [
        "partial-trace"
    ]


@pytest.fixture
def stepless(tmp_path):
    events = [
        complete("request", 0, 10_000),
        {**complete("queue", 0, 0), "ph": "C", "args": {"n": 7}},
    ]
    events += [complete("op", 10 * k + 1, 5, args={"k": k}) for k in range(999)]
    source = write_trace(tmp_path / "in.json", events, rank=3)
    return source, tracemend.open(source).split(tmp_path / "out", max_size=20_000).files


def test_each_piece_has_the_slices_across_its_cuts_and_true_levels(stepless):
    _, files = stepless
    assert 4 <= len(files) <= 6
    for number, file in enumerate(files, 1):
        assert file.output.endswith(f"out/part{number}/rank3.pt.trace.json")
        assert rows(file.output, "SELECT dur FROM slices WHERE name = 'request'") == [(10**7,)]
        assert rows(file.output, "SELECT value FROM counters") == [(7,)]
        [stamp] = tracemend.open(file.output).selections
        assert stamp.events_left_out == 999 - value(file.output, "SELECT count(*) - 1 FROM slices")


def test_pieces_may_be_renamed_reformatted_missing_or_cut(stepless, tmp_path):
    source, files = stepless
    first, second, third, *_ = (Path(file.output) for file in files)
    second.write_text(json.dumps(json.loads(second.read_bytes()), indent=2, sort_keys=True))
    second.rename(tmp_path / "out" / "other.txt")
    assert contents(tmp_path / "out")[0][0].total() == 1000
    assert findings(tmp_path / "out") == {}

    gone = value(first, "SELECT count(*) FROM slices WHERE name = 'op'")
    first.unlink()
    assert findings(tmp_path / "out")["missing-piece"].count == 1
    query = "SELECT count(*), count(DISTINCT ts), max(dur) FROM slices"
    [(count, distinct, longest)] = rows(tmp_path / "out", query)
    assert (distinct, longest) == (count, 10**7)
    assert count - (1000 - gone) in (0, 1)  # one may lie across the cut
    assert tracemend.open(tmp_path / "out").selections

    third.write_bytes(third.read_bytes()[:-500])
    assert value(tmp_path / "out", "SELECT count(*) = count(DISTINCT ts) FROM slices")
    assert value([source, tmp_path / "out"], "SELECT count(*) FROM slices") == 1000


def test_one_part_of_a_run_is_not_taken_for_a_copy_of_another(stepless, tmp_path):
    run = tracemend.open(stepless[0])
    for name, between in (("early", (0, 3_000_000)), ("late", (9_000_000, None))):
        run.select(between=between).write(tmp_path / "parts" / f"{name}.json")
    assert value(tmp_path / "parts", "SELECT count(*) FROM slices WHERE name = 'op'") == 300 + 99


def test_refusals_leave_nothing_and_change_nothing(stepless, tmp_path):
    source, files = stepless
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.json")}
    for arguments, cause in (
        (["split", source, "-o", tmp_path / "new", "--max-size", "300B"], "larger --max-size"),
        (["split", source, "-o", tmp_path / "new", "--by", "step"], "no ProfilerStep"),
        (["split", source, "-o", tmp_path / "out", "--max-size", "20kB"], "--force"),
        (["split", source, "-o", source], "not a folder"),
        (["merge", tmp_path / "out", "-o", files[1].output, "--force"], "is an input"),
    ):
        result = cli(*arguments)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.json")} == before
    assert not (tmp_path / "new").exists()


def test_an_event_over_the_limit_is_named_by_its_size(tmp_path):
    events = [complete("small", 0, 1), complete("large", 5, 1, args={"text": "x" * 50_000})]
    with pytest.raises(tracemend.TracemendError, match=r"one takes 5\d\.\d kB"):
        tracemend.open(write_trace(tmp_path / "in.json", events)).split(
            tmp_path / "o", max_size=9000
        )
