"""What changed between two runs."""

from tracemend.analysis.diff.counted import compare_trees
from tracemend.analysis.diff.result import Diff
from tracemend.analysis.diff.timed import compare_traces
from tracemend.analysis.tree.sources import module_tree
from tracemend.model.units import rank_list
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.query.selection_text import describe_selections

__all__ = ["Diff", "compare"]


def compare(before: AlignedRun, after: AlignedRun, work: Work) -> Diff:
    """Times if both runs have them. Otherwise the counts of two logs or two execution traces."""
    if before.members() and after.members():
        diff = compare_traces(before, after, work)
    else:
        diff = compare_trees(module_tree(before, work), module_tree(after, work))
    diff.findings = before.findings + after.findings
    runs = {"before": before, "after": after}
    for (side, run), other in zip(runs.items(), (after, before), strict=True):
        diff.lost_inputs += _describe_lost_inputs(side, run, other)
        if selection := describe_selections(run):
            diff.notes.append(f"Selection {side}: {selection}.")
    return diff


def _describe_lost_inputs(side: str, run: AlignedRun, other: AlignedRun) -> list[str]:
    """Return the unreadable files of `run`, and its missing ranks that `other` has."""
    reasons = [f"{path} cannot be read, since {why}" for path, why in run.unreadable_files.items()]
    if ranks := set(run.missing_ranks) & set(other.clocks):
        reasons.append(f"the run {side} has no trace of {rank_list(ranks)}")
    return reasons
