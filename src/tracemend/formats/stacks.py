"""The call stacks in torch's dumps: lists of frames, innermost first."""

import re
from typing import Any

import msgspec

from tracemend.formats.dumps import text

_MOST_FRAMES = 256
_LIBRARY = re.compile(r"(^|/)(torch/|lib/python3[.0-9t]*/\w+\.py)")


class Frame(msgspec.Struct, frozen=True, gc=False):
    name: str = "?"
    filename: str = "?"
    line: int | None = None

    def __str__(self) -> str:
        line = f":{self.line}" if self.line and 0 < self.line < 2**31 else ""
        return f"{text(self.name)} ({text(self.filename)}{line})"

    @property
    def is_python(self) -> bool:
        return self.filename.endswith(".py") or self.filename.startswith("<")


def frames(stack: Any) -> list[Frame]:
    """Empty for what is no stack: a dump is of use without its stacks."""
    listed = stack[:_MOST_FRAMES] if type(stack) is list else []
    try:
        return msgspec.convert(listed, list[Frame], strict=False)
    except msgspec.ValidationError:
        return []


def caller(stack: list[Frame]) -> Frame | None:
    """The innermost Python frame outside torch and the standard library, if there is one."""
    python = [frame for frame in stack if frame.is_python]
    own = (frame for frame in python if not _LIBRARY.search(text(frame.filename)))
    return next(own, python[0] if python else None)
