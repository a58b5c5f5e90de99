"""An execution trace as columns, in the order of its ids: that in which its operators began."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tracemend.export.cached_rows import CachedChunk
from tracemend.export.chakra.cached import Names, chunks_with_links
from tracemend.export.chakra.indexing import at, find, nearest
from tracemend.export.chakra.walker import TENSOR, Walker
from tracemend.export.chakra.wire import Texts
from tracemend.formats import execution_trace
from tracemend.formats.execution_trace import FACTS, SCHEMA
from tracemend.model.summary import FileSummary
from tracemend.model.units import ABSENT
from tracemend.model.work import Work
from tracemend.scan.columns import Array, parse_json


@dataclass
class Nodes:
    names: Names
    id: Array
    parent: Array  # a row, always an earlier one
    name: Array
    facts: dict[str, Array]
    schema: Array
    schemas: list[str | None]
    arguments: list[Texts]  # values, shapes and types of the inputs, then of the outputs
    tensors: dict[str, Array]  # by node
    call_inputs: dict[int, list[Any]]  # of the nodes that describe collectives and their groups

    def __len__(self) -> int:
        return len(self.id)

    @cached_property
    def thread(self) -> Array:
        """Numbered from 0."""
        return np.searchsorted(np.unique(self.facts["tid"]), self.facts["tid"])

    def named(self, test: Callable[[str], object]) -> Array:
        passing: Array = self.names.passing(test)[self.name]
        return passing

    def take(self, rows: Array) -> Nodes:
        """A node's parent becomes its nearest ancestor among these."""
        place = np.full(len(self), -1)
        place[rows] = np.arange(len(rows))
        holder = place[self.tensors["node"]]
        held = np.argsort(holder, kind="stable")[np.count_nonzero(holder < 0) :]
        facts = {key: values[rows] for key, values in self.facts.items()}
        return replace(
            self,
            id=self.id[rows],
            parent=at(place, at(nearest(self.parent, place >= 0), self.parent[rows])),
            name=self.name[rows],
            facts=facts,
            schema=self.schema[rows],
            arguments=[texts.take(rows) for texts in self.arguments],
            tensors={key: each[held] for key, each in (self.tensors | {"node": holder}).items()},
            call_inputs={
                int(place[row]): inputs
                for row, inputs in self.call_inputs.items()
                if place[row] >= 0
            },
        )


def read_nodes(file: FileSummary, counts: Counter[str], work: Work) -> Nodes:
    names = Names()
    schemas: dict[int, str | None] = {ABSENT: None}

    def read(chunk: CachedChunk) -> tuple[dict[str, Array], Array, Array, dict[int, list[Any]]]:
        ends, text = chunk.texts()["args"]

        def node(row: int) -> dict[str, Any]:
            found = parse_json(text[ends[row] : ends[row + 1]].tobytes() or b"{}")
            return found if isinstance(found, dict) else {}

        facts, literals, starts, sizes, tensors = Walker(
            ends, text, (*FACTS, SCHEMA), SCHEMA
        ).nodes()
        digests, firsts = np.unique(facts[-1], return_index=True)
        for digest, row in zip(digests.tolist(), firsts.tolist(), strict=True):
            if digest not in schemas:
                schemas[digest] = execution_trace.schema_of(node(row))
        described = np.array(
            [execution_trace.describes_calls(name or "") for name in chunk.labels["name"]]
        )
        rows = np.flatnonzero(described[chunk.rows["name"]]).tolist()
        columns = {"id": chunk.rows["ts"], "parent": chunk.rows["link"], "name": names.of(chunk)}
        columns |= {"facts": facts, "starts": starts, "sizes": sizes}
        work.advance(len(ends) - 1)
        inputs = {row: execution_trace.call_inputs(node(row)) for row in rows}
        return columns, literals, tensors, inputs

    pieces = list(work.in_order(read, chunks_with_links(file)))
    call_inputs: dict[int, list[Any]] = {}
    first_row = first_byte = 0
    for columns, literals, tensors, inputs in pieces:
        columns["starts"] += first_byte
        tensors[0] += first_row
        call_inputs |= {first_row + row: values for row, values in inputs.items()}
        first_row, first_byte = first_row + len(columns["id"]), first_byte + len(literals)
    whole = {key: np.concatenate([piece[0][key] for piece in pieces], -1) for key in pieces[0][0]}
    text = np.concatenate([piece[1] for piece in pieces])
    tensors = np.concatenate([piece[2] for piece in pieces], -1)
    del pieces

    digests = np.unique(whole["facts"][-1])
    ids, kept = np.unique(whole["id"], return_index=True)
    ids, kept = ids[ids >= 0], kept[ids >= 0]
    nodes = Nodes(
        names,
        whole["id"],
        np.full(first_row, -1),
        whole["name"],
        dict(zip(FACTS, whole["facts"], strict=False)),
        np.searchsorted(digests, whole["facts"][-1]),
        [schemas[digest] for digest in digests.tolist()],
        [Texts(text, *span) for span in zip(whole["starts"], whole["sizes"], strict=True)],
        dict(zip(TENSOR, tensors, strict=True)),
        call_inputs,
    ).take(kept)
    stated = whole["parent"][kept]
    nodes.parent = np.where(stated < ids, find(ids, stated), -1)
    counts["nodes_left_out"] += first_row - len(kept)
    counts["nodes_without_parent"] += int(((nodes.parent < 0) & (stated != ids)).sum())
    return nodes
