"""Keeps a forked child from releasing the threads, files and locks that belong to its parent."""

import os
from typing import Protocol
from weakref import WeakSet
lazy import ctypes


class ForkAware(Protocol):
    def reset_after_fork(self) -> None:
        """Called in the child, which has only the thread that forked."""


_registered: WeakSet[ForkAware] = WeakSet()
_pinned: WeakSet[object] = WeakSet()


def register_for_fork(instance: ForkAware) -> None:
    _registered.add(instance)


def pin_after_fork[Value](value: Value) -> Value:
    """Keep a forked child from destroying `value`, even at interpreter shutdown.

    The destructor of a DuckDB connection joins threads that the child does not have, and crashes.
    """
    _pinned.add(value)
    return value


def _load_ctypes() -> None:
    """In the parent: loading a shared library in the child of a threaded process may deadlock."""
    if _pinned:
        _ = ctypes.pythonapi


def _reset_child() -> None:
    for value in list(_pinned):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    for instance in list(_registered):
        instance.reset_after_fork()


os.register_at_fork(before=_load_ctypes, after_in_child=_reset_child)
