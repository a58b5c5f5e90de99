"""A user's choice of ranks or steps, and the check that the run has them."""

from collections.abc import Collection, Container

from tracemend.model import units
from tracemend.model.errors import TracemendError


class Ranges:
    def __init__(self, ranges: list[range]) -> None:
        self.ranges = ranges

    def __contains__(self, number: object) -> bool:
        return any(number in each for each in self.ranges)


def check_choice(chosen: Container[int], present: Collection[int], noun: str) -> None:
    """Raise if `chosen` has a number, or a whole range, with no match in `present`.

    `noun` is "rank" or "step".
    """
    if isinstance(chosen, Ranges | range):
        ranges = chosen.ranges if isinstance(chosen, Ranges) else [chosen]
        unmatched = [each for each in ranges if each and not any(n in each for n in present)]
        absent = [str(each[0]) if len(each) == 1 else f"{each[0]}-{each[-1]}" for each in unmatched]
    else:
        numbers = chosen if isinstance(chosen, Collection) else ()
        absent = [str(number) for number in numbers if number not in present]
    if absent:
        held = units.rank_list(present).replace("rank", noun)
        raise TracemendError(
            f"this run has no {noun} {units.some(absent)}. Choose among its {held}."
        )
