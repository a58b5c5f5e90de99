"""Compares what has counts but no times: communication logs, and execution traces."""

from collections import Counter
from collections.abc import Iterator

from tracemend.analysis.answer import Row, Withheld
from tracemend.analysis.diff.result import SAME, TOTALS, Diff, change_pct
from tracemend.analysis.tree.nodes import ROOT, Node, without
from tracemend.formats import comm_debug, kineto_names
from tracemend.model.errors import TracemendError

_KINDS = {
    "comm-debug": "a communication log",
    "trace": "a profiler trace",
    "execution-trace": "an execution trace",
}

type _Counts = Counter[tuple[str, ...]]


def compare_trees(before: Node, after: Node) -> Diff:
    old, new = before.origin, after.origin
    assert old
    assert new
    if old.kind != new.kind:
        raise TracemendError(
            f"{old.files[0]} is {_KINDS[old.kind]}, but {new.files[0]} is {_KINDS[new.kind]}. "
            "Give two of one kind."
        )
    diff, roots = Diff(notes=list(dict.fromkeys(old.notes + new.notes))), (before, after)
    if damaged := [each for each in (old, new) if not each.whole]:
        for each in damaged:
            ranks = [] if each.rank is None else [each.rank]
            diff.withheld.append(Withheld(TOTALS, ranks, f"{each.files[0]} is damaged"))
        return diff

    total = _row(*(sum(root.collectives.values()) for root in roots))
    diff.add(TOTALS, "Totals", [{"name": "collectives"} | total])
    counts: list[_Counts]
    counts = [Counter({(name,): n for name, n in root.collectives.items()}) for root in roots]
    diff.add("collectives", "Collectives", _rows(("name",), *counts))
    if old.kind == "execution-trace":
        diff.notes.append("An execution trace has no times. These are the counts of whole files.")
        diff.add("operators", "Operators", _rows(("name",), *map(_calls, roots)))
        return diff

    keys = ("module", "pass", "collective")
    diff.add("modules", "Modules' own collectives", _rows(keys, *map(_own_collectives, roots)))
    low, high = sorted(map(_noise_level, roots))
    if low != high:
        diff.notes.append(f"The logs differ in noise level. Both are read at level {low}.")
    if low:
        diff.add("sharding", "Placements of parameters", _sharding(*map(_placements, roots)))
        operations = (_operations(root, low) for root in roots)
        diff.add("operators", "Operations", _rows(("name", "pass"), *operations))
    return diff


def _row(before: int, after: int) -> Row:
    if before and after:
        status = "more" if after > before else "fewer" if after < before else SAME
    else:
        status = "added" if after else "removed" if before else SAME
    change = {"change": after - before, "change_pct": change_pct(before, after)}
    return {"status": status, "before": before, "after": after} | change


def _rows(keys: tuple[str, ...], before: _Counts, after: _Counts) -> list[Row]:
    rows = [dict(zip(keys, k, strict=True)) | _row(before[k], after[k]) for k in before | after]
    return sorted(rows, key=lambda row: -abs(row["change"]))


def _modules(root: Node) -> Iterator[tuple[str, Node]]:
    """A lone model is called `model`: paths start with its class, which sharding changes."""
    model = root.children[0].name if len(root.children) == 1 else ROOT
    for depth, node in root.walk():
        head, dot, rest = node.name.partition(".")
        yield (f"model{dot}{rest}" if depth and head == model else node.name), node


def _own_collectives(root: Node) -> _Counts:
    counts: _Counts = Counter()
    for path, node in _modules(root):
        for phase in ("forward", "backward"):
            total, *parts = (getattr(n, f"{phase}_collectives") for n in (node, *node.children))
            counts.update({(path, phase, name): n for name, n in without(total, parts).items()})
    return counts


def _placements(root: Node) -> dict[str, str]:
    return {f"{path}.{name}": on for path, node in _modules(root) for name, on in node.parameters}


def _sharding(before: dict[str, str], after: dict[str, str]) -> list[Row]:
    rows: list[Row] = []
    for name in before | after:
        old, new = before.get(name), after.get(name)
        status = "added" if old is None else "removed" if new is None else "changed"
        rows.append({"name": name, "status": SAME if old == new else status})
        rows[-1] |= {"before": old, "after": new}
    return sorted(rows, key=lambda row: row["status"] == SAME)


def _level(operation: comm_debug.Operation) -> int:
    """The lowest noise level that lists it."""
    return 3 if operation.name in comm_debug.TRIVIAL else 1 if operation.shapes else 2


def _noise_level(root: Node) -> int:
    nodes = [node for _, node in root.walk()]
    levels = (_level(each) for node in nodes for each in node.operations)
    return max(levels, default=int(any(node.type for node in nodes)))


def _operations(root: Node, level: int) -> _Counts:
    counts: _Counts = Counter()
    for _, node in root.walk():
        for each in node.operations:
            counts[each.name, each.phase] += each.count * (_level(each) <= level)
    return counts


def _calls(root: Node) -> _Counts:
    counts: _Counts = Counter()
    for _, node in root.walk():
        name = node.name.partition("#")[0] if kineto_names.STEP.match(node.name) else node.name
        counts[name,] += node.calls or 0
    return counts
