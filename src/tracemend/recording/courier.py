"""Starts the helper process and hands it windows. Training never touches the output folder."""

import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tracemend.model.errors import TracemendError
from tracemend.model.units import printable
from tracemend.recording.identity import identify, new_run
from tracemend.recording.launch import PACKAGE_PARENT, read_command_settings
from tracemend.recording.options import Options
from tracemend.recording.raw import CACHE, FACTS

PATIENCE = 30
"""Seconds that training waits for a window to be published, plus one for every 10 MB."""

_START = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from tracemend.recording.helper.main import main; main(sys.argv[2])"
)


def warn(message: object) -> None:
    """Not a Python warning, which a filter could turn into an exception."""
    logging.getLogger("tracemend").warning("tracemend: %s", printable(str(message)))


def reason(error: Exception) -> str:
    return str(error) if isinstance(error, TracemendError | OSError) else repr(error)


def is_handshake_enabled(options: Options) -> bool:
    """The command's --no-handshake applies to the script's own recorders too."""
    return bool(options.handshake and read_command_settings().get("handshake", True))


def _get_publisher_python() -> tuple[str, dict[str, str]]:
    """Return the interpreter for the publisher process, and the variables for its imports."""
    if publisher := read_command_settings().get("publisher"):
        return publisher["python"], publisher["environment"]
    if sys.version_info < (3, 15):
        raise TracemendError(
            f"the publisher process needs Python 3.15, and this is {sys.version.split()[0]}. "
            "Start the job with `tracemend record -o DIR -- COMMAND`."
        )
    return sys.executable, {}


class Courier:
    """At most one window is with the helper, which bounds what a kill can lose."""

    def __init__(self, folder: Path, options: Options) -> None:
        python, import_environment = _get_publisher_python()
        self.scratch = Path(tempfile.mkdtemp(prefix="tracemend-"))
        self.accepting = True
        self._idle, self._patience, self._count = threading.Event(), 0.0, 0
        self._idle.set()
        self._leaving = False
        settings = {"folder": str(folder), "scratch": str(self.scratch), "run": new_run()}
        limits = {"chunk_size": options.chunk_size, "budget": options.budget}
        process = {"parent": os.getpid(), "handshake": is_handshake_enabled(options)}
        private = {"OPENBLAS_NUM_THREADS": "1", "TRACEMEND_CACHE": str(self.scratch / CACHE)}
        try:
            self._process = subprocess.Popen(
                [
                    python,
                    "-P",
                    "-c",
                    _START,
                    PACKAGE_PARENT,
                    json.dumps(settings | limits | process),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | import_environment | private,
                start_new_session=True,  # so that it finishes its window when the job is killed
            )
        except OSError:
            shutil.rmtree(self.scratch)
            raise
        threading.Thread(target=self._listen, name="tracemend", daemon=True).start()

    def prepare(self, records: bool = True) -> None:
        """Has the helper shake hands. That of a rank that does not record only answers others."""
        self._send({"identity": asdict(identify()), "records": records})

    def new_window(self) -> Path:
        """A folder for torch's raw files."""
        self._count += 1
        self._identity = identify()  # by its end, the process group may be gone
        (folder := self.scratch / str(self._count)).mkdir()
        return folder

    def deliver(self, window: Path, facts: dict[str, Any]) -> None:
        """Call `wait` first."""
        self._patience = PATIENCE + sum(each.stat().st_size for each in window.iterdir()) / 1e7
        (window / FACTS).write_text(json.dumps(facts))  # too long for a pipe's buffer
        self._idle.clear()
        self._send({"identity": asdict(self._identity), "window": str(window)})

    def wait(self) -> None:
        """Until the window with the helper is published."""
        if not self._idle.wait(self._patience):
            waited, self._patience, self.accepting = self._patience, 0, False
            if waited:
                warn(f"recording stops: a window is not published after {waited:.0f} s.")

    def close(self) -> None:
        self.wait()
        self._leaving = True
        if self._process.returncode is not None:  # it could not tidy up
            shutil.rmtree(self.scratch, ignore_errors=True)
        if pipe := self._process.stdin:
            with suppress(OSError), pipe:
                pipe.write(b"\n")  # forked children may hold the pipe open

    def _send(self, message: dict[str, Any]) -> None:
        if self._process.poll() is None and (pipe := self._process.stdin):
            with suppress(BrokenPipeError):  # the listener says that it has died
                pipe.write(json.dumps(message).encode() + b"\n")
                pipe.flush()
                return
        self._idle.set()

    def _listen(self) -> None:
        last = ""
        for line in self._process.stdout or ():
            verb, _, text = (last := line.decode(errors="replace").strip()).partition(" ")
            if verb == "warn":
                warn(text)
            elif verb == "stop":
                self.accepting = False
            elif verb == "done":
                self._idle.set()
        status, self.accepting = self._process.wait(), False
        if not self._leaving:
            warn(f"recording stops: its helper process ended with status {status}. {last}")
        else:
            shutil.rmtree(self.scratch, ignore_errors=True)
        self._patience = 0
        self._idle.set()
