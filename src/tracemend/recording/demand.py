"""Capture on demand: a request is a hidden file in the output folder, which every rank watches."""

import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tracemend.model.errors import TracemendError
from tracemend.recording.identity import identify, plain

POLL = 1.0
_REQUEST = ".tracemend-request"
_LEAD = 3  # polls' worth of steps, for all ranks to hear of it


def request(folder: Path, steps: int, patience: float = 10) -> int:
    """Returns the step from which a job has agreed to record."""
    if not folder.is_dir():
        raise TracemendError(f"{folder}: no such folder. Give the one that the job records to.")
    for old in folder.glob(f"{_REQUEST}-*"):
        old.unlink(missing_ok=True)
    name, deadline = f"{_REQUEST}-{os.urandom(6).hex()}", time.monotonic() + patience
    (folder / name).write_text(json.dumps([name, steps]))
    (folder / name).replace(folder / _REQUEST)
    while time.monotonic() < deadline:
        for answer in folder.glob(f"{name}-*"):
            return int(answer.readlink().name)
        time.sleep(0.05)
    raise TracemendError(
        f"no job that records to {folder} answered in {patience:g} s. One that is only slow to "
        "see the request will still record: look there again later."
    )


class Watcher:
    """A thread, since even a look at a shared disk can hang."""

    def __init__(
        self, folder: Path, step: Callable[[], int], capture: Callable[[int, int], None]
    ) -> None:
        """`capture` gets the first step and their number."""
        self._folder, self._step, self._capture = folder, step, capture
        self._stopped = threading.Event()
        self.stop = self._stopped.set
        threading.Thread(target=self._watch, name="tracemend", daemon=True).start()

    def _watch(self) -> None:
        with suppress(OSError):  # the helper says what is wrong with the folder
            self._folder.mkdir(parents=True, exist_ok=True)
        seen, before = self._read(), self._step()
        while not self._stopped.wait(POLL):
            latest, now = self._read(), self._step()
            if latest and latest != seen:
                seen = name, count = latest
                self._capture(self._agree(name, now + _LEAD * max(now - before, 1)), count)
            before = now

    def _read(self) -> tuple[str, int] | None:
        with suppress(OSError, ValueError, TypeError, AttributeError, OverflowError):
            name, count = json.loads((self._folder / _REQUEST).read_text())
            return f"{_REQUEST}-{plain(name.rpartition('-')[2])}", int(count)
        return None

    def _agree(self, name: str, step: int) -> int:
        """The first rank to answer decides for its job. Making a link is atomic, even on NFS."""
        with suppress(OSError, ValueError):
            own = identify()
            job = own.master or (own.world_size if (own.world_size or 1) > 1 else os.getpid())
            answer = self._folder / f"{name}-{plain(str(job))}"
            with suppress(FileExistsError):
                answer.symlink_to(str(step))
            return int(answer.readlink().name)
        return step
