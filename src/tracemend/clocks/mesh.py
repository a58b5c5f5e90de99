"""The groups that a rank may have used, by their axis: their stride and their size."""

from collections.abc import Hashable
from functools import cache

from tracemend.model.calls import Group
from tracemend.store.ranks import Member


def candidate_groups(member: Member, world: int) -> dict[Hashable, Group]:
    """Those that it declares, or else those that it has in any device mesh of the job's size."""
    groups: dict[Hashable, Group] = {}
    rank = member.rank
    for group in member.segment.groups:
        if len(group.ranks) > 1 and rank in group.ranks:
            axis = (group.spaced[2], len(group.ranks)) if group.spaced else group.listed
            # Groups with the same ranks cannot be told apart, so have no name.
            groups[axis] = Group.of(None, group.ranks) if axis in groups else group
    for stride, size in () if member.segment.groups else _axes(member.segment.world_size or world):
        first = rank // (stride * size) * (stride * size) + rank % stride
        groups[stride, size] = Group(None, (first, first + (size - 1) * stride + 1, stride))
    return groups


@cache
def _axes(world: int) -> list[tuple[int, int]]:
    divisors = [each for each in range(1, world + 1) if world % each == 0]
    return [(a, b // a) for a in divisors for b in divisors if b > a and b % a == 0]
