import csv
import os
import sys
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any

import click
lazy import msgspec

from tracemend.cli import display, options
from tracemend.cli.findings import print_problems
from tracemend.model.units import printable, shortened
from tracemend.query.texts import likely_reads_texts
lazy from tracemend import api

Batches = Iterator[list[tuple[Any, ...]]]

_MOST_ROWS = 1000
_WIDEST_CELL = 100


@click.command()
@click.argument("query")
@options.paths
@options.run_options
@click.option("--csv", "as_csv", is_flag=True, help="Print the result as CSV.")
@options.as_json
def sql(query: str, paths: tuple[str, ...], as_csv: bool, as_json: bool, **run: Any) -> None:
    """Query a run with DuckDB SQL.

    Tables: events, slices, steps, kernels, collectives, flows, counters, memory, nodes, files,
    ranks, findings. `ts` and `dur` are nanoseconds on the aligned clock.

    \b
    tracemend sql "SELECT name, sum(self_dur) AS ns FROM slices
                   GROUP BY name ORDER BY ns DESC LIMIT 10" traces/
    """
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    if query and os.path.exists(query) and not all(map(os.path.exists, paths)):  # noqa: PTH110
        raise click.UsageError("Give the query first, in quotes, and then the paths.")
    with display.progress() as progress:
        opened = api.open(paths, lazy_args=not likely_reads_texts(query), progress=progress, **run)
    print_problems(opened.findings)
    with opened:
        names, batches = opened.rows(query)
        (_print_csv if as_csv else _print_json if as_json else _print_table)(names, batches)


def _print_json(names: list[str], batches: Batches) -> None:
    keys = [name if name not in names[:i] else f"{name}_{i}" for i, name in enumerate(names)]
    encoder = msgspec.json.Encoder(enc_hook=str, decimal_format="number")
    opening = b"["
    for batch in batches:
        rows = encoder.encode_lines(dict(zip(keys, row, strict=True)) for row in batch)
        click.echo(opening + rows[:-1].replace(b"\n", b",\n"), nl=False)
        opening = b",\n"
    click.echo(b"[]" if opening == b"[" else b"]")


def _print_csv(names: list[str], batches: Batches) -> None:
    shown = printable if sys.stdout.isatty() else str

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        # A spreadsheet would run such a cell as a formula.
        return shown("'" + value if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value)

    # The module quotes a carriage return only if its lines end in one.
    writer = csv.writer(SimpleNamespace(write=lambda line: sys.stdout.write(line[:-2] + "\n")))
    for batch in chain([[tuple(names)]], batches):
        writer.writerows([map(cell, row) for row in batch])


def _print_table(names: list[str], batches: Batches) -> None:
    rows = list(islice(chain.from_iterable(batches), _MOST_ROWS + 1))
    numbers = {i for row in rows for i, v in enumerate(row) if isinstance(v, int | float | Decimal)}
    widest = _WIDEST_CELL if sys.stdout.isatty() and len(names) > 1 else sys.maxsize
    cells = [["NULL" if v is None else shortened(str(v), widest) for v in row] for row in rows]
    display.print_table(names, cells[:_MOST_ROWS], numbers)
    if len(rows) > _MOST_ROWS:
        display.say(f"These are the first {_MOST_ROWS:,} rows. --csv and --json print all.", True)
