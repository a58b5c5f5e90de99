"""Finds steps in the lag between two clocks, from pairs of calls that are the same collective."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tracemend.clocks.bounds import CLOSE_ENDS, MOST_DRIFT, PLAUSIBLE_OFFSET, ROUNDING
from tracemend.scan.columns import Array

_MAX_STEP_COUNT = 6
_MAX_INFERRED_STEP_COUNT = 3  # where the pairing itself rests on the steps
_MIN_STEP_TO_JITTER = 6
_DOMINANT_STEP_FACTOR = 15  # times the noise; no wandering looks like such a step
_MIN_PAIR_COUNT = 3
_WINDOW_SIZE = 64  # pairs on each side of a step from which its size is measured
_MIN_STEADY_COUNT = 8  # pairs on each side, for a step that causality does not prove
_STEADY_FACTOR = 10  # times the noise, likewise
_SIGNIFICANT = 5  # standard errors
_MAD_TO_SIGMA = 1.4826


class LagSeries(NamedTuple):
    """An entry per pair, in recording order. `lag` is the time between the ends of its calls, and
    causality bounds the true offset by `low` and `high`, which may be infinite."""

    time: Array
    lag: Array
    low: Array
    high: Array
    kind: Array


class LagStep(NamedTuple):
    """The lag grows by `size`, give or take `error`, before the pair at `position`."""

    position: int
    size: float
    error: float


class _Level(NamedTuple):
    """The pairs on one side of a possible step, without drift."""

    pair_count: int
    time: float
    lag: float
    deviations: Array
    low: float
    high: float


def find_lag_steps(series: LagSeries) -> tuple[list[LagStep], float]:
    """Return the certain steps in order, and the size of the largest change that is significant
    but could also come from the transfers."""
    if len(series.lag) < _MIN_PAIR_COUNT or np.ptp(series.lag) <= 2 * ROUNDING:
        return [], 0.0
    slope, slope_error = _estimate_slope(series.time, series.lag)
    trend = series.lag[0] + slope * (series.time - series.time[0])
    series = series._replace(
        lag=series.lag - trend, low=series.low - trend, high=series.high - trend
    )
    steps: list[LagStep] = []
    suspected_size = 0.0
    pending = [(0, len(series.lag))]
    while pending and len(steps) < _MAX_STEP_COUNT:
        start, stop = pending.pop()
        for index in _propose_indices(series.lag[start:stop]):
            step, is_certain = _measure_step(series, start, start + index, stop, slope_error)
            if step and is_certain:
                steps.append(step)
                pending += [(start, step.position), (step.position, stop)]
                break
            suspected_size = max(suspected_size, abs(step.size) if step else 0)
    if len(steps) > 1:  # a first measurement may have reached across a neighboring step
        edges = [0, *sorted(step.position for step in steps), len(series.lag)]
        bounds = zip(edges, edges[1:], edges[2:], strict=False)
        measured = (_measure_step(series, *each, slope_error)[0] for each in bounds)
        steps = [step for step in measured if step]
    return steps, suspected_size


def are_steps_sufficient(series: LagSeries, steps: list[LagStep]) -> bool:
    """Return whether `steps` are all that is wrong with `series`. Between steps, the ends of one
    collective stay together, whereas the calls of two runs of one script wander apart."""
    edges = [0, *sorted(step.position for step in steps), len(series.lag)]
    slope, _ = _estimate_slope(series.time, series.lag)
    lag = series.lag - slope * series.time
    medians = [_get_median(lag[start:stop]) for start, stop in pairwise(edges)]
    level = np.repeat(medians, np.diff(edges)) + slope * series.time
    fits = (series.low - CLOSE_ENDS <= level) & (level <= series.high + CLOSE_ENDS)
    residual = series.lag - level
    spread, jitter = _get_median(np.abs(residual)), _get_median(np.abs(np.diff(residual)))
    if len(steps) > _MAX_INFERRED_STEP_COUNT or np.abs(level).min() > PLAUSIBLE_OFFSET:
        return False
    size = max(abs(step.size) for step in steps)
    return size > _DOMINANT_STEP_FACTOR * max(spread, jitter) or bool(
        np.count_nonzero(~fits) <= 1 + len(fits) // 10
        and spread <= jitter + CLOSE_ENDS / 5
        and size > _MIN_STEP_TO_JITTER * jitter
    )


def _get_median(values: Array) -> float:
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def _estimate_slope(time: Array, lag: Array) -> tuple[float, float]:
    """Return the median slope over short baselines, few of which cross a step, and its error."""
    distance = len(lag) // 8 + 1
    elapsed, change = time[distance:] - time[:-distance], lag[distance:] - lag[:-distance]
    slopes = change / np.maximum(elapsed, ROUNDING)
    slope = _get_median(slopes)
    spread = _MAD_TO_SIGMA * _get_median(np.abs(slopes - slope))
    error = 1.5 * spread / math.sqrt(len(slopes))
    if error > MOST_DRIFT / 3 or abs(slope) > MOST_DRIFT + 3 * error:
        return 0.0, MOST_DRIFT / 3
    return slope, error


def _propose_indices(lag: Array) -> list[int]:
    """Return the best splits of `lag` into two levels: with its extreme values, and without."""
    count = len(lag)
    if count < 2:
        return []
    smoothed = lag.copy()  # a running median of three removes outliers and keeps steps
    lower, upper = np.minimum(lag[:-2], lag[2:]), np.maximum(lag[:-2], lag[2:])
    smoothed[1:-1] = np.minimum(np.maximum(lag[1:-1], lower), upper)
    ordered = np.sort(smoothed)
    clipped = np.minimum(np.maximum(smoothed, ordered[count // 10]), ordered[-1 - count // 10])
    before = np.arange(1, count)
    scale = np.sqrt(before * (count - before))
    sums = ((values - values.mean()).cumsum()[:-1] for values in (smoothed, clipped))
    return list(dict.fromkeys(int((np.abs(each) / scale).argmax()) + 1 for each in sums))


def _measure_level(series: LagSeries, window: slice) -> _Level:
    lag, time = series.lag[window], series.time[window]
    level = _get_median(lag)
    skipped = int(len(lag) >= 6)  # the tightest bound may be from a pair of swapped calls
    low, high = np.sort(series.low[window])[-1 - skipped], np.sort(series.high[window])[skipped]
    return _Level(len(lag), time[len(lag) // 2], level, np.abs(lag - level), low, high)


def _measure_step(
    series: LagSeries, start: int, index: int, stop: int, slope_error: float
) -> tuple[LagStep | None, bool]:
    """Return the step before `index` if it is significant, and whether it is certain: either no
    single offset satisfies causality on both sides, or calls of one kind shift far beyond noise."""
    earlier = slice(max(start, index - _WINDOW_SIZE), index)
    later = slice(index, min(stop, index + _WINDOW_SIZE))
    before, after = _measure_level(series, earlier), _measure_level(series, later)
    size = after.lag - before.lag
    drift = 3 * slope_error * abs(after.time - before.time) + 2 * ROUNDING
    noises = [
        _MAD_TO_SIGMA * _get_median(level.deviations) if level.pair_count > 2 else 0
        for level in (before, after)
    ]
    standard_error = 1.25 * max(noises) * math.sqrt(1 / before.pair_count + 1 / after.pair_count)
    is_proven = max(after.low - before.high, before.low - after.high) > 2 * drift
    if not is_proven and abs(size) <= _SIGNIFICANT * standard_error + drift:
        return None, False
    if not is_proven and min(before.pair_count, after.pair_count) < _MIN_STEADY_COUNT:
        # A few late ends are no step while their own brackets contain the other side's level.
        short, level = (
            (earlier, after.lag) if before.pair_count < after.pair_count else (later, before.lag)
        )
        spread = max(np.ptp(series.lag[short]), *noises) if short.stop - short.start > 1 else np.inf
        is_sharp = abs(size) > _STEADY_FACTOR * spread
        if not is_sharp and series.low[short].max() <= level <= series.high[short].min():
            return None, False
    is_steady = (
        min(before.pair_count, after.pair_count) >= _MIN_STEADY_COUNT
        and abs(size) > CLOSE_ENDS + _STEADY_FACTOR * max(noises) + drift
        and np.isin(series.kind[later], series.kind[earlier]).mean() > 0.5
        and np.isin(series.kind[earlier], series.kind[later]).mean() > 0.5
    )
    widths = (max(abs(each.high - each.lag), abs(each.lag - each.low)) for each in (before, after))
    error = sum(width if math.isfinite(width) else abs(size) for width in widths)
    return LagStep(index, size, error + drift), bool(is_proven or is_steady)
