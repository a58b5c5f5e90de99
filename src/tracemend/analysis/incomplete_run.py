"""The verdict `incomplete-run`: data is missing, and the cause of a slow step may be in it."""

from statistics import median
from typing import NamedTuple

from tracemend.analysis.answer import Verdict
from tracemend.analysis.coverage import Coverage, Tables, describe_gaps, format_ranks
from tracemend.model.units import duration

CODE, SECTION = "incomplete-run", "waiting"

_MIN_WAIT_FRACTION = 0.05  # of a step, as for a straggler's delay


class _Wait(NamedTuple):
    """A rank's time in which only communication goes on, in a period such as its median step."""

    rank: int
    wait_ns: int
    period_ns: int


def add_incomplete_run(
    verdicts: list[Verdict], coverage: Coverage, tables: Tables
) -> list[Verdict]:
    """Return the ranked `verdicts`, with `incomplete-run` first if data that matters is missing."""
    waits = [wait for wait in _get_waits(tables) if wait.rank not in coverage.ranks_lacking_steps]
    if coverage.has_all_data or not _can_affect_verdicts(coverage, waits, verdicts, tables):
        return verdicts
    message = f"The run is incomplete: {'; '.join(describe_gaps(coverage))}."
    verdict = Verdict(
        CODE, message, _describe_waits(waits, tables), _get_next_step(coverage), None, SECTION
    )
    # A hang or a failed allocation is found in dumps and events that are there.
    index = 0 if coverage.unreadable else sum(each.at_stake_ns is None for each in verdicts)
    return [*verdicts[:index], verdict, *verdicts[index:]]


def describe_uncovered_waiting(coverage: Coverage, tables: Tables) -> str | None:
    """Return a sentence on the time that a selection of ranks may spend waiting for the others."""
    waits = _get_waits(tables)
    if (
        coverage.has_all_data
        and len(coverage.ranks) < (coverage.world_size or 0)
        and _is_substantial(waits)
    ):
        return _describe_waits(waits, tables)
    return None


def _is_substantial(waits: list[_Wait]) -> bool:
    return bool(waits) and all(w.wait_ns >= _MIN_WAIT_FRACTION * w.period_ns for w in waits)


def _get_waits(tables: Tables) -> list[_Wait]:
    return [_Wait(row["rank"], row["blocked_ns"], row["step_ns"]) for row in tables[SECTION]]


def _can_affect_verdicts(
    coverage: Coverage, waits: list[_Wait], verdicts: list[Verdict], tables: Tables
) -> bool:
    """An absent rank delays the step by at most the least time that a recorded rank waits."""
    if any(row["rank"] in coverage.ranks_lacking_steps for row in tables["stragglers"]):
        return False
    least_wait = min(waits, key=lambda wait: wait.wait_ns, default=None)
    delay_ns = max((row["delay_ns"] for row in tables.get("stragglers", [])), default=0)
    if (
        least_wait
        and delay_ns > least_wait.wait_ns
        and any(v.code == "straggler" for v in verdicts)
    ):
        return False
    if coverage.damaged or coverage.unreadable:
        return True
    if least_wait is None:  # the traces show no communication, or cannot tell
        return not coverage.checks
    return _is_substantial(waits)


def _describe_waits(waits: list[_Wait], tables: Tables) -> str:
    if not waits:
        return "No complete trace shows the time spent waiting for other ranks, so it is unknown."
    wait_ns = round(median(wait.wait_ns for wait in waits))
    fraction = wait_ns / max(median(wait.period_ns for wait in waits), 1)
    subject = format_ranks([wait.rank for wait in waits]).capitalize()
    verb = "spends" if len(waits) == 1 else "spend"
    period = "per step" if tables.get("steps", True) else "over the trace"
    return (
        f"{subject} {verb} {duration(wait_ns)} {period} ({fraction:.0%}) in communication with no "
        "compute. That includes any time spent waiting for a rank that is not covered."
    )


def _get_next_step(coverage: Coverage) -> str:
    if coverage.damaged or coverage.unreadable:
        return "`tracemend check` gives the remedy for each file. Copy or record those ranks again."
    return "Add the traces of the other ranks, from every node, and run the report again."
