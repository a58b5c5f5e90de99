"""`merge` and `convert`: one command, under the two names that people look for."""

from typing import Any

import click

from tracemend.cli import display, options
from tracemend.cli.changes import print_changes
from tracemend.cli.clocks import print_clocks
from tracemend.cli.findings import print_problems
from tracemend.model import units
lazy from tracemend import api
lazy from tracemend.export.timeline import check_output
lazy from tracemend.store.discovery import as_output


def _writer(name: str, description: str) -> click.Command:
    @click.command(name, help=description)
    @options.paths
    @options.output("A .json, .json.gz, .json.zst, .pftrace, .parquet, .et or .html file.")
    @click.option(
        "--allow-mixed", is_flag=True, help="Write .et from an execution trace of two writers."
    )
    @options.run_options
    @options.as_json
    def command(
        paths: tuple[str, ...],
        output: str,
        force: bool,
        allow_mixed: bool,
        as_json: bool,
        **run: Any,
    ) -> None:
        check_output(as_output(output), force)
        with display.progress() as progress, api.open(paths, progress=progress, **run) as opened:
            written = opened.write(output, force=force, allow_mixed=allow_mixed)
        print_problems(written.findings)
        if as_json:
            display.print_json(written)
            return
        if len(written.ranks) > 1:
            print_clocks(written.ranks)
        print_changes(written.changes)
        if written.left_out:
            display.tell(written.left_out)
        ranks = units.rank_list(c.rank for c in written.ranks) if written.ranks else "no ranks"
        ranks = display.folded(ranks)
        events = units.plural(
            written.events, "event" if written.output in written.files else "node"
        )
        display.tell(
            f"Wrote {units.some(written.files, 3)}: {ranks}, {events}, {units.size(written.size)}"
        )

    return command


merge = _writer(
    "merge",
    """Put any set of ranks on one timeline.

    Damaged files are repaired on the way. Processes are named and ordered by rank, and ids and
    flows are kept apart.""",
)
convert = _writer(
    "convert",
    """Rewrite a trace for another tool, by the output's name.

    .json and .pftrace are drawn right by viewers: pairs become whole slices, and crossing slices
    get lanes. .parquet is for pandas, Polars and DuckDB. .et is a Chakra graph for each rank, from
    its execution trace and the Kineto trace beside it. .html is the viewer as one file.""",
)
