"""Prints what was done to each rank's clock."""

from collections.abc import Callable
from typing import Any

import click

from tracemend.cli import display
from tracemend.model import units
lazy from tracemend.model.clock import Clock

_MOST_ROWS = 16
_OUTLIERS = 3
_WIDEST = 40
_METHODS = {
    "reference": "the reference",
    "same-host": "same host as the reference",
    "handshake": "the recorder's handshakes",
    "markers": "Composer's markers",
    "collectives": "ends of collectives",
    "user": "as given",
    "within-error": "left alone: the shift cannot be told from zero",
    "island": "aligned with other ranks, but not with the reference",
    "none": "left alone: no evidence",
}


def print_clocks(clocks: list[Clock]) -> None:
    alike: dict[tuple[str, ...], list[Clock]] = {}
    for clock in clocks:
        alike.setdefault(_row([clock]), []).append(clock)
    groups = list(alike.values())
    if len(groups) <= _MOST_ROWS:
        _print_groups(groups)
        return
    by_method: dict[str, list[Clock]] = {}
    for clock in clocks:
        by_method.setdefault(clock.method, []).append(clock)
    _print_groups(list(by_method.values()))
    extremes: dict[int, list[Clock]] = {}
    for field in ("offset_ns", "drift_ppm", "uncertainty_ns"):
        sizes = [abs(getattr(group[0], field) or 0) for group in groups]
        largest = sorted(range(len(groups)), key=sizes.__getitem__, reverse=True)[:_OUTLIERS]
        extremes |= {place: groups[place] for place in largest if sizes[place]}
    if extremes:
        click.echo("\nThe largest offsets, drifts and uncertainties; --json lists every rank:")
        _print_groups(list(extremes.values()))
    click.echo()


def _print_groups(groups: list[list[Clock]]) -> None:
    rows = []
    for group in groups:
        ranks = units.rank_list(clock.rank for clock in group).partition(" ")[2]
        rows.append((ranks if len(ranks) <= _WIDEST else f"{len(group):,} ranks", *_row(group)))
    header = "ranks", "host", "offset", "drift", "uncertainty", "clock"
    display.print_table(header, rows, {2, 3, 4})


def _row(clocks: list[Clock]) -> tuple[str, ...]:
    """Of clocks with one method. What differs between them is given as a range."""

    def spread(values: list[Any], text: Callable[[Any], str], zero: str = "0") -> str:
        ends = (text(end) if end else zero for end in (min(values), max(values)))
        return " to ".join(dict.fromkeys(ends))

    hosts, errors = {clock.host for clock in clocks}, [clock.uncertainty_ns for clock in clocks]
    drifts = [clock.drift_ppm or 0 for clock in clocks]
    return (
        units.plural(len(hosts), "host") if len(hosts) > 1 else clocks[0].host or "unknown",
        spread([clock.offset_ns for clock in clocks], units.duration),
        spread(drifts, "{:.1f} ppm".format, "0" if any(drifts) else "-"),
        "unknown" if None in errors else spread(errors, units.duration),
        _METHODS.get(clocks[0].method, clocks[0].method),
    )
