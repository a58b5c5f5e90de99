"""The tree of one rank's trace, with times, memory and communication."""

import math
from collections import Counter

import numpy as np

from tracemend.analysis.device import operator_rows, runtime_calls
from tracemend.analysis.ranks.calls import rank_calls
from tracemend.analysis.tree.attribution import modules_of
from tracemend.analysis.tree.calls import Hierarchy
from tracemend.analysis.tree.costs import own_costs, with_submodules
from tracemend.analysis.tree.nodes import ROOT, Node, Origin, add_up_collectives, new_node
from tracemend.formats import module_names
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array, parse_json

_NO_MODULES = (
    "The trace names no modules. Record it with `tracemend record`, or give the profiler "
    "with_stack=True."
)


def profiled_tree(trace: RankTrace) -> Node:
    hierarchy = trace.once(modules_of).hierarchy
    root = new_node(ROOT, None)
    nodes: list[Node] = []
    for path, parent in zip(hierarchy.paths, hierarchy.parents, strict=True):
        nodes.append(new_node(path, nodes[parent] if parent >= 0 else root))
    _describe(trace, hierarchy, nodes)
    nodes.append(root)

    own, withheld = own_costs(trace)
    if "cpu_ns" in own:
        own["cpu_ns"][-1], own["backward_cpu_ns"][-1] = _time_outside(trace)
    for key, values in with_submodules(hierarchy, own).items():
        for node, value in zip(nodes, values.tolist(), strict=True):
            setattr(node, key, None if math.isnan(value) else round(value))
    for node, label in zip(nodes, [*hierarchy.labels, None], strict=True):
        node.calls = node.calls if node.calls or (label and not hierarchy.dotted) else None
        node.recomputed_calls = node.recomputed_calls or None
    if "communication" not in withheld:
        _count_collectives(trace, nodes)
        add_up_collectives(root)

    files = [source.outline.file.path for source in trace.sources]
    notes = [] if hierarchy.paths else [_NO_MODULES]
    for reason in dict.fromkeys(withheld.values()):
        costs = ", ".join(cost for cost in withheld if withheld[cost] == reason)
        notes.append(f"Withheld, because {reason}: {costs}.")
    if root.comm_ns is not None and root.comm_bytes is None:
        notes.append("The size of some collectives is unknown. record_shapes=True records sizes.")
    root.origin = Origin("trace", files, trace.rank, len(trace.marks) or None, not withheld, notes)
    return root


def _describe(trace: RankTrace, hierarchy: Hierarchy, nodes: list[Node]) -> None:
    described: dict[str, module_names.Description] = {}
    for source in trace.sources:
        described |= module_names.described(parse_json(source.outline.file.metadata.encode()))
    for node, label in zip(nodes, hierarchy.labels, strict=True):
        if not hierarchy.dotted:
            node.type = module_names.frame_type(node.label)
            continue
        paths = label or node.name, node.name.partition(".")[2]
        if facts := next((described[path] for path in paths if path in described), None):
            node.type, node.parameters, node.device_mesh = facts


def _time_outside(trace: RankTrace) -> tuple[int, int]:
    """In the operators and runtime calls of no module: all, and those of a backward pass."""
    modules = trace.once(modules_of)
    rows = np.concatenate((trace.once(operator_rows), trace.once(runtime_calls)))
    rows = rows[modules.of_row[rows] < 0]
    dur: Array = trace.self_dur[rows]
    return int(dur.sum()), int(dur[modules.backward[rows]].sum())


def _count_collectives(trace: RankTrace, nodes: list[Node]) -> None:
    modules, calls = trace.once(modules_of), trace.once(rank_calls)
    columns = modules.of_row[calls.rows], modules.backward[calls.rows], calls.operation
    alike = Counter(zip(*(column[~calls.is_auxiliary].tolist() for column in columns), strict=True))
    for (module, backward, stated), count in alike.items():
        node, operation = nodes[module], stated or "unknown"
        of_pass = node.backward_collectives if backward else node.forward_collectives
        of_pass[operation] = count
        node.own_collectives[operation] = node.own_collectives.get(operation, 0) + count
