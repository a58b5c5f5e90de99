"""The tree of a communication log."""

from collections.abc import Container
from pathlib import Path

from tracemend.analysis.tree.fsdp_log import reassign_fsdp_collectives
from tracemend.analysis.tree.nodes import DEEPEST, Node, Origin, added, new_node, without
from tracemend.formats import comm_debug
from tracemend.model.errors import UnreadableError
from tracemend.model.summary import FileSummary
from tracemend.store.companions import rank_of
from tracemend.store.loading import read_dump

_MOST_TRIED = 8  # both forms at each noise level


def logged_tree(files: list[FileSummary], left_out: Container[int]) -> Node:
    """Logs repeat each other, so one is shown: the fullest of the lowest chosen rank."""
    ranks = [rank_of(file) for file in files]
    stated = (each for each in ranks if each is not None)
    rank = min(stated, key=lambda each: (each in left_out, each), default=None)
    own = {file.path: file for file, each in zip(files, ranks, strict=True) if each == rank}
    folder = Path(next(iter(own))).parent
    logs, failures = {}, []
    for path in [each for each in own if Path(each).parent == folder][:_MOST_TRIED]:
        try:
            logs[path] = read_dump(own[path], comm_debug.read)
        except UnreadableError as error:
            failures.append(error)
    if not logs:
        raise failures[0]
    path = max(logs, key=lambda each: _fullness(logs[each]))
    log = logs[path]
    notes = [f"{path}: {note}." for note in log.notes] + [str(error) for error in failures]
    if len(files) > 1:
        notes.append(f"This is one of {len(files):,} logs. Give another's path to see that one.")
    notes += reassign_fsdp_collectives(log)
    root = _tree(log)
    root.origin = Origin("comm-debug", [path], rank, None, not log.cut, notes)
    return root


def _fullness(log: comm_debug.Log) -> tuple[bool, int, int]:
    operations = sum(each.count for module in log.modules for each in module.operations)
    return not log.cut, operations, sum(bool(module.type) for module in log.modules)


def _tree(log: comm_debug.Log) -> Node:
    placed: list[tuple[int, Node]] = []
    for module in log.modules:
        depth, parent = placed[module.parent] if placed else (-1, None)
        if parent and depth == DEEPEST:
            placed.append((depth, parent))
            continue
        node = new_node(module.path, parent, module.type)
        node.parameters, node.operations = module.parameters, module.operations
        node.forward_collectives = module.counts.get("forward", {})
        node.backward_collectives = module.counts.get("backward", {})
        node.collectives = added(module.counts.values())
        meshes = dict.fromkeys(each.device_mesh for each in module.operations)
        node.device_mesh = "; ".join(filter(None, meshes)) or None
        placed.append((depth + 1, node))
    for _, node in placed:
        node.own_collectives = without(node.collectives, (c.collectives for c in node.children))
    return placed[0][1]
