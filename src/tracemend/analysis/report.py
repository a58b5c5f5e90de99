"""Runs the analyses, and gathers their answers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from msgspec import to_builtins

from tracemend.analysis import compute, hangs, incomplete_run, memory, ranks, tree
from tracemend.analysis.absent_sections import withhold_absent_sections
from tracemend.analysis.answer import Answer, Row, Table, Verdict, Withheld
from tracemend.analysis.coverage import Coverage, build_coverage
from tracemend.analysis.verdicts import ranked
from tracemend.model.errors import TracemendError
from tracemend.model.findings import Finding
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.query.trace import RankTrace, each_rank

ANALYSES = [each for part in (hangs, ranks, compute, tree, memory) for each in part.ANALYSES]
_ROOMY = 3_000_000  # rows: of more, two analyses at once would take too much memory
SECTIONS = [name for analysis in ANALYSES for name in analysis.sections]


@dataclass(repr=False)
class Report:
    """`report["kernels"]` is that section's rows: none if it does not apply to the run."""

    verdicts: list[Verdict]
    tables: dict[str, Table]
    withheld: list[Withheld]
    findings: list[Finding]
    start_ts: int | None  # of the run, on the aligned clock
    coverage: Coverage

    def __getitem__(self, section: str) -> list[Row]:
        check_sections([section])
        return self.tables[section].rows if section in self.tables else []

    def __repr__(self) -> str:
        filled = [name for name, table in self.tables.items() if table.rows]
        return f"<Report: {len(self.verdicts)} verdicts; {', '.join(filled)}>"

    @property
    def step_lengths(self) -> list[int]:
        """Of each rank's steps but the stubs, with their GPU work where any rank has that."""
        lossy_ranks = {row["rank"] for row in self["ranks"] if row["steps"] is None}
        rows = [row for row in self["steps"] if not row["stub"] and row["rank"] not in lossy_ranks]
        spans = [row["span_ns"] for row in rows if row["span_ns"]]
        return spans or [row["dur_ns"] for row in rows if row["dur_ns"]]

    @property
    def step_count(self) -> int:
        """Without the stubs."""
        return len({row["step"] for row in self["steps"] if not row["stub"]})

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        sections = {name: table.rows for name, table in self.tables.items()}
        rest = {"withheld": self.withheld, "findings": self.findings, "start_ts": self.start_ts}
        return {
            "verdicts": to_builtins(self.verdicts),
            "coverage": to_builtins(self.coverage),
            **sections,
            **to_builtins(rest),
        }


def report(
    run: AlignedRun,
    work: Work,
    sections: Iterable[str] | None = None,
    visit: Callable[[RankTrace], object] = lambda _: None,
) -> Report:
    """`visit` sees each rank while it is in memory, which saves reading it again."""
    wanted = SECTIONS if sections is None else check_sections(sections)
    chosen = [each for each in ANALYSES if not set(wanted).isdisjoint(each.sections)]
    # Ranks are worked on side by side. One alone leaves a core for its analyses.
    alone = len(run.clocks) == 1 and sum(m.segment.events for m in run.members()) <= _ROOMY
    at_once = min(work.threads, 2) if alone and not work.cluster else 1

    def summarise(trace: RankTrace) -> list[Any]:
        # The last ones need the most memory, so they run before the others have kept theirs.
        found = trace.work.per_file(lambda each: trace.once(each.summarise), chosen[::-1], at_once)
        visit(trace)
        return found[::-1]

    summaries = each_rank(run, work, summarise, "Analysing")

    def combine(index: int) -> Answer:
        own = {rank: each[index] for rank, each in summaries.items()}
        answer: Answer = chosen[index].combine(own, run, work)
        return answer

    whole = Answer()
    for answer in work.per_file(combine, list(range(len(chosen))), at_once):
        whole.tables += answer.tables
        whole.verdicts += [each for each in answer.verdicts if each.section in wanted]
        whole.withheld += answer.withheld
    withhold_absent_sections(whole, run, wanted)
    withheld = [each for each in whole.withheld if each.section in wanted]
    rows = {table.name: table.rows for table in whole.tables}
    verdicts = ranked(whole.verdicts, rows.get("stragglers", []), rows.get("collectives", []))
    tables = {name: Table(name, "", []) for name in wanted}
    tables |= {table.name: table for table in whole.tables if table.name in wanted}
    computed = {name: rows.get(name, []) for analysis in chosen for name in analysis.sections}
    coverage = build_coverage(run, computed, whole.withheld)
    if incomplete_run.SECTION in computed:
        verdicts = incomplete_run.add_incomplete_run(verdicts, coverage, computed)
        if waiting := incomplete_run.describe_uncovered_waiting(coverage, computed):
            coverage.summary += f" {waiting}"
    start_ts = run.span(run.members())[0]
    return Report(verdicts, tables, withheld, run.findings, start_ts, coverage)


def check_sections(sections: Iterable[str]) -> list[str]:
    names = list(sections)
    if unknown := [name for name in names if name not in SECTIONS]:
        raise TracemendError(f"there is no section {unknown[0]!r}. Try {', '.join(SECTIONS)}.")
    return names
