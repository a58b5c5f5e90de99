"""Chooses what a run's tree is made from."""

from tracemend.analysis.tree.executed import executed_tree
from tracemend.analysis.tree.logged import logged_tree
from tracemend.analysis.tree.nodes import Node
from tracemend.analysis.tree.profiled import profiled_tree
from tracemend.formats import comm_debug
from tracemend.model.errors import TracemendError
from tracemend.model.units import rank_list, some
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.query.trace import each_rank


def module_tree(run: AlignedRun, work: Work) -> Node:
    """From a communication log; else from the lowest rank's trace; else, or if that trace shows
    no more than a wrapper, from the rank's execution trace."""
    logs, graphs = run.companions(comm_debug.FORMAT), run.members(nodes=True)
    ranks = sorted({member.rank for member in run.members() + graphs})
    if logs:
        hint = "The run has traces too. Give those alone for a tree with times."
        left_out = {rank for stamp in run.stamps for rank in stamp.ranks_left_out}
        return _noted(
            logged_tree(logs, left_out), [hint] * any(file.events for file in run.assembly.files)
        )
    if not ranks:
        given = some([file.path for file in run.assembly.files])
        raise TracemendError(
            f"{given}: there are no modules here. Give a CommDebugMode log, a profiler trace or an "
            "execution trace."
        )
    notes = [f"The run has {rank_list(ranks)}. Choose another with --ranks."] * (len(ranks) > 1)
    graphs = [member for member in graphs if member.rank == ranks[0]]
    for root in each_rank(run.of_ranks(ranks[:1]), work, profiled_tree, "Analysing").values():
        if not graphs:
            return _noted(root, notes)
        if len(root.children) > 1 or any(child.children for child in root.children):
            return _noted(root, [*notes, f"Give {graphs[0].name} alone for the tree of operators."])
        notes.append("The profiler's trace names no submodules, so this is the execution trace.")
    if len(graphs) > 1:
        notes.append(f"This is the first of the rank's {len(graphs):,} execution traces.")
    return _noted(executed_tree(graphs[0]), notes)


def _noted(root: Node, notes: list[str]) -> Node:
    assert root.origin
    root.origin.notes += notes
    return root
