"""Names modules by their paths, and describes their types and sharding."""

import sys
import weakref
from contextlib import suppress
from types import FrameType
from typing import Any

from torch import nn

_INNER = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)
_CALL = nn.Module._call_impl.__code__


class Modules:
    """The first model has plain paths. Those of further models start with their class."""

    def __init__(self) -> None:
        self.described: dict[str, dict[str, Any]] = {}
        self.paths: dict[int, str | None] = {}
        """By id. None for a module that gets no label, such as the content of a wrapper."""
        self._has_model = False

    def discover(self, module: nn.Module) -> None:
        """For a module that is being called, and has no entry in `paths`."""
        with suppress(Exception):  # this runs inside the user's forward pass
            self.add(_outermost(module))
        if id(module) not in self.paths:  # made on the fly, inside a known model
            self._note(module, None)

    def add(self, root: nn.Module) -> None:
        if id(root) in self.paths:
            return
        if id(inner := _unwrapped(root)) in self.paths:
            self._note(root, None)
            return
        name = _class(inner).__name__
        is_model = next(inner.children(), None) is not None
        first, copy = name, 1
        while is_model and name in self.described:
            name, copy = f"{first}_{copy}", copy + 1
        self._walk(root, name, f"{name}." if self._has_model else "")
        self._has_model |= is_model

    def _note(self, module: nn.Module, path: str | None) -> None:
        self.paths[id(module)] = path
        weakref.finalize(module, self.paths.pop, id(module), None)

    def _walk(self, module: nn.Module, path: str, prefix: str) -> None:
        self._note(inner := module, path)
        while (content := _inside(inner)) is not None:
            self._note(inner := content, None)
        self.described[path] = _describe(inner)
        for name, child in inner.named_children():
            if id(child) not in self.paths:
                self._walk(child, prefix + name, f"{prefix}{name}.")


def _inside(module: nn.Module) -> nn.Module | None:
    names = ("module",) if isinstance(module, _PARALLEL) else _INNER
    return next((module._modules[name] for name in names if name in module._modules), None)


def _unwrapped(module: nn.Module) -> nn.Module:
    while (inner := _inside(module)) is not None:
        module = inner
    return module


def _class(module: nn.Module) -> type:
    """FSDP2 gives a module a class of its own, derived from the user's."""
    own = type(module)
    return own.__bases__[-1] if own.__name__ == f"FSDP{own.__bases__[-1].__name__}" else own


def _outermost(module: nn.Module) -> nn.Module:
    """Of the modules that are running. A window may have opened in the middle of them."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code is _CALL:
            module = frame.f_locals["self"]
        frame = frame.f_back
    return module


def _describe(module: nn.Module) -> dict[str, Any]:
    own: list[tuple[str, Any]] = list(module.named_parameters(recurse=False))
    sharded = [(name, each) for name, each in own if hasattr(each, "placements")]
    kind = _class(module)
    return {
        "type": f"{kind.__module__}.{kind.__qualname__}",
        "parameters": [[name, str(each.placements)] for name, each in sharded],
        "device_mesh": str(sharded[0][1].device_mesh) if sharded else None,
    }
