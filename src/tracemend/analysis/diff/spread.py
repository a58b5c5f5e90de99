"""A typical step's value, and how large a difference chance explains (Yuen's test)."""

import math
from typing import NamedTuple

import numpy as np

from tracemend.scan.columns import Array

_TRIMMED = 0.2
_FREEDOMS = np.array([1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 7, 10, 20, 60, 1e9])
_STUDENT = {  # two-sided quantiles at those degrees of freedom
    95: (12.71, 8.03, 6.02, 4.303, 3.575, 3.182, 2.776, 2.571, 2.365, 2.228, 2.086, 2.0, 1.96),
    99: (63.66, 29.27, 17.82, 9.925, 7.164, 5.841, 4.604, 4.032, 3.499, 3.169, 2.845, 2.66, 2.576),
}


class Typical(NamedTuple):
    """An entry per series. `variance` is that of `value`, and NaN with a single step."""

    value: Array
    variance: Array
    freedom: Array
    lowest: Array
    highest: Array
    steps: int


def typical(series: Array, step: Array, values: Array, count: int, steps: int) -> Typical:
    """From a value for some pairs of series and step; the others are 0. The mean leaves out the
    highest and lowest fifth, so that a warm-up step counts for little. That would erase what only
    a few steps have, so such a series gets the plain mean."""
    cut = int(steps * _TRIMMED)
    mean = np.bincount(series, values, count) / steps
    present = np.bincount(series, minlength=count)
    squares = np.bincount(series, (values - mean[series]) ** 2, count) + (steps - present) * mean**2
    kept = np.full(count, steps)

    usual = present >= steps - cut
    chosen = usual[series]
    table = np.zeros((np.count_nonzero(usual), steps))
    table[np.cumsum(usual)[series[chosen]] - 1, step[chosen]] = values[chosen]
    table.sort()
    middle = table[:, cut : steps - cut]
    mean[usual], kept[usual] = middle.mean(1), steps - 2 * cut
    squares[usual] = table.clip(middle[:, :1], middle[:, -1:]).var(1) * steps
    lowest, highest = np.zeros(count), np.zeros(count)
    np.maximum.at(highest, series, values)
    lowest[usual] = table[:, 0]
    variance = squares / np.where(kept > 1, kept * (kept - 1), np.nan)
    return Typical(mean, variance, kept - 1, lowest, highest, steps)


def noise(before: Typical, after: Typical, confidence: int) -> Array:
    """Half the width of the confidence interval of each difference. NaN where it is unknown."""
    variance = before.variance + after.variance
    spread = sum(each.variance**2 / each.freedom.clip(1) for each in (before, after))
    freedom = variance**2 / np.where(variance > 0, spread, 1)
    quantile = np.interp(-1 / freedom.clip(1), -1 / _FREEDOMS, np.log(_STUDENT[confidence]))
    found: Array = np.exp(quantile) * np.sqrt(variance)
    return found


def apart(before: Typical, after: Typical, confidence: int) -> Array:
    """Whether each step of one run is above each of the other, in more steps than chance would
    order so. That shows a change however widely the steps are spread."""
    orders = math.comb(before.steps + after.steps, before.steps)
    enough = orders * (100 - confidence) >= 200
    found: Array = enough & ((before.highest < after.lowest) | (after.highest < before.lowest))
    return found
