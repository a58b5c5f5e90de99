"""Work on other processes gives the local results, and many ranks stay readable."""

import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, chdir
from functools import partial

import pytest
from click.testing import CliRunner
from distributed import Client
from msgspec import to_builtins
from simulator import Job
from support import EXAMPLE, ROOT, cli, complete, write_trace

import tracemend
from tracemend import TracemendError
from tracemend.cli.main import tracemend as program
from tracemend.store import cluster as clusters

STRAGGLER = ROOT / "examples" / "straggler"


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """A scheduler, and two workers with caches and working folders of their own."""
    home = tmp_path_factory.mktemp("dask")
    shared = "--scheduler-file", str(home / "scheduler.json"), "--host", "127.0.0.1"
    with ExitStack() as stack:

        def start(name, *args):
            env = os.environ | {"TRACEMEND_CACHE": str(home / name)}
            words = sys.executable, "-m", "dask", *args, *shared, "--no-dashboard"
            words += "--dashboard-address", "127.0.0.1:0"
            process = subprocess.Popen(words, env=env, cwd=home, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start("scheduler", "scheduler", "--port", "0")
        workers = [start(name, "worker", "--nthreads", "1", "--no-nanny") for name in "ab"]
        client = Client(scheduler_file=shared[1], set_as_default=False, timeout=60)
        stack.enter_context(client).wait_for_workers(2, timeout=60)
        client.processes, client.home = workers, home
        yield client


class Forgetful(Executor):
    """Every job finds an empty cache. `sizes` has the bytes of each."""

    def __init__(self, cache):
        self.cache, self.sizes = cache, []

    def submit(self, call, job, *args):
        self.sizes.append(len(job))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRACEMEND_CACHE", str(self.cache))
            (future := Future()).set_result(call(job, *args))
        shutil.rmtree(self.cache, ignore_errors=True)
        return future


def results(folder, actions):
    """What the actions return and write, without the random name of a split."""
    folder.mkdir()
    with chdir(folder):
        returned = to_builtins(actions())
    files = sorted(path for path in folder.rglob("*") if path.is_file() or path.name[0] == ".")
    unnamed = (re.sub(rb'"[0-9a-f]{16}"', b"", path.read_bytes()) for path in files)
    return returned, dict(zip((path.relative_to(folder) for path in files), unnamed, strict=True))


def per_file(source, cluster):
    with tracemend.open(source, cluster=cluster) as run:
        return [
            tracemend.check(source, cluster=cluster),
            tracemend.repair(source, "repaired", cluster=cluster),
            run.report().to_dict(),
            run.shrink("small/", max_size=20_000),
            run.split("pieces", by="step"),
        ]


def test_dask_gives_the_local_results_and_the_client_reads_nothing(dask, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE, tmp_path / "job")
    (tmp_path / "job" / "rank4.pt.trace.json").write_bytes(b"")
    monkeypatch.setenv("TRACEMEND_CACHE", str(tmp_path / "cache"))
    there = results(tmp_path / "there", lambda: per_file("../job", dask.scheduler.address))
    assert list((tmp_path / "cache" / "entries").iterdir()) == []
    assert all(list((dask.home / name / "entries").iterdir()) for name in "ab")
    assert there == results(tmp_path / "here", lambda: per_file("../job", None))
    assert there[0][0]["files"][-1]["format"] == "unreadable"
    assert there[0][3]["given_up"][-1]["what"] == "steps"


def test_the_command_line_converts_on_a_cluster(dask, tmp_path):
    for name, more in (("here", []), ("there", ["--cluster", dask.scheduler.address])):
        words = [
            "convert",
            str(EXAMPLE),
            "-o",
            str(tmp_path / f"{name}.json"),
            "--steps",
            "typical",
        ]
        assert CliRunner().invoke(program, words + more, catch_exceptions=False).exit_code == 0
    assert (tmp_path / "here.json").read_bytes() == (tmp_path / "there.json").read_bytes()


def test_a_worker_that_is_killed_while_it_writes_changes_nothing(dask, tmp_path):
    def arm():
        from tracemend.export import timeline

        def die(_, out, __):
            out.write(b"half")
            out.flush()
            os.kill(os.getpid(), signal.SIGKILL)

        timeline._writer = lambda _: die

    def actions(cluster):
        with tracemend.open(STRAGGLER, cluster=cluster) as run:
            return run.split("pieces", by="step"), run.report().to_dict()

    dask.run(arm, workers=list(dask.nthreads())[:1])
    there = results(tmp_path / "there", lambda: actions(dask.get_executor(pure=False)))
    assert {process.poll() for process in dask.processes} == {None, -signal.SIGKILL}
    assert there == results(tmp_path / "here", lambda: actions(None))
    assert there[0][1]["stragglers"]


@pytest.mark.parametrize("form", ["ranks", "merged", "pieces"])
def test_jobs_need_no_cache_from_earlier_ones(form, tmp_path):
    source = Job(tp=2, dp=2, pp=1, steps=2, layers=1, microbatches=2).write(tmp_path / "ranks")
    with tracemend.open(source) as run:
        run.write(tmp_path / "merged" / "all.json")
        run.split(tmp_path / "pieces", by="step")

    def actions(cluster):
        with tracemend.open(tmp_path / form, cluster=cluster, ranks=[1, 2, 3]) as run:
            part = run.select(steps="typical", drop="cuda_runtime")
            count = part.sql("SELECT count(*), sum(ts) FROM slices").to_pylist()
            return part.report().to_dict(), part.shrink("small/"), part.shrink("one.json"), count

    there = results(tmp_path / "there", lambda: actions(Forgetful(tmp_path / "cache")))
    assert there == results(tmp_path / "here", lambda: actions(None))


def test_a_job_does_not_grow_with_the_run(tmp_path):
    largest = []
    for dp in (2, 12):
        source = Job(tp=2, dp=dp, pp=1, steps=2, layers=1).write(tmp_path / f"dp{dp}")
        with tracemend.open(source, cluster=(workers := Forgetful(tmp_path / "cache"))) as run:
            run.report("gpu")
        largest.append(max(workers.sizes))
    assert largest[1] < 1.1 * largest[0]


def test_a_process_pool_serves_and_errors_come_back(tmp_path):
    source = shutil.copytree(STRAGGLER, tmp_path / "job")
    with ProcessPoolExecutor(1) as pool, tracemend.open(source, cluster=pool) as run:
        with tracemend.open(source) as local:
            assert run.report().to_dict() == local.report().to_dict()
        with pytest.raises(TracemendError, match="no event has the category 'nothing'"):
            run.select(drop="nothing")
        write_trace(next(source.glob("rank3*")), [complete("other", 1, 1)])
        with pytest.raises(TracemendError, match=r"rank3.*changed while it was read"):
            run.split(tmp_path / "out", by="rank")
        assert not (tmp_path / "out").exists()
        pool.submit(os._exit, 1).exception()
        with pytest.raises(TracemendError, match="the cluster failed: BrokenProcessPool"):
            run.report()


def test_a_wrong_cluster_gets_one_message(tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "_CONNECT_SECONDS", 0.1)
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        with pytest.raises(TracemendError, match=r"no Dask scheduler answers at tcp://127.0.0.1"):
            tracemend.check(EXAMPLE, cluster=f"tcp://127.0.0.1:{taken.getsockname()[1]}")
    with pytest.raises(TracemendError, match=r"cluster is 4. Give a scheduler's address"):
        tracemend.check(EXAMPLE, cluster=4)


def test_worker_with_other_source_is_refused(monkeypatch):
    checksums = iter(["client", "worker"])
    monkeypatch.setattr(clusters, "compute_source_checksum", lambda: next(checksums))
    with ThreadPoolExecutor(1) as pool, pytest.raises(TracemendError, match="another version"):
        tracemend.check(EXAMPLE / "rank0.pt.trace.json.gz", cluster=pool)


def test_a_thousand_ranks_fit_a_screen_and_few_open_files(tmp_path):
    for rank in range(1024):
        events = [complete("ProfilerStep#1", 0, 100), complete("work", 5, 50 + rank % 7)]
        path = write_trace(tmp_path / f"node{rank // 8}" / f"rank{rank}.json", events, rank, 1024)
        if rank % 2:
            path.write_bytes(path.read_bytes()[:-2] * (rank != 777))

    def run(*words):
        limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (256, 256))
        done = cli(*words, "node*", cwd=tmp_path, preexec_fn=limit)
        lines = (done.stdout + done.stderr).splitlines()
        assert done.returncode == 1, done.stderr
        assert len(lines) < 50
        assert max(map(len, lines)) < 300
        assert any("node97/rank777.json" in line for line in lines)
        return done.stdout

    assert "508 more" in run("check")
    offsets = (f"--offset={8 * host}-{8 * host}={host}us" for host in range(1, 128))
    merged = run("merge", "-o", "all.json", *offsets, "--offset=640=3s")
    assert re.search(r"^640 +node80 +3", merged, re.MULTILINE)
    assert "2046" in run("sql", "--csv", "SELECT count(*) FROM slices")
