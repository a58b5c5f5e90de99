"""What must hold of large traces. Their speed is in speed.py."""

import gzip
import re
import shutil

import inputs
import pytest
from inputs import GPU_SOURCE, INPUTS, stretched

import tracemend

STEPS = "SELECT rank, step, ts, dur FROM steps"
PEAKS = "SELECT step, device_type, max(allocated), max(reserved) FROM memory GROUP BY ALL"
GPU = """SELECT rank, step, cat, name, count(*), sum(dur), min(ts), max(ts) FROM slices
    WHERE cat IN ('kernel', 'gpu_memcpy', 'gpu_memset') GROUP BY ALL"""
DIGEST = "SELECT count(*), sum(hash(name, cat, ts, dur, self_dur, depth, step, args)) FROM slices"


@pytest.fixture(autouse=True)
def room(tmp_path, monkeypatch):
    inputs.main()
    monkeypatch.setenv("TRACEMEND_CACHE", str(tmp_path / "cache"))
    yield
    shutil.rmtree(tmp_path)


def rows(source, query):
    with tracemend.open(source) as run:
        return run.sql(f"FROM ({query}) ORDER BY ALL").to_pylist()


def test_2_gb_shrink_to_200_mb_with_every_step_and_peak(tmp_path):
    source, output = INPUTS / "2.1GB.json", tmp_path / "out.json"
    tracemend.open(source).shrink(output)
    assert 150e6 < output.stat().st_size <= 200e6
    for query in (STEPS, PEAKS):
        assert rows(output, query) == rows(source, query) != []


def test_2_gb_are_20_times_smaller_as_parquet(tmp_path):
    source, output = INPUTS / "2.1GB.json", tmp_path / "out.parquet"
    assert tracemend.open(source).write(output).size * 20 <= source.stat().st_size
    assert rows(output, DIGEST) == rows(source, DIGEST)


@pytest.mark.skipif(not GPU_SOURCE.exists(), reason="../shared/corpus is absent")
def test_eight_ranks_of_70_mb_shrink_to_100_mb(tmp_path):
    (source := tmp_path / "in").mkdir()
    for path in GPU_SOURCE.parent.glob("*.json.gz"):
        (source / path.stem).write_bytes(
            b"".join(stretched(gzip.decompress(path.read_bytes()), 20))
        )
    shrunk = tracemend.open(source).shrink(output := tmp_path / "out.json", max_size=10**8)
    assert output.stat().st_size <= 10**8
    assert len(rows(output, STEPS)) == 8 * len(shrunk.steps_kept) > 8
    for query in (STEPS, GPU):
        kept = f"FROM ({query}) WHERE step IN {tuple(shrunk.steps_kept)}"
        assert rows(output, kept) == rows(source, kept) != []


def test_one_step_of_over_400_mb_splits_into_pieces_under_50_mb(tmp_path):
    text = b"".join(stretched((INPUTS / "355MB.json").read_bytes(), 2))
    text = text.replace(b"ProfilerStep#", b"Iteration#")
    first = re.compile(rb'"Iteration#\d+"(.*?"dur": )[\d.]+', re.DOTALL)
    (source := tmp_path / "in.json").write_bytes(first.sub(rb'"ProfilerStep#1"\g<1>1e9', text, 1))
    files = tracemend.open(source).split(tmp_path / "out", max_size=50_000_000).files
    assert sum(file.size for file in files) > 400e6
    assert all(file.size <= 50e6 and file.steps == [1] for file in files)
    assert rows(tmp_path / "out", DIGEST) == rows(source, DIGEST)
