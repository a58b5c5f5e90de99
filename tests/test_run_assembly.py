"""Which files make the run: windows, restarts, copies, foreign merges and files of other kinds."""

import json

import pytest
from support import complete, findings, rows, value, write_trace

import tracemend

STEP_US = 1000


def build_window(window, first_step=3, pid=50, first_id=None, kernel="gemm"):
    """Return three steps, each with one operator and its kernel of 400 us."""
    first_id = 1 + 100 * window if first_id is None else first_id
    events = []
    for index in range(3):
        start = 1_000_000 * (window + 1) + index * STEP_US
        host, link = {"pid": pid, "tid": pid}, {"correlation": first_id + index}
        events += [
            complete(
                f"ProfilerStep#{first_step + index}", start, STEP_US, cat="user_annotation", **host
            ),
            complete(
                f"aten::{kernel}",
                start + 1,
                50,
                cat="cpu_op",
                args={"External id": first_id + index},
                **host,
            ),
            complete("cudaLaunchKernel", start + 5, 5, cat="cuda_runtime", args=link, **host),
            complete(kernel, start + 20, 400, cat="kernel", pid=0, tid=7, args=link),
        ]
    return events


def write_windows(directory, windows, rank=0, step_increment=0):
    for window in windows:
        events = build_window(window, 3 + step_increment * window, pid=50 + (rank or 0))
        name = f"rank{rank}.{window}.json" if rank is not None else f"trace_{5 * window}.json"
        write_trace(directory / name, events, rank, None if rank is None else 2)
    return directory


def get_steps(source):
    return rows(source, "SELECT rank, list(step ORDER BY ts) FROM steps GROUP BY 1 ORDER BY 1")


def read_report(source):
    with tracemend.open(source) as run:
        return run.report()


@pytest.mark.parametrize("suffix", [None, ".json", ".parquet"])
def test_windows_that_reuse_step_numbers_are_separate_steps(suffix, tmp_path):
    source = write_windows(tmp_path / "job", range(2))
    if suffix:
        with tracemend.open(source) as run:
            run.write(source := tmp_path / f"merged{suffix}")
    assert get_steps(source) == [(0, [3, 4, 5, 103, 104, 105])]
    assert rows(source, "SELECT step, dur FROM kernels", steps=[104]) == [(104, 400_000)]
    [gpu] = read_report(source)["gpu"]
    assert gpu["total_ns"] == 2 * (2 * STEP_US + 400) * 1000


def test_rank_without_the_first_window_gets_the_numbers_of_the_others(tmp_path):
    job = write_windows(write_windows(tmp_path / "job", range(3)), [2], rank=1)
    with tracemend.open(job) as run:
        run.write(tmp_path / "merged.json")
        run.select(ranks=[1]).write(tmp_path / "rank1.parquet")
        run.split(tmp_path / "pieces", by="step")
    for name in ("job", "merged.json", "rank1.parquet", "pieces"):
        assert get_steps(tmp_path / name)[-1] == (1, [203, 204, 205]), name
    assert read_report(job).coverage.ranks_lacking_steps == [1]


def test_stale_merge_of_an_earlier_attempt_is_noticed(tmp_path):
    with tracemend.open(write_trace(tmp_path / "rank0.json", build_window(0), 0, 1)) as run:
        run.write(tmp_path / "merged.json")
    write_trace(tmp_path / "rank0.json", build_window(5, first_id=1), 0, 1)
    assert "merged.json" in findings(tmp_path)["different-jobs"].message


@pytest.mark.parametrize("hole_start", [0, 700])
def test_intact_file_wins_over_its_repaired_copy(hole_start, tmp_path):
    text = write_trace(tmp_path / "a.json", build_window(0), 0, 1).read_bytes()
    (tmp_path / "b.json").write_bytes(text[:hole_start] + bytes(200) + text[hole_start + 200 :])
    tracemend.repair(tmp_path / "b.json", tmp_path / "repaired" / "b.json")
    assert value(tmp_path, "SELECT count(*) FROM slices") == 12
    assert read_report(tmp_path).coverage.damaged == []


def test_file_without_its_header_gets_the_rank_that_its_name_implies(tmp_path):
    for rank in range(3):
        write_trace(tmp_path / f"job7_{rank}.json", build_window(0, pid=50 + rank), rank, 3)
    (tmp_path / "job7_1.json").write_bytes((tmp_path / "job7_1.json").read_bytes()[100:])
    coverage = read_report(tmp_path).coverage
    assert (coverage.ranks, coverage.damaged[0].ranks) == ([0, 1, 2], [1])


def test_restart_with_an_equal_pid_is_noticed_and_survives_a_merge(tmp_path):
    for window in range(2):
        events = build_window(window, first_step=3 + 10 * window, first_id=1)
        write_trace(tmp_path / "job" / f"{window}.json", events, 0, 1, trace_id=str(window))
    assert "restarted" in findings(tmp_path / "job")["different-jobs"].message
    with tracemend.open(tmp_path / "job") as run:
        run.write(tmp_path / "merged.json")
    for source in (tmp_path / "job", tmp_path / "merged.json"):
        report = read_report(source)
        assert "several jobs" in report.verdicts[0].message
        assert report["operators"] == []


def test_windows_of_one_process_are_one_rank(tmp_path):
    write_windows(tmp_path, range(3), rank=None, step_increment=10)
    assert get_steps(tmp_path) == [(0, [3, 4, 5, 13, 14, 15, 23, 24, 25])]


def test_simultaneous_processes_with_equal_pids_are_ranks(tmp_path):
    for name in "ab":
        write_trace(tmp_path / f"{name}.json", build_window(0, kernel=name))
    assert [rank for rank, _ in get_steps(tmp_path)] == [0, 1]


@pytest.mark.parametrize("rank", [0, None])
@pytest.mark.parametrize(
    "write_output",
    [
        lambda run, directory: run.write(directory / "merged.json"),
        lambda run, directory: run.write(directory / "run.parquet"),
        lambda run, directory: run.select(drop=["cpu_op"]).write(directory / "part.json"),
        lambda run, directory: run.select(steps=[4, 14]).write(directory / "part.json"),
        lambda run, directory: run.select(drop=["cpu_op"]).write(directory / "part.parquet"),
        lambda run, directory: run.split(directory / "pieces", by="step"),
    ],
)
def test_output_in_the_input_directory_displaces_no_window(write_output, rank, tmp_path):
    with tracemend.open(write_windows(tmp_path, range(2), rank, step_increment=10)) as run:
        write_output(run, tmp_path)
    query = "SELECT rank, count(*) FROM slices GROUP BY 1"
    assert rows(tmp_path, query) == [(0, 24)]
    write_windows(tmp_path, [2], rank, step_increment=10)
    assert rows(tmp_path, query) == [(0, 36)]


def test_merge_stands_in_for_a_deleted_window(tmp_path):
    with tracemend.open(write_windows(tmp_path, range(2), step_increment=10)) as run:
        run.write(tmp_path / "merged.json")
    (write_windows(tmp_path, [2], step_increment=10) / "rank0.0.json").unlink()
    assert value(tmp_path, "SELECT count(*) FROM slices") == 36


@pytest.mark.parametrize(
    ("rename_pid", "expected_ranks"),
    [
        (lambda index, pid: f"[TP{2 * index:02}] {pid}", [0, 2]),
        (lambda index, pid: f"[TP00-PP{index:02}] {pid}", [0, 1]),
        (lambda index, pid: pid + 1000 * index, [0, 1]),
        (lambda index, pid: pid and pid + index, [0, 1]),
    ],
)
def test_file_merged_by_another_tool_is_split_into_ranks(rename_pid, expected_ranks, tmp_path):
    events = [
        event | {"pid": rename_pid(index, event["pid"])}
        for index, kernel in enumerate(("mm", "bmm"))
        for event in build_window(0, kernel=kernel)
    ]
    events.append({"ph": "M", "name": "process_sort_index", "pid": 9, "args": {"sort_index": 1}})
    path = write_trace(tmp_path / "merged.json", events, 0, 4)
    kernels = rows(path, "SELECT DISTINCT rank, name FROM kernels ORDER BY 1")
    assert kernels == list(zip(expected_ranks, ("mm", "bmm"), strict=True))
    operators = {row["operator"]: row["gpu_ns"] for row in read_report(path)["operators"]}
    assert operators == {"aten::mm": 1_200_000, "aten::bmm": 1_200_000}


def test_foreign_merge_beside_its_ranks_counts_once(tmp_path):
    merged = []
    for rank in range(2):
        write_trace(
            tmp_path / f"1-TP-{rank}.json", events := build_window(0, pid=50 + rank), rank, 2
        )
        merged += [event | {"pid": f"[TP{rank:02}] {event['pid']}"} for event in events]
    write_trace(tmp_path / "merged-1.json", merged, 0, 2)
    assert value(tmp_path, "SELECT count(*) FROM slices") == 24


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metrics_rank0.json", b'{"loss": NaN, "step": 3}'),
        ("metrics_rank0.jsonl", b""),
        ("train_rank0.json", b""),
        ("rank0_eval.jsonl", b'{"loss": NaN}\n{"loss": 1}\n'),
        ("trainer_state.json", b'{"best": 1, "epoch": 2, "log_history": [{"loss": 1.'),
        ("rank0_summary.json", '{"loss": 1}'.encode("utf-16")),
    ],
)
def test_metrics_file_is_no_error(name, content, tmp_path):
    (write_windows(tmp_path, [0]) / name).write_bytes(content)
    report = tracemend.check(tmp_path)
    assert report.ok
    assert name in findings(tmp_path)["stray-file"].message


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_trace_in_another_encoding_is_named_with_it(encoding, tmp_path):
    text = json.dumps({"traceEvents": build_window(0)})
    (write_windows(tmp_path, [0]) / "copy.txt").write_text(text, encoding)
    unreadable = findings(tmp_path)["unreadable"]
    assert unreadable.path.endswith("copy.txt")
    assert encoding[:6].upper() in unreadable.message


def test_stub_step_counts_in_no_median(tmp_path):
    events = build_window(0)[:4]
    stub = complete("ProfilerStep#4", 1_000_000 + STEP_US, 9, cat="user_annotation", pid=50, tid=50)
    path = write_trace(tmp_path / "trace.json", [*events, stub])
    report = read_report(path)
    assert (report.step_lengths, report.step_count) == ([STEP_US * 1000], 1)
    with tracemend.open(path) as run:
        assert run.report("steps").step_lengths == report.step_lengths
    assert [row["stub"] for row in report["steps"]] == [False, True]
    assert rows(path, "SELECT step FROM steps", steps="typical") == [(3,)]
    stub_operator = stub | {"name": "aten::empty", "cat": "cpu_op", "dur": 3}
    write_trace(path, [*events, stub, stub_operator])
    assert tracemend.diff(path, path)["totals"][0]["before_ns"] == STEP_US * 1000
