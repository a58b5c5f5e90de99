"""Absurd input gets a clear refusal, in bounded memory."""

import gzip
import itertools
import json
import random
import re
import resource

import pytest
from support import EXAMPLE, cli

import tracemend
from tracemend.query.database import TABLES
from tracemend.scan import columns

MEMORY_CAP = 800 * 10**6
EVENT = b'{"traceEvents": [{"ph": "X", "args": '
ABSURD = {
    "brackets": (lambda: b"[" * 10**6, "not of trace events"),
    "nested objects": (lambda: b'{"a":' * 10**6, "nested more than 512 deep"),
    "nested entries": (lambda: b'{"traceEvents": ' + b"[" * 10**6, "nested more than 512 deep"),
    "nested args": (lambda: EVENT + b"[" * 10**6, "nested more than 512 deep"),
    "endless string": (lambda: EVENT + b'"' + b"x" * 300_000_000, "more than 67.1 MB"),
    "endless event": (lambda: EVENT + b"1" + b',"k":1' * 10**6, "10,000 keys"),
    "endless key": (lambda: b'{"' + b"x" * 300_000_000, "no event list"),
    "gzip bomb": (
        lambda: gzip.compress(b"[") + gzip.compress(b" " * 10**7) * 10**3,
        "times its size",
    ),
    "event bomb": (
        lambda: gzip.compress(b"[") + gzip.compress(b'{"ph":"X"},' * 10**6) * 10**3,
        "times its size",
    ),
    "noise": (lambda: random.Random(1).randbytes(10**7), "not JSON"),
    "noise in a list": (lambda: EVENT + random.Random(1).randbytes(10**8), "without any event"),
    "commas": (lambda: EVENT + b"1}" + b"," * 10**7, "without any event"),
    "utf-16": (lambda: '{"traceEvents": []}'.encode("utf-16"), "UTF-16"),
    "empty": (lambda: b"", "empty"),
}


@pytest.mark.parametrize("name", ABSURD)
def test_refusal(name, tmp_path):
    make, reason = ABSURD[name]
    path = tmp_path / "absurd.json"
    path.write_bytes(make())

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    result = cli("check", path, "--threads", 2, preexec_fn=cap)
    path.unlink()
    [message] = result.stderr.splitlines()
    assert result.returncode == 2
    assert str(path) in message
    assert reason in message


def test_no_table_is_joined_in_quadratic_time():
    with tracemend.open(EXAMPLE) as run:
        for table in TABLES:
            plan = run.sql(f"EXPLAIN FROM {table}").column(1)[0].as_py()
            assert not re.search("nested.loop|blockwise|cross.product", plan, re.IGNORECASE), table


@pytest.mark.parametrize("failing", range(6))
def test_a_failed_allocation_stops_the_compiled_loops(tmp_path, monkeypatch, failing):
    events = [{"ph": "i", "name": f"name {i}", "ts": i, "other": "x" * 50} for i in range(3000)]
    path = tmp_path / "trace.json"
    path.write_text(json.dumps(events).replace("name 1", "name\t1"))
    calls, grown = itertools.count(), columns.grown

    def short_of_memory(*arguments):
        if next(calls) == failing:
            raise MemoryError
        return grown(*arguments)

    monkeypatch.setattr(columns, "grown", short_of_memory)
    with pytest.raises(MemoryError):
        tracemend.open(path)
