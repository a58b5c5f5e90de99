"""What each link says of two clocks: a line through the lags of its ends, and a hard bracket.

Starts measure stragglers, not clocks. Ends come together, and the closer the shorter the transfer.
"""

import math

import numpy as np

from tracemend.clocks.bounds import MOST_DRIFT, ROUNDING
from tracemend.clocks.calls import RunCalls
from tracemend.clocks.matching import Link
from tracemend.scan.columns import Array

FIELDS = np.dtype(
    [("link", int), ("a", int), ("b", int), ("proven", bool), ("inferred", bool)]
    + [(name, float) for name in ("lag", "lag_error", "slope", "slope_error", "low", "high")]
    + [("reach", float), ("tightest", int, 2)]
    + [(name, float, 2) for name in ("lag_at", "low_at", "high_at")]
)
"""Lags and bounds are what to add to b's clock to get a's. Each `_at` has its moment on the clock
of a, and on that of b. `tightest` has the calls that give the bounds."""

_LEAST_FOR_DRIFT = 8


def weigh(calls: RunCalls, links: list[Link], leader: Array) -> Array:
    transfer = np.full(len(calls) + 1, np.inf)
    np.minimum.at(transfer, leader, np.where(calls.waits, calls.end - calls.start, np.inf))
    found = []
    for index, link in enumerate(links):
        telling = calls.waits[link.a] | calls.waits[link.b]
        telling &= calls.finished[link.a] & calls.finished[link.b]
        if telling.any():
            a, b = link.a[telling], link.b[telling]
            owners = calls.owner[a[0]], calls.owner[b[0]]
            facts = _facts(calls, a, b, transfer[a])
            found.append((index, *owners, link.proven, link.inferred, *facts))
    return np.array(found, FIELDS)


def _facts(calls: RunCalls, a: Array, b: Array, transfer: Array) -> tuple[object, ...]:
    time, other_time = calls.end[a], calls.end[b]
    lags, weights = time - other_time, 1 / (transfer + 5 * ROUNDING)
    middle = float(time @ weights / weights.sum())
    slope, slope_error = _slope(time - time.mean(), lags - lags[0])
    trend = (time - middle) * (slope if abs(slope) > 2 * slope_error else 0)
    order = np.argsort(lags - trend)
    level, share = (lags - trend)[order], weights[order].cumsum()
    lag = float(np.interp(share[-1] / 2, share - weights[order] / 2, level))

    lows = np.where(calls.waits[b], calls.start[a] - other_time, -np.inf)
    highs = np.where(calls.waits[a], time - calls.start[b], np.inf)
    low, high = np.argmax(lows - trend), np.argmin(highs - trend)
    spread = float(np.abs(level - lag) @ weights[order] / share[-1])
    # Ranks have places in a ring or a tree, so some of the lag never averages out.
    error = ROUNDING + spread * (0.3 + 1 / math.sqrt(len(a))) + 0.02 * len(a) / share[-1]
    reach = 4 * spread + len(a) / share[-1]
    if math.isinf(highs[high] - lows[low]):  # a send may have ended long before its receive began
        error += 3 * spread + float(np.abs(calls.start[a] - calls.start[b] - lag).mean())
        reach = math.inf
    moments = (middle, middle - lag), *((time[k], time[k] - lag) for k in (low, high))
    return lag, error, slope, slope_error, lows[low], highs[high], reach, a[[low, high]], *moments


def _slope(time: Array, lags: Array) -> tuple[float, float]:
    """Huber's regression, and its standard error."""
    if len(time) < _LEAST_FOR_DRIFT or not time.any():
        return 0.0, 10 * MOST_DRIFT
    weights = np.ones(len(time))
    for _ in range(3):
        centred = time - time @ weights / weights.sum()
        square = float(centred**2 @ weights)
        slope = float(centred * lags @ weights) / square
        residual = lags - lags @ weights / weights.sum() - slope * centred
        size = np.abs(residual)
        limit = 2 * np.partition(size, len(size) // 2)[len(size) // 2] + ROUNDING / 2
        weights = limit / np.maximum(size, limit)
    noise = math.sqrt(np.square(residual * weights).sum() / (len(time) - 2) + (ROUNDING / 4) ** 2)
    error = noise / math.sqrt(square) / float(np.mean(size <= limit)) * (1 + 4 / len(time))
    return (slope, error) if abs(slope) <= MOST_DRIFT else (0.0, max(error, abs(slope)))
