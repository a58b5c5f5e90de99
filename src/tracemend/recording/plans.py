"""When windows open and close: by step numbers, or by the clock."""

import math
import time
from typing import Protocol

from tracemend.recording.options import SHORT, Options

_FILL = 0.6  # steps vary, and a window over the limit costs a split
_FIRST_SECONDS = 0.25


class Plan(Protocol):
    def wait(self, step: int) -> float:
        """Steps or seconds until something is to be recorded: 0 for now, infinity for never."""

    def opened(self, step: int) -> None: ...

    def is_over(self, step: int) -> bool:
        """Whether the open window ends here."""

    def closed(self, step: int, size: int) -> None:
        """Sizes later windows by this one's bytes."""

    def add(self, first: int, count: int) -> None:
        """A capture on demand."""


class StepPlan:
    """Unless the whole recording is short, its first window is one step, which sizes the rest."""

    def __init__(self, options: Options) -> None:
        self._ranges, self._limit = list(options.step_ranges), options.chunk_size
        short = sum(len(each[: SHORT + 1]) for each in self._ranges) <= SHORT
        self._first, self._length = 0, SHORT if short else 1

    def wait(self, step: int) -> float:
        rests = (each[max(0, -((each.start - step) // each.step)) :] for each in self._ranges)
        return min((rest[0] - step for rest in rests if rest), default=math.inf)

    def opened(self, step: int) -> None:
        self._first = step

    def is_over(self, step: int) -> bool:
        return step - self._first >= self._length or self.wait(step) > 0

    def closed(self, step: int, size: int) -> None:
        # A power of two, so that ranks with slightly different sizes still pause together.
        fitting = int(_FILL * self._limit * (step - self._first) / max(size, 1))
        self._length = 1 << max(fitting.bit_length() - 1, 0)

    def add(self, first: int, count: int) -> None:
        self._ranges.append(range(first, first + count))


class TimePlan:
    """The recorder's own pauses do not count towards the seconds."""

    def __init__(self, options: Options) -> None:
        self._seconds = self._left = options.seconds or 0.0
        self._start, self._length = time.monotonic() + options.after, _FIRST_SECONDS
        self._limit, self._elapsed = options.chunk_size, 0.0

    def wait(self, step: int) -> float:
        return max(self._start - time.monotonic(), 0) if self._left > 0 else math.inf

    def remaining(self) -> float:
        """Seconds, of the open window."""
        return self._start + min(self._length, self._left) - time.monotonic()

    def opened(self, step: int) -> None:
        self._start = time.monotonic()

    def is_over(self, step: int) -> bool:
        self._elapsed = time.monotonic() - self._start
        return self.remaining() <= 0

    def closed(self, step: int, size: int) -> None:
        self._left -= self._elapsed
        # An idle window says little about the next one.
        self._length = self._elapsed * min(_FILL * self._limit / max(size, 1), 4)

    def add(self, first: int, count: int) -> None:
        self._left = self._seconds
