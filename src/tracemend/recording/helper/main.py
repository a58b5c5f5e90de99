"""Takes a line of JSON for each task, and answers `warn TEXT`, `stop` and `done`.

It ends when training says so or dies, once it has published what it was given.
"""

import json
import os
import queue
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from tracemend.model.units import printable
from tracemend.recording.courier import reason
from tracemend.recording.helper.handshake import Handshaker
from tracemend.recording.identity import Identity
lazy from tracemend.recording.helper.publisher import Publisher


def main(setup: str) -> NoReturn:
    # SLURM signals every process of a job, and this one may have a last window to publish.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    sys.setswitchinterval(0.0002)  # handshakes are answered while windows are published
    settings = json.loads(setup)
    handshaker, publisher, stopped = Handshaker(_warn), None, False
    is_handshake_enabled = settings.pop("handshake")
    for task in _tasks(settings.pop("parent")):
        try:
            identity = Identity(**task["identity"])
            if is_handshake_enabled:
                handshaker.serve(identity)
            if task.get("records", True) and not stopped:
                if is_handshake_enabled:
                    handshaker.shake(identity)
                if "window" in task:  # any sooner, its imports would slow the recorded steps
                    publisher = publisher or Publisher(**settings, warn=_warn)
                    publisher.publish(Path(task["window"]), identity, handshaker.take())
        except Exception as error:
            _warn(f"recording stops, and training goes on: {reason(error)}")
            _say("stop")
            stopped = True
        if "window" in task:
            shutil.rmtree(task["window"], ignore_errors=True)
            _say("done")
    shutil.rmtree(settings["scratch"], ignore_errors=True)
    handshaker.leave()
    os._exit(0)


def _tasks(parent: int) -> Iterator[dict[str, Any]]:
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()

    def read() -> None:
        for line in sys.stdin:
            lines.put(line)
        lines.put("")

    threading.Thread(target=read, daemon=True).start()
    while True:
        alive = os.getppid() == parent  # its forked children may hold the pipe open
        try:
            yield json.loads(lines.get(timeout=0.5))
        except queue.Empty:
            if not alive:
                return
        except json.JSONDecodeError:  # an empty line, or the half that a killed process wrote
            return


def _say(line: str) -> None:
    with suppress(OSError):  # training has died
        os.write(1, f"{line}\n".encode())


def _warn(message: str) -> None:
    _say(f"warn {printable(message)}")
