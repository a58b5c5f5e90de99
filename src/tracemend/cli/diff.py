import re
from typing import Any

import click

from tracemend.cli import display, options, tables
from tracemend.cli.findings import print_problems
from tracemend.cli.withheld import print_withheld
from tracemend.model.units import shortened
lazy from tracemend import api
lazy from tracemend.analysis.answer import Row
lazy from tracemend.analysis.diff.result import NOISE, SAME, TOTALS, Diff

_MOST_ROWS = 10
_WIDEST_PATH = 56


def _percent(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?%?", text.strip())):
        raise click.BadParameter(f"{text!r} is no percentage. Write it like 5%.")
    return float(found[1])


@click.command(context_settings=options.EXTRA_PATHS)
@click.argument("before")
@click.argument("after")
@click.option(
    "--fail-above",
    "limit",
    metavar="PERCENT",
    callback=_percent,
    help="Exit with 1 if the step grew by more than this, like 5%, and by more than noise; with "
    "2 if that cannot be judged. For logs: the count of collectives.",
)
@click.option("--section", "sections", metavar="NAME", multiple=True, help="Print this in full.")
@options.run_options
@options.as_json
def diff(
    before: str,
    after: str,
    limit: float | None,
    sections: tuple[str, ...],
    as_json: bool,
    **run: Any,
) -> int:
    """Show what changed per step between two runs."""
    options.refuse_extra_paths("one for each run")
    with display.progress() as progress:
        found = api.diff(before, after, progress=progress, **run)
    print_problems(found.findings)
    chosen = [found[name] for name in sections]
    if as_json:
        display.print_json(found.to_dict())
    else:
        for name, rows in zip(sections, chosen, strict=True):
            if rows:
                _print_table(found.tables[name].title, rows, whole=True)
            else:
                display.say(f"There are no {name} to compare.")
        if not sections:
            _print_changes(found)
        for note in found.notes:
            display.paragraph(note)
        print_withheld(found)
    return 0 if limit is None else _gate(found, limit)


def _print_table(title: str, rows: list[Row], whole: bool = False) -> None:
    display.title(title)
    if rows:
        tables.print_rows(rows, whole=whole)


def _print_changes(found: Diff) -> None:
    for name, table in found.tables.items():
        changed = [row for row in table.rows if name == TOTALS or _changed(row)]
        if not table.rows:
            continue
        shown = changed[:_MOST_ROWS]
        _print_table(table.title, [*map(_with_short_path, shown)] if name == "modules" else shown)
        more = max(len(changed) - _MOST_ROWS, 0)
        rest = len(table.rows) - len(changed)
        counts = [f"{more:,} more changed"] * bool(more)
        counts += [
            f"{rest:,} unchanged" + " or within noise" * ("noise_ns" in table.rows[0])
        ] * bool(rest)
        if counts:
            display.say(f"{', '.join(counts)}: --section {name}")
        click.echo()


def _with_short_path(row: Row) -> Row:
    """Paths differ at their ends."""
    key, path = next(iter(row.items()))
    return row | {key: shortened(path[::-1], _WIDEST_PATH)[::-1]}


def _changed(row: Row) -> bool:
    """Counts and sizes are exact, so a change in them is never noise."""
    exact = (row.get(f"before_{key}") != row.get(f"after_{key}") for key in ("calls", "bytes"))
    return row["status"] not in (NOISE, SAME) or any(exact)


def _gate(found: Diff, limit: float) -> int:
    failed, total = found.exceeds(limit), found[TOTALS][0]
    change = "up from 0" if total["change_pct"] is None else f"{total['change_pct']:+.1f}%"
    if failed:
        outcome = f"Failed: {total['name']} {change}, over the limit of {limit:g}%."
    else:
        change = "unchanged" if total["status"] == SAME else change
        outcome = f"Passed: {total['name']} {change}, within the limit of {limit:g}%."
    display.tell(outcome, err=True)
    return int(failed)
