"""Judges on which axis of the device mesh a family of lanes meets."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from tracemend.clocks.guesses import Guess
from tracemend.clocks.lanes import Lane

MISFITS = 0.25
"""The share of a group's ranks that may fail to fit, such as those of another job."""

_ALIKE = math.log(1.3)


@dataclass
class Trial:
    """How some lanes of the family fit the other ranks on one axis."""

    axis: Hashable
    pairs: set[tuple[int, int]]  # each of those lanes' ranks, with every other rank on its axis
    guesses: list[Guess]
    tried: int
    across: bool  # it shares no two ranks with a group that was found before

    @cached_property
    def roughness(self) -> float:
        return fmean(guess.roughness() for guess in self.guesses)

    @property
    def merit(self) -> float:
        """The pairs that fit, less those that do not."""
        return len(self.pairs) * (2 * len(self.guesses) / self.tried - 1)

    def admits(self, guess: Guess | None) -> bool:
        """Whether a pair is about as smooth as this trial's best."""
        limit = min((each.roughness(1) for each in self.guesses), default=math.inf)
        return not self.guesses or (guess is not None and guess.roughness() <= limit + _ALIKE)

    def outdoes(self, other: Trial) -> bool:
        shared = len(self.pairs & other.pairs)
        return self.merit > other.merit and 2 * shared >= min(len(self.pairs), len(other.pairs))


def counts(guess: Guess, lane: Lane) -> bool:
    """Whether a rank outside the group would hardly fit this well."""
    if guess.close or not guess.bounded:
        return guess.close and guess.count >= (2 if guess.bounded else 4)
    return guess.count >= min(8, max(3, len(lane.calls) / 2))


def choose_axis(
    trials: list[Trial], lane: Lane, others_refuted: bool, axes_found: int
) -> tuple[Trial, bool] | None:
    """The axis, and whether its groups are surely whole.

    Ranks that share a group move in step, so their calls in other groups fit too. An axis across
    those found already is the safer choice; of the safe ones, the largest wins.
    """
    best = min(trial.roughness for trial in trials)
    lone = others_refuted and len(trials) == 1
    held = [
        trial
        for trial in trials
        if sum(_shows(each, lane, best, lone) for each in trial.guesses)
        >= (1 - MISFITS) * trial.tried
    ]
    safe = [trial for trial in held if trial.across] or held
    if axes_found > 1:  # then all ranks may well meet
        safe = safe + [trial for trial in held if trial.roughness <= best + _ALIKE]
    largest = [trial for trial in safe if not any(other.outdoes(trial) for other in safe)]
    if not largest:
        return None
    chosen = min(largest, key=lambda trial: trial.roughness)
    rivals = [trial for trial in largest if trial.pairs != chosen.pairs]
    if any(rival.roughness < chosen.roughness + 2 * _ALIKE for rival in rivals):
        return None
    wider = [trial for trial in held if trial is not chosen and trial.pairs >= chosen.pairs]
    return chosen, all(trial.merit < chosen.merit for trial in wider)


def _shows(guess: Guess, lane: Lane, best: float, lone: bool) -> bool:
    """Whether two ranks wait for each other, and do not just keep the same pace.

    Ends lie further apart between hosts than within one, but they do not wander. The stages of a
    pipeline keep pace at a steady lag, which looks like an offset, so there the bar is higher.
    """
    alike = guess.roughness() - best <= _ALIKE + 0.8 / math.sqrt(guess.count)
    if guess.wanders:
        return alike and guess.close
    if lane.alone or (guess.synchronises and (guess.long or not lane.in_pipeline)):
        return True
    enough = guess.count >= (4 if guess.close else 8)
    return alike and (
        guess.proven or (guess.close and enough) or (lone and (guess.close or enough))
    )
