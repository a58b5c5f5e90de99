"""Prints findings: in full for `check` and `repair`, and a line each for the other commands."""

from collections import Counter
from collections.abc import Container, Iterable
from itertools import count

import click
lazy from rich.cells import cell_len

from tracemend.cli.display import folded, say, tell
from tracemend.cli.main import LACKS_INPUT
from tracemend.model.units import plural, shortened, some
lazy from tracemend.model.findings import Finding

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_TOLD_NOTES = (
    "no-rank",
    "partial-trace",
    "stored-twice",
    "unmatched-collectives",
    "unaligned",
    "repeated-steps",
)
_MOST_LINES = 10
_MOST_ALIKE = 8
_EXAMPLES = 3


def _print_finding(found: Finding, path: str | None, label: str, remedy: bool) -> None:
    """In the manner of a compiler's error."""
    tell(folded(found.message), f"{label}[{found.code}]", _COLOURS[found.severity])
    if path:
        place = f":{found.line}:{found.column}" if found.line else ""
        say(f"  --> {path}{place}" + (f" (byte {found.offset:,})" if found.line else ""))
    if found.excerpt and found.caret is not None:
        before = found.excerpt[: found.caret]
        say(f"   | {found.excerpt}")
        click.echo(f"   | {' ' * cell_len(before)}{click.style('^', _COLOURS[found.severity])}")
    if found.count > 1 and found.places:
        others = [f"{place.line}:{place.column}" for place in found.places[1:5]]
        say(
            f"   = {found.count:,} in all; next at {', '.join(others)}"
            + ", ..." * (found.count > 5)
        )
    if remedy:
        tell(f"   = {found.remedy}", indent=5)
    click.echo()


def print_findings(
    findings: Iterable[tuple[Finding, str | None]], advised: Container[str] | None = None
) -> None:
    """Each with its path. Of a fault that many files have, a few stand for all. After a repair,
    only the `advised` codes still need their remedy."""
    findings, counts = list(findings), Counter[str]()
    alike: dict[str, list[str]] = {}
    for found, path in findings:
        alike.setdefault(found.code, []).append(path or shortened(found.message))
    for found, path in findings:
        counts[found.code] += 1
        paths = alike[found.code]
        if len(paths) <= _MOST_ALIKE or counts[found.code] <= _EXAMPLES:
            label = found.severity if advised is None else _outcome(found)
            _print_finding(found, path, label, advised is None or found.code in advised)
        if len(paths) > _MOST_ALIKE and counts[found.code] == _EXAMPLES:
            more = f"{len(paths) - _EXAMPLES:,} more with {found.code}, which --json lists"
            tell(f"{more}: {some(paths[_EXAMPLES:], _EXAMPLES)}")
            click.echo()


def print_problems(findings: list[Finding]) -> None:
    """What a command met on its way, a line each, on stderr. An unreadable input makes it exit
    with 1."""
    if any(found.code == "unreadable" for found in findings):
        click.get_current_context().meta[LACKS_INPUT] = True
    shown = [f for f in findings if f.severity != "note" or f.code in _TOLD_NOTES]
    if len(shown) > _MOST_LINES:  # a fault of many files must not hide that of one
        turns = {code: count() for code in {found.code for found in shown}}
        shown.sort(key=lambda found: next(turns[found.code]))
    shown[:_MOST_LINES] = sorted(shown[:_MOST_LINES], key=lambda found: found.path is not None)
    for found in shown[:_MOST_LINES]:
        place = f":{found.line}:{found.column}" if found.line else ""
        where = f"{found.path}{place}: " if found.path else ""
        times = f" ({found.count:,} in all)" if found.count > 1 and found.path else ""
        text = where + folded(found.message) + times
        tell(text, _outcome(found), _COLOURS[found.severity], err=True)
    if len(shown) > _MOST_LINES:
        more = plural(len(shown) - _MOST_LINES, "more finding")
        say(f"{more}: `tracemend check` lists them all.", err=True)


def _outcome(found: Finding) -> str:
    """The severity, as a command that mends what it reads puts it."""
    return (
        "repaired" if found.severity == "error" and found.code != "unreadable" else found.severity
    )
