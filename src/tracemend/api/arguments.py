"""The types of what callers pass, and its checks."""

import os
from collections.abc import Callable, Container, Iterable
from typing import Literal

from tracemend.model.errors import TracemendError
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.store.discovery import PathLike
lazy from tracemend.query.shares import select_as_asked

Paths = PathLike | Iterable[PathLike]
Steps = Container[int] | Literal["typical"]
Between = tuple[int | None, int | None]


def numbers(given: Container[int] | None, what: str) -> Container[int] | None:
    if given is not None and (isinstance(given, str) or not isinstance(given, Container)):
        raise TracemendError(f"{what} is {given!r}. Give a list or a range of numbers.")
    return given


def narrowing(
    steps: Steps | None, between: Between | None, drop: str | Iterable[str], min_duration: int
) -> Callable[[AlignedRun, Work], AlignedRun] | None:
    """Checks what can be checked without the run. None where everything is selected."""
    if not isinstance(steps, str) or steps != "typical":
        numbers(steps, "steps")
    if between is not None and (not isinstance(between, tuple | list) or len(between) != 2):
        raise TracemendError(f"between is {between!r}. Give a start and an end, in nanoseconds.")
    start, end = between or (None, None)
    for time in (start or 0, end or 0, min_duration):
        if not isinstance(time, int) or not 0 <= time < 2**61:
            raise TracemendError(f"{time!r} is no duration. Give whole nanoseconds, 0 to 70 years.")
    if end is not None and end <= (start or 0):
        raise TracemendError("the time range is empty. Give an end that is after the start.")
    categories = (drop,) if isinstance(drop, str) else tuple(drop)
    if steps is None and between is None and not categories and not min_duration:
        return None

    def narrow(run: AlignedRun, work: Work) -> AlignedRun:
        return select_as_asked(run, steps, between, categories, min_duration, work)

    return narrow


def flat(paths: tuple[Paths, ...]) -> list[PathLike]:
    groups = ([each] if isinstance(each, str | os.PathLike) else each for each in paths)
    return [path for group in groups for path in group]
