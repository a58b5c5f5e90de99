"""One run of torch.profiler, exported raw to a scratch folder."""

import os
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ExecutionTraceObserver, ProfilerActivity, profile

from tracemend.recording.gloo_work import GlooWorkTracker
from tracemend.recording.groups import gloo_groups, let_gloo_finish
from tracemend.recording.labels import Labels
from tracemend.recording.modules import Modules
from tracemend.recording.options import Options
from tracemend.recording.profiler_conflicts import get_session_monitor
from tracemend.recording.raw import GRAPH, export


class Window:
    """The profiler belongs to a thread: only the one that opened a window can close it."""

    def __init__(
        self,
        folder: Path,
        options: Options,
        modules: Modules,
        paused_at: int,
        on_conflict: Callable[[], None],
    ) -> None:
        """`paused_at` is when training last ran, in Unix nanoseconds. `on_conflict` is called
        before another profiler starts."""
        self.folder, self.thread_id, self._modules = folder, threading.get_ident(), modules
        self._groups, self._has_stacks = gloo_groups(), options.with_stack
        self.is_paused = self.has_lost_session = False
        with ExitStack() as undo:
            observer = None
            if options.execution_trace:
                observer = ExecutionTraceObserver().register_callback(str(folder / GRAPH))
                undo.callback(observer.cleanup)
            # With no activities named, torch takes the CPU and every device that it supports.
            self._profiler = profile(
                record_shapes=options.record_shapes,
                profile_memory=options.profile_memory,
                with_stack=options.with_stack,
                execution_trace_observer=observer,
                experimental_config=_for_export(options),
            )
            with warnings.catch_warnings():  # torch 2.11 issues this one for a single cycle too
                warnings.filterwarnings("ignore", ".*Profiler clears events")
                self._profiler.start()
            undo.callback(self._stop_profiler)
            undo.callback(self._synchronize_devices)
            undo.callback(let_gloo_finish)
            self._gloo_work = GlooWorkTracker()
            undo.callback(self._gloo_work.wait_for_collectives)
            undo.callback(self._gloo_work.close)
            self.labels = Labels(modules)
            undo.callback(self.labels.close)
            get_session_monitor().on_start = on_conflict
            undo.callback(setattr, get_session_monitor(), "on_start", None)
            _open.add(self)
            undo.callback(_open.discard, self)
            self._running = undo.pop_all()
        self._opening = paused_at, time.time_ns()

    def stop(self) -> None:
        self._running.close()

    def pause_if_work_pending(self) -> bool:
        """Return whether the profiler must outlive gloo work. If so, collect no further events."""
        if not self.is_paused:
            self._gloo_work.wait_for_collectives()
        if not self._gloo_work.has_pending_work():
            return False
        if not self.is_paused:
            self.is_paused = True
            self._gloo_work.close()
            self.labels.close()
            self._synchronize_devices()
            self._profiler.toggle_collection_dynamic(False, self._profiler.activities)
        return True

    def _stop_profiler(self) -> None:
        if self.has_lost_session:  # another profiler has replaced it, and `stop` would crash torch
            self._profiler.toggle_collection_dynamic(False, [ProfilerActivity.CPU])
        else:
            self._profiler.stop()

    def _synchronize_devices(self) -> None:
        """Wait for each GPU that this process uses. torch waits only for the current one: in a job
        without `set_device`, that loses the last kernels and creates a context on GPU 0."""
        if self._profiler.use_device != "cuda":
            return
        self._profiler.profiler.use_device = None  # disables torch's own synchronization
        for index in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
            if torch._C._cuda_hasPrimaryContext(index):
                torch.cuda.synchronize(index)

    def export(self) -> int:
        """Returns the size of the largest file."""
        self._stopped_at = time.time_ns()
        self.stop()
        export(self._profiler, self.folder)
        self._profiler.profiler = None  # frees the events now, and not at the next collection
        return max(each.stat().st_size for each in self.folder.iterdir())

    def facts(self) -> dict[str, Any]:
        """For the helper. The closing pause lasts until now."""
        return {
            "pid": os.getpid(),
            "thread": threading.get_native_id(),
            "opening": self._opening,
            "closing": (self._stopped_at, time.time_ns()),
            "groups": self._groups,
            "modules": self._modules.described,
        }


_open: weakref.WeakSet[Window] = weakref.WeakSet()


def _spare_child() -> None:
    """A forked loader would pile up events for as long as it lives, and write some of them into
    its parent's execution trace. Stopping its copy of the profiler would call CUDA."""
    for window in _open:
        torch.autograd._enable_record_function(False)
        window.labels.mute()
        if window._has_stacks:
            sys.setprofile(None)


os.register_at_fork(after_in_child=_spare_child)


def _for_export(options: Options) -> Any:
    """Skips the event objects that only `key_averages` needs. Stacks are made from them."""
    config: Any = torch._C._profiler._ExperimentalConfig
    can_skip = hasattr(config, "trace_only") and not options.with_stack
    return config(trace_only=True) if can_skip else None
