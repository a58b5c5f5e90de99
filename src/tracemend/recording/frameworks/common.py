import os
from pathlib import Path
from typing import Any

from tracemend.recording.launch import announce_script_recording
from tracemend.recording.options import Options
from tracemend.recording.recorder import Recorder


class Deferred:
    """A recorder that starts with training, in whichever process that turns out to be."""

    def __init__(self, folder: str | os.PathLike[str], options: dict[str, Any]) -> None:
        self._folder, self._options = Path(folder).absolute(), Options(**options)
        self._recorder: Recorder | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_recorder": None}

    def start(self, model: Any) -> None:
        announce_script_recording(self._folder)
        self._recorder = self._recorder or Recorder(self._folder, self._options, model)

    def step(self) -> None:
        if self._recorder:
            self._recorder.step()

    def close(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder:
            recorder.close()
