"""What a scan learns about a file's damage, and the edits that undo it."""

from dataclasses import dataclass
from typing import NamedTuple

NOWHERE = -1
"""The offset of a fault that is not in the text."""


class Fault(NamedTuple):
    code: str
    offset: int
    lost: int = 0  # events of which only a part is left


class Edit(NamedTuple):
    """Puts `text` in the place of the bytes from `start` to `end`."""

    start: int
    end: int
    text: bytes


@dataclass(frozen=True)
class Habits:
    """What one fault reveals about the whole file, and so changes how the rest is read."""

    unescaped: bool = False  # the writer escapes nothing
    raced: bool = False  # several writers shared the file
    commas: str | None = None  # what a comma in a number is: "decimal" or "thousands"
    spliced_items: frozendict[int, int] = frozendict()  # the end of each, by its start


class NewHabitError(Exception):
    """The scan must start again, knowing this."""

    def __init__(self, habits: Habits) -> None:
        self.habits = habits


class PastLimitError(Exception):
    def __init__(self, reason: str, offset: int) -> None:
        self.reason, self.offset = reason, offset
