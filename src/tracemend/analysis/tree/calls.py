"""Finds the calls of modules in a rank's trace, and the hierarchy that they make."""

from dataclasses import dataclass, field

import numpy as np

from tracemend.analysis.tree.nodes import DEEPEST
from tracemend.analysis.tree.spans import Spans, callers
from tracemend.formats import kineto_detail, kineto_names, module_names
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array
from tracemend.store.sweeps import number, pair


@dataclass
class Hierarchy:
    """An entry per module; parents come first. `labels` are what the trace calls them, and None
    for a container that is never called. With `dotted`, those are paths from the model's root."""

    dotted: bool = False
    paths: list[str] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    labels: list[str | None] = field(default_factory=list)
    by_label: dict[str, int] = field(default_factory=dict)
    roots: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    _known: dict[tuple[int, str], int] = field(default_factory=dict)

    def place(self, label: str, caller: int, again: bool = False) -> int:
        """The module that `caller` calls by this label. With `again`, a checkpoint recomputes."""
        if (again or self.dotted) and caller < 0 and label in self.by_label:
            return self.by_label[label]
        module = caller
        if self.dotted and caller >= 0:
            root = self.roots[caller]
            # A submodule that was called from outside the model has no root above it.
            rootless = self.labels[root] is None or label.startswith(f"{self.paths[root]}.")
            module = -1 if rootless else root
        for name in label.split(".") if self.dotted else [label]:
            module = self._child(module, name)
        self.labels[module] = self.labels[module] or label
        self.by_label.setdefault(label, module)
        return module

    def _child(self, parent: int, name: str) -> int:
        depth = self.depths[parent] + 1 if parent >= 0 else 1
        if depth > DEEPEST:
            return parent
        module = self._known.setdefault((parent, name), len(self.paths))
        if module == len(self.paths):
            self.paths.append(name if parent < 0 else f"{self.paths[parent]}.{name}")
            self.parents.append(parent)
            self.labels.append(None)
            self.depths.append(depth)
            self.roots.append(module if parent < 0 else self.roots[parent])
        return module


def module_calls(trace: RankTrace, backward: Array) -> tuple[Hierarchy, Spans]:
    """From the most exact source that the trace has."""
    rows = labelled(trace, module_names.LABEL)
    hierarchy = Hierarchy(dotted=bool(len(rows)))
    if not len(rows):
        rows = labelled(trace, kineto_detail.MODULE_FRAME)
    if not len(rows) and (sharded := _sharded_calls(trace)):
        return sharded
    if nameless := not len(rows):
        rows = labelled(trace, *module_names.WRAPPERS)

    caller = callers(trace, rows)
    turn = _turns(caller, trace.ts[rows]) if nameless else np.full(len(rows), -1)
    chain = chains(caller, number(trace.name[rows] * np.int64(2) + backward[rows], turn))
    by_time = np.lexsort((-trace.dur[rows], trace.ts[rows]))
    firsts = by_time[np.sort(np.unique(chain[by_time], return_index=True)[1])]
    module = np.full(len(firsts), -1, np.int32)
    for at in firsts.tolist():
        name = str(trace.names[trace.name[rows[at]]])
        if hierarchy.dotted:
            label = name.removeprefix(module_names.LABEL)
        else:
            label = module_names.frame_label(name) + f"_{turn[at]}" * bool(turn[at] >= 0)
        outer = int(module[chain[caller[at]]]) if caller[at] >= 0 else -1
        module[chain[at]] = hierarchy.place(label, outer, bool(backward[rows[at]]))
    return hierarchy, Spans.of(trace, rows, module[chain])


def labelled(trace: RankTrace, *prefixes: str) -> Array:
    """The slices whose names start so, without the copies that are drawn on GPU streams."""
    rows = trace.slices(names=trace.names.starting(*prefixes))
    kept: Array = rows[~trace.passing_cats(kineto_names.GPU_MIRROR_CATS)[trace.cat[rows]]]
    return kept


def fsdp_phases(trace: RankTrace) -> tuple[Array, Array, list[module_names.Phase | None]]:
    """FSDP2's annotations by time, and each one's index in the phases. Through `trace.once`."""
    rows = labelled(trace, module_names.FSDP_PREFIX)
    rows = rows[np.argsort(trace.ts[rows], kind="stable")]
    codes = number(trace.name[rows].astype(np.int64), np.zeros(len(rows), np.int64))
    names = trace.name[rows[np.unique(codes, return_index=True)[1]]]
    return rows, codes, [module_names.fsdp_phase(trace.names[name]) for name in names.tolist()]


def chains(caller: Array, kind: Array) -> Array:
    """Gives one number to the calls whose kind and whose callers' kinds are all the same."""
    while (caller >= 0).any():
        kind = number(
            kind.astype(np.int64), np.where(caller < 0, -1, kind[caller]).astype(np.int64)
        )
        caller = np.where(caller < 0, -1, caller[caller])
    return kind


def _turns(caller: Array, ts: Array) -> Array:
    """How many calls each one's caller made before it; -1 without a caller."""
    order = np.lexsort((ts, caller))
    turn = np.empty(len(caller), np.int64)
    turn[order] = np.arange(len(caller)) - caller[order].searchsorted(caller[order])
    return np.where(caller < 0, -1, turn)


def _sharded_calls(trace: RankTrace) -> tuple[Hierarchy, Spans] | None:
    """FSDP2 labels only what it does before and after a module. The call lies between."""
    rows, codes, phases = trace.once(fsdp_phases)
    if not any(phases):
        return None
    hierarchy = Hierarchy(dotted=True)
    root = hierarchy.by_label[""] = hierarchy.place(module_names.FSDP_ROOT, -1)
    modules = [hierarchy.place(each.path, root) if each and each.path else root for each in phases]
    begins, ends = (
        np.array([each is not None and each.action == action for each in phases])[codes]
        for action in (module_names.FSDP_BEGIN, module_names.FSDP_END)
    )
    edges = begins | ends
    rows, module, begins = rows[edges], np.array(modules)[codes[edges]], begins[edges]
    stack = number(trace.track[rows].astype(np.int64), module)
    partner = pair(begins.view(np.uint8), np.zeros(len(rows), np.uint8), stack, stack, False)
    whole = begins & (partner >= 0)
    return hierarchy, Spans(rows[whole], trace.end(rows[partner[whole]]), module[whole])
