"""The recorder in jobs of several ranks, over gloo on loopback."""

import os
import signal
import subprocess
import sys

import pytest
from recorded import ENVIRONMENT, PATIENCE, TRAINING, free_port, ranks, traces, windows
from support import cli, command, load, rows

import tracemend

AHEAD_NS = 1_234_567_890


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    """An unchanged script under two torchruns. The second one's clock is ahead."""
    place, port = tmp_path_factory.mktemp("nodes"), free_port()
    paths = str(TRAINING / "other_host"), *filter(None, [os.environ.get("PYTHONPATH")])
    other_host = {"PYTHONPATH": os.pathsep.join(paths), "AHEAD_NS": str(AHEAD_NS)}
    recording = "record", "-o", place / "traces", "--steps", "3-10", "--execution-trace", "--shapes"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    with (place / "log").open("a") as log:
        nodes = [
            subprocess.Popen(
                command(*recording, "--", *torchrun, f"--node-rank={node}", "unchanged.py"),
                cwd=TRAINING,
                env=os.environ | ENVIRONMENT | (other_host if node else {}),
                stderr=log,
            )
            for node in (0, 1)
        ]
    try:
        statuses = [node.wait(PATIENCE) for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    text = (place / "log").read_text()
    assert statuses == [0, 0] and "tracemend: " not in text, text
    return place / "traces"


def assert_offsets(run):
    assert [clock.method for clock in run.ranks] == ["reference", "same-host", *["handshake"] * 2]
    for clock, truth in zip(run.ranks, (0, 0, -AHEAD_NS, -AHEAD_NS), strict=True):
        assert abs(clock.offset_ns - truth) <= min(100_000, clock.uncertainty_ns)


def test_two_nodes_check_link_merge_and_agree_on_the_time(two_nodes, tmp_path):
    """One test, so that parallel runs pay for the job once."""
    assert [windows(two_nodes, rank) for rank in range(4)] == [[[3], list(range(4, 11))]] * 4
    report = tracemend.check(two_nodes)
    assert len(report.files) == 16 and report.all_findings == []
    with tracemend.open(two_nodes) as run:
        assert_offsets(run)
        linked = run.write(tmp_path / "graphs" / "job.et")
        assert len(linked.files) == 4
        assert not {"nodes_unlinked", "graphs_without_profile"} & set(linked.changes)
        run.write(tmp_path / "merged.json")
        run.write(tmp_path / "run.parquet")
        run.split(tmp_path / "pieces", by="step")
    for name in ("merged.json", "run.parquet", "pieces"):
        with tracemend.open(tmp_path / name) as run:
            assert_offsets(run)
    matched = "SELECT traced_ranks, process_group, count(DISTINCT id) FROM collectives GROUP BY ALL"
    assert rows(two_nodes, matched) == [(4, "0", 8)]
    # Kineto's own times obey the offset: no all-reduce ends on a rank before it starts on another.
    early = "SELECT max(ts) - min(ts + dur) FROM collectives GROUP BY id"
    assert max(rows(two_nodes, early))[0] < 100_000
    # And they are on the clock that a handshake measures: the pauses are timed by that.
    bounds = """SELECT min(ts) FILTER (name = 'tracemend: open window'),
        min(ts) FILTER (cat = 'cpu_op'), max(ts + dur) FILTER (cat = 'cpu_op'),
        max(ts + dur) FILTER (name = 'tracemend: save window') FROM slices GROUP BY rank"""
    assert [list(each) == sorted(each) for each in rows(two_nodes, bounds)] == [True] * 4


def test_a_sharded_model_has_its_groups_paths_and_mesh(tmp_path):
    jobs = ranks("together.sharded", tmp_path, 4)
    groups, folder = [job.finish() for job in jobs], jobs[0].folder
    assert [job.warnings for job in jobs] == [[]] * 4
    query = """SELECT DISTINCT rank, args::JSON->>'Process Group Name', group_ranks, traced_ranks
        FROM collectives"""
    members = {"dp": ["0, 2", "1, 3", "0, 2", "1, 3"], "tp": ["0-1", "0-1", "2-3", "2-3"]}
    assert set(rows(folder, query)) == {
        (rank, name, members[axis][rank], 2)
        for rank, own in enumerate(groups)
        for axis, name in own.items()
    }
    described = load(traces(folder)[0])["tracemend"]["modules"]["layers.1.out"]
    assert dict(described["parameters"])["weight"] == "(Shard(dim=0), Shard(dim=1))"
    assert "dp" in described["device_mesh"] and "tp" in described["device_mesh"]
    tree = cli("tree", *traces(folder), "--json").stdout
    assert "layers.1.out" in tree and "Shard(dim=1)" in tree
    logs = sorted(folder.glob("communication/*"))
    assert len(logs) == 4 and load(logs[0])["collectives_forward"]


def test_pauses_are_no_stragglers(tmp_path):
    jobs = ranks("together.uneven_pauses", tmp_path, 2)
    for job in jobs:
        job.finish()
    folder = jobs[0].folder
    assert (len(traces(folder, 0)), len(traces(folder, 1))) == (2, 8)
    [(waited,)] = rows(folder, "SELECT sum(wait)::BIGINT FROM collectives WHERE rank = 0")
    assert waited > 1e9
    with tracemend.open(folder) as run:
        assert [each for each in run.report()["stragglers"] if each["delay_ns"] > 1e8] == []


def test_only_some_ranks_record(tmp_path):
    jobs = ranks("together.some_ranks", tmp_path, 2)
    for job in jobs:
        job.finish()
        assert job.warnings == []
    assert windows(jobs[0].folder, 1) == windows(jobs[0].folder) == [[1], [3]]


def test_a_dead_peer_costs_the_others_nothing(tmp_path):
    dead, other = ranks("together.dead_peer", tmp_path, 2)
    dead.finish(-signal.SIGKILL)
    assert "onnection" in other.finish()  # training's own error, and no other
    assert windows(other.folder, 1) == [[1, 2, 3]]


def test_ranks_agree_on_a_capture_on_demand(tmp_path):
    jobs = ranks("together.on_demand", tmp_path, 2)
    for job in jobs:
        job.wait_until(lambda job=job: "running" in job.log)
    asked = cli("record", "-o", jobs[0].folder, "--now", "2")
    first = int(asked.stdout.split()[-1].replace(",", ""))
    for job in jobs:
        job.finish()
    assert windows(jobs[0].folder) == [[first, first + 1]] * 2
