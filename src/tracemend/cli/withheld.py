"""Prints which figures a report or a diff leaves out, and why."""

import click

from tracemend.cli import display
from tracemend.model import units
lazy from tracemend.analysis.diff import Diff
lazy from tracemend.analysis.report import Report

_MOST_REASONS = 8


def print_withheld(found: Report | Diff, partly: bool = False) -> None:
    """With `partly`, a section that has rows may still have some figures of these ranks."""
    alike: dict[tuple[str, str], list[str]] = {}
    for each in found.withheld:
        who = f" for {units.shortened(units.rank_list(each.ranks))}" if each.ranks else ""
        alike.setdefault((who, each.reason), []).append(each.section)
    if alike:
        click.echo()
    for (who, reason), sections in list(alike.items())[:_MOST_REASONS]:
        part = "all or part of " * (partly and any(found[name] for name in sections))
        display.paragraph(f"Withheld{who}, since {reason}: {part}{', '.join(sections)}.")
    if len(alike) > _MOST_REASONS:
        display.say(f"--json has {units.plural(len(alike) - _MOST_REASONS, 'more reason')}.")
