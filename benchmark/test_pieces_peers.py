"""Perfetto, HTA and TensorBoard's profiler load what `shrink` and `split` write."""

import json
import subprocess
from pathlib import Path

import peers
import pytest
from test_peers import HARMLESS, SHARED, perfetto, private_cache  # noqa: F401

import tracemend

pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")

HTA = """import json, sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
print(json.dumps({rank: int((each.stream > 0).sum()) for rank, each in analysis.t.traces.items()}))
"""
TENSORBOARD = """import json, sys, tempfile
from torch_tb_profiler.profiler.data import RunProfileData
from torch_tb_profiler.profiler.run_generator import RunGenerator
from torch_tb_profiler.run import RunProfile
data = RunProfileData.parse("worker", None, sys.argv[1], tempfile.mkdtemp())
profile = RunGenerator("worker", None, data).generate_run_profile()
memory = profile.memory_snapshot
peaks = sorted(memory.get_peak_memory().values()) if memory else []
curve = bool(memory and RunProfile.get_memory_curve(profile)["rows"])
rank = (data.distributed_info or {}).get("rank", 0)
print(json.dumps({"rank": rank, "steps": data.steps_names, "peaks": peaks, "curve": curve}))
"""


def printed(python, script, path):
    return json.loads(subprocess.check_output([python, "-c", script, path]).splitlines()[-1])


def written(source, command, limit, folder):
    files = getattr(tracemend.open(SHARED / source), command)(folder, max_size=limit).files
    return [Path(file.output) for file in files]


def assert_perfetto_loads(path):
    query = "SELECT name FROM stats WHERE value > 0 AND severity != 'info'"
    assert {name for (name,) in perfetto(path, query)} <= HARMLESS


@pytest.mark.parametrize(("command", "limit"), [("shrink", 1_000_000), ("split", 1_000_000)])
@pytest.mark.parametrize("source", ["corpus/kineto/megatron-tp8", "corpus/kineto/dlrm-8rank"])
def test_gpu_runs_load_with_ranks_intact(source, command, limit, tmp_path):
    paths = written(source, command, limit, tmp_path / "out")
    for folder in {path.parent for path in paths}:
        found = printed(peers.hta_python(), HTA, folder)
        assert list(map(int, sorted(found))) == list(range(8))
    for path in (each for each in paths if each.name.startswith("rank5.")):
        assert printed(peers.tensorboard_python(), TENSORBOARD, path)["rank"] == 5
        assert_perfetto_loads(path)


@pytest.mark.parametrize("command", ["shrink", "split"])
def test_tensorboard_shows_the_true_peak_of_memory(command, tmp_path):
    source = "cases/kineto-memory"
    query = "SELECT max(allocated) FROM memory"
    peak = tracemend.open(SHARED / source).sql(query).column(0)[0].as_py()
    paths = written(source, command, 300_000, tmp_path / "out")
    shown = [printed(peers.tensorboard_python(), TENSORBOARD, path) for path in paths]
    assert all(each["curve"] and each["steps"] for each in shown)
    assert max(max(each["peaks"]) for each in shown) == peak
    for path in paths:
        assert_perfetto_loads(path)
