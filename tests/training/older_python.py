"""A job for Python 3.12 under `tracemend record`. It imports Tracemend before torch."""

import importlib.util
import json
import pkgutil
import sys
from pathlib import Path

import tracemend
from tracemend import record, trace_handler

assert "torch" not in sys.modules
output_directory = Path(sys.argv[1])
recorder = record(output_directory, steps=[1, 2], with_stack=True)

import torch  # noqa: E402
from models import Training  # noqa: E402

training = Training()
with recorder:
    for _ in range(9):  # includes the default steps of the command, which must not record them
        training.step()
        recorder.step()

cycle = torch.profiler.schedule(wait=0, warmup=1, active=2, repeat=1)
handler = trace_handler(output_directory.with_name("handler"))
with torch.profiler.profile(schedule=cycle, on_trace_ready=handler) as profiler:
    for _ in range(3):
        training.step()
        profiler.step()

for module in pkgutil.iter_modules(tracemend.recording.__path__, "tracemend.recording."):
    if not module.name.endswith("comm_log"):  # torch's CommDebugMode imports numpy
        importlib.import_module(module.name)
importlib.import_module("tracemend.recording.frameworks.common")

try:
    tracemend.open(output_directory)
except AttributeError as error:
    open_error = str(error)
libraries = [name for name in ("click", "msgspec", "pyarrow") if importlib.util.find_spec(name)]
print(json.dumps({"version": sys.version_info[:2], "libraries": libraries, "error": open_error}))
