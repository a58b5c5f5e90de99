"""Tracks the asynchronous gloo work that starts in a window.

When such work completes, torch writes its end time into the profiler's event buffer. After the
profiler has stopped, that buffer is freed memory, so a window must outlive its work.
"""

import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import torch

from tracemend.recording.identity import distributed

# Prefixes, since the names of the methods vary with torch's version.
_COLLECTIVE_PREFIXES = ("all", "barrier", "broadcast", "gather", "reduce", "scatter")
_POINT_TO_POINT_PREFIXES = ("send", "recv")
COLLECTIVE_TIMEOUT_SECONDS = 1.0


class GlooWorkTracker:
    """Patches the methods of `ProcessGroup` until `close`."""

    def __init__(self) -> None:
        self._collectives: list[Any] = []
        # A send or receive completes in its `wait`, or when its handle is released.
        self._transfers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._patches = ExitStack()
        self.close = self._patches.close
        if dist := distributed():
            for name in list(vars(dist.ProcessGroup)):
                if name.lstrip("_").startswith(_COLLECTIVE_PREFIXES):
                    self._patch_method(dist.ProcessGroup, name, self._add_collective)
                elif name.startswith(_POINT_TO_POINT_PREFIXES):
                    self._patch_method(dist.ProcessGroup, name, self._transfers.add)

    def wait_for_collectives(self) -> None:
        deadline = time.monotonic() + COLLECTIVE_TIMEOUT_SECONDS
        while _select_pending(self._collectives) and time.monotonic() < deadline:
            time.sleep(0.001)

    def has_pending_work(self) -> bool:
        return bool(_select_pending([*self._collectives, *self._transfers]))

    def _add_collective(self, work: object) -> None:
        self._collectives = [*_select_pending(self._collectives), work]

    def _patch_method(self, owner: type, name: str, add_work: Callable[[Any], None]) -> None:
        original, method = vars(owner)[name], getattr(owner, name)

        def call_method(group: object, /, *args: object, **kwargs: object) -> object:
            work = method(group, *args, **kwargs)
            if work is not None and _uses_gloo(group, args):
                add_work(work)
            return work

        setattr(owner, name, call_method)
        self._patches.callback(setattr, owner, name, original)


def _select_pending(works: list[Any]) -> list[Any]:
    return [work for work in works if not work.is_completed()]


def _uses_gloo(group: Any, args: object) -> bool:
    """A group can have a backend for each device type. The first tensor of `args` selects it."""
    while isinstance(args, list | tuple) and args:
        args = args[0]
    with suppress(RuntimeError, AttributeError):  # no backend for that device
        if isinstance(args, torch.Tensor):
            group = group._get_backend(args.device)
        return bool(group.name() == "gloo")
    return False
