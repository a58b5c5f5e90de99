"""Decides which of some like ranks are slow, and which only seem so by chance."""

from typing import NamedTuple

import numpy as np

from tracemend.model.units import MILLISECOND
from tracemend.scan.columns import Array

_WORTH_TELLING = 0.05  # of a step
_LEAST = MILLISECOND / 2
_SURE = 4.5  # standard errors
_LONE = 0.15  # of a step, where too few steps tell the noise
_STALL = 0.5  # of a step, for a rank that is late only at times
_MOSTLY = 0.7  # of the steps
_ALONE = 4  # times the other ranks' time in an annotation
_MAD_TO_SIGMA = 1.4826


class Late(NamedTuple):
    line: int
    steps: Array  # whether it is late in each
    ns: float  # by how much, in those
    doubt: float  # how far noise may have moved that


type Labels = dict[str, tuple[float, float]]
"""A rank's time per step in each larger annotation: the lower quartile, and the median."""


def excess(own: Array) -> Array:
    """Each rank's value in each step, less the median of the ranks that are not the slowest."""
    usual: Array = np.median(np.sort(own, axis=0)[:-1], axis=0)
    return own - usual


def late_ones(own: Array, blocked: Array, labels: list[Labels], step_ns: float) -> list[Late]:
    """The arrays have a line per rank, and a column per step. The worst comes first."""
    ranks, steps = own.shape
    over = excess(own)
    typical = np.median(over, axis=1)
    # Noise is what differences between ranks do from step to step, and between the quick ranks.
    apart = own - np.roll(own, 1, axis=0)
    jitter = _MAD_TO_SIGMA * np.median(np.abs(np.diff(apart, axis=1))) / 2 if steps > 1 else 0
    scatter = _MAD_TO_SIGMA * np.median(np.abs(np.sort(typical)[:-1])) if ranks > 4 else 0
    floor = max(_LEAST, step_ns * (_WORTH_TELLING if steps > 2 else _LONE))
    doubt = float(_SURE * max(jitter / np.sqrt(steps), scatter))
    least, always = max(floor, doubt), np.ones(steps, bool)
    # A rank that starts to record early has a long first step, and nobody waits for it.
    waited_for = excess(-blocked) > over / 4
    alone = _alone(labels, floor) if steps > 2 else {}
    found = []
    for index in np.flatnonzero(over.max(axis=1) > floor).tolist():
        steady = np.mean(over[index] > typical[index] / 2) > _MOSTLY
        stalls = over[index] > max(least, _STALL * step_ns, 2 * _SURE * jitter)
        stalls &= waited_for[index]
        if typical[index] > least and steady and waited_for[index].mean() > 0.5:
            found.append(Late(index, always, float(typical[index]), doubt))
        elif index in alone and typical[index] > max(alone[index] - doubt, alone[index] / 4):
            found.append(Late(index, always, alone[index], doubt))
        elif stalls.sum() > 1:
            found.append(Late(index, stalls, float(np.median(over[index][stalls])), doubt))
    return sorted(found, key=lambda each: -each.ns * each.steps.sum())


def _alone(labels: list[Labels], least: float) -> dict[int, float]:
    """What ranks lose steadily in an annotation that takes the others next to nothing. That shows
    even where the noise in the rest of the step is larger."""
    found: dict[int, float] = {}
    for name in {name for own in labels for name, (low, _) in own.items() if low > least}:
        low, middle = np.array([own.get(name, (0, 0)) for own in labels]).T
        usual = np.median(np.sort(middle)[:-1])
        for index in np.flatnonzero(low > max(_ALONE * usual, usual + least)).tolist():
            found[index] = max(found.get(index, 0), float(middle[index] - usual))
    return found
