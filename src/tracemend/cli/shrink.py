from typing import Any

import click

from tracemend.cli import display, options
from tracemend.cli.changes import print_changes
from tracemend.cli.findings import print_problems
from tracemend.model import units
lazy from tracemend import api
lazy from tracemend.export.shrink.writing import Shrunk, check_output
lazy from tracemend.model.stamp import Loss

_MOST_CATEGORIES = 12
_LOSSES = {
    "whitespace": "whitespace and long timestamps",
    "args": "redundant args",
    "python_frames": "Python frames",
    "memory_events": "memory events between the peaks",
    "nested_operators": "nested operators",
    "other_slices": "other slices",
}


@click.command()
@options.paths
@options.output("A .json, .json.gz or .json.zst file, or a folder for a file per rank.")
@options.max_size
@options.run_options
@options.as_json
def shrink(
    paths: tuple[str, ...], output: str, force: bool, max_size: int, as_json: bool, **run: Any
) -> None:
    """Make a trace small enough for a viewer.

    Gives up no more than it must, in this order: whitespace, redundant args, short Python frames,
    memory events between the peaks, short nested operators, whole steps. The kernels, collectives
    and marks of the steps that stay are all kept.
    """
    check_output(output, force)
    with display.progress() as progress, api.open(paths, progress=progress, **run) as opened:
        shrunk = opened.shrink(output, max_size=max_size, force=force)
    print_problems(shrunk.findings)
    if as_json:
        display.print_json(shrunk)
        return
    _print_space(shrunk)
    if shrunk.given_up:
        lines = [
            (_loss(loss, shrunk), f"{loss.events:,}" if loss.events else "", units.size(loss.size))
            for loss in shrunk.given_up
        ]
        display.print_table(("given up", "events", "size"), lines, {1, 2})
        click.echo()
    if shrunk.steps:
        display.say(_steps(shrunk))
    print_changes(shrunk.changes)
    wrote = []
    for file in shrunk.files:
        facts = units.rank_list(file.ranks), units.plural(file.events, "event")
        wrote.append(f"Wrote {file.output}: {', '.join(facts)}, {units.size(file.size)}")
    display.print_lines(wrote, "Wrote")


def _print_space(shrunk: Shrunk) -> None:
    shares = [
        (units.shortened(s.category) or "(none)", s.events, s.size, s.events_kept, s.size_kept)
        for s in shrunk.space
    ]
    if len(rest := shares[_MOST_CATEGORIES - 1 :]) > 1:
        events, size, events_kept, size_kept = map(sum, list(zip(*rest, strict=True))[1:])
        shares[-len(rest) :] = [(f"{len(rest):,} others", events, size, events_kept, size_kept)]
    lines = [
        (name, f"{events:,}", units.size(size), f"{events_kept:,}", units.size(size_kept))
        for name, events, size, events_kept, size_kept in shares
    ]
    header = "category", "events", "size", "events kept", "size kept"
    display.print_table(header, lines, {1, 2, 3, 4})
    click.echo()


def _loss(loss: Loss, shrunk: Shrunk) -> str:
    if loss.what == "steps":
        gone = len(shrunk.steps) - len(shrunk.steps_kept)
        return f"{units.plural(gone, 'step')}, and " * bool(gone) + "what lies outside steps"
    under = f" under {units.duration(loss.under_ns)}" if loss.under_ns else ""
    return _LOSSES[loss.what] + under


def _steps(shrunk: Shrunk) -> str:
    kept = units.rank_list(shrunk.steps_kept).replace("rank", "step")
    count = f"{len(shrunk.steps_kept):,} of {len(shrunk.steps):,}"
    slowest = f"{shrunk.slowest_step}" + ", which did not fit" * (
        shrunk.slowest_step not in shrunk.steps_kept
    )
    return f"Kept {kept} ({count}). Typical: {shrunk.typical_step}. Slowest: {slowest}."
