"""What both kinds of trace need from the cache: rows with their links, and one set of names."""

import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from tracemend.export.cached_rows import CachedChunk, chunks
from tracemend.model.summary import FileSummary
from tracemend.query.parts import read_rows
from tracemend.scan.columns import Array

_LINKS = ["parent", "link"]


class Names:
    """Numbers the names of several files alike. A missing name is an empty one."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._lock = threading.Lock()

    def of(self, chunk: CachedChunk) -> Array:
        known = self.numbers
        with self._lock:
            numbers = [known.setdefault(name or "", len(known)) for name in chunk.labels["name"]]
        found: Array = np.array(numbers, np.int32)[chunk.rows["name"]]
        return found

    def passing(self, test: Callable[[str], object]) -> Array:
        return np.array([bool(test(name)) for name in self.numbers], bool)


def chunks_with_links(file: FileSummary) -> Iterator[CachedChunk]:
    rows = [read_rows(Path(file.folder, part.name), _LINKS)[0] for part in file.parts if part.rows]
    links = {name: np.concatenate([each[name] for each in rows]) for name in _LINKS}
    for chunk in chunks(file):
        chunk.rows |= {name: values[chunk.span] for name, values in links.items()}
        yield chunk
