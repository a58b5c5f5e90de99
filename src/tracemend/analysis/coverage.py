"""What a report covers: its ranks, its selection and the checks that ran."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec import Struct

from tracemend.analysis.answer import Row, Withheld
from tracemend.formats import flight_recorder
from tracemend.model import units
from tracemend.query.run import AlignedRun
from tracemend.query.selection_text import describe_selections

type Tables = Mapping[str, list[Row]]


class DamagedRanks(Struct):
    ranks: list[int]
    reason: str


class UnreadableFile(Struct):
    path: str
    reason: str


class Coverage(Struct):
    """`missing_ranks` are those of the job that have no trace and that no selection left out."""

    ranks: list[int]
    world_size: int | None
    missing_ranks: list[int]
    ranks_lacking_steps: list[int]
    damaged: list[DamagedRanks]
    unreadable: list[UnreadableFile]
    selection: str | None
    checks: list[str]
    skipped_checks: list[str]
    summary: str = ""

    @property
    def has_all_data(self) -> bool:
        return not (
            self.missing_ranks or self.ranks_lacking_steps or self.damaged or self.unreadable
        )


def _has_column(section: str, column: str) -> Callable[[Tables], bool]:
    def has_column(tables: Tables) -> bool:
        return any(row[column] is not None for row in tables.get(section, []))

    return has_column


_CHECKS: dict[str, Callable[[Tables], bool]] = {
    "data loading": _has_column("steps", "data_ns"),
    "slow steps": lambda tables: (
        len({r["step"] for r in tables.get("steps", []) if r["span_ns"]}) > 3
    ),
    "exposed communication and copies": _has_column("gpu", "total_ns"),
    "GPU idle time": _has_column("idle", "idle_ns"),
    "memory": _has_column("memory", "peak_bytes"),
}
_HANGS = "hangs"


def build_coverage(run: AlignedRun, tables: Tables, withheld: list[Withheld]) -> Coverage:
    """Return the coverage of a report on `run` that computed `tables`."""
    complete_ranks = []
    ranks_by_reason: dict[str, list[int]] = {}
    for rank, completeness in run.completeness_by_rank.items():
        if completeness.reason:
            ranks_by_reason.setdefault(completeness.reason, []).append(rank)
        else:
            complete_ranks.append(rank)
    has_run = _find_checks_that_ran(run, tables, withheld)
    coverage = Coverage(
        sorted({member.rank for member in run.members()}),
        max((member.segment.world_size or 0 for member in run.members()), default=0) or None,
        run.missing_ranks,
        _find_ranks_lacking_steps(complete_ranks, tables.get("steps", [])),
        [DamagedRanks(ranks, reason) for reason, ranks in ranks_by_reason.items()],
        [UnreadableFile(path, reason) for path, reason in run.unreadable_files.items()],
        describe_selections(run),
        [name for name in has_run if has_run[name]],
        [name for name in has_run if not has_run[name]],
    )
    coverage.summary = _summarize_coverage(coverage)
    return coverage


def _find_checks_that_ran(
    run: AlignedRun, tables: Tables, withheld: list[Withheld]
) -> dict[str, bool]:
    """Return for each check whether it had the data to run."""
    uncompared = {r for entry in withheld if entry.section == "stragglers" for r in entry.ranks}
    compared = {row["rank"] for row in tables.get("waiting", [])} - uncompared
    has_dumps = _HANGS in tables and bool(run.companions(flight_recorder.FORMAT))
    are_hangs_withheld = any(entry.section == _HANGS for entry in withheld)
    return {
        "stragglers": len(compared) > 1,
        **{name: has_input(tables) for name, has_input in _CHECKS.items()},
        _HANGS: has_dumps and (bool(tables[_HANGS]) or not are_hangs_withheld),
    }


def _find_ranks_lacking_steps(ranks: list[int], step_rows: list[Row]) -> list[int]:
    """Return those of `ranks` that lack most of the steps which at least half of them have."""
    steps_by_rank: dict[int, set[int]] = {rank: set() for rank in ranks}
    for row in step_rows:
        if row["rank"] in steps_by_rank and not row["stub"]:
            steps_by_rank[row["rank"]].add(row["step"])
    rank_counts = Counter(step for steps in steps_by_rank.values() for step in steps)
    usual_steps = {step for step, count in rank_counts.items() if 2 * count >= len(ranks)}
    return [
        r for r, steps in steps_by_rank.items() if 2 * len(steps & usual_steps) < len(usual_steps)
    ]


def describe_gaps(coverage: Coverage) -> list[str]:
    """Return a clause for the missing ranks, each kind of damage and the unreadable files."""
    clauses = []
    if ranks := coverage.missing_ranks:
        verb = "has" if len(ranks) == 1 else "have"
        clauses.append(f"{format_ranks(ranks)} of {coverage.world_size or 0:,} {verb} no trace")
    if ranks := coverage.ranks_lacking_steps:
        verb = "lacks" if len(ranks) == 1 else "lack"
        clauses.append(f"{format_ranks(ranks)} {verb} most of the steps that the others recorded")
    clauses += [f"on {format_ranks(each.ranks)}, {each.reason}" for each in coverage.damaged[:3]]
    if files := coverage.unreadable:
        name = f"`{units.shortened(Path(files[0].path).name)}`"
        subject = (
            f"{len(files):,} files cannot be read, such as {name}"
            if len(files) > 1
            else f"{name} cannot be read"
        )
        clauses.append(f"{subject}, since {files[0].reason}")
    return clauses


def format_ranks(ranks: list[int]) -> str:
    return units.shortened(units.rank_list(ranks))


def describe_scope(coverage: Coverage) -> str:
    """Return a sentence on the ranks and the selection."""
    scope = format_ranks(coverage.ranks) if coverage.ranks else "the dumps and logs"
    if coverage.world_size and coverage.ranks:
        scope += f" of {coverage.world_size:,}"
    selection = f"selection: {coverage.selection}" if coverage.selection else "no selection"
    return f"Covers {'; '.join([scope, *describe_gaps(coverage), selection])}."


def _summarize_coverage(coverage: Coverage) -> str:
    sentences = [describe_scope(coverage)]
    if coverage.checks:
        sentences.append(f"Checked: {', '.join(coverage.checks)}.")
    if coverage.skipped_checks:
        sentences.append(f"Not checked: {', '.join(coverage.skipped_checks)}.")
    return " ".join(sentences)
