"""Prints an analysis's table, each value in the unit that its key ends in."""

import re
from typing import Any

from tracemend.cli import display
from tracemend.model import units

type Row = dict[str, Any]

_NARROWEST = 36
_LONG = 60
_CPP_NOISE = re.compile(r"^void |\(anonymous namespace\)::|at::native::")


def print_rows(rows: list[Row], origin: int = 0, whole: bool = False) -> None:
    """Times of day count from `origin`. Unless `whole`, long text is cut and the last columns are
    left out, to fit the screen."""
    keys = [key for key in rows[0] if whole or any(row[key] is not None for row in rows)]
    if whole:  # one long name would push every row's figures off the screen
        keys.sort(key=lambda key: any(len(str(row[key])) > _LONG for row in rows))
    header = [_heading(key) for key in keys]
    cells = [[cell(key, row[key], origin) for key in keys] for row in rows]
    numeric = {i for i, key in enumerate(keys) if any(_is_number(row[key]) for row in rows)}
    if not whole:
        widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
        room = display.columns() + 2
        while len(keys) > 2 and sum(min(width, _NARROWEST) + 2 for width in widths) > room:
            pair = keys[-2] == keys[-1].replace("after", "before")  # one alone says nothing
            del keys[-1 - pair :], header[-1 - pair :], widths[-1 - pair :]
        cells = [row[: len(keys)] for row in cells]
        most = max(widths)
        while most > _NARROWEST and sum(min(width, most) + 2 for width in widths) > room:
            most = min(most - 1, room)
        most = max(most, _NARROWEST)
        cells = [[_cut(*each, most) for each in zip(keys, row, strict=True)] for row in cells]
    display.print_table(header, cells, numeric)


def cell(key: str, value: object, origin: int = 0) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list) and key.endswith("ranks"):
        return units.rank_list(value).partition(" ")[2]
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if not isinstance(value, int | float):
        return str(value)
    if key.endswith(("_ns", "_ts")):
        return units.duration(round(value - origin * key.endswith("_ts"))) if value else "0"
    if key.endswith("bytes"):
        return "-" * (value < 0) + units.size(abs(round(value))) if value else "0"
    if key.endswith("_per_s"):
        power = min(5, (len(str(int(value))) - 1) // 3)
        return f"{value / 1000**power:.1f} {' kMGTP'[power]}".rstrip()
    if key.endswith(("rank", "step", "id", "stream")):
        return str(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:,.{1 + (key[-4:] != '_pct')}f}"


def print_spread(rows: list[Row]) -> None:
    """For a table with a row per rank, and too many to read: each column's range."""
    lines = []
    for key in list(rows[0])[1:]:
        known = sorted((row[key], row["rank"]) for row in rows if _is_number(row[key]))
        if known and not key.endswith(("_ts", "id", "device")):
            ends = [f"{cell(key, value)} (rank {rank})" for value, rank in (known[0], known[-1])]
            lines.append((_heading(key), ends[0], cell(key, known[len(known) // 2][0]), ends[1]))
    display.print_table(("", "lowest", "median", "highest"), lines, {1, 2, 3})


def _cut(key: str, text: str, most: int) -> str:
    """Paths differ at their ends, and names at their starts."""
    way = -1 if key in ("path", "module", "file") else 1
    text = _CPP_NOISE.sub("", text) if len(text) > most else text
    return units.shortened(text[::way], most)[::way]


def _heading(key: str) -> str:
    key = "peak_at" if key == "peak_ts" else key
    key = key.removesuffix("_ns").removesuffix("_ts").replace("_pct", " %")
    return key.replace("bytes_per_s", "B/s").replace("_per_s", "/s").replace("_", " ")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
