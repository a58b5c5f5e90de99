"""Describes the selections of a run in one line, for reports and pages."""

from tracemend.model import units
from tracemend.model.stamp import Stamp
from tracemend.query.run import AlignedRun


def describe_selections(run: AlignedRun) -> str | None:
    """Return what was selected now or when the files were written. None for a whole run."""
    if not (stamps := run.selections):
        return None
    clauses = (clause for stamp in stamps for clause in _describe_stamp(stamp))
    return units.shortened(", ".join(dict.fromkeys(clauses)), 300) or "part of a split trace"


def _describe_stamp(stamp: Stamp) -> list[str]:
    clauses = []
    if stamp.ranks_left_out:
        clauses.append(f"without {units.rank_list(stamp.ranks_left_out)}")
    if stamp.steps:
        clauses.append(f"only {units.rank_list(stamp.steps).replace('rank', 'step')}")
    if stamp.between_ns:
        start_ns, end_ns = stamp.between_ns
        clauses.append(f"only a time range of {units.duration(end_ns - start_ns)}")
    if stamp.drop:
        clauses.append(f"without the category {units.some(stamp.drop)}")
    if stamp.min_duration_ns:
        clauses.append(f"without slices under {units.duration(stamp.min_duration_ns)}")
    if stamp.given_up:
        clauses.append("shrunk")
    return clauses
