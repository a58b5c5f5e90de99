"""The recorder under the real frameworks, which scripts/install-frameworks installs."""

import os
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

from recorded import ENVIRONMENT, PATIENCE, TRAINING, Job, names, traces, windows
from support import items, load, ns, rows, text_of

import tracemend


def test_lightning_gives_chunks_with_a_true_memory_curve(tmp_path):
    """A small twin of benchmark/test_recording_large.py. The truth is a run under torch alone."""
    options = {"steps": range(12), "profile_memory": True, "chunk_size": 1_000_000}
    job = Job("frameworks.lightning", tmp_path / "ours", batches=12, **options)
    plain = Job("frameworks.lightning", tmp_path, batches=12, plain=str(tmp_path / "plain.json"))
    job.finish(), plain.finish()
    assert job.warnings == []
    sizes = [len(text_of(path)) for path in traces(job.folder)]
    assert max(sizes) <= 1_000_000 < sum(sizes) / 3
    assert tracemend.check(job.folder).all_findings == []
    assert rows(job.folder, "SELECT step FROM steps ORDER BY 1") == [(step,) for step in range(12)]
    assert "net.layers.3.attn" in names(traces(job.folder)[0], "module: ")

    events = [e for e in items(load(tmp_path / "plain.json")) if e["name"] == "[memory]"]
    events.sort(key=lambda event: ns(event["ts"]))
    curve = rows(job.folder, "SELECT bytes, allocated FROM memory ORDER BY ts, id")
    truth = [(event["args"]["Bytes"], event["args"]["Total Allocated"]) for event in events]
    assert curve == truth[: len(curve)] and len(truth) - len(curve) < 10  # after the last batch
    assert list(accumulate(change for change, _ in curve)) == [total for _, total in curve]
    assert curve[-1][1] > 12 * 4000


def test_hugging_face(tmp_path):
    job = Job("frameworks.hugging_face", tmp_path)
    job.finish()
    assert job.warnings == [] and windows(job.folder) == [[1, 2]]
    assert names(traces(job.folder)[0], "module: ").count("model.layers.1.self_attn") == 4


def test_composer(tmp_path):
    python = Path(sys.prefix, "composer", "bin", "python")
    result = subprocess.run(
        [python, TRAINING / "frameworks.py", "traces"],
        cwd=tmp_path,
        env=os.environ | ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 0 and "tracemend: " not in result.stderr, result.stderr
    assert windows(tmp_path / "traces") == [[5, 6, 7]]
    assert "module.layers.3.attn" in names(traces(tmp_path / "traces")[0], "module: ")
