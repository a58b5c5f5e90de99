"""Paths, builders and independent readers that the tests share."""

import csv
import gzip
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

import tracemend

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"
EXAMPLE = ROOT / "examples" / "ddp"
SHARED = ROOT.parent / "shared"
BASE = 1735632360 * 10**9

needs_shared = pytest.mark.skipif(
    not (SHARED / "corpus").is_dir(),
    reason="../shared, with recordings and outside traces, is absent",
)


def table(path):
    if not path.exists():
        return []
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def text_of(path):
    data = Path(path).read_bytes()
    return gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data


def strict(text):
    """Python's parser, without its leniency about NaN and encodings."""

    def refuse(word):
        raise ValueError(word)

    return json.loads(text.decode("utf-8"), parse_constant=refuse, parse_float=Decimal)


def load(path):
    return strict(text_of(path))


def items(document):
    return (
        document
        if isinstance(document, list)
        else document.get("traceEvents", document.get("nodes"))
    )


def ns(microseconds):
    return int(Decimal(microseconds) * 1000)


def complete(name, ts, dur, **more):
    return {"ph": "X", "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": dur} | more


def write_trace(path, events, rank=None, world_size=None, **top):
    if rank is not None:
        top["distributedInfo"] = {"rank": rank, "world_size": world_size}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(top | {"traceEvents": events}))
    return path


def rows(source, query, **options):
    with tracemend.open(source, **options) as run:
        return [tuple(row.values()) for row in run.sql(query).to_pylist()]


def value(source, query, **options):
    [(only,)] = rows(source, query, **options)
    return only


def findings(source):
    """By code; where a code is found twice, the last."""
    return {found.code: found for found in tracemend.check(source).all_findings}


def command(*args):
    return [sys.executable, "-m", "tracemend", *map(str, args)]


def cli(*args, **options):
    result = subprocess.run(command(*args), capture_output=True, text=True, timeout=60, **options)
    assert "Traceback" not in result.stderr
    return result
