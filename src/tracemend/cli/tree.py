import re
import sys
from collections.abc import Iterator
from typing import Any

import click
lazy from rich.cells import cell_len

from tracemend.cli import display, options, page, tables
from tracemend.cli.findings import print_problems
from tracemend.model.units import plural, printable, shortened
lazy from tracemend import api
lazy from tracemend.analysis.tree.nodes import Node
lazy from tracemend.analysis.tree.views import folded, pruned

_COLUMNS = {
    "calls": "calls",
    "cpu_ns": "CPU",
    "backward_cpu_ns": "backward",
    "gpu_ns": "GPU",
    "backward_gpu_ns": "backward",
    "allocated_bytes": "allocated",
    "comm_ns": "comm",
    "comm_bytes": "comm size",
}
_DISPENSABLE = ("backward_cpu_ns", "backward_gpu_ns", "comm_bytes", "allocated_bytes")
_WIDEST_NAME = 72
_DEEPEST_GUIDE = 24


@click.command()
@options.paths
@click.option("--depth", type=options.Whole(0), metavar="N", help="Show only N levels.")
@click.option(
    "--filter",
    "pattern",
    metavar="TEXT",
    help="Only modules with this in their path, type or collectives. `*` is a wildcard.",
)
@click.option("--ops", is_flag=True, help="List a log's operations, with shapes and placements.")
@click.option("--unfold", is_flag=True, help="Show each of the layers that repeat.")
@page.output
@options.run_options
@options.as_json
def tree(
    paths: tuple[str, ...],
    depth: int | None,
    pattern: str | None,
    ops: bool,
    unfold: bool,
    output: str | None,
    force: bool,
    as_json: bool,
    **run: Any,
) -> None:
    """Show the modules, with their collectives, sharding and times."""
    page.check(output, force)
    with display.progress() as progress, api.open(paths, progress=progress, **run) as opened:
        root, findings = pruned(opened.tree(), depth, pattern), opened.findings
        written = output and opened.write(output, force=force, view="modules")
    print_problems(findings)
    assert root.origin
    if as_json:
        display.print_json(root)
    else:
        rank = [f"rank {root.origin.rank}"] * (root.origin.rank is not None)
        steps = [f"totals of {plural(root.origin.steps, 'step')}"] if root.origin.steps else []
        display.say(", ".join([root.origin.files[0], *rank, *steps]))
        _print(root if unfold else folded(root), ops)
    unmatched = [f"No module matches {pattern!r}."] * bool(
        pattern and depth != 0 and not root.children
    )
    for note in root.origin.notes + unmatched:
        display.tell(note, "note", err=True)
    if written:
        page.tell(written)


def _print(root: Node, ops: bool) -> None:
    """Lines with details stay out of the columns, which they would widen."""
    lines = list(_guided(root))
    room = display.columns() if sys.stdout.isatty() else sys.maxsize
    names = ["", *(guide + _title(node) for guide, _, node in lines)]
    widest = max(map(cell_len, names))
    columns = _figures([node for *_, node in lines])
    left_out = []
    for key in (key for key in _DISPENSABLE if key in columns):
        if widest + sum(len(column[0]) for column in columns.values()) > room:
            left_out.append(columns.pop(key)[0].strip())
    header, *rows = (
        name + " " * (widest - cell_len(name)) + "".join(cells)
        for name, *cells in zip(names, *columns.values(), strict=True)
    )
    beside = [cell_len(f"{header}  {_collectives(node)}") <= room for *_, node in lines]
    titled = any(fits and node.collectives for fits, (*_, node) in zip(beside, lines, strict=True))
    text = [click.style(header + "  collectives" * titled, bold=True)] * bool(columns)
    for row, fits, (_, below, node) in zip(rows, beside, lines, strict=True):
        counts = printable(_collectives(node))
        if counts and fits:
            text.append(f"{row}  {click.style(counts, 'yellow')}")
        else:
            text.append(row.rstrip())
            text += _under(below, counts, "), ", room, fg="yellow")
        for each in _details(node, ops):
            text += _under(below, printable(each), "  ", room, dim=True)
    click.echo("\n".join(text))
    if left_out:
        note = f"Left out to fit the terminal: {', '.join(left_out)}. A pipe gets every column."
        display.tell(note, "note", err=True)


def _figures(nodes: list[Node]) -> dict[str, list[str]]:
    """The columns that have any, each with its heading and of one width."""
    columns = {}
    for key, heading in _COLUMNS.items():
        if any(values := [getattr(node, key) for node in nodes]):
            cells = [heading, *(tables.cell(key, value) for value in values)]
            width = max(map(len, cells)) + 2
            columns[key] = [cell.rjust(width) for cell in cells]
    return columns


def _under(guide: str, text: str, joint: str, room: int, **style: Any) -> list[str]:
    """Lines below a node, broken after a `joint` where they would pass the edge."""
    lines: list[str] = []
    for part in filter(None, re.split(f"(?<={re.escape(joint)})", text)):
        if lines and cell_len(guide + lines[-1] + part.rstrip()) <= room:
            lines[-1] += part
        else:
            lines.append(part)
    return [guide + click.style(line.rstrip(), **style) for line in lines]


def _guided(root: Node) -> Iterator[tuple[str, str, Node]]:
    """Each node, with the guides for its line and for the lines of its details."""
    stack = [(root, 0, "", "")]
    while stack:
        node, depth, guide, inner = stack.pop()
        level = f"[{depth}] " * (depth > _DEEPEST_GUIDE)
        yield guide + level, inner + ("│ " if node.children else "  "), node
        for child in reversed(node.children):
            last = child is node.children[-1]
            further = ("   " if last else "│  ") * (depth < _DEEPEST_GUIDE)
            stack.append((child, depth + 1, inner + ("└─ " if last else "├─ "), inner + further))


def _title(node: Node) -> str:
    kind = node.type.rpartition(".")[2]
    title = shortened(node.label, _WIDEST_NAME) + f" x{node.repeats}" * (node.repeats > 1)
    title += "" if node.label.startswith(kind) else f" ({shortened(kind)})"
    return printable(title + f" [+{node.hidden:,}]" * bool(node.hidden))


def _collectives(node: Node) -> str:
    """Like `all_reduce 12 (8 forward, 4 backward; 2 own)`."""
    texts = []
    for name, count in sorted(node.collectives.items()):
        passes = {"forward": node.forward_collectives, "backward": node.backward_collectives}
        split = [
            key if each[name] == count else f"{each[name]:,} {key}"
            for key, each in passes.items()
            if each.get(name)
        ]
        own = node.own_collectives.get(name) if node.children or node.hidden else None
        remarks = "; ".join(filter(None, (", ".join(split), f"{own:,} own" if own else "")))
        texts.append(f"{name.rpartition('.')[2]} {count:,}" + f" ({remarks})" * bool(remarks))
    return ", ".join(texts)


def _details(node: Node, ops: bool) -> Iterator[str]:
    placed = [f"{name}: {placements}" for name, placements in node.parameters if placements]
    if placed:
        yield "  ".join(placed) + f"  on {node.device_mesh}" * bool(node.device_mesh)
    elif node.device_mesh and ops:
        yield f"on {node.device_mesh}"
    for each in node.operations if ops else []:
        inputs = ", ".join(map(" ".join, zip(each.shapes, each.placements, strict=False)))
        several = each.device_mesh and each.device_mesh != node.device_mesh
        mesh = f"  on {each.device_mesh}" if several else ""
        times = f" x{each.count:,}" * (each.count > 1)
        yield f"{each.phase}: {each.name}{times}  {inputs}{mesh}".rstrip()
