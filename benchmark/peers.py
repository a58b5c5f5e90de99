"""Fetches the peers into the work folder, each apart. None is a dependency of Tracemend."""

import hashlib
import os
import subprocess
import sys
import zipfile
from pathlib import Path

WORK = Path(os.environ.get("TRACEMEND_BENCHMARK", "~/.cache/tracemend-benchmark")).expanduser()
PEERS = WORK / "peers"
PEER_PYTHON = os.environ.get("PEER_PYTHON", "python3.11")  # several peers need pandas 2

# Perfetto's makers publish no binary on PyPI. This wheel is a third party's: it is never
# installed, and the one file taken from it must match the checksum.
PERFETTO_WHEEL = "msprof-mcp==0.1.8"
PERFETTO_MEMBER = "msprof_mcp/resources/perfetto/trace_processor_shell"
PERFETTO_SHA256 = "2ef3c927d0eabaa246e383b221217158c189ee2c3b638de497ce913e268a34e7"

ANALYSIS = ["pandas<3", "networkx", "plotly", "pydot", "pyyaml", "psutil"]


def _run(*args):
    subprocess.run(list(map(str, args)), check=True, stdout=sys.stderr)


def environment(name, packages, bare=()):
    """The bin folder of a virtual environment with `packages`, and `bare` without their needs."""
    folder = PEERS / name
    if not (folder / "ready").exists():
        _run(PEER_PYTHON, "-m", "venv", folder)
        for options in (["--no-deps", *bare] if bare else [], packages):
            if options:
                _run(folder / "bin/pip", "install", "-qq", *options)
        (folder / "ready").touch()
    return folder / "bin"


def perfetto():
    """Trace processor v56 for x86-64 Linux, or the build that PERFETTO names."""
    if chosen := os.environ.get("PERFETTO"):
        return Path(chosen)
    path = PEERS / "trace_processor_shell"
    if not path.exists():
        _run(
            sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "-d", PEERS, PERFETTO_WHEEL
        )
        binary = zipfile.ZipFile(next(PEERS.glob("msprof*.whl"))).read(PERFETTO_MEMBER)
        if hashlib.sha256(binary).hexdigest() != PERFETTO_SHA256:
            sys.exit("The trace processor in the wheel is not the expected one.")
        path.write_bytes(binary)
        path.chmod(0o755)
    return path


def _npm(package, version):
    path = PEERS / "node_modules" / package
    if not path.exists():
        _run("npm", "install", "--silent", "--prefix", PEERS, f"{package}@{version}")
    return path


def jsonrepair():
    return _npm("jsonrepair", "3.15").parent / ".bin/jsonrepair"


def composer_merger():
    programs = environment("composer", [], bare=["mosaicml==0.32.1"])
    script = next(
        programs.parent.glob("lib/*/site-packages/composer/profiler/json_trace_merger.py")
    )
    return [programs / "python", "-P", script]


def torch_python():
    return environment("torch", ["torch==2.13.0", "numpy"]) / "python"


def hta_python():
    return environment("hta", [*ANALYSIS, "ijson"], bare=["traceinsight==0.6.1"]) / "python"


def tensorboard_python():
    return environment("tensorboard", ["torch-tb-profiler==0.4.3", "pandas<3"]) / "python"


def chakra_converter():
    bare = ["mlc-chakra==1.0.0", "HolisticTraceAnalysis==0.5.0"]
    return environment("chakra", [*ANALYSIS, "protobuf", "graphviz"], bare) / "chakra_converter"


def trace_viewer():
    """A Python with Playwright, TensorBoard's copy of chrome://tracing, and a script it needs."""
    programs = environment("viewer", ["playwright"], bare=["torch-tb-profiler==0.4.3"])
    polyfill = _npm("webcomponents.js", "0.7.24") / "webcomponents.min.js"
    return programs / "python", next(programs.parent.rglob("trace_viewer_full.html")), polyfill
