"""Runs the jobs of tests/training, forked from one process that has imported torch."""

import importlib
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support import command, items, load

TRAINING = Path(__file__).with_name("training")
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    "HF_HUB_OFFLINE": "1",
}
PATIENCE = 240

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch", "torch._dynamo", "torch.distributed.tensor.debug"])


class Job:
    """`name` is `module.function`. The function gets the folder for traces, and `arguments`."""

    def __init__(self, name, place, environment=(), label="job", **arguments):
        self.folder, self.scratch = place / "traces", place / f"{label}-tmp"
        self._log, self._result = place / f"{label}.log", place / f"{label}.json"
        self.scratch.mkdir(parents=True)
        variables = ENVIRONMENT | {"TMPDIR": str(self.scratch)} | dict(environment)
        task = name, variables, self._log, self._result, self.folder, arguments
        self.process = _context.Process(target=_run, args=task)
        self.process.start()

    def finish(self, status=0):
        """Returns what the function did."""
        self.process.join(PATIENCE)
        self.process.kill()
        assert self.process.exitcode == status, self.log
        return json.loads(self._result.read_text()) if self._result.exists() else None

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    @property
    def warnings(self):
        return [line for line in self.log.splitlines() if "tracemend: " in line]

    def wait_until(self, condition):
        wait_until(lambda: condition() or not self.process.is_alive())
        assert condition(), self.log

    def wait_for_helper(self):
        wait_until(lambda: not list(self.scratch.glob("tracemend-*")))


def _run(name, variables, log, result, folder, arguments):
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.update(variables)
    os.chdir(log.parent)
    tempfile.tempdir = None
    sys.path.insert(0, str(TRAINING))
    sys.modules["torch"].set_num_threads(1)
    module, function = name.split(".")
    outcome = getattr(importlib.import_module(module), function)(folder, **arguments)
    result.write_text(json.dumps(outcome))


def run_under_command(python, output_directory, *arguments, options=(), environment=()):
    """Run `python *arguments` under `tracemend record`, and return the completed process."""
    result = subprocess.run(
        command("record", "-o", output_directory, *options, "--", python, *arguments),
        cwd=output_directory.parent,
        env=os.environ | ENVIRONMENT | dict(environment),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 0 and "tracemend: " not in result.stderr, result.stderr
    return result


def ranks(name, place, count, **arguments):
    """Each rank passes for a host of its own, so all shake hands."""
    shared = {"WORLD_SIZE": str(count), "TRACEMEND_CLOCK": f"127.0.0.1:{free_port()}"}
    return [
        Job(name, place, shared | {"RANK": str(rank)}, f"rank{rank}", **arguments)
        for rank in range(count)
    ]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def traces(folder, rank="*"):
    return sorted(folder.glob(f"rank{rank}.*.pt.trace.json.gz"))


def names(path, prefix=""):
    found = (event.get("name", "") for event in items(load(path)))
    return [name.removeprefix(prefix) for name in found if name.startswith(prefix)]


def windows(folder, rank="*"):
    """The steps of each file, by a strict parser."""
    return [sorted(map(int, names(path, "ProfilerStep#"))) for path in traces(folder, rank)]
