"""Gets a turn on the main thread: at SIGTERM, and when a timed window is due."""

import _thread
import os
import signal
import socket
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType

GRACE = 20.0
"""Seconds that SIGTERM may be held up. torchrun and SLURM kill after 30."""

_RETRY = 0.002
_TIMER_SIGNAL = signal.SIGURG  # ignored by default, and never really sent
_HARMLESS = (
    "torch.nn.",
    "torch.utils._contextlib",
    "torch.multiprocessing.",
    "torch.distributed.elastic.",
)
_DELICATE = ("tracemend.recording.labels", "threading")


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _later(seconds: float, number: signal.Signals) -> threading.Timer:
    """Runs the signal's Python handler. No system call is interrupted."""
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), _thread.interrupt_main, [number])
    timer.daemon = True
    timer.start()
    return timer


def _is_caught(number: int) -> bool:
    """Python does not know of a handler that native code has set, such as faulthandler's."""
    with suppress(OSError, IndexError):
        mask = Path("/proc/self/status").read_bytes().partition(b"\nSigCgt:")[2].split()[0]
        return bool(int(mask, 16) >> (number - 1) & 1)
    return False


class Termination:
    """Until `release`, SIGTERM calls `flush`, and then goes where it went before. `flush` returns
    False to be called again in a moment."""

    def __init__(self, flush: Callable[[], bool]) -> None:
        self._flush, self._previous = flush, signal.getsignal(signal.SIGTERM)
        self._pipe: socket.socket | None = None
        self._pending = False
        if self._previous == signal.SIG_DFL and _is_caught(signal.SIGTERM):
            return  # that handler could be neither called nor put back
        if on_main_thread() and self._previous not in (None, signal.SIG_IGN):
            signal.signal(signal.SIGTERM, self._handle)
            _installed.add(self)
            if self._previous == signal.SIG_DFL:
                self._start_watchdog()

    def release(self) -> None:
        """While a signal is pending, its handler stays."""
        if self._pending or not on_main_thread():
            return
        if self._is_first():
            signal.signal(signal.SIGTERM, self._previous)
        if pipe := self._pipe:
            if (current := signal.set_wakeup_fd(-1)) != pipe.fileno():
                signal.set_wakeup_fd(current)
            self._pipe = None
            pipe.close()

    def _is_first(self) -> bool:
        return signal.getsignal(signal.SIGTERM) == self._handle

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._pending, first = True, self._is_first()
        if not self._flush() and first:
            _later(_RETRY, signal.SIGTERM)
            return
        self._pending = False
        self.release()
        if callable(self._previous):
            self._previous(number, frame)
        elif first:  # otherwise a later handler called this one, and decides what follows
            signal.raise_signal(number)

    def _start_watchdog(self) -> None:
        """A Python handler cannot run while a collective waits for a dead peer. Without a handler
        the process would have died, so it still must."""
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        if (taken := signal.set_wakeup_fd(writer.fileno())) == -1:
            self._pipe = writer
        else:
            signal.set_wakeup_fd(taken)
            writer.close()
        threading.Thread(target=self._watch, args=[reader], name="tracemend", daemon=True).start()

    def _watch(self, reader: socket.socket) -> None:
        with reader:
            while numbers := reader.recv(64):
                if signal.SIGTERM in numbers:
                    time.sleep(GRACE)
                    if self._is_first():
                        os._exit(128 + signal.SIGTERM)


_installed: weakref.WeakSet[Termination] = weakref.WeakSet()


def _leave_child_alone() -> None:
    for each in list(_installed):
        each._pending = False
        each.release()


os.register_at_fork(after_in_child=_leave_child_alone)


class Alarm:
    """Calls `tick` on the main thread, at a moment when no operator of torch is under way."""

    def __init__(self, tick: Callable[[], bool]) -> None:
        """`tick` returns False to be called again in a moment."""
        self._tick = tick
        self._timer: threading.Timer | None = None
        self._previous = signal.signal(_TIMER_SIGNAL, self._handle)

    def set(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = _later(seconds, _TIMER_SIGNAL)

    def release(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        if on_main_thread() and signal.getsignal(_TIMER_SIGNAL) == self._handle:
            signal.signal(_TIMER_SIGNAL, self._previous or signal.SIG_DFL)

    def _handle(self, _: int, frame: FrameType | None) -> None:
        if _is_bad_moment(frame) or not self._tick():
            self.set(_RETRY)


def _is_bad_moment(frame: FrameType | None) -> bool:
    """Inside an operator, or in the middle of ending a label or of using a lock."""
    if frame and frame.f_globals.get("__name__") in _DELICATE:
        return True
    while frame:
        name = str(frame.f_globals.get("__name__"))
        if name.startswith("torch.") and not name.startswith(_HARMLESS):
            return True
        frame = frame.f_back
    return False
