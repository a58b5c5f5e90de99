"""Runs jobs in processes of their own, which are killed or lose their disk at a chosen moment."""

import errno
import json
import multiprocessing
import os
import signal
import sys
from itertools import count
from pathlib import Path

import tracemend
from tracemend.store.cache import cache_folder, evict

# An event's name and args repeat its time, so a text beside the wrong row shows.
ANSWER = """SELECT rank, count(*), sum(dur)::BIGINT,
    count(*) FILTER (name = 'op' || ts // 10000 % 7 AND (args->>'n')::BIGINT = ts // 10000)
    FROM slices GROUP BY ALL ORDER BY ALL"""

_CHANGES = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.utime", "fcntl.flock"}
_PRELOADED = ["tracemend.api", "tracemend.store.ingest", "tracemend.store.tables"]
_PRELOADED += ["tracemend.query.database", "duckdb", __name__]
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(_PRELOADED)


def trace_text(rank, events, dur=1, size=0):
    """Spaces bring it to about `size` bytes, so that a few events fill several chunks."""
    lines = (
        json.dumps(
            {"ph": "X", "name": f"op{n % 7}", "pid": 1, "tid": 1, "ts": 10 * n, "dur": dur}
            | {"args": {"n": n}}
        ).ljust(size // events)
        for n in range(events)
    )
    return b'{"distributedInfo": {"rank": %d}, "traceEvents": [\n%s\n]}\n' % (
        rank,
        ",\n".join(lines).encode(),
    )


def truth(ranks, events, dur=1):
    return [(rank, events, 1000 * dur * events, events) for rank in range(ranks)]


def answer_of(run):
    return [tuple(row.values()) for row in run.sql(ANSWER).to_pylist()]


def ask(source, **options):
    with tracemend.open(source, **options) as run:
        return answer_of(run)


def write(source, output):
    with tracemend.open(source) as run:
        run.write(output, force=True)


def split(source, folder):
    with tracemend.open(source) as run:
        run.split(folder, max_size=40_000)


def clear():
    evict(cache_folder(), 0)


class Job:
    """At its change number `at` to the file system, it is killed. With `failure`, that change and
    all later ones under the cache fail with this errno instead."""

    def __init__(self, action, *args, at=None, failure=None, **settings):
        self._pipe, theirs = _processes.Pipe(False)
        environment = os.environ | settings
        self.process = _processes.Process(
            target=_run, args=(theirs, environment, at, failure, action, args)
        )
        self.process.start()
        theirs.close()

    def result(self):
        """What the action returned, or the text of its error. "killed" if it was."""
        try:
            assert self._pipe.poll(300), "it hangs"
            outcome = self._pipe.recv()
        except EOFError:
            self.process.join()
            assert self.process.exitcode == -signal.SIGKILL
            outcome = "killed"
        finally:
            self.process.kill()
            self.process.join()
            self._pipe.close()
        return outcome


def _run(pipe, environment, at, failure, action, args):
    os.environ.clear()
    os.environ.update(environment)
    sys.dont_write_bytecode = True
    changes, cache = count(), str(cache_folder())

    def interrupt(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if not writes and event not in _CHANGES:
            return
        if failure and (event in ("os.remove", "os.rmdir") and failure == errno.ENOSPC):
            return
        if failure and str(details[0]).startswith(cache) and next(changes) >= at:
            raise OSError(failure, os.strerror(failure))
        if not failure and next(changes) == at:
            os.kill(os.getpid(), signal.SIGKILL)

    if at is not None:
        sys.addaudithook(interrupt)
    try:
        pipe.send(action(*args))
    except tracemend.TracemendError as error:
        pipe.send(str(error))


def visible(folder):
    return sorted(path for path in Path(folder).rglob("[!.]*") if path.is_file())
