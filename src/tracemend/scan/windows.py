"""The text in overlapping windows, one per chunk, read ahead of the threads that scan them."""

import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tracemend.model import units
from tracemend.model.work import Work
from tracemend.scan.columns import Array
from tracemend.scan.damage import PastLimitError
from tracemend.scan.limits import MAX_VALUE_SIZE, PADDING
from tracemend.scan.source import Source

_SPACE = re.compile(rb"[ \n\r\t]*")


class HungryError(Exception):
    """The answer lies past the window's end. `at` is where the work in hand starts in the file."""

    def __init__(self, at: int) -> None:
        self.at = at


@dataclass(frozen=True)
class Window:
    """Text from `start` on, followed by NUL padding. Positions count from the window's start."""

    text: memoryview
    start: int
    size: int
    final: bool

    def need(self, at: int, length: int) -> None:
        if at + length > self.size and not self.final:
            raise HungryError(self.start + at)

    def skip_space(self, at: int) -> int:
        return skip_space(self.text, at)

    def read(self, start: int, end: int) -> bytes:
        return bytes(self.text[start : min(end, self.size)])


def skip_space(text: memoryview | bytes | bytearray, at: int) -> int:
    match = _SPACE.match(text, at)
    return match.end() if match else at


def padded(text: bytes) -> bytearray:
    return bytearray(text) + bytes(PADDING)


class Windows:
    def __init__(self, source: Source, work: Work) -> None:
        self.source = source
        self.chunk_size = work.chunk_size
        self._margin = work.chunk_size // 16
        self._work = work
        self._held: dict[int, Window] = {}
        self._last: Window | None = None
        self._spare: list[Array] = []
        self.reported = 0

    def get(self, index: int) -> Window | None:
        """The window of a chunk, or None past the last."""
        while self._last is None or (not self._last.final and index not in self._held):
            self._read_next(self._last)
        return self._held.get(index)

    def around(self, offset: int) -> Window:
        """The window for an offset. Earlier windows are let go."""
        window = self.get(offset // self.chunk_size) or self._last
        assert window
        for index in [i for i, held in self._held.items() if held.start < window.start]:
            del self._held[index]
        return window

    def with_enough[Result](self, window: Window, read: Callable[[Window], Result]) -> Result:
        """Calls `read` with ever longer windows, until one is long enough."""
        while True:
            try:
                return read(window)
            except HungryError as hungry:
                if window.size > 2 * MAX_VALUE_SIZE + self.chunk_size:
                    reason = f"more than {units.size(MAX_VALUE_SIZE)} between two events"
                    raise PastLimitError(reason, hungry.at) from None
                window = self._longer(window)

    def _longer(self, window: Window) -> Window:
        """The same window with at least twice the text, if there is as much."""
        parts = []
        index = window.start // self.chunk_size
        while not (last := self.get(index) or window).final:
            if last.start + last.size >= window.start + 2 * window.size:
                break
            parts.append(last.text[: self.chunk_size])
            index += 1
        text = memoryview(b"".join([*parts, last.text[: last.size + PADDING]]))
        return Window(text, window.start, len(text) - PADDING, last.final)

    def _read_next(self, previous: Window | None) -> None:
        room = self.chunk_size + self._margin
        # Fresh pages cost as much as reading into them, so a buffer returns once nothing views it.
        buffer = self._spare.pop() if self._spare else np.empty(room + PADDING, np.uint8)
        lent = buffer[:]
        weakref.finalize(lent, self._spare.append, buffer)
        text = lent.data
        start = size = 0
        if previous:
            start, size = previous.start + self.chunk_size, self._margin
            text[:size] = previous.text[self.chunk_size : room]
        size += self.source.fill(text[size:room])
        text[size : size + PADDING] = bytes(PADDING)
        self._last = Window(text[: size + PADDING], start, size, size < room)
        self._held[start // self.chunk_size] = self._last
        self._work.advance(self.source.consumed - self.reported)
        self.reported = self.source.consumed
