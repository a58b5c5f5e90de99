"""What to record. Mistakes here are refused at once, before training starts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tracemend.model.errors import TracemendError

WARM_UP = 5
SHORT = 3
"""The steps before the default window, and in it."""

CHUNK_SIZE = 50_000_000
BUDGET = 1_000_000_000
_LEAST_CHUNK = 100_000

type Numbers = Iterable[int | range]


@dataclass(kw_only=True)
class Options:
    """The keywords of `record`, which docs/record.md explains."""

    steps: int | Numbers | None = None
    seconds: float | None = None
    after: float = 0
    ranks: Numbers | None = None
    profile_memory: bool = False
    record_shapes: bool = False
    with_stack: bool = False
    execution_trace: bool = False
    comm_log: bool = False
    handshake: bool = True
    chunk_size: int = CHUNK_SIZE
    budget: int = BUDGET

    def __post_init__(self) -> None:
        if self.steps is not None and self.seconds is not None:
            raise TracemendError("steps and seconds exclude each other. Give one of them.")
        if self.after and self.seconds is None:
            raise TracemendError("after applies to seconds. Give seconds too, or choose steps.")
        for name, time in (("seconds", self.seconds or 0), ("after", self.after)):
            if not isinstance(time, int | float) or not 0 <= time < math.inf:
                raise TracemendError(f"{name} is {time!r}. Give a number of seconds, 0 or more.")
        for name, least in (("chunk_size", _LEAST_CHUNK), ("budget", 1)):
            if not isinstance(size := getattr(self, name), int | float) or not size >= least:
                raise TracemendError(f"{name} is {size!r}. Give bytes, at least {least:,}.")
            setattr(self, name, int(min(size, 2**62)))
        steps = SHORT if self.steps is None else self.steps
        if isinstance(steps, int) and steps >= 0:
            steps = range(WARM_UP, WARM_UP + steps)
        self.step_ranges = _ranges(steps, "steps")
        self.rank_ranges = None if self.ranks is None else _ranges(self.ranks, "ranks")

    def includes(self, rank: int) -> bool:
        return self.rank_ranges is None or any(rank in each for each in self.rank_ranges)


def _ranges(given: object, name: str) -> list[range]:
    parts = list(given) if isinstance(given, Iterable) and type(given) is not range else [given]
    ranges = [range(each, each + 1) if isinstance(each, int) else each for each in parts]
    if not all(isinstance(each, range) and each.start >= 0 and each.step > 0 for each in ranges):
        raise TracemendError(f"{name} is {given!r}. Give a range or a list of numbers from 0 up.")
    return [each for each in ranges if isinstance(each, range) and each]
