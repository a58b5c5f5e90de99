"""`repair` and `split` of a directory copy its dumps, logs and execution traces."""

import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec import to_builtins
from support import CASES, cli, complete, write_trace

import tracemend
from tracemend import TracemendError

DUMP_DIRECTORY = CASES / "flight-recorder" / "hang"
NODE_QUERY = "SELECT rank, count(*), sum(id) FROM nodes GROUP BY ALL ORDER BY ALL"


def write_snapshot(path, size):
    block = {"address": 0, "size": size, "requested_size": size, "state": "active_allocated"}
    segment = {"device": 0, "address": 0, "total_size": size, "blocks": [block | {"frames": []}]}
    allocation = {"action": "alloc", "addr": 0, "size": size, "time_us": 1, "frames": []}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps({"segments": [segment], "device_traces": [[allocation]]}))


@pytest.fixture
def job(tmp_path):
    """Two ranks with execution traces, snapshots and a log, and four flight recorder dumps."""
    directory = shutil.copytree(CASES / "recording-1", tmp_path / "job")
    shutil.copytree(DUMP_DIRECTORY, directory / "dumps")
    for rank in range(2):
        write_snapshot(directory / f"rank{rank}" / "snapshot.pickle", (rank + 1) << 20)
    (directory / "logs").mkdir()
    shutil.copy(CASES / "comm-debug" / "noise1.txt.gz", directory / "logs")
    return directory


def write_output(command, source, output, force=False, cluster=None, **options):
    if command == "repair":
        return tracemend.repair(source, output, force=force, cluster=cluster)
    with tracemend.open(source, cluster=cluster, **options) as run:
        return run.split(output, force=force)


def get_answers(source, **options):
    with tracemend.open(source, **options) as run:
        report, tree = run.report("hangs", "memory"), to_builtins(run.tree())
        del tree["origin"]  # it names the file
        memory = [
            {key: value for key, value in row.items() if key != "file"} for row in report["memory"]
        ]
        return report["hangs"], memory, tree, run.sql(NODE_QUERY).to_pylist()


def read_subdirectories(directory):
    files = (path for path in directory.glob("*/**/*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in files}


@pytest.mark.parametrize("form", ["directory", "archive", "cluster"])
@pytest.mark.parametrize("command", ["repair", "split"])
def test_output_gives_same_answers(command, form, job, tmp_path):
    source = shutil.make_archive(job, "zip", job) if form == "archive" else job
    with ThreadPoolExecutor(2) as pool:
        cluster = pool if form == "cluster" else None
        result = write_output(command, source, tmp_path / "out", cluster=cluster)
    assert read_subdirectories(tmp_path / "out") == read_subdirectories(job)
    assert len(result.copied) == (7 if command == "repair" else 11)
    assert not getattr(result, "changes", {}).keys() & {"dumps", "execution_traces"}
    assert "stray-file" not in [finding.code for finding in result.findings]
    if form == "directory":
        assert all(expected := get_answers(job))
        assert get_answers(tmp_path / "out") == expected


def test_split_with_ranks_keeps_all_flight_recorder_dumps(job, tmp_path):
    result = write_output("split", job, tmp_path / "out", ranks=[1])
    formats = sorted(file.format for file in result.copied)
    assert formats == [
        "comm-debug",
        *["execution-trace"] * 2,
        *["flight-recorder"] * 4,
        "memory-snapshot",
    ]
    assert result.changes["dumps_not_selected"] == 1
    assert get_answers(tmp_path / "out") == get_answers(job, ranks=[1])


@pytest.mark.parametrize("command", ["repair", "split"])
def test_json_dumps_are_kept_out_of_the_trace_directory(command, tmp_path):
    job = shutil.copytree(CASES / "flight-recorder" / "hang-json", tmp_path / "job")
    write_trace(job / "rank0.pt.trace.json", [complete("profiling_name", 1, 1)], 0, 1)
    (job / "rank3.json").write_bytes((job / "rank3.json").read_bytes()[:900])
    write_output(command, job, output := tmp_path / "out")
    assert [path.name for path in output.glob("*.json")] == ["rank0.pt.trace.json"]
    assert read_subdirectories(output) == {
        Path("auxiliary", path.name): path.read_bytes() for path in job.glob("rank?.json")
    }


@pytest.mark.parametrize("command", ["repair", "split"])
def test_rank_in_name_of_input_directory_is_kept(command, tmp_path):
    write_trace(tmp_path / "rank5" / "trace.json", [complete("a", 1, 1)], 5, 8)
    write_snapshot(tmp_path / "rank5" / "snapshot.pickle", 1 << 20)
    [copied] = write_output(command, tmp_path / "rank5", tmp_path / "out").copied
    assert copied.output == str(tmp_path / "out" / "rank5" / "snapshot.pickle")


@pytest.mark.parametrize("command", ["repair", "split"])
def test_output_inside_input_counts_dumps_once(command, job):
    for second_window in job.rglob("*.00001.*"):
        second_window.unlink()
    expected = get_answers(job)
    write_output(command, job, job / "out")
    names = set(job.rglob("*"))
    assert get_answers(job) == expected
    write_snapshot(job / "rank0" / "snapshot.pickle", 5 << 20)
    write_output(command, job, job / "out", force=True)
    assert set(job.rglob("*")) == names
    assert (job / "out/rank0/snapshot.pickle").read_bytes() == (
        job / "rank0/snapshot.pickle"
    ).read_bytes()


@pytest.mark.parametrize("command", ["repair", "split"])
def test_refused_copy_leaves_no_output(command, job, tmp_path):
    write_snapshot(existing := tmp_path / "out" / "rank1" / "snapshot.pickle", 1)
    with pytest.raises(TracemendError, match=r"snapshot\.pickle exists\. Add --force"):
        write_output(command, job, tmp_path / "out")
    assert set((tmp_path / "out").rglob("*")) == {existing.parent, existing}


def test_split_never_replaces_a_dump_that_is_an_input(job):
    write_snapshot(job / "out" / "rank0" / "snapshot.pickle", 1)
    with pytest.raises(TracemendError, match=r"snapshot\.pickle is an input"):
        write_output("split", job, job / "out", force=True)


def test_split_of_several_paths_keeps_layout_below_common_parent(job, tmp_path, monkeypatch):
    monkeypatch.chdir(job / "logs")
    result = write_output("split", ["../*.gz", "../dumps", "."], tmp_path / "out")
    assert {Path(file.output).parent for file in result.copied} == {
        tmp_path / "out" / "dumps",
        tmp_path / "out" / "logs",
    }


def test_commands_count_copies_and_repair_fails_on_unreadable_input(job):
    result = cli("split", "job", "-o", "pieces", "--by", "step", cwd=job.parent)
    counts = "1 comm-debug, 4 execution-trace, 4 flight-recorder, 2 memory-snapshot"
    assert f"Copied 11 files to pieces: {counts}" in result.stdout
    (job / "rank2.pt.trace.json").write_bytes(b"")
    result = cli("repair", "job", "-o", "repaired", "--json", cwd=job.parent)
    assert result.returncode == 1
    assert json.loads(result.stdout)["copied"][0] == {
        "path": "job/dumps/comm_lib_trace_rank_0",
        "output": "repaired/dumps/comm_lib_trace_rank_0",
        "format": "flight-recorder",
        "size": (DUMP_DIRECTORY / "comm_lib_trace_rank_0").stat().st_size,
    }
