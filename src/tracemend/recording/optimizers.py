"""Derives the ends of training steps from an optimizer."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch


def is_capturing() -> bool:
    """Stopping a profiler waits for the device, which would break a CUDA graph's capture."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def is_in_backward() -> bool:
    """A backward pass restores the thread's profiler state when it returns, which undoes a start
    or a stop. torch then crashes."""
    return bool(torch._C._current_graph_task_id() != -1)


class StepDetector:
    """Calls `on_steps(step_count, is_replay)` after optimizer steps, where a window can end.

    Of several optimizers, only the first to step counts, for as long as it exists.
    """

    def __init__(self, on_steps: Callable[[int, bool], None]) -> None:
        self._on_steps = on_steps
        self._running_ids: set[int] = set()
        self._first_optimizer: weakref.WeakSet[Any] = weakref.WeakSet()
        self._stepping_graphs: weakref.WeakSet[Any] = weakref.WeakSet()
        self._is_step_captured = False
        self._deferred_count = 0
        self._patched_names: set[str] = set()
        self._cleanup = ExitStack()
        self.close = self._cleanup.close

    def register_hooks(
        self, register_pre_hook: Callable[..., Any], register_post_hook: Callable[..., Any]
    ) -> None:
        # Unlike torch.compiler.disable, `_disable_dynamo` imports the compiler at the first call.
        def before_step(optimizer: object, *_: object) -> None:
            self._running_ids.add(id(optimizer))

        def after_step(optimizer: object, *_: object) -> None:
            # torch runs the hooks twice for an optimizer whose `step` calls its base class's.
            if id(optimizer) in self._running_ids:
                self._running_ids.remove(id(optimizer))
                self._handle_step(optimizer)

        self._cleanup.callback(register_pre_hook(torch._disable_dynamo(before_step)).remove)
        self._cleanup.callback(register_post_hook(torch._disable_dynamo(after_step)).remove)

    def _handle_step(self, optimizer: object) -> None:
        if not self._first_optimizer:
            self._first_optimizer.add(optimizer)
        if optimizer not in self._first_optimizer:
            return
        if is_capturing():  # a replay runs none of the optimizer's hooks
            self._is_step_captured = True
            self._call_after(torch.cuda.graphs.CUDAGraph, "capture_end", self._end_capture)
            self._call_after(torch.cuda.graphs.CUDAGraph, "replay", self._end_replay)
        elif is_in_backward():
            # The patch applies from the next backward pass, which then reports two steps.
            self._deferred_count += 1
            self._call_after(torch.autograd, "_engine_run_backward", self._end_backward)
        else:
            self._on_steps(1, False)

    def _end_capture(self, graph: object) -> None:
        if self._is_step_captured:
            self._stepping_graphs.add(graph)
        else:
            self._stepping_graphs.discard(graph)  # a graph can be reset and captured again
        self._is_step_captured = False

    def _end_replay(self, graph: object) -> None:
        if graph in self._stepping_graphs:
            self._on_steps(1, True)

    def _end_backward(self, _: object) -> None:
        if self._deferred_count and not is_in_backward():
            step_count, self._deferred_count = self._deferred_count, 0
            self._on_steps(step_count, False)

    def _call_after(self, owner: object, name: str, callback: Callable[[Any], None]) -> None:
        """Patch `owner.name` to call `callback` with its first argument after it returns."""
        if name in self._patched_names:
            return
        self._patched_names.add(name)
        original = getattr(owner, name)

        def call_original(first: object, /, *args: object, **kwargs: object) -> object:
            result = original(first, *args, **kwargs)
            callback(first)
            return result

        setattr(owner, name, call_original)
        self._cleanup.callback(setattr, owner, name, original)
