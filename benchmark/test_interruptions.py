"""Kills, rivals, full disks and changing inputs never lead to a wrong answer, then or later.

ROUNDS sets the length of the random parts. tests/test_interruptions.py is the short form.
"""

import errno
import gzip
import os
import random
import re
import shutil
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import pytest

import tracemend

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from interruptions import Job, ask, clear, split, trace_text, truth, visible, write

ROUNDS = int(os.environ.get("ROUNDS", "40"))
EVENTS, SIZE = 500, 9 * 10**6  # three chunks a file
TRUTH = truth(2, EVENTS)
KINDS = ["folder", "tar", "zip", "url", "parquet", "pieces"]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    (job := root / "job").mkdir()
    (job / "rank0.json").write_bytes(trace_text(0, EVENTS, size=SIZE))
    (job / "rank1.json.gz").write_bytes(gzip.compress(trace_text(1, EVENTS, size=SIZE)))
    for kind in ("gztar", "zip"):
        shutil.make_archive(root / "job", kind, job)
    os.utime(root / "job.zip", (10**9, 10**9))  # old enough for its download to be kept
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEMEND_CACHE", str(root / "cache"))
        patch.setenv("NO_PROXY", "127.0.0.1")
        write(job, root / "job.parquet")
        split(job, root / "pieces")

        class Quiet(SimpleHTTPRequestHandler):
            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=root))
        server.handle_error = lambda *_: None  # its clients are killed
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/job.zip"
        others = [root / "job.tar.gz", root / "job.zip", url, root / "job.parquet", root / "pieces"]
        yield dict(zip(KINDS, [job, *others], strict=True))
        server.shutdown()
    shutil.rmtree(root)


@pytest.fixture(autouse=True)
def cache(sources, tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEMEND_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    yield tmp_path / "cache"
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_kill_at_every_change_to_the_cache(kind, sources, cache):
    for at in count():
        outcome = Job(ask, sources[kind], at=at).result()
        left = set(cache.glob("entries/*"))
        assert ask(sources[kind]) == TRUTH, at
        assert outcome == "killed" or set(cache.glob("entries/*")) == left  # the two share entries
        clear()
        assert list(cache.glob("entries/*")) == []
        if outcome != "killed":
            break
    assert outcome == TRUTH
    assert at > 10


def test_a_kill_at_every_step_of_an_eviction(sources):
    for at in count():
        assert ask(sources["zip"]) == TRUTH, at
        if Job(clear, at=at).result() != "killed":
            break
    assert at > 10


@pytest.mark.parametrize("failure", [errno.ENOSPC, errno.EROFS], ids=["full", "read-only"])
@pytest.mark.parametrize("kind", ["folder", "url", "pieces"])
def test_a_cache_that_fails_from_any_change_on(kind, failure, sources):
    for at in range(0, 60, 3):
        assert Job(ask, sources[kind], at=at, failure=failure).result() == TRUTH, at
        assert ask(sources[kind]) == TRUTH, at
        clear()


def test_rivals_with_kills_and_evictions(sources):
    chance = random.Random(1)
    for turn in range(ROUNDS):
        source, limit = sources[chance.choice(KINDS)], chance.choice(["0", "0.00001", "10"])
        began = time.monotonic()
        jobs = [
            Job(partial(ask, lazy_args=chance.random() < 0.5), source, TRACEMEND_CACHE_GB=limit)
            for _ in range(3)
        ]
        doom = threading.Timer(chance.uniform(0, 1), jobs[0].process.kill)
        doom.start()
        while any(job.process.is_alive() for job in jobs) and time.monotonic() - began < 300:
            clear()
            time.sleep(chance.uniform(0, 0.05))
        doom.join()
        first, *others = (job.result() for job in jobs)
        assert first in (TRUTH, "killed"), turn
        assert [*others, ask(source)] == [TRUTH] * 3, turn


@pytest.mark.parametrize("name", ["a.json", "a.json.gz", "a.parquet", "a.pftrace", "a.html"])
def test_an_output_is_whole_or_absent(name, sources, tmp_path):
    write(sources["folder"], whole := tmp_path / "whole" / name)
    for at in count():
        outcome = Job(write, sources["folder"], tmp_path / "out" / name, at=at).result()
        for path in visible(tmp_path / "out"):
            if name == "a.html":  # of which no two are alike
                assert path.read_bytes().endswith(b"</html>\n"), at
            else:
                assert path.read_bytes() == whole.read_bytes(), at
        if outcome != "killed":
            break
    assert visible(tmp_path / "out") == [tmp_path / "out" / name]


@pytest.mark.parametrize("action", [split, tracemend.repair])
def test_each_file_of_a_folder_is_whole_or_absent(action, sources, tmp_path):
    def content(path):
        return re.sub(rb'"[0-9a-f]{16}"', b"", path.read_bytes())  # each split has its own id

    action(sources["folder"], tmp_path / "whole")
    for at in count():
        outcome = Job(action, sources["folder"], out := tmp_path / f"out{at}", at=at).result()
        for path in visible(out):
            assert content(path) == content(tmp_path / "whole" / path.relative_to(out)), at
        if outcome != "killed":
            break
    assert len(visible(out)) == len(visible(tmp_path / "whole")) > 1


@pytest.mark.parametrize("how", ["overwritten", "renamed", "relinked"])
def test_an_input_that_is_replaced_while_it_is_read(how, tmp_path):
    chance, path = random.Random(2), tmp_path / "rank0.json"
    texts = [trace_text(0, EVENTS, dur, SIZE) for dur in (1, 2)]
    truths = [truth(1, EVENTS, dur) for dur in (1, 2)]
    for number, text in enumerate(texts):
        (tmp_path / str(number)).write_bytes(text)

    def put(number):
        if how == "overwritten":
            with path.open("r+b" if path.exists() else "wb") as file:
                file.write(texts[number])
            return
        new = tmp_path / "new"
        new.symlink_to(str(number)) if how == "relinked" else new.write_bytes(texts[number])
        new.replace(path)

    for turn in range(ROUNDS):
        put(0)
        job = Job(ask, path)
        time.sleep(chance.uniform(0, 0.2))
        put(1)
        outcome = job.result()
        assert outcome in truths or "changed while it was read" in outcome, turn
        for number in (1, 0):
            assert ask(path) == truths[number], turn
            put(0)
        clear()


def test_an_input_that_grows_while_it_is_read(tmp_path):
    path, text = tmp_path / "rank0.json", trace_text(0, EVENTS, size=SIZE)
    for turn in range(ROUNDS // 4):
        with path.open("wb", 0) as file:
            file.write(text[: SIZE // 2])
            job = Job(ask, path)
            for start in range(SIZE // 2, len(text), 10**4):
                file.write(text[start : start + 10**4])
                time.sleep(0.002)
        outcome = job.result()
        assert outcome == truth(1, outcome[0][1]), turn
        assert ask(path) == truth(1, EVENTS), turn
