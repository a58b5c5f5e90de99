"""A `Run` with unfinished iterators, several threads, `os.chdir`, `os.fork` and `ulimit -v`."""

import gc
import json
import os
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

import pytest
from interruptions import answer_of, ask, trace_text, truth
from support import CASES, cli

import tracemend
from tracemend import TracemendError

EVENT_COUNT = 300
EXPECTED_ROWS = truth(2, EVENT_COUNT)
LARGE_QUERY = "SELECT dur FROM slices, range(100)"
LARGE_ROW_COUNT = 2 * EVENT_COUNT * 100


@pytest.fixture
def job(tmp_path):
    (directory := tmp_path / "job").mkdir()
    for rank in range(2):
        (directory / f"rank{rank}.json").write_bytes(trace_text(rank, EVENT_COUNT))
    return directory


def query_scalar(run, query):
    return run.sql(query).column(0)[0].as_py()


def test_sql_after_break_out_of_rows(job):
    with tracemend.open(job) as run:
        for query in (LARGE_QUERY, "FROM range(10000000000000)"):
            for batch in run.rows(query)[1]:
                assert batch
                break
            assert answer_of(run) == EXPECTED_ROWS


@pytest.mark.parametrize("lazy_args", [False, True])
def test_interleaved_iterators_return_all_rows(job, lazy_args):
    with tracemend.open(job, lazy_args=lazy_args) as run:
        run.sql("CREATE VIEW durations AS SELECT rank, dur FROM slices")
        iterators = [run.rows(LARGE_QUERY)[1] for _ in range(2)]
        rows = [next(iterator) for iterator in iterators]
        assert query_scalar(run, "SELECT sum(rank) FROM durations") == EVENT_COUNT
        assert answer_of(run) == EXPECTED_ROWS
        for batches in zip(*iterators, strict=True):
            for own_rows, batch in zip(rows, batches, strict=True):
                own_rows += batch
    assert rows == [[(1000,)] * LARGE_ROW_COUNT] * 2


def test_iterator_outlives_its_run_but_not_close(job):
    _, batches = tracemend.open(job).rows(LARGE_QUERY)
    gc.collect()
    assert sum(map(len, batches)) == LARGE_ROW_COUNT
    with tracemend.open(job) as run:
        _, batches = run.rows(LARGE_QUERY)
    with pytest.raises(TracemendError, match="the run is closed"):
        list(batches)


def test_temporary_objects_survive_and_ended_iterator_raises(job):
    with tracemend.open(job) as run:
        run.sql("CREATE TEMP TABLE seven AS SELECT 7 AS n; SET VARIABLE six = 6")
        _, batches = run.rows("SELECT n FROM seven, range(100000)")
        assert next(batches)[0] == (7,)
        assert query_scalar(run, "SELECT n * getvariable('six') FROM seven") == 42
        with pytest.raises(TracemendError, match="a later query has ended this one"):
            next(batches)


def test_error_in_one_query_leaves_run_usable(job):
    with tracemend.open(job) as run:
        failing = "SELECT if(range < 500000, 1, error('late')) FROM range(600000)"
        with pytest.raises(TracemendError, match="late"):
            sum(map(len, run.rows(failing)[1]))
        assert answer_of(run) == EXPECTED_ROWS


def test_threads_get_their_own_results(job):
    def run_queries(number):
        assert query_scalar(run, f"SELECT count(*) + {number} FROM slices") == (
            2 * EVENT_COUNT + number
        )
        _, batches = run.rows(f"SELECT {number} FROM slices, range(20)")
        assert answer_of(run) == EXPECTED_ROWS
        return list(chain.from_iterable(batches))

    with tracemend.open(job, lazy_args=True) as run, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run_queries, range(6)))
    assert results == [[(number,)] * 40 * EVENT_COUNT for number in range(6)]


@pytest.mark.parametrize("source", ["job", "job.zip"])
def test_run_survives_chdir(source, job, tmp_path, monkeypatch):
    shutil.copytree(CASES / "flight-recorder" / "hang", job / "dumps")
    shutil.make_archive(job, "zip", job)
    (other := tmp_path / "other" / "job").mkdir(parents=True)
    (other / "rank0.json").write_bytes(trace_text(0, 5))  # under the same relative path
    monkeypatch.setenv("TRACEMEND_CACHE", f"cache-of-{source}")
    monkeypatch.chdir(tmp_path)
    with tracemend.open(source, lazy_args=True) as run:
        monkeypatch.chdir(other.parent)
        assert answer_of(run) == EXPECTED_ROWS
        assert answer_of(run.select(ranks=[0])) == EXPECTED_ROWS[:1]
        assert run.report("hangs")["hangs"]
        run.write("merged.json")
        run.shrink("small.json")
        run.split("pieces", by="rank")
    for output in ("merged.json", "small.json", "pieces"):
        assert ask(output) == EXPECTED_ROWS
    names = {path.name for path in other.parent.iterdir()}
    assert names == {"job", "merged.json", "small.json", "pieces"}


def test_lazy_args_ignores_files_added_after_open(job):
    with tracemend.open(job, lazy_args=True) as run:
        (job / "rank2.json").write_bytes(trace_text(2, 5))
        assert answer_of(run) == EXPECTED_ROWS


def test_lazy_args_reads_a_grown_file_again(job):
    with tracemend.open(job / "rank0.json", lazy_args=True) as run:
        (job / "rank0.json").write_bytes(trace_text(0, EVENT_COUNT + 1))
        assert answer_of(run) == truth(1, EVENT_COUNT + 1)


FORK_SCRIPT = """
import gc, json, os, signal, sys, urllib.request
import tracemend

def count_slices():
    return run.sql("SELECT count(args) FROM slices").column(0)[0].as_py()

def list_files():
    return sorted(map(str, os.walk(sys.argv[2])))

run = tracemend.open(sys.argv[1], threads=4)
viewer = run.view()
_, batches = run.rows("FROM slices, range(100)")
files, statuses = list_files(), []
for action in ("close", "collect", "exit", "query"):
    if (pid := os.fork()) == 0:
        signal.alarm(30)
        if action == "query" and count_slices() != int(sys.argv[3]):
            sys.exit(3)
        if action == "close":
            run.close()
        if action == "collect":
            del run, batches, viewer
            gc.collect()
        sys.exit(0)
    statuses.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
print(json.dumps([
    statuses, list_files() == files, sum(map(len, batches)), count_slices(),
    opener.open(viewer.url).status,
]))
run.close()
"""


@pytest.mark.parametrize("cache_is_writable", [True, False])
def test_forked_child_leaves_parent_run_intact(cache_is_writable, job, tmp_path):
    (storage := tmp_path / "storage").mkdir()
    cache_directory = storage / "cache" if cache_is_writable else job / "rank0.json"
    result = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", FORK_SCRIPT, job, storage, str(2 * EVENT_COUNT)],
        env=os.environ | {"TRACEMEND_CACHE": str(cache_directory), "TMPDIR": str(storage)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(result.stdout) == [[0] * 4, True, LARGE_ROW_COUNT, 2 * EVENT_COUNT, 200]


@pytest.mark.parametrize("options", [[], ["--threads", 192]])
def test_sql_under_address_space_limit(options, job):
    limit_bytes = 900_000 * 1024
    result = cli(
        *("sql", "--csv", "SELECT count(args) AS n FROM slices", job, *options),
        preexec_fn=partial(resource.setrlimit, resource.RLIMIT_AS, (limit_bytes, limit_bytes)),
        env=os.environ | {"MALLOC_ARENA_MAX": "1536"},  # glibc's default for 192 cores
    )
    assert (result.returncode, result.stdout.split()) == (0, ["n", str(2 * EVENT_COUNT)])
