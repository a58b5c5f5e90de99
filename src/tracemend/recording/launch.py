"""What `tracemend record` passes to the job's processes, in the variable TRACEMEND_RECORD."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tracemend.recording.options import Options

SETTINGS_VARIABLE = "TRACEMEND_RECORD"
PACKAGE_PARENT = Path(__file__).parents[2]

script_directories: set[str] = set()
"""The real paths of the output directories that the script itself records to."""
on_script_recording: list[Callable[[], object]] = []


def environment(folder: Path, options: Options) -> dict[str, str]:
    """The publisher runs on this Python, so the job's own needs none of our libraries."""
    settings = asdict(options) | {"folder": str(folder.absolute())}
    settings["publisher"] = {"python": sys.executable, "environment": _get_import_environment()}
    settings["pid"] = os.getpid()  # which the command takes over
    paths = str(Path(__file__).with_name("boot")), os.environ.get("PYTHONPATH")
    return os.environ | {
        SETTINGS_VARIABLE: json.dumps(settings, default=lambda r: (r.start, r.stop, r.step)),
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }


def read_command_settings() -> dict[str, Any]:
    """Return an empty dict outside `tracemend record`."""
    return dict(json.loads(os.environ.get(SETTINGS_VARIABLE) or "{}"))


def announce_script_recording(output_directory: Path) -> None:
    """Let the command's recorder stop before the script's starts."""
    if SETTINGS_VARIABLE in os.environ:
        script_directories.add(os.path.realpath(output_directory))
        for callback in on_script_recording:
            callback()


def _get_import_environment() -> dict[str, str]:
    """Return variables that make the publisher import this environment's libraries. The entries of
    PYTHONPATH go last, because they may hold packages that are built for the job's Python."""
    job_paths = {Path(entry).absolute() for entry in os.getenv("PYTHONPATH", "").split(os.pathsep)}
    job_paths = (job_paths | {Path.cwd()}) - {PACKAGE_PARENT}
    paths = sorted((Path(entry).absolute() for entry in sys.path), key=job_paths.__contains__)
    return {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONHOME": os.environ.get("PYTHONHOME", ""),
    }
