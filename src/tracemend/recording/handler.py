"""`trace_handler`: publishes the windows of a profiler that the user runs."""

from __future__ import annotations

import atexit
import os
from pathlib import Path
from typing import Any

from tracemend.recording.courier import Courier, is_handshake_enabled, reason, warn
from tracemend.recording.identity import identify
from tracemend.recording.launch import announce_script_recording
from tracemend.recording.options import BUDGET, CHUNK_SIZE, Options
from tracemend.recording.raw import export


def trace_handler(
    folder: str | os.PathLike[str],
    *,
    chunk_size: int = CHUNK_SIZE,
    budget: int = BUDGET,
    handshake: bool = True,
) -> TraceHandler:
    """For torch.profiler's `on_trace_ready`, in place of `tensorboard_trace_handler`."""
    options = Options(chunk_size=chunk_size, budget=budget, handshake=handshake)
    announce_script_recording(Path(folder))
    return TraceHandler(Path(folder).absolute(), options)


class TraceHandler:
    """Each process that it is forked or pickled into starts a helper of its own."""

    def __init__(self, folder: Path, options: Options) -> None:
        self._folder, self._options = folder, options
        self._couriers: dict[int, Courier] = {}
        try:
            if is_handshake_enabled(options) and not identify().one_host:
                self._courier().prepare()  # for a handshake before the first window
        except Exception as error:
            warn(f"the clock handshake is left out: {reason(error)}")

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_couriers": {}}

    def __call__(self, profiler: Any) -> None:
        """Returns when the window is on disk."""
        from tracemend.recording.groups import gloo_groups  # imports torch

        try:
            if (courier := self._courier()).accepting:
                window = courier.new_window()
                export(profiler, window)
                courier.deliver(window, {"groups": gloo_groups()})
                courier.wait()
        except Exception as error:
            warn(f"a window is lost, and training goes on: {reason(error)}")

    def _courier(self) -> Courier:
        if (pid := os.getpid()) not in self._couriers:
            courier = self._couriers[pid] = Courier(self._folder, self._options)
            atexit.register(lambda: courier.close() if os.getpid() == pid else None)
        return self._couriers[pid]
