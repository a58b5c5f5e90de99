"""Detects other profilers. A process has one Kineto session, and torch crashes if two share it.

torch cannot report that a profiler is warming up, so hooks on its entry points track the session.
"""

import gc
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch.autograd import profiler as autograd_profiler

_START_FUNCTIONS = ("_prepare_profiler", "_run_on_profiler_start")  # emit_nvtx calls only the last
_STOP_FUNCTION = "_disable_profiler"


class SessionMonitor:
    """Tracks the profilers of all threads, from its creation until the process exits."""

    def __init__(self) -> None:
        self.on_start: Callable[[], None] | None = None
        """Called before any profiler starts or begins its warm-up, on that profiler's thread."""
        self._is_started = bool(autograd_profiler._is_profiler_enabled) or _is_any_warming_up()
        hooks = dict.fromkeys(_START_FUNCTIONS, self._intercept_start) | {
            _STOP_FUNCTION: self._intercept_stop
        }
        for name, hook in hooks.items():
            setattr(autograd_profiler, name, partial(hook, getattr(autograd_profiler, name)))

    def is_session_active(self) -> bool:
        return self._is_started or bool(torch.autograd._profiler_enabled())

    def _intercept_start(
        self, function: Callable[..., object], /, *args: object, **kwargs: object
    ) -> object:
        if on_start := self.on_start:
            on_start()
        result = function(*args, **kwargs)
        self._is_started = True
        return result

    def _intercept_stop(
        self, function: Callable[..., object], /, *args: object, **kwargs: object
    ) -> object:
        self._is_started = False
        return function(*args, **kwargs)


@cache
def get_session_monitor() -> SessionMonitor:
    return SessionMonitor()


def _is_any_warming_up() -> bool:
    """Search the heap for a profiler whose warm-up began before the hooks were installed."""
    if any(
        state.get("entered") and state.get("kineto_results") is None
        for state in _find_instance_states(autograd_profiler.profile)
    ):
        return True
    # With acc_events=True, `kineto_results` keeps the previous cycle's result during a warm-up.
    return any(
        state.get("acc_events")
        and state.get("profiler") is not None
        and state.get("current_action") is torch.profiler.ProfilerAction.WARMUP
        for state in _find_instance_states(torch.profiler.profile)
    )


def _find_instance_states(base_class: type) -> list[dict[str, Any]]:
    referrers = gc.get_referrers(base_class, *base_class.__subclasses__())
    return [vars(referrer) for referrer in referrers if issubclass(type(referrer), base_class)]
