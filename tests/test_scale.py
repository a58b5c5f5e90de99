"""What a run may hold in memory, and what is said when there is too little."""

import gc
import resource
import subprocess
import sys
from functools import partial

import pytest
from support import EXAMPLE, ROOT, cli, complete, write_trace

import tracemend
from tracemend.model.errors import OUT_OF_MEMORY
from tracemend.query.trace import RankTrace

# The scanner's buffers grow within compiled loops, which cannot raise.
WITHOUT_GROWTH = """
from tracemend.cli.main import main
from tracemend.scan import columns

def refuse(*_):
    raise MemoryError

columns.grown = refuse
main()
"""


def test_no_rank_waits_for_the_garbage_collector():
    gc.collect()
    gc.disable()
    try:
        before = sum(type(each) is RankTrace for each in gc.get_objects())
        with tracemend.open(ROOT / "examples" / "straggler") as run:
            assert run.report()["memory"]
            assert sum(type(each) is RankTrace for each in gc.get_objects()) == before
    finally:
        gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
def test_libraries_that_do_not_fit_get_one_message():
    limit = partial(resource.setrlimit, resource.RLIMIT_AS, (60 * 10**6,) * 2)
    done = cli("report", EXAMPLE, preexec_fn=limit)
    assert (done.returncode, done.stderr) == (2, f"tracemend: {OUT_OF_MEMORY}\n")


def test_a_scan_stops_when_a_buffer_cannot_grow(tmp_path):
    path = write_trace(tmp_path / "trace.json", [complete(f"n{at}", at, 1) for at in range(500)])
    command = [sys.executable, "-c", WITHOUT_GROWTH, "check", path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (2, f"tracemend: {OUT_OF_MEMORY}\n")
