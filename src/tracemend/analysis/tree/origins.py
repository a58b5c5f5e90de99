"""For work that is done later or on another thread, the slice that caused it."""

import numpy as np

from tracemend.analysis.tree.around import latest
from tracemend.analysis.tree.calls import labelled
from tracemend.formats import collectives, execution_trace, kineto_names, module_names
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array
from tracemend.store.sweeps import number


def forward_origins(trace: RankTrace, nodes: Array, node_of_row: Array) -> Array:
    """For each of these sorted autograd nodes, a row within its forward operator, or -1."""
    flows = np.flatnonzero(trace.in_cats(module_names.FLOW_CATS))
    flows = flows[trace.parent[flows] >= 0]
    origin = (
        _by_flows(trace, flows, nodes, node_of_row) if len(flows) else _by_numbers(trace, nodes)
    )
    # The engine adds up a parameter's gradient right after the node that made it.
    adds = trace.names.ending(module_names.ACCUMULATE)
    order = np.argsort(trace.ts[nodes], kind="stable")
    adding = adds[trace.name[nodes[order]]]
    adders, makers = order[adding], order[~adding]
    if len(makers):
        track, ts = trace.track[nodes], trace.ts[nodes]
        maker = latest(track[makers], ts[makers], track[adders], ts[adders])
        origin[adders] = np.where(maker < 0, -1, origin[makers[maker]])
    return origin


def _by_flows(trace: RankTrace, flows: Array, nodes: Array, node_of_row: Array) -> Array:
    refs = np.concatenate([each.outline.ref[each.in_file(flows)] for each in trace.sources])
    ids = number(refs.astype(np.int64), trace.source_of(flows))
    starts, slices = trace.ph[flows] == ord("s"), trace.parent[flows]
    forward = np.full(len(flows), -1)
    forward[ids[starts]] = slices[starts]
    ends = ~starts & (node_of_row[slices] >= 0)
    origin = np.full(len(nodes), -1)
    origin[nodes.searchsorted(node_of_row[slices[ends]])] = forward[ids[ends]]
    return origin


def _by_numbers(trace: RankTrace, nodes: Array) -> Array:
    """Operators show the number that the next node will get, so the last to show it made it."""
    rows = np.union1d(trace.slices(kineto_names.OPERATOR_CATS), nodes)
    sequence, thread = trace.integers(rows, [module_names.SEQUENCE, module_names.FORWARD_THREAD])
    ids, asked = number(sequence, trace.source_of(rows)), rows.searchsorted(nodes)
    named_backward = trace.names.holding("Backward")[trace.name[rows]]
    forward = (sequence >= 0) & (thread <= 0) & ~named_backward
    forward[asked] = False
    made = np.flatnonzero(forward)
    made = made[np.argsort(trace.ts[rows[made]], kind="stable")]
    found = latest(ids[made], trace.ts[rows[made]], ids[asked], trace.ts[nodes])
    origin: Array = np.append(rows[made], -1)[found]
    return origin


def queued_origins(trace: RankTrace) -> tuple[Array, Array]:
    """The operations on gloo's worker threads, and the operator that queued each, or -1.

    No id joins the two. Workers take operations in order, so equal counts pair off; otherwise an
    operation goes to the last operator of its kind before it.
    """
    work = labelled(trace, collectives.GLOO_LABEL)
    if not len(work):
        return work, work
    queuers = labelled(trace, execution_trace.DISPATCHED)
    work, queuers = (rows[np.argsort(trace.ts[rows], kind="stable")] for rows in (work, queuers))
    kinds: dict[str | None, int] = {}
    kind = np.zeros(len(trace.names), np.int64)
    for name in np.unique(trace.name[np.concatenate((work, queuers))]).tolist():
        operation = collectives.kind(None, trace.names[name], {}, []).operation
        emulated = "all_reduce" if operation == "reduce_scatter" else operation
        kind[name] = kinds.setdefault(emulated, len(kinds))
    work_kind, queuer_kind = kind[trace.name[work]], kind[trace.name[queuers]]
    found = latest(queuer_kind, trace.ts[queuers], work_kind, trace.ts[work])
    for each in kinds.values():
        done, asked = np.flatnonzero(work_kind == each), np.flatnonzero(queuer_kind == each)
        if len(done) == len(asked) and (asked <= found[done]).all():
            found[done] = asked
    return work, np.append(queuers, -1)[found]
