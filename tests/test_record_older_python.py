"""`tracemend record` on Python 3.15 records a job on Python 3.12 that has only torch.

scripts/install-job-python installs that Python. TRACEMEND_JOB_PYTHON names another.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from recorded import TRAINING, free_port, names, run_under_command, traces, windows
from support import rows

import tracemend

JOB_PYTHON = os.environ.get("TRACEMEND_JOB_PYTHON", Path(sys.prefix, "python3.12", "bin", "python"))


def test_an_unchanged_distributed_job_is_recorded(tmp_path):
    """PYTHONPATH has a package for the job alone, which the publisher must not import."""
    (job_packages := tmp_path / "job-packages").mkdir()
    (job_packages / "numpy.py").write_text("raise ModuleNotFoundError('built for Python 3.12')")
    output_directory = tmp_path / "traces"
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(job_packages)])
    launcher = (
        "import os, subprocess, sys; sys.exit(max([process.wait() for process in ["
        "subprocess.Popen([sys.executable, sys.argv[1]], env=os.environ | {'RANK': rank}) "
        "for rank in '01']]))"
    )
    environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    script = TRAINING / "unchanged.py"
    run_under_command(JOB_PYTHON, output_directory, "-c", launcher, script, environment=environment)
    assert windows(output_directory) == [[5, 6, 7]] * 2
    assert tracemend.check(output_directory).all_findings == []
    assert names(traces(output_directory)[1], "module: ").count("layers.3.attn") == 3
    query = "SELECT traced_ranks, count(DISTINCT id) FROM collectives GROUP BY ALL"
    assert rows(output_directory, query) == [(2, 3)]


def test_the_python_api_works_under_the_command(tmp_path):
    output_directory = tmp_path / "traces"
    script = TRAINING / "older_python.py"
    result = json.loads(
        run_under_command(JOB_PYTHON, output_directory, script, output_directory).stdout
    )
    assert (result["version"], result["libraries"]) == ([3, 12], [])
    assert "tracemend.open needs Python 3.15" in result["error"]
    assert windows(output_directory) == windows(tmp_path / "handler") == [[1, 2]]
    assert tracemend.check(output_directory).ok


def test_without_the_command_the_warning_names_it(tmp_path):
    script = "import tracemend; tracemend.trace_handler('traces')"
    environment = {"RANK": "0", "WORLD_SIZE": "2"}
    environment["PYTHONPATH"] = str(Path(tracemend.__file__).parents[1])
    result = subprocess.run(
        [JOB_PYTHON, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0 and "Start the job with `tracemend record" in result.stderr
