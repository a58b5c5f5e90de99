"""The annotations of a window: steps, module calls, and the user's own.

A label that starts under one profiler and ends under the next writes to freed memory, and torch
crashes. So every open label is known here, and is ended before its window is.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.autograd.profiler import record_function
from torch.compiler import is_dynamo_compiling

from tracemend.recording.modules import Modules

LABEL = "module: "
_STEP = "ProfilerStep#"

# Unlike `record_function`, these bypass the dispatcher, where a user's mode would see them.
_begin = torch.autograd._record_function_with_args_enter
_end = torch.autograd._record_function_with_args_exit


def uses_compile() -> bool:
    """Whether torch.compile has been called. Its `disable` registers the backend None."""
    backends = getattr(sys.modules.get("torch._dynamo.eval_frame"), "cached_backends", {})
    return any(backend not in (None, False) for backend in backends.values())


class _Thread(threading.local):
    ours = False


class Labels:
    def __init__(self, modules: Modules) -> None:
        self._open: dict[object, Callable[[], object]] = {}
        self._here = _Thread()
        self._here.ours = True
        self._patches = ExitStack()
        self._track_labels()
        if not uses_compile():  # a change to Module could make it compile again
            self._label_modules(modules)

    def step(self, number: int) -> None:
        self._open["step"] = partial(_end, _begin(f"{_STEP}{number}"))

    def end_all(self) -> None:
        while self._open:
            self._open.popitem()[1]()

    def mute(self) -> None:
        self._here.ours = False

    def close(self) -> None:
        self._patches.close()
        self.end_all()

    def _patch(self, owner: type, name: str, new: object) -> None:
        self._patches.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, new)

    def _track_labels(self) -> None:
        enter: Any = record_function.__enter__
        leave: Any = record_function.__exit__

        def tracked_enter(label: record_function) -> object:
            if not is_dynamo_compiling() and "step" in self._open and label.name.startswith(_STEP):
                # An idle profiler of the script's labels its steps too, which would count twice.
                label.name = label.name.replace(_STEP, "another profiler's step ")
            entered = enter(label)
            if not is_dynamo_compiling() and self._here.ours:
                self._open[label] = partial(leave, label, None, None, None)
            return entered

        def tracked_leave(label: record_function, *error: object) -> object:
            if not is_dynamo_compiling() and self._here.ours:
                self._open.pop(label, None)
            return leave(label, *error)

        self._patch(record_function, "__enter__", tracked_enter)
        self._patch(record_function, "__exit__", tracked_leave)

    def _label_modules(self, modules: Modules) -> None:
        """Hooks would not do: DTensor communicates in a module's own hooks, which run later."""
        call: Any = nn.Module._call_impl
        paths, here, still_open = modules.paths, self._here, self._open

        # It makes few calls, since with stacks each is an event.
        def labelled(module: nn.Module, /, *args: object, **keywords: object) -> object:
            if is_dynamo_compiling() or not here.ours:
                return call(module, *args, **keywords)
            if (key := id(module)) not in paths:
                modules.discover(module)
            if (path := paths[key]) is None:
                return call(module, *args, **keywords)
            end = partial(_end, _begin(LABEL + path))
            still_open[end] = end
            try:
                return call(module, *args, **keywords)
            finally:
                if end in still_open:
                    del still_open[end]
                    end()

        self._patch(nn.Module, "_call_impl", labelled)
