"""The module that each row of a rank's trace works for."""

from typing import NamedTuple

import numpy as np

from tracemend.analysis.device import device_work
from tracemend.analysis.tree.around import slices_around
from tracemend.analysis.tree.calls import Hierarchy, fsdp_phases, labelled, module_calls
from tracemend.analysis.tree.fsdp1 import Fsdp1Passes
from tracemend.analysis.tree.origins import forward_origins, queued_origins
from tracemend.analysis.tree.spans import Pieces, Spans, pieces_of
from tracemend.formats import execution_trace, module_names
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array

__all__ = ["Modules", "modules_of", "slices_around"]


class Modules(NamedTuple):
    """`of_row` indexes `paths`, with -1 for none. `backward` says for each slice whether it is part
    of a backward pass. `pieces` divide the CPU's time among the modules."""

    paths: list[str]
    of_row: Array
    backward: Array
    hierarchy: Hierarchy
    calls: Spans
    pieces: Pieces


def modules_of(trace: RankTrace) -> Modules:
    """Get it through `trace.once`. Backward work belongs to the module of its forward operator,
    device work to that of its launch, and an allocation to the one that its thread is in."""
    nodes = labelled(trace, execution_trace.BACKWARD_PREFIX)
    marked = np.zeros(len(trace), bool)
    marked[nodes] = True
    node_of_row = trace.enclosing(marked)
    backward = node_of_row >= 0
    of_fsdp = trace.names.starting(module_names.FSDP_PREFIX)
    if len(
        hooks := trace.slices(names=trace.names.passing(module_names.FSDP_BACKWARD.match, of_fsdp))
    ):
        marked[hooks] = True
        backward = trace.enclosing(marked) >= 0
    hierarchy, calls = module_calls(trace, backward)
    pieces = pieces_of(trace, calls)
    work, queuers = queued_origins(trace)
    if hierarchy.paths:
        spans = calls.joined(_phases(trace, hierarchy, pieces))
        passes = None
        if trace.names.equal(module_names.FSDP1_FORWARD_PREFETCH).any():
            passes = Fsdp1Passes(trace, pieces, nodes, backward)
            prefetches = passes.find_forward_spans()
            # A prefetch makes the views from which the parameter's gradient is accumulated.
            spans, pieces = spans.joined(prefetches), pieces_of(trace, calls.joined(prefetches))
        if len(nodes):
            module = pieces.modules_at(trace, forward_origins(trace, nodes, node_of_row))
            spans = spans.joined(Spans.of(trace, nodes, module))
            spans = spans.joined(_buckets(trace, hierarchy, nodes, module))
        if passes:
            spans = spans.joined(passes.find_backward_spans(pieces_of(trace, spans)))
        pieces = pieces_of(trace, spans)
        queued = Spans.of(trace, work, pieces.modules_at(trace, queuers))
        everywhere = pieces_of(trace, spans.joined(queued)) if len(work) else pieces
        of_row = everywhere.modules_at(trace, np.arange(len(trace), dtype=np.int32))
        of_row[calls.row] = calls.module
    else:
        of_row = np.full(len(trace), -1, np.int32)
    device = trace.once(device_work)
    for rows, causes in ((work, queuers), (device.rows, device.launch)):
        of_row[rows] = np.where(causes < 0, -1, of_row[causes])
        backward[rows] = backward[causes] & (causes >= 0)
    return Modules(hierarchy.paths, of_row, backward, hierarchy, calls, pieces)


def _buckets(trace: RankTrace, hierarchy: Hierarchy, nodes: Array, module: Array) -> Spans:
    """A bucket of DDP holds the gradients of many modules, so the whole model gets it."""
    rows = labelled(trace, *module_names.BUCKET_REDUCTIONS)
    node = nodes.searchsorted(trace.parent[rows]).clip(0, len(nodes) - 1)
    adds = trace.names.ending(module_names.ACCUMULATE)
    hooked = (nodes[node] == trace.parent[rows]) & adds[trace.name[nodes[node]]]
    roots = np.array([*hierarchy.roots, -1])
    return Spans.of(trace, rows[hooked], roots[module[node[hooked]]])


def _phases(trace: RankTrace, hierarchy: Hierarchy, calls: Pieces) -> Spans:
    """FSDP2 names the module that it gathers or reduces for, wherever it does so."""
    rows, codes, phases = trace.once(fsdp_phases)
    around = calls.modules_at(trace, rows[np.unique(codes, return_index=True)[1]])
    known = dict(hierarchy.by_label) if hierarchy.dotted else {}
    for phase, module in zip(phases, around.tolist(), strict=True):
        begins = phase and phase.action == module_names.FSDP_BEGIN and module >= 0
        if (
            phase
            and begins
            and (phase.path not in known or hierarchy.paths[module].endswith(phase.path))
        ):
            known[phase.path] = module
    modules = np.array([known.get(phase.path, -1) if phase else -1 for phase in phases], np.int32)
    return Spans.of(trace, rows, modules[codes])
