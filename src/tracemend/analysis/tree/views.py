"""Smaller trees for reading. The given tree stays as it is."""

import re
from fnmatch import translate
from itertools import groupby

from msgspec.structs import replace

from tracemend.analysis.tree.nodes import FIGURES, Node, added

_NUMBER = re.compile(r"(?<![^._#])[0-9]+\Z")
_FEWEST_LEAVES = 5  # fewer, such as a layer's four projections, are worth a line each


def pruned(root: Node, depth: int | None = None, pattern: str | None = None) -> Node:
    """Down to `depth`, and only the nodes that match, with what is above and below them. A node
    matches if its path, type or an own collective holds the pattern, in which `*` is a wildcard."""
    if depth is None and not pattern:
        return root
    matches = re.compile(translate(f"*{(pattern or '').replace('[', '[[]')}*"), re.IGNORECASE).match
    nodes, matched = list(root.walk()), set()
    for level, node in nodes:
        if id(node) in matched or (level and any(map(matches, (node.name, node.type)))):
            matched |= {id(node), *map(id, node.children)}
    kept: dict[int, Node] = {}
    sizes: dict[int, int] = {}
    for level, node in reversed(nodes):
        sizes[id(node)] = 1 + sum(sizes[id(child)] for child in node.children)
        children = [kept[id(child)] for child in node.children if id(child) in kept]
        wanted = id(node) in matched or any(map(matches, node.own_collectives))
        if children or wanted or not level:
            shown = level != depth
            gone = (child for child in node.children if not shown or id(child) not in kept)
            hidden = sum(sizes[id(child)] for child in gone)
            kept[id(node)] = replace(node, children=children * shown, hidden=hidden)
    return kept[id(root)]


def folded(root: Node) -> Node:
    """Numbered siblings in a row that are built, sharded and communicate alike become one node,
    which adds them up."""
    shapes: dict[object, int] = {}
    shape_of: dict[int, int] = {}
    for _, node in reversed(list(root.walk())):
        shape = (
            *(_NUMBER.sub("", node.label), node.type, node.device_mesh, node.calls, node.hidden),
            tuple(sorted(node.collectives.items())),
            tuple(sorted(node.backward_collectives.items())),
            tuple(node.parameters),
            tuple(node.operations),
            tuple(shape_of[id(child)] for child in node.children),
        )
        shape_of[id(node)] = shapes.setdefault(shape, len(shapes))

    top = _sum([root])
    stack = [(top, [root])]
    while stack:
        total, likes = stack.pop()
        columns = zip(*(each.children for each in likes), strict=True)
        for _, alike in groupby(columns, lambda column: shape_of[id(column[0])]):
            row = list(alike)
            first = row[0][0]
            folds = first.children or first.hidden or len(row) >= _FEWEST_LEAVES
            for group in [row] if folds else [[column] for column in row]:
                members = [node for column in group for node in column]
                node = _sum(members)
                if len(group) > 1:
                    last = _NUMBER.search(group[-1][0].label)
                    node.label += f"..{last[0]}" if last else ""
                    node.repeats = len(group)
                total.children.append(node)
                stack.append((node, members))
    return top


def _sum(likes: list[Node]) -> Node:
    total = replace(likes[0], children=[])
    if len(likes) == 1:
        return total
    for key in (*FIGURES, "calls", "recomputed_calls", "hidden"):
        values = [getattr(each, key) for each in likes]
        setattr(total, key, None if None in values else sum(values))
    for prefix in ("", "own_", "forward_", "backward_"):
        key = f"{prefix}collectives"
        setattr(total, key, added(getattr(each, key) for each in likes))
    total.operations = [replace(each, count=each.count * len(likes)) for each in total.operations]
    return total
