"""Tells whether a file is still the one that was read."""

import os
from pathlib import Path

from tracemend.store.cache import changed, identity, settled_identity

_SAMPLE = 1 << 12
_CLOSERS = 16  # bytes at the end, which a writer takes back to add an event to a closed list


class Watch:
    """Made before a file is read. A file may grow meanwhile, as that of a running job does: what
    was read is then a start of it. After any other change, it may be a mix of two files."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._inode, self._size, self._written, _ = settled_identity(path)
        self._ends = self._sampled()

    def check(self) -> None:
        inode, size, written, _ = identity(self._path)
        untouched = (size, written) == (self._size, self._written)
        if inode != self._inode or not (
            untouched or (size > self._size and self._sampled() == self._ends)
        ):
            raise changed(self._path)

    def _sampled(self) -> list[bytes]:
        end = max(self._size - _CLOSERS, 0)
        length = min(end, _SAMPLE)
        with self._path.open("rb", 0) as file:
            return [os.pread(file.fileno(), length, start) for start in (0, end - length)]
