"""Figures by name, summed within a rank and then over ranks."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tracemend.analysis.answer import Row
from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels, joined
from tracemend.store.sweeps import number

type Key = tuple[Any, ...]

MOST_ROWS = 10_000
"""Of a table by name. One more row sums up the rest."""


class Keys(NamedTuple):
    """An entry's key is its name, followed by its details. `name` and `detail` are numbers."""

    names: Labels
    name: Array
    details: list[Key]
    detail: Array


class Tally(NamedTuple):
    """Each column has an entry per key. Those named `min_` and `max_` are not sums."""

    keys: Keys
    columns: dict[str, Array]


def keyed(
    names: Labels,
    name: Array,
    detail: Array | None = None,
    tell: Callable[[int], Key] = lambda _: (),
) -> Keys:
    """`detail` has small codes. `tell` gets one entry with each code, and gives its details."""
    detail = np.zeros(len(name), np.int8) if detail is None else detail
    samples = _samples(detail).tolist()
    return Keys(names, name, [tell(each) if each >= 0 else () for each in samples], detail)


def tally(keys: Keys, **columns: Array) -> Tally:
    """Groups entries by key, and counts them. The name -1 stands for None."""
    codes = keys.name + 1 if len(keys.details) < 2 else pairs(keys.name, keys.detail)
    counts = np.bincount(codes)
    used = np.flatnonzero(counts)
    samples = _samples(codes)[used]
    reduced = {name: reduce(name, codes, each, len(counts))[used] for name, each in columns.items()}
    own = Keys(*keys.names.only(keys.name[samples]), keys.details, keys.detail[samples])
    return Tally(own, reduced | {"count": counts[used]})


def _samples(codes: Array) -> Array:
    """For each small code, an entry that has it, or -1."""
    samples = np.full(int(codes.max()) + 1 if len(codes) else 0, -1)
    samples[codes] = np.arange(len(codes))
    return samples


def pairs(first: Array, second: Array) -> Array:
    """A small code for each distinct pair."""
    return number(first.astype(np.int64), second.astype(np.int64))


def reduce(name: str, codes: Array, values: Array, groups: int) -> Array:
    """Each group's sum, or its least or greatest value where the name starts with min_ or max_."""
    values = values.astype(np.int64, copy=False)
    reduced = np.zeros(groups, np.int64)
    if extreme := {"min_": np.minimum, "max_": np.maximum}.get(name[:4]):
        reduced[codes] = values
    (extreme or np.add).at(reduced, codes, values)
    return reduced


def merged(
    tallies: dict[int, Tally], by: str, most: int | None = MOST_ROWS
) -> Iterator[tuple[Key, Row]]:
    """Each key's figures over all ranks, the greatest `by` first. A column that any rank lacks is
    left out, and `share_pct` is the key's part of `by`."""
    if not (parts := list(tallies.values())):
        return
    keys, row = ranked(parts, by, most)
    columns = {
        name: reduce(name, row, np.concatenate([p.columns[name] for p in parts]), len(keys))
        for name in parts[0].columns
        if all(name in part.columns for part in parts)
    }
    whole = int(columns[by].sum())
    for key, figures in zip(keys, rows_of(columns), strict=True):
        figures["share_pct"] = percent(figures[by], whole)
        yield key, figures


def ranked(parts: list[Tally], by: str, most: int | None = MOST_ROWS) -> tuple[list[Key], Array]:
    """The key of each row of a table, and the row of each of the parts' entries."""
    names, name = joined([(part.keys.names, part.keys.name) for part in parts])
    known: dict[Key, int] = {}
    numbers = ([known.setdefault(key, len(known)) for key in p.keys.details] for p in parts)
    own = zip(numbers, parts, strict=True)
    detail = np.concatenate([np.array(each, np.int32)[part.keys.detail] for each, part in own])
    codes = pairs(name, detail)
    samples, details = _samples(codes), list(known)
    sums = reduce(by, codes, np.concatenate([part.columns[by] for part in parts]), len(samples))
    shown = np.argsort(-sums, kind="stable")[:most]
    found = zip(names.take(name[samples[shown]]), detail[samples[shown]].tolist(), strict=True)
    keys = [(text, *details[number]) for text, number in found]
    if left := len(samples) - len(shown):
        keys.append((the_rest(left), *[None] * (len(keys[0]) - 1)))
    row = np.full(len(samples), len(shown))
    row[shown] = np.arange(len(shown))
    return keys, row[codes]


def the_rest(count: int) -> str:
    return f"({count:,} more)"


def rows_of(columns: dict[str, Array]) -> list[Row]:
    lines = zip(*(each.tolist() for each in columns.values()), strict=True)
    return [dict(zip(columns, line, strict=True)) for line in lines]


def pick(figures: Row, names: str) -> Row:
    """These figures in this order, with None for those that are missing."""
    return {name: figures.get(name) for name in names.split()}


def groups_of(codes: Array) -> list[Array]:
    """The indices of the entries with each code, by code."""
    order = np.argsort(codes, kind="stable")
    ordered = codes[order]
    lasts = np.flatnonzero(np.diff(ordered))
    return np.split(order, lasts + 1) if len(order) else []


def percent(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 3) if whole else None
