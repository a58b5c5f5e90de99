"""Line, column and excerpt for byte offsets, from a second pass over the text."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracemend.model.units import printable, shortened
from tracemend.model.work import Work
from tracemend.scan.scanner import count_lines
from tracemend.scan.source import Source

_WIDTH = 84
_SPACES = re.compile(rb"\s+")
_BLOCK = 1 << 19  # stays in the processor's cache


class Located(NamedTuple):
    line: int
    column: int
    excerpt: str
    caret: int  # characters of the excerpt before the place


def locate(path: Path, offsets: Iterable[int], work: Work) -> dict[int, Located]:
    waiting = sorted(set(offsets), reverse=True)
    places = {}
    buffer = bytearray(_BLOCK)
    view = np.frombuffer(buffer, np.uint8).data
    start = kept = counted = line_start = 0  # the buffer's offset; its old bytes; offsets
    line = 1

    def count_until(offset: int) -> None:
        nonlocal line, line_start, counted
        if lines := count_lines(view, counted - start, offset - start):
            line += lines
            line_start = start + buffer.rfind(b"\n", 0, offset - start) + 1
        counted = offset

    with Source(path) as source:
        while waiting:
            work.advance(0)
            size = kept + source.fill(view[kept:])
            end = start + (size if size < _BLOCK else size - _WIDTH)
            while waiting and (waiting[-1] <= end or size < _BLOCK):
                offset = waiting.pop()
                count_until(min(offset, end))
                at = counted - start
                excerpt = _excerpt(
                    buffer[max(at - _WIDTH, 0) : at], buffer[at : min(at + _WIDTH, size)]
                )
                places[offset] = Located(line, counted - line_start + 1, *excerpt)
            if waiting:
                count_until(end)
                kept = 2 * _WIDTH
                buffer[:kept] = buffer[size - kept : size]
                start += size - kept
    return places


def _excerpt(before: bytes | bytearray, after: bytes | bytearray) -> tuple[str, int]:
    """The line around a place. Where that is a lone bracket, the lines next to it join it."""
    left, right = before.rpartition(b"\n")[2].lstrip(), after.partition(b"\n")[0].rstrip(b"\r")
    if len(left + right) < 4:
        right = _SPACES.sub(b" ", after)
        left = left if right.startswith(b"{") else _SPACES.sub(b" ", before)
    shown = _shown(left)
    if len(shown) > 2 * _WIDTH // 3:
        shown = "..." + shown[-2 * _WIDTH // 3 :]
    return shown + shortened(_shown(right), _WIDTH - 4 - len(shown)), len(shown)


def _shown(text: bytes | bytearray) -> str:
    return printable(text.decode(errors="backslashreplace"))
