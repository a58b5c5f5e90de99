"""What a route is given: the run that is shown, and the parameters of a request."""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from tracemend.model.errors import TracemendError
from tracemend.model.units import shortened
from tracemend.model.work import Work
from tracemend.query.outline import Outline
from tracemend.query.recent import Recent
from tracemend.query.run import AlignedRun
from tracemend.query.trace import RankTrace
from tracemend.store.ranks import Member
lazy from tracemend.analysis.report import Report, report
lazy from tracemend.viewer.step_times import StepTimes, step_times

HELD_ROWS = 13_000_000
"""Of the ranks that stay in memory, at about 80 bytes each."""
_FURTHEST = 2**62  # beyond any run, and within 64 bits after its origin is added

type Route = Callable[[Viewed, Params], object]
"""Gives bytes, or anything that can be JSON. A TracemendError's message is shown to the user."""


class Params(dict[str, str]):
    """One that is missing is an empty text."""

    def __missing__(self, key: str) -> str:
        return ""

    def integers(self, key: str) -> list[int]:
        """From a list with commas."""
        if not re.fullmatch(r"(-?[0-9]{1,20}(,-?[0-9]{1,20})*)?", text := self[key]):
            raise TracemendError(f"{key} is {shortened(text)!r}. Give whole numbers.")
        return [max(-_FURTHEST, min(int(each), _FURTHEST)) for each in text.split(",") if each]

    def integer(self, key: str, default: int | None = None) -> int:
        if not self[key] and default is not None:
            return default
        if len(numbers := self.integers(key)) != 1:
            raise TracemendError(f"{key} is {shortened(self[key])!r}. Give one whole number.")
        return numbers[0]


class Viewed:
    """A run, and what has been worked out of it. Requests use it from several threads at once.

    The page counts nanoseconds from `origin`, since its numbers cannot hold Unix time. `before` is
    the run to compare with. `fits` says whether all ranks can be in memory together.
    """

    def __init__(
        self, run: AlignedRun, work: Work, scratch: Path, before: AlignedRun | None = None
    ) -> None:
        self.run, self.work, self.scratch, self.before = run, work, scratch, before
        self.ranks: dict[int, list[Member]] = {}
        for member in sorted(run.members(), key=lambda each: each.rank):
            self.ranks.setdefault(member.rank, []).append(member)
        times = [time for member in run.members() for time in run.extent(member).span]
        self.origin = min(times, default=0)
        self.duration = max(times, default=0) - self.origin
        self.fits = sum(each.segment.events for each in run.members()) <= HELD_ROWS
        self.stoppers: list[Callable[[], object]] = []  # end long requests when the server closes
        self.step_times: dict[int, StepTimes] = {}  # by rank, once there is a whole report
        self._made: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.RLock] = defaultdict(threading.RLock)
        self._traces, self._outlines = Recent(HELD_ROWS), Recent(HELD_ROWS)

    def once[Result](self, make: Callable[[Viewed], Result]) -> Result:
        """What `make` gives, worked out for the first request that asks."""
        with self._locks[make]:
            if make not in self._made:
                self._made[make] = make(self)
            made: Result = self._made[make]
        return made

    def report(self, *sections: str) -> Report:
        """Some sections, or all. Once there is a whole report, that is given for any."""

        def visit(trace: RankTrace) -> None:
            if not sections:
                self.step_times[trace.rank] = step_times(trace)

        with self._locks["report"]:
            key = () if () in self._made else sections
            if key not in self._made:
                self._made[key] = report(self.run, self.work, sections or None, visit)
            made: Report = self._made[key]
        return made

    def trace(self, rank: int) -> RankTrace:
        """The ranks that were last used stay in memory, with what `once` made of them."""
        if not (members := self.ranks.get(rank)):
            raise TracemendError(f"this run has no events of rank {rank}.")

        def read() -> RankTrace:
            outlines = [self._outline(each) for each in {id(m.file): m for m in members}.values()]
            return RankTrace(self.run, members, outlines, self.work)

        return self._traces.get(rank, sum(each.segment.events for each in members), read)

    def from_origin(self, data: object) -> Any:
        """As lists and dicts, with the values of keys that end in `_ts` counted from `origin`."""

        def moved(key: object, value: Any) -> Any:
            if isinstance(value, dict):
                return value | {
                    name: moved(name, each)
                    for name, each in value.items()
                    if type(each) in (dict, list, tuple) or str(name).endswith("_ts")
                }
            if isinstance(value, list | tuple):
                return [moved(key, each) for each in value]
            is_time = isinstance(value, int) and str(key).endswith("_ts")
            return value - self.origin if is_time else value

        return moved(None, to_builtins(data))

    def _outline(self, member: Member) -> Outline:
        file = member.file
        if len(file.segments) == 1:
            return Outline(self.run, file, self.work)
        return self._outlines.get(id(file), file.events, lambda: Outline(self.run, file, self.work))
