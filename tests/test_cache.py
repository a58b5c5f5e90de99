import json
import os
import subprocess

import pytest
from support import EXAMPLE, cli, command, complete, value, write_trace

import tracemend
from tracemend.store import ingest
from tracemend.store.cache import cache_folder, usage

COUNT = "SELECT count(*) AS n FROM events"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEMEND_CACHE", str(tmp_path / "cache [1]"))
    return tmp_path / "cache [1]"


def entries():
    return json.loads(cli("cache", "--json").stdout)["entries"]


def test_a_file_is_read_once_and_privately(cache, monkeypatch):
    first = value(EXAMPLE, COUNT)
    monkeypatch.delattr(ingest, "scan")
    assert value(EXAMPLE, COUNT) == value(EXAMPLE, COUNT, lazy_args=True) == first
    assert (cache / "entries").stat().st_mode & 0o077 == 0


def test_a_change_that_keeps_size_and_mtime_is_seen(tmp_path):
    for name in "abc":
        os.utime(write_trace(tmp_path / "t.json", [complete(name, 1, 1)]), ns=(1, 1))
        assert value(tmp_path / "t.json", "SELECT name FROM slices") == name


def test_a_damaged_entry_is_rebuilt(cache):
    first = value(EXAMPLE, COUNT)
    for path in cache.glob("entries/*/rows-0.parquet"):
        path.write_bytes(b"")
    assert value(EXAMPLE, COUNT) == first


@pytest.mark.parametrize(
    "query", ["SELECT args FROM slices", "SELECT s.* FROM slices s", "FROM slices"]
)
def test_lazy_args_are_read_when_needed(query, cache):
    run = tracemend.open(EXAMPLE, lazy_args=True)
    run.sql("SELECT name FROM slices")
    assert not list(cache.glob("entries/*/texts-*"))
    assert run.sql(query) == tracemend.open(EXAMPLE).sql(query)


def test_the_limit_evicts_all_but_what_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEMEND_CACHE_GB", "0")
    held = tracemend.open(write_trace(tmp_path / "held.json", [complete("a", 1, 1)]))
    value(EXAMPLE, COUNT)
    value(write_trace(tmp_path / "last.json", []), COUNT)
    assert entries() == 2
    cli("cache", "clear")
    assert held.sql(COUNT).to_pylist() == [{"n": 1}]
    held.close()
    cli("cache", "clear")
    assert entries() == 0


def test_clearing_removes_what_a_kill_left_and_nothing_else(cache):
    value(EXAMPLE, COUNT)
    (cache / "entries" / f"{'a' * 32}.{'b' * 16}").mkdir()
    (cache / "entries" / "mine").mkdir()
    cli("cache", "clear")
    assert [path.name for path in (cache / "entries").iterdir()] == ["mine"]


def test_an_unusable_cache_does_not_stop_a_command(cache, tmp_path):
    cache.write_text("a file is in the way")
    (tmp_path / "tmp").mkdir()
    result = cli(
        "sql", COUNT, EXAMPLE, "--json", env=os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    )
    assert json.loads(result.stdout) == [
        {"n": sum(f.events for f in tracemend.check(EXAMPLE).files)}
    ]
    assert not list((tmp_path / "tmp").iterdir())


def test_a_cache_that_fills_up_midway(cache, monkeypatch):
    from tracemend.store import tables

    write = tables.pq.write_table

    def full_in_cache(table, file, **options):
        if file.name.startswith(str(cache)):
            raise OSError(28, "No space left on device")
        write(table, file, **options)

    monkeypatch.setattr(tables.pq, "write_table", full_in_cache)
    assert value(EXAMPLE, COUNT) == sum(file.events for file in tracemend.check(EXAMPLE).files)
    assert not list((cache / "entries").iterdir())


def test_concurrent_runs_agree():
    query = command("sql", COUNT, EXAMPLE, "--json")
    runs = [
        subprocess.Popen(query, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for _ in range(4)
    ]
    answers = [json.loads(run.communicate()[0]) for run in runs]
    assert entries() == 4
    assert answers == [[{"n": value(EXAMPLE, COUNT)}]] * 4


def test_small_entries_add_up_to_the_limit(tmp_path, monkeypatch):
    def add(number):
        value(write_trace(tmp_path / f"{number}.json", [complete("a", 1, 1)]), COUNT)

    add(0)
    size = usage(cache_folder()).size
    monkeypatch.setenv("TRACEMEND_CACHE_GB", str(3.5 * size / 10**9))
    for number in range(1, 6):
        add(number)
        assert entries() == min(number + 1, 3)
