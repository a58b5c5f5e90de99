"""Chooses among the ways to lay two lanes against each other, or declines to."""

import math

from msgspec import Struct

from tracemend.clocks.bounds import CLOSE_ENDS, PLAUSIBLE_OFFSET
from tracemend.model.units import MICROSECOND

_NOISE_FLOOR = 5 * MICROSECOND
_LONG = 24


class Guess(Struct):
    """That call `i` of one lane is call `j` of another, and so on in order. A lag is the time
    between a pair's ends, each on its own clock."""

    i: int
    j: int
    overlap: int
    count: int  # of the pairs whose lags were measured
    unlike: float  # the share of pairs whose operations or sizes differ
    other_steps: float  # and of those whose step numbers differ
    bounded: bool  # whether they bracket the offset from both sides
    lag: float
    spread: float  # the mean distance of the lags from a line
    jumps: float  # and from the lag before
    waiting: float  # how much the difference between a pair's durations varies
    lane: int = -1
    whole: bool = False  # it pairs every call of both lanes
    same_window: bool = False

    @property
    def misfits(self) -> float:
        return self.unlike + self.other_steps

    @property
    def close(self) -> bool:
        return self.spread <= CLOSE_ENDS and self.count >= 2

    @property
    def proven(self) -> bool:
        """The ends of one collective stay together. Those of look-alikes wander apart, by jumps
        that are small beside the distance that they add up to."""
        return (self.close and self.count >= 8) or (self.long and not self.wanders)

    @property
    def simultaneous(self) -> bool:
        return abs(self.lag) <= 2 * self.spread + 2 * CLOSE_ENDS

    @property
    def credible(self) -> bool:
        """Far-apart clocks need more proof: look-alikes too keep close for a few calls."""
        if abs(self.lag) <= PLAUSIBLE_OFFSET:
            return self.other_steps < 0.5 or self.simultaneous or self.proven
        steady = self.long and self.jumps > 1.2 * self.spread  # pure noise gives 1.4
        return steady or (self.proven and self.spread <= 2 * _NOISE_FLOOR)

    @property
    def synchronises(self) -> bool:
        """They come at different times, and leave together."""
        return self.count >= 4 and self.waiting > 3 * self.spread + _NOISE_FLOOR

    @property
    def long(self) -> bool:
        return self.count >= _LONG

    @property
    def wanders(self) -> bool:
        return self.long and self.jumps < self.spread

    def roughness(self, side: int = 0) -> float:
        """The logarithm of the spread, or the low (-1) or high (1) end of its likely range."""
        doubt = 1.5 / math.sqrt(self.count - 1) if self.count > 1 else 99
        return math.log(self.spread + _NOISE_FLOOR) + side * doubt


def choose(guesses: list[Guess]) -> Guess | None:
    """By timing; then by labels and step numbers, clocks that agree already, and order."""
    guesses = [guess for guess in guesses if guess.credible]
    if len(guesses) > 1:
        enough = min(8, max(guess.count for guess in guesses) / 2)
        guesses = [guess for guess in guesses if guess.count >= enough]
        limit = min(guess.roughness(1) for guess in guesses) + math.log(2)
        guesses = [guess for guess in guesses if guess.roughness(-1) <= limit]
        fewest = min(guess.misfits for guess in guesses)
        guesses = [guess for guess in guesses if guess.misfits == fewest]
        for quality in ("simultaneous", "same_window", "whole"):
            guesses = [guess for guess in guesses if getattr(guess, quality)] or guesses
    return guesses[0] if len(guesses) == 1 else None
