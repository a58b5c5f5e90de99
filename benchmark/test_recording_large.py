"""The recorder at full size, and the peers on what it writes. Needs scripts/install-frameworks."""

import gzip
import sys
from pathlib import Path

import peers
import pytest
from test_peers import private_cache  # noqa: F401
from test_pieces_peers import HTA, TENSORBOARD, assert_perfetto_loads, printed

import tracemend

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import recorded

LIMIT = 50_000_000


def test_a_gigabyte_from_lightning(tmp_path, monkeypatch):
    monkeypatch.setattr(recorded, "PATIENCE", 3000)
    steps = 170
    options = {"batches": steps, "layers": 64, "steps": range(steps), "profile_memory": True}
    job = recorded.Job("frameworks.lightning", tmp_path, **options)
    job.finish()
    sizes = [len(gzip.decompress(path.read_bytes())) for path in recorded.traces(job.folder)]
    print(f"{len(sizes)} chunks, {sum(sizes):,} bytes, the largest {max(sizes):,}")
    assert job.warnings == [] and max(sizes) <= LIMIT and sum(sizes) >= 10**9
    with tracemend.open(job.folder) as run:
        assert run.findings == []
        assert run.sql("SELECT step FROM steps ORDER BY 1")[0].to_pylist() == list(range(steps))
        # Each level is the sum of all changes so far, across every cut.
        [curve] = run.sql(
            """SELECT count(*) FILTER (allocated != total) AS wrong FROM (
                SELECT allocated, sum(bytes) OVER (ORDER BY ts, id) AS total FROM memory)"""
        ).to_pylist()
        assert curve["wrong"] == 0
        # The model leaks 4,000 bytes a step.
        peaks = run.sql(
            "SELECT max(allocated) FROM memory WHERE step > 1 GROUP BY step ORDER BY step"
        )
        peaks = peaks[0].to_pylist()
        assert peaks[-1] - peaks[0] == 4000 * (len(peaks) - 1)


@pytest.mark.parametrize("limit", [LIMIT, 150_000], ids=["whole", "split"])
def test_the_peers_read_a_recording(limit, tmp_path):
    options = {"profile_memory": True, "execution_trace": True, "chunk_size": limit}
    jobs = recorded.ranks("together.plain", tmp_path, 2, **options)
    for job in jobs:
        job.finish()
    folder = jobs[0].folder
    for path in recorded.traces(folder, 1)[:2]:
        assert_perfetto_loads(path)
        found = printed(peers.tensorboard_python(), TENSORBOARD, path)
        assert found["rank"] == 1 and found["curve"] and found["steps"][0] == "5"
    assert sorted(printed(peers.hta_python(), HTA, folder)) == ["0", "1"]
