"""Kills, failing disks and inputs that change. The long form is in benchmark/."""

import errno
import os
import random
import shutil
from types import SimpleNamespace

import pytest
from interruptions import Job, answer_of, ask, clear, trace_text, truth

import tracemend
from tracemend.model.errors import CacheError
from tracemend.store import archives, ingest, loading

CHANGED = "changed while it was read"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEMEND_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "job").mkdir()
    (path := tmp_path / "job" / "rank0.json").write_bytes(trace_text(0, 200))
    return path


@pytest.fixture
def archive(path):
    return shutil.make_archive(path.parent, "gztar", path.parent)


def before(monkeypatch, module, name, action):
    """Acts once, when the function is next called."""
    function = getattr(module, name)

    def once(*args, **options):
        monkeypatch.setattr(module, name, function)
        action()
        return function(*args, **options)

    monkeypatch.setattr(module, name, once)


def test_a_kill_leaves_nothing_that_misleads_or_stays(archive, cache):
    for at in random.Random(1).sample(range(8, 30), 3):
        assert Job(ask, archive, at=at).result() == "killed"
        assert ask(archive) == truth(1, 200)
        clear()
        assert list(cache.glob("entries/*")) == []


def test_a_cache_that_becomes_read_only_midway(path):
    assert Job(ask, path, at=9, failure=errno.EROFS).result() == truth(1, 200)


def test_a_full_cache_loses_what_a_kill_left(path, cache, monkeypatch):
    (left := cache / "entries" / f"{'a' * 32}.{'b' * 16}").mkdir(parents=True)

    def full():
        raise CacheError(OSError(errno.ENOSPC, "full"))

    before(monkeypatch, ingest, "scan", full)
    assert ask(path) == truth(1, 200)
    assert not left.exists()


@pytest.mark.parametrize("events", [100, 200, 300])
def test_a_file_that_is_overwritten_midway_is_refused(events, path, monkeypatch):
    before(monkeypatch, ingest, "recognise", lambda: path.write_bytes(trace_text(0, events, 2)))
    with pytest.raises(tracemend.TracemendError, match=CHANGED):
        tracemend.check(path)


def test_a_file_may_grow_midway(path, monkeypatch):
    before(monkeypatch, ingest, "recognise", lambda: path.write_bytes(trace_text(0, 300)))
    assert ask(path) == truth(1, 200)
    assert ask(path) == truth(1, 300)


@pytest.mark.parametrize("packed", [False, True])
def test_a_link_that_is_swapped_and_swapped_back(packed, path, tmp_path, monkeypatch):
    for dur in (1, 2):
        path.write_bytes(trace_text(0, 200, dur))
        made = shutil.make_archive(path.parent, "zip", path.parent) if packed else path
        shutil.move(made, tmp_path / str(dur))
    os.utime(tmp_path / "2", (0, 0))
    (link := tmp_path / "latest").symlink_to("1")

    def point(name):
        link.unlink()
        link.symlink_to(name)

    reader = (archives, "_unpack") if packed else (loading, "ingest")
    before(monkeypatch, *reader, lambda: point("2"))
    with pytest.raises(tracemend.TracemendError, match=CHANGED):
        ask(link)
    point("1")
    assert ask(link) == truth(1, 200)


def test_a_failed_read_is_not_kept_as_damage(archive, monkeypatch):
    def fail():
        raise OSError(errno.EIO, "Input/output error")

    before(monkeypatch, archives, "_store", fail)
    with pytest.raises(tracemend.TracemendError, match="input/output error"):
        ask(archive)
    assert ask(archive) == truth(1, 200)


def test_an_entry_that_is_deleted_and_rebuilt_under_an_open_run(path, cache, monkeypatch):
    path.write_bytes(trace_text(0, 200, size=5 * 10**6))
    with tracemend.open(path, threads=1) as run:
        shutil.rmtree(cache)
        other_numbers = SimpleNamespace(count=lambda: iter([2, 0]))  # threads finish in any order
        monkeypatch.setattr(ingest, "itertools", other_numbers)
        assert ask(path, threads=1) == answer_of(run) == truth(1, 200)
