from pathlib import Path
from typing import Any, Literal

import click
from click.core import ParameterSource

from tracemend.cli import display, options
from tracemend.cli.changes import print_changes
from tracemend.cli.copies import print_copies
from tracemend.cli.findings import print_problems
from tracemend.model import units
lazy from tracemend import api
lazy from tracemend.store.discovery import as_output

_MOST_LINES = 20


@click.command()
@options.paths
@options.output("The folder for the pieces.")
@click.option(
    "--by",
    type=click.Choice(["step", "rank"]),
    help="A piece per step, or a file per rank of any size. Default: as few pieces as fit.",
)
@options.max_size
@options.run_options
@options.as_json
def split(
    paths: tuple[str, ...],
    output: str,
    force: bool,
    by: Literal["step", "rank"] | None,
    max_size: int,
    as_json: bool,
    **run: Any,
) -> None:
    """Cut a run into complete traces that fit a viewer.

    Each piece is a folder with a file per rank, which HTA and TensorBoard read. A step over the
    limit is cut inside. Dumps, logs and execution traces are copied, and the output folder opens
    as the original run.
    """
    source = click.get_current_context().get_parameter_source("max_size")
    limit = None if source is ParameterSource.DEFAULT else max_size
    with display.progress() as progress, api.open(paths, progress=progress, **run) as opened:
        done = opened.split(output, by=by, max_size=limit, force=force)
    print_problems(done.findings)
    if as_json:
        display.print_json(done)
        return
    sizes: dict[Path, list[int]] = {}
    for file in done.files:
        sizes.setdefault(as_output(file.output).parent, []).append(file.size)
    lines = [(str(piece), f"{len(each):,}", units.size(max(each))) for piece, each in sizes.items()]
    if len(lines := sorted(lines)) > _MOST_LINES:
        lines[_MOST_LINES - 2 : -1] = [("...", "", "")]
    display.print_table(("piece", "files", "largest"), lines, {1, 2})
    print_changes(done.changes)
    print_copies(done.copied)
    counts = units.plural(len(sizes), "piece"), units.plural(len(done.files), "file")
    total = units.size(sum(file.size for file in done.files))
    display.say(f"Wrote {output}: {', '.join(counts)}, {total}")
