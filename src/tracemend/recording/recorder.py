"""`record`: opens and closes windows as training goes, and keeps every failure from it."""

from __future__ import annotations

import atexit
import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tracemend.model.errors import TracemendError
from tracemend.recording.courier import Courier, is_handshake_enabled, reason, warn
from tracemend.recording.demand import Watcher
from tracemend.recording.identity import identify
from tracemend.recording.launch import announce_script_recording
from tracemend.recording.options import WARM_UP, Options
from tracemend.recording.plans import Plan, StepPlan, TimePlan
from tracemend.recording.raw import COMM_LOG
from tracemend.recording.signals import Alarm, Termination, on_main_thread

# Modules that import torch are imported where they are used: Python 3.12 has no `lazy import`.
if TYPE_CHECKING:
    import torch

    from tracemend.recording.comm_log import CommLog
    from tracemend.recording.window import Window

CONFLICT_TIMEOUT_SECONDS = 30.0
"""How long a profiler on another thread waits for the open window to close."""

_RIVAL = "another profiler has started. Give it `trace_handler` instead."


def record(
    folder: str | os.PathLike[str],
    *,
    model: torch.nn.Module | None = None,
    optimizer: torch.optim.Optimizer | None = None,
    **options: Any,
) -> Recorder:
    """Records this rank into `folder`: by default steps 5 to 7, of those that `step` counts.

    With an `optimizer`, its steps count instead. `model` names the modules of a model that is never
    called as a whole. The options are `steps`, `seconds`, `after`, `ranks`, `profile_memory`,
    `record_shapes`, `with_stack`, `execution_trace`, `comm_log`, `handshake`, `chunk_size` and
    `budget`.
    """
    validated_options = Options(**options)
    import torch  # noqa: F401  # first, since under the command its import loads the modules below

    from tracemend.recording.optimizers import StepDetector

    announce_script_recording(Path(folder))
    recorder = Recorder(Path(folder), validated_options, model)
    if optimizer:
        detector = StepDetector(recorder._end_steps)
        detector.register_hooks(optimizer.register_step_pre_hook, optimizer.register_step_post_hook)
        recorder.on_close.callback(detector.close)
    return recorder


class Recorder:
    """Closes when its `with` block ends, or else when the process does."""

    def __init__(
        self, folder: Path, options: Options, model: torch.nn.Module | None = None, step: int = 0
    ) -> None:
        from tracemend.recording.modules import Modules
        from tracemend.recording.profiler_conflicts import get_session_monitor

        self._folder, self._options, self._step = folder.absolute(), options, step
        self._timed = None if options.seconds is None else TimePlan(options)
        self._plan: Plan = self._timed or StepPlan(options)
        self._modules, self._pid = Modules(), os.getpid()
        self._due: float = 0  # the next step at which there may be something to do
        self._requests: deque[tuple[int, int]] = deque()
        self._courier: Courier | None = None
        self._window: Window | None = None
        self._comm_log: CommLog | None = None
        self._termination: Termination | None = None
        self._alarm: Alarm | None = None
        self._wants_comm_log, self._counts_steps = options.comm_log, not self._timed
        self._busy = self._closed = self._started = False
        self._is_replay_counted = self._has_conflict = False
        self._shutdown_event, self._thread_state = threading.Event(), threading.local()
        self.on_close = ExitStack()
        with self._guarded():
            self._session_monitor = get_session_monitor()
            atexit.register(self.close)
            self.on_close.callback(atexit.unregister, self.close)
            self.on_close.callback(Watcher(self._folder, lambda: self._step, self._capture).stop)
            if model is not None:
                self._modules.add(model)
            if self._timed and on_main_thread():
                self._alarm = Alarm(self._ring)
                self.on_close.callback(self._alarm.release)
            elif self._timed:
                warn("off the main thread, seconds can run out only in `step()`. Call it often.")
            self._advance()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def step(self) -> None:
        """Ends a step, and begins the next. Steps are numbered from 0."""
        if self._is_replay_counted:  # the replay of the optimizer's CUDA graph has ended this step
            self._is_replay_counted = False
        else:
            self._end_steps(1)

    def _end_steps(self, step_count: int, is_replay: bool = False) -> None:
        self._step += step_count
        self._is_replay_counted = is_replay
        if (self._step >= self._due or self._requests) and self._can_act():
            self._counts_steps = True
            with self._guarded():
                if _can_switch_profiler():
                    self._advance()

    def close(self) -> None:
        """Publishes the open window, and waits until it is on disk."""
        if not self._can_act():
            if self._is_elsewhere() and os.getpid() == self._pid:
                warn("a window is left open. Close the recorder on the thread that records.")
            return
        with self._guarded():
            wait = self._plan.wait(self._step)
            if not self._started and wait < math.inf and self._options.includes(identify().rank):
                warn(_too_early(self._step, wait, bool(self._timed)))
            self._end_comm_log()
            self._end_window()
            self._shut_down()

    def _cancel_recording(self) -> None:
        """Close without the warning that nothing was recorded."""
        self._started = True
        self.close()

    def _can_act(self) -> bool:
        """A forked child has a copy of the recorder, which is not its to use."""
        return not (self._busy or self._closed or self._is_elsewhere()) and os.getpid() == self._pid

    def _is_elsewhere(self) -> bool:
        window = self._window
        return window is not None and window.thread_id != threading.get_ident()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        self._busy = True
        try:
            yield
        except Exception as error:
            warn(f"recording stops, and training goes on: {reason(error)}")
            self._shut_down()
        finally:
            self._busy = False

    def _shut_down(self) -> None:
        self._closed, self._due = True, math.inf
        with suppress(Exception), self.on_close as steps:
            if self._termination:
                steps.callback(self._termination.release)
            if self._courier:
                steps.callback(self._courier.close)
            if self._window:
                steps.callback(self._window.stop)
            if self._comm_log:
                steps.callback(self._comm_log.stop)
            self._window = self._comm_log = None
        self._shutdown_event.set()

    def _advance(self) -> None:
        step, plan = self._step, self._plan
        while self._requests:
            first, count = self._requests.popleft()
            plan.add(max(first, step), count)
        self._end_comm_log()
        follows = self._window is not None
        if self._window:
            self._window.labels.end_all()
            if self._has_conflict:
                self._end_window()
                raise TracemendError(_RIVAL)
            if self._window.is_paused or plan.is_over(step):
                if self._extend_window(self._window):
                    return
                plan.closed(step, self._end_window())
        if self._courier and not self._courier.accepting:
            self._shut_down()
            return
        wait = 0 if self._window else plan.wait(step)
        if wait <= WARM_UP and not self._window:
            wait = self._get_ready(wait, follows)
        if self._window and self._counts_steps:
            self._window.labels.step(step)
        if not self._window and self._termination:
            self._termination.release()
            self._termination = None
        self._due = step + (0 if self._timed and wait < math.inf else wait - WARM_UP)
        if self._timed and self._alarm and wait < math.inf and not self._counts_steps:
            self._alarm.set(self._timed.remaining() if self._window else wait)

    def _extend_window(self, window: Window) -> bool:
        """Return whether `window` must stay open, paused, until its gloo work completes."""
        if not window.pause_if_work_pending():
            return False
        if self._timed and self._alarm and not self._counts_steps:
            self._alarm.set(0.01)
        elif not self._timed and not self._plan.wait(self._step):
            warn(
                f"step {self._step} is not recorded: asynchronous gloo work of the previous window "
                "is pending. Wait for it before the step ends, or increase chunk_size."
            )
        return True

    def _get_ready(self, wait: float, follows: bool) -> float:
        """For a window that is due soon, or now. Returns the wait, which may turn out endless."""
        from tracemend.recording.window import Window

        paused_at, rank = time.time_ns(), identify().rank
        records = self._options.includes(rank)
        if not self._courier and (records or (rank == 0 and is_handshake_enabled(self._options))):
            self._courier = Courier(self._folder, self._options)
            self._courier.prepare(records)
        elif self._courier and records and not wait and not follows:
            self._courier.prepare()
        if not (records and self._courier):
            return wait or math.inf  # torch.distributed may yet give it another rank
        if not wait:
            if self._session_monitor.is_session_active():
                raise TracemendError(_RIVAL)
            self._termination = self._termination or Termination(self._flush)
            folder = self._courier.new_window()
            self._window = Window(
                folder, self._options, self._modules, paused_at, self._handle_conflict
            )
            self._watch_thread_exit()
            self._started = True
            self._plan.opened(self._step)
        # The log slows its step, so it takes the one before the window if there is one.
        if self._wants_comm_log and wait <= (0 if self._timed else 1):
            self._wants_comm_log = False
            with optional("the communication log"):
                from tracemend.recording.comm_log import CommLog

                self._comm_log = CommLog()
        return wait

    def _watch_thread_exit(self) -> None:
        """Only its own thread can stop a profiler. Python clears thread-local values on that
        thread as it exits, which is the last opportunity."""
        if not on_main_thread() and not hasattr(self._thread_state, "sentinel"):
            self._thread_state.sentinel = sentinel = ExitStack()  # any weakly referenceable object
            weakref.finalize(sentinel, self._end_window_at_thread_exit).atexit = False

    def _end_window_at_thread_exit(self) -> None:
        if self._window and self._can_act():
            with self._guarded():
                self._end_comm_log()
                self._end_window()

    def _end_comm_log(self) -> None:
        log, self._comm_log = self._comm_log, None
        if log and self._courier:
            with optional("the communication log"):
                log.stop()
                log.export(self._courier.scratch / COMM_LOG)

    def _end_window(self) -> int:
        """Returns its size."""
        if not (self._window and self._courier and self._courier.accepting):
            return 0
        if self._window.has_lost_session:
            raise TracemendError(f"the open window is discarded, since {_RIVAL}")
        size = self._window.export()
        window, self._window = self._window, None
        self._courier.wait()
        if self._courier.accepting:
            self._courier.deliver(window.folder, window.facts())
        return size

    def _capture(self, first: int, count: int) -> None:
        """Called on the watcher's thread."""
        self._requests.append((first, count))
        if self._alarm:
            self._alarm.set(0)

    def _ring(self) -> bool:
        """Once steps are counted, windows end with them."""
        if self._busy or not _can_switch_profiler():
            return False
        if not self._counts_steps and self._can_act():
            with self._guarded():
                self._advance()
        return True

    def _handle_conflict(self) -> None:
        """Close the open window before another profiler takes over its Kineto session."""
        if os.getpid() != self._pid or self._has_conflict:
            return
        if self._can_act() and self._flush():
            warn(f"recording stops, and training goes on: {_RIVAL}")
            return
        self._has_conflict = True  # the window's own thread closes it in `_advance`
        if self._is_elsewhere():
            if self._alarm:
                self._alarm.set(0)
            self._shutdown_event.wait(CONFLICT_TIMEOUT_SECONDS)
        if window := self._window:
            window.has_lost_session = True

    def _flush(self) -> bool:
        if self._busy or not _can_switch_profiler():
            return False
        self.close()
        return True


def _can_switch_profiler() -> bool:
    from tracemend.recording.optimizers import is_capturing, is_in_backward

    return not (is_capturing() or is_in_backward())


@contextmanager
def optional(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warn(f"{what} is left out: {reason(error)}")


def _too_early(step: int, wait: float, timed: bool) -> str:
    if timed:
        return f"nothing was recorded: the job ended {wait:.1f} s before recording was to start."
    if step == 0:
        return (
            "nothing was recorded: no step ended. Call `step()`, or give `optimizer` or `seconds`."
        )
    return f"nothing was recorded: the job ended in step {step}, before step {step + wait:.0f}."
