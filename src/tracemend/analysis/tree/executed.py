"""The operator tree of an execution trace. Operators of one name under one parent are one node."""

from pathlib import Path

import numpy as np

from tracemend.analysis.tree.calls import chains
from tracemend.analysis.tree.nodes import DEEPEST, ROOT, Node, Origin, add_up_collectives, new_node
from tracemend.formats import collectives, execution_trace
from tracemend.model.summary import FileSummary
from tracemend.model.units import plural
from tracemend.query import parts
from tracemend.scan.columns import Array
from tracemend.store.ranks import Member
from tracemend.store.sweeps import nearest
from tracemend.store.tables import NAME_NUMBER, read_names

_MIXED = ("several-writers", "mixed-ranks")


def executed_tree(member: Member) -> Node:
    file = member.file
    root = new_node(ROOT, None)
    origin = root.origin = Origin("execution-trace", [file.path], member.rank)
    names, name, parent, lost = _read(file)
    chain, counted = chains(parent, name), _collectives(names, name, parent)
    calls, counts = np.bincount(chain), np.bincount(chain, counted)
    placed: dict[int, tuple[int, Node]] = {}
    for row in np.sort(np.unique(chain, return_index=True)[1]).tolist():
        depth, above = placed[chain[parent[row]]] if parent[row] >= 0 else (0, root)
        text, own, node = names[name[row]], chain[row], above
        if depth < DEEPEST:
            node = new_node(text, above)
            node.label, node.calls, depth = text, int(calls[own]), depth + 1
        placed[own] = depth, node
        if counts[own] and (operation := _operation(text)):
            before = node.own_collectives.get(operation, 0)
            node.own_collectives[operation] = before + int(counts[own])
    add_up_collectives(root)

    if any(found.code in _MIXED for found in file.findings):
        origin.notes.append(
            f"Several processes wrote {file.path}. This tree mixes their operators, and may "
            "describe a job that never ran. Record a file per rank."
        )
    elif not file.completeness.is_complete:
        origin.notes.append(f"{file.path} is damaged, so the counts are of what is left.")
    if lost:
        origin.notes.append(f"The parent of {plural(lost, 'operator')} is lost: see under {ROOT}.")
    origin.whole = not origin.notes
    return root


def _read(file: FileSummary) -> tuple[list[str], Array, Array, int]:
    """By id, which is the order of their starts: names, each node's name and parent's row, and how
    many parents are missing. An id that repeats counts once."""
    known: dict[str, int] = {}
    numbers = np.array([known.setdefault(each or "", len(known)) for each in read_names(file)])
    columns = [np.zeros((3, 0), np.int64)]
    for part in (each for each in file.parts if each.rows):
        rows, _ = parts.read_rows(Path(file.folder, part.name), {NAME_NUMBER, "ts", "link"})
        columns.append(np.array([rows["ts"], rows["link"], numbers[rows[NAME_NUMBER]]]))
    ids, stated, name = np.concatenate(columns, axis=1)
    ids, kept = np.unique(ids, return_index=True)
    stated, name = stated[kept], name[kept]
    parent = np.where((stated < ids) & np.isin(stated, ids), ids.searchsorted(stated), -1)
    return list(known), name, parent, int(np.count_nonzero((parent < 0) & (stated != ids)))


def _operation(name: str) -> str | None:
    return collectives.kind(None, name, {}, []).operation


def _collectives(names: list[str], name: Array, parent: Array) -> Array:
    """A mask with one node per call: the operator that dispatches it, or else its label."""
    dispatched, nccl, gloo = (
        np.array([each.startswith(prefix) for each in names], bool)[name]
        for prefix in (execution_trace.DISPATCHED, collectives.NCCL_LABEL, collectives.GLOO_LABEL)
    )
    alone = nearest(parent.astype(np.int32), dispatched.view(np.uint8)) < 0
    counted: Array = dispatched | nccl & alone | gloo & (not dispatched.any())
    return counted
