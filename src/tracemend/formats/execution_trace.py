"""PyTorch execution traces: a tree of nodes without times, schemas 1.0.1 to 1.1.1."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracemend.formats import collectives
from tracemend.formats.layout import Layout, whole_number
from tracemend.model.calls import RECV, SEND, Group, Kind
from tracemend.model.summary import Segment
from tracemend.model.units import ABSENT
from tracemend.scan.columns import Array, parse_json
from tracemend.scan.events import Events

ROOT_ID = 1
MIXED_MARK = "mixed_ranks"
FACTS = ("rf_id", "fw_parent", "seq_id", "scope", "tid", "fw_tid")
SCHEMA = "op_schema"
BACKWARD_SCOPE = 1
BACKWARD_PREFIX = "autograd::engine::evaluate_function"
GROUPS_NAME = "## process_group:init ##"
DISPATCHED = "c10d::"
"""Starts the name of the operator that has all the tensors of a collective."""

_ALIAS = re.compile(r"\([a-z][^()!]*\)")
_ARGUMENT = re.compile(r"""(?:\([^()]*\)|\[[^\]]*\]|"[^"]*"|[^,()])+""")
_ROOT_NAME = "[pytorch|profiler|execution_trace|process]"
_THREAD_NAME = "[pytorch|profiler|execution_trace|thread]"
_LOST_NAME = "[tracemend|placeholder for a lost node]"


def layout(metadata: dict[str, Any]) -> Layout:
    segment = Segment("execution-trace", "nodes", pid=whole_number(metadata.get("pid")))
    return Layout("execution-trace", [segment])


def is_mixed(metadata: dict[str, Any]) -> bool:
    mark = metadata.get("tracemend")
    return isinstance(mark, dict) and MIXED_MARK in mark


@dataclass
class Tree:
    """Where the nodes fail to make a tree."""

    repeats: Array  # rows whose id an earlier row has
    orphans: Array  # other rows, whose parent is missing


def inspect(events: Events) -> Tree:
    ids, parents = events.columns.ts, events.columns.link
    first = ids == ABSENT
    first[np.unique(ids, return_index=True)[1]] = True
    orphaned = first & (parents != ABSENT) & ~np.isin(parents, ids)
    return Tree(np.flatnonzero(~first), np.flatnonzero(orphaned))


def placeholders(events: Events, tree: Tree, flat: bool, strides: bool) -> list[bytes]:
    """A node for each missing parent, and the root.

    What a lost node's own parent was is unknown. Consumers walk down from the thread nodes, so it
    hangs under the last thread that began before it.
    """
    ids, parents = events.columns.ts, events.columns.link
    missing = set(parents[tree.orphans].tolist())
    threads = np.sort(ids[events.names.ending("|thread]")[events.columns.name]])
    if missing and ROOT_ID not in ids:
        missing.add(ROOT_ID)
    nodes = []
    for lost in sorted(missing, reverse=True):
        earlier = int(np.searchsorted(threads, lost))
        if lost == ROOT_ID:
            name, parent = _ROOT_NAME, ROOT_ID
        elif earlier:
            name, parent = _LOST_NAME, int(threads[earlier - 1])
        else:
            name, parent = _THREAD_NAME if lost == ROOT_ID + 1 else _LOST_NAME, ROOT_ID
        nodes.append(json.dumps(_node(lost, name, parent, flat, strides)).encode())
    return nodes


def _node(node_id: int, name: str, parent: int, flat: bool, strides: bool) -> dict[str, Any]:
    facts = {"rf_id": 0, "fw_parent": 0, "seq_id": -1, "scope": 7, "tid": 0, "fw_tid": 0}
    node: dict[str, Any] = {"id": node_id, "name": name}
    if flat:
        node |= {"parent": parent, **facts, "op_schema": ""}
        for side in ("input", "output"):
            node |= {f"{side}s": [], f"{side}_shapes": [], f"{side}_types": []}
    else:
        empty: dict[str, list[int]] = {"values": [], "shapes": [], "types": []}
        empty |= {"strides": []} if strides else {}
        attrs = [
            {"name": key, "type": "int64" if value < 0 else "uint64", "value": value}
            for key, value in facts.items()
        ]
        attrs.append({"name": "op_schema", "type": "string", "value": ""})
        node |= {"ctrl_deps": parent, "inputs": empty, "outputs": empty, "attrs": attrs}
    return node | {"tracemend": "placeholder"}


def schema_of(node: dict[str, Any]) -> str | None:
    listed = node.get("attrs")
    attrs = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    stated = (each.get("value") for each in attrs if each.get("name") == SCHEMA)
    schema = next(stated, node.get(SCHEMA))
    return schema if isinstance(schema, str) else None


def describes_calls(name: str) -> bool:
    return name in (GROUPS_NAME, collectives.OPERATOR) or name.startswith(DISPATCHED)


def call_inputs(node: dict[str, Any]) -> list[Any]:
    """The inputs of such a node, without the tensors and counters that differ from call to call.

    `record_param_comms` ends in: group, rank, operation, two lists, and then either the group's
    size, or its first rank, stride and size. A `c10d::` send or receive has its peer third.
    """
    inputs, name = node.get("inputs"), node.get("name")
    values = inputs.get("values") if isinstance(inputs, dict) else inputs
    if not isinstance(values, list):
        return []
    if name == collectives.OPERATOR:
        at = next((index for index, value in enumerate(values) if isinstance(value, str)), 0)
        return [values[at - 2], values[at], *values[at + 3 :]] if at >= 2 else []
    return values if name == GROUPS_NAME else [peer for peer in values[2:3] if type(peer) is int]


def written_arguments(schema: str) -> int:
    """A bit for each of the first arguments that the operator changes: `Tensor(a!) self`."""
    arguments = _ARGUMENT.findall(schema[:4096].partition("(")[2].partition(") -> ")[0])
    passed = [argument for argument in arguments if argument.strip() != "*"][:62]
    return sum(1 << index for index, argument in enumerate(passed) if "!" in argument)


def is_view(schema: str) -> bool:
    """Whether it gives another view of an argument's memory, and reads none of it."""
    return "!" not in schema and bool(_ALIAS.search(schema.partition("(")[2].partition(") -> ")[0]))


def is_bookkeeping(name: str) -> bool:
    """Whether the node stands for a process, a thread or their groups, and so took no time."""
    return name.startswith("[pytorch|profiler|") or name == GROUPS_NAME


def is_label(name: str) -> bool:
    return name.startswith((collectives.NCCL_LABEL, collectives.GLOO_LABEL))


def fills_first_argument(name: str) -> bool:
    """Collectives take their output first. Their schemas do not say that it changes."""
    return (is_label(name) or describes_calls(name)) and SEND not in name


def declared_groups(values: list[Any]) -> list[Group]:
    """From the inputs of the GROUPS_NAME node. A group that lists no ranks has all."""
    try:
        listed = parse_json(values[0].encode())
    except AttributeError, IndexError, ValueError, RecursionError:
        return []
    groups: list[Group] = []
    for each in listed if isinstance(listed, list) else []:
        if isinstance(each, dict):
            size = each.get("group_size")
            job = {"pg_config": [each | {"pg_size": size}]}
            groups += collectives.declared_groups(
                job if each.get("ranks") else job | {"world_size": size}
            )
    return groups


def call_kind(
    label: str, operator: list[Any], dispatched: list[Any], declared: list[Group]
) -> tuple[Kind, int | None]:
    """A call, and the size of its group, from the `call_inputs` of the nodes around its label."""
    args: dict[str, Any] = {}
    if len(operator) >= 2:
        group, args["Collective name"], *rest = operator
        if isinstance(group, list) and group and isinstance(group[0], str):
            args["Process Group Name"] = group[0]
        spacing = ("Global rank start", "Global rank stride") if len(rest) > 2 else ()
        args |= zip((*spacing, "Group size"), rest, strict=False)
    elif len(declared) == 1:
        args["Process Group Name"] = declared[0].name
    kind = collectives.kind(None, label, args, declared)
    if kind.operation in (SEND, RECV) and kind.peer is None and dispatched:
        kind = collectives.kind(None, f"{label} 0->{dispatched[0]}", args, declared)
    return kind, whole_number(args.get("Group size"), 1)
