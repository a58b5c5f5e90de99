"""Keeps the edits of long runs compressed, since all of a file may be damaged."""

from compression import zstd
from functools import lru_cache

from tracemend.scan.damage import Edit


class _Packed(Edit):
    """Its `text` is compressed, and shared with others."""

    part: slice


def packed_edits(text: memoryview, patches: list[tuple[int, int, int, int]]) -> list[Edit]:
    """A patch is a start and an end in the file, then the same for what `text` puts there."""
    packed = zstd.compress(text, -1)
    edits: list[Edit] = []
    for start, end, first, last in patches:
        edits.append(edit := _Packed(start, end, packed))
        edit.part = slice(first, last)
    return edits


def text_of(edit: Edit) -> bytes:
    return _unpacked(edit.text)[edit.part] if isinstance(edit, _Packed) else edit.text


_unpacked = lru_cache(8)(zstd.decompress)
