"""A small memory of what was last worked out."""

import threading
from collections.abc import Callable, Hashable
from typing import Any


class Recent:
    """Holds values up to a total weight, and always the latest. One thread makes them at a time."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._entries: dict[Hashable, tuple[int, Any]] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[object, ...]:
        """A worker gets an empty one."""
        return Recent, (self._most,)

    def get[Value](self, key: Hashable, weight: int, make: Callable[[], Value]) -> Value:
        with self._lock:
            if (entry := self._entries.pop(key, None)) is None:
                while self._entries and weight + self._weight() > self._most:
                    del self._entries[next(iter(self._entries))]
                entry = weight, make()
            self._entries[key] = entry
        value: Value = entry[1]
        return value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def _weight(self) -> int:
        return sum(weight for weight, _ in self._entries.values())
