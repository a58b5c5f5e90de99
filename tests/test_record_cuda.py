"""The recorder on an NVIDIA GPU. TRACEMEND_JOB_PYTHON names another Python for the job."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from recorded import TRAINING, free_port, run_under_command, windows
from support import CASES, rows

import tracemend

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no GPU")
PYTHON = os.environ.get("TRACEMEND_JOB_PYTHON", sys.executable)
JOB_SCRIPT = CASES / "gpu" / "job.py"


def run_function(tmp_path, name, environment=(), **arguments):
    """Run a function of tests/training that calls the Python API, and return its directory."""
    output_directory, module = tmp_path / "traces", name.partition(".")[0]
    script = (
        f"import pathlib, sys; sys.path.insert(0, {str(TRAINING)!r}); import {module}; "
        f"{name}(pathlib.Path({str(output_directory)!r}), **{arguments!r})"
    )
    run_under_command(PYTHON, output_directory, "-c", script, environment=environment)
    return output_directory


def assert_equal_kernel_counts(output_directory, expected_steps):
    counts = rows(output_directory, "SELECT step, count(*) FROM kernels GROUP BY 1 ORDER BY 1")
    assert counts == [(step, counts[0][1]) for step in expected_steps]


def test_every_window_has_its_kernels_and_allocations(tmp_path):
    options = {"steps": range(2, 10), "profile_memory": True, "chunk_size": 1_000_000}
    output_directory = run_function(tmp_path, "alone.loop", count=12, device="cuda", **options)
    assert len(windows(output_directory)) > 2
    assert tracemend.check(output_directory).ok
    assert_equal_kernel_counts(output_directory, range(2, 10))
    query = "SELECT count(DISTINCT step) FROM memory WHERE device_type = 1"
    assert rows(output_directory, query) == [(8,)]


def test_nccl_with_an_execution_trace(tmp_path):
    environment = {"RANK": "0", "WORLD_SIZE": "1", "TRACEMEND_CLOCK": f"127.0.0.1:{free_port()}"}
    output_directory = run_function(tmp_path, "together.on_gpu", environment)
    assert tracemend.check(output_directory).ok
    with tracemend.open(output_directory) as run:
        assert "nodes_unlinked" not in run.write(tmp_path / "job.et").changes


def test_an_optimizer_on_the_autograd_thread(tmp_path):
    output_directory = run_function(tmp_path, "conflicts.step_in_backward", device="cuda")
    assert_equal_kernel_counts(output_directory, [5, 6, 7])


@pytest.mark.parametrize("mode", ["eager", "compiled", "reduce-overhead", "graph", "nccl"])
def test_the_command_records_several_windows_without_changing_the_result(mode, tmp_path):
    output_directory, options = tmp_path / "traces", ["--steps", "5-7,10,13-14"]
    result = run_under_command(PYTHON, output_directory, JOB_SCRIPT, mode, options=options)
    unrecorded_output = subprocess.check_output([PYTHON, JOB_SCRIPT, mode])
    assert json.loads(result.stdout)["weight_sum"] == json.loads(unrecorded_output)["weight_sum"]
    assert tracemend.check(output_directory).ok
    assert_equal_kernel_counts(output_directory, [5, 6, 7, 10, 13, 14])
    query = "SELECT count(*) FROM kernels WHERE name LIKE '%spin_kernel%'"
    assert rows(output_directory, query) == [(6,)]
