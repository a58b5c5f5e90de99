"""Lookups in columns. An index of -1 stands for none."""

import numpy as np

from tracemend.scan.columns import Array


def at(values: Array, rows: Array, default: int = -1) -> Array:
    """`default` stands in for -1, and for a row past the end."""
    if not len(values):
        return np.full(np.shape(rows), default)
    return np.where((rows < 0) | (rows >= len(values)), default, values.take(rows, mode="clip"))


def find(keys: Array, wanted: Array) -> Array:
    """Where each wanted key first occurs."""
    order = np.argsort(keys, kind="stable")
    rows = at(order, np.searchsorted(keys[order], wanted))
    return np.where(at(keys, rows) == wanted, rows, -1)


def nearest(parent: Array, wanted: Array) -> Array:
    """Each row if it is wanted, or else its nearest ancestor that is."""
    if not wanted.any():
        return np.full(len(parent), -1)
    up = np.append(np.where(wanted, np.arange(len(parent)), parent), -1)
    while not np.array_equal(higher := up[up], up):
        up = higher
    return up[:-1]


def in_sequence(rows: Array, group: Array) -> tuple[Array, Array]:
    """Each row with the next one of its group. `group` has an entry for each of `rows`."""
    order = np.argsort(group, kind="stable")
    rows, same = rows[order], group[order[1:]] == group[order[:-1]]
    return rows[:-1][same], rows[1:][same]


def expanded(first: Array, after: Array) -> tuple[Array, Array]:
    """All the rows of several ranges: the number of its range, and the row."""
    sizes = after - first
    number = np.repeat(np.arange(len(first)), sizes)
    return number, np.arange(len(number)) + (first - np.cumsum(sizes) + sizes)[number]
