"""Copies stretches of a file's text to an output, with new text between them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from tracemend.model.work import Work
from tracemend.scan.damage import Edit
from tracemend.scan.packed import text_of
from tracemend.scan.source import Source

Piece = tuple[int, int] | bytes
"""A stretch of the input, after all earlier ones, or new text."""

_BLOCK = 1 << 20


def edited(edits: Iterable[Edit], size: int) -> Iterator[Piece]:
    at = 0
    for edit in edits:
        yield from ((at, edit.start), text_of(edit))
        at = edit.end
    yield at, size


def splice(path: Path, pieces: Iterable[Piece], out: IO[bytes], work: Work) -> None:
    block = memoryview(bytearray(_BLOCK))
    block_start = block_end = 0
    waiting: list[bytes | memoryview] = []
    with Source(path) as source:
        for piece in pieces:
            if not isinstance(piece, tuple):
                waiting.append(piece)
                continue
            start, end = piece
            while start < end:
                if start >= block_end:
                    out.write(waiting[0] if len(waiting) == 1 else b"".join(waiting))
                    waiting.clear()
                    work.advance(0)
                    block_start, block_end = block_end, block_end + source.fill(block)
                    if block_start == block_end:
                        return  # the file shrank, which the caller finds out
                else:
                    waiting.append(block[start - block_start : min(end, block_end) - block_start])
                    start = block_end
    out.write(b"".join(waiting))
