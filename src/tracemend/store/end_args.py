"""The args of a slice that was written as a begin and an end, each with args of its own."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tracemend.store.arrays import listed, numbers
from tracemend.store.timeline import Sparse


class EndArgs:
    def __init__(self, files: list[tuple[Path, int]], pairs: Sparse) -> None:
        self._paths = [path for path, _ in files]
        self._starts = np.cumsum([0, *(count for _, count in files)])
        self._end_of = np.full(self._starts[-1], -1, np.int32)
        for begins, ends in pairs:
            self._end_of[begins] = ends

    def joined(self, span: slice) -> Any:
        """Null where the begin's args say it all. An end's args stand alone if the begin has none,
        and go under the key `end_args` otherwise, since the two may share keys."""
        end_of = self._end_of[span]
        paired = end_of >= 0
        begins, ends = np.flatnonzero(paired) + span.start, end_of[paired]
        args = self._args(np.concatenate((begins, ends)))
        first, last = args[: len(begins)], args[len(begins) :]
        opened = pc.binary_replace_slice(first, -1, 2**31 - 1, ', "end_args": ')
        both = pc.binary_join_element_wise(opened, last, *listed([b"}", b""]))
        joined = pc.if_else(_has_members(first), both, last)
        adds = pc.and_(_has_members(last), pc.not_equal(first, last))
        joined = pc.if_else(adds, joined, pa.nulls(len(last), "string"))
        return joined.take(numbers(np.cumsum(paired) - 1, paired))

    def _args(self, rows: Any) -> Any:
        chunk_of = np.searchsorted(self._starts, rows, "right") - 1
        order = np.argsort(chunk_of, kind="stable")
        taken = [listed([])]
        for chunk in np.unique(chunk_of).tolist():
            with self._paths[chunk].open("rb") as file:
                args = pq.ParquetFile(file).read(["args"], use_threads=False)["args"]
            taken += args.take(numbers(rows[chunk_of == chunk] - self._starts[chunk])).chunks
        return pa.concat_arrays(taken).take(numbers(np.argsort(order, kind="stable")))


def _has_members(args: Any) -> Any:
    return pc.greater(pc.binary_length(args), numbers(np.array([len("{}")], np.int32))[0])
