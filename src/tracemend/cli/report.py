from statistics import median
from typing import Any

import click

from tracemend.cli import display, options, page, tables
from tracemend.cli.findings import print_problems
from tracemend.cli.withheld import print_withheld
from tracemend.model import units
lazy from tracemend import api
lazy from tracemend.analysis.answer import Table
lazy from tracemend.analysis.coverage import describe_scope
lazy from tracemend.analysis.report import Report, check_sections

_BRIEF = ("gpu", "waiting", "critical_path", "kernels", "operators", "collectives", "memory")
_TOP_ROWS = 5
_MOST_RANKS = 8
_MOST_VERDICTS = 5


@click.command()
@options.paths
@click.option(
    "--section",
    "sections",
    metavar="NAME",
    multiple=True,
    help="Print only this table, in full. The report ends with their names.",
)
@page.output
@options.run_options
@options.as_json
def report(
    paths: tuple[str, ...],
    sections: tuple[str, ...],
    output: str | None,
    force: bool,
    as_json: bool,
    **run: Any,
) -> None:
    """Say why the step is slow, or why the job hung.

    Verdicts come first, ranked by the time at stake. Reads traces, flight-recorder dumps and
    memory snapshots.
    """
    check_sections(sections)
    page.check(output, force)
    with display.progress() as progress, api.open(paths, progress=progress, **run) as opened:
        found = opened.report(*sections)
        written = output and opened.write(output, force=force, view="overview")
    print_problems(found.findings)
    if as_json:
        display.print_json(found.to_dict())
    elif sections:
        for name, table in found.tables.items():
            if table.rows:
                display.title(table.title)
                tables.print_rows(table.rows, found.start_ts or 0, whole=True)
            elif not any(each.section == name for each in found.withheld):
                display.say(f"This run has nothing for the section {name}.")
        print_withheld(found, partly=True)
        if found.coverage.selection or not found.coverage.has_all_data:
            display.paragraph(describe_scope(found.coverage))
    else:
        _print_verdicts(found)
        print_withheld(found, partly=True)
        for table in (found.tables[name] for name in _BRIEF if found[name]):
            _print_brief(table, found.start_ts or 0)
        if filled := [name for name in found.tables if found[name]]:
            click.echo()
            display.paragraph(f"--section NAME prints one in full: {', '.join(filled)}.")
    if written:
        page.tell(written)


def _print_verdicts(found: Report) -> None:
    if ranks := found["ranks"]:
        steps = "no steps" if all(row["steps"] == 0 for row in ranks) else "steps unknown"
        if lengths := found.step_lengths:
            length = units.duration(round(median(lengths)))
            steps = f"{units.plural(found.step_count, 'step')} of {length}"
        click.secho(f"{units.plural(len(ranks), 'rank')}, {steps}", bold=True)
        if found.coverage.selection:
            display.paragraph(f"Selection: {found.coverage.selection}")
        click.echo()
    for number, verdict in enumerate(found.verdicts[:_MOST_VERDICTS], 1):
        display.paragraph(verdict.message, f"{number}. ", bold=True)
        display.paragraph(verdict.evidence, "   ")
        display.paragraph(f"Next: {verdict.next_step} (--section {verdict.section})", "   ")
    if (more := len(found.verdicts) - _MOST_VERDICTS) > 0:
        display.say(f"--json has {units.plural(more, 'more verdict')}.")
    if found.verdicts:
        return
    if found.coverage.checks:
        display.say("No problem stands out in what was checked.")
    else:
        hint = "" if found.withheld else " Try `tracemend tree`, `sql` or `view`."
        display.tell(f"There is nothing here that the report can judge.{hint}")
    display.paragraph(found.coverage.summary)


def _print_brief(table: Table, origin: int) -> None:
    rows, by_rank = table.rows, next(iter(table.rows[0])) == "rank"
    shown = rows if by_rank else rows[:_TOP_ROWS]
    click.echo()
    display.title(
        table.title + f" (the top {len(shown)} of {len(rows):,})" * (len(shown) < len(rows))
    )
    if by_rank and len(rows) > _MOST_RANKS:
        tables.print_spread(rows)
    else:
        tables.print_rows(shown, origin)
