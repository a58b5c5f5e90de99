"""Works out the groups that a trace does not name, from whose calls fit in time.

Ranks run one program, so lanes with the same calls lie along the same axis of the device mesh. The
axis is chosen once for such a family, on the evidence of several of its lanes.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache

from tracemend.clocks.axes import MISFITS, Trial, choose_axis, counts
from tracemend.clocks.guesses import Guess
from tracemend.clocks.lanes import Circle, Lane
from tracemend.clocks.mesh import candidate_groups
from tracemend.model.calls import Group
from tracemend.store.hosts import Hosts
from tracemend.store.ranks import Member

Axis = Hashable
Options = dict[Lane, dict[Axis, Group]]

_SAMPLE = 8


def sample[Item](items: Sequence[Item]) -> list[Item]:
    """A few, evenly spread, the last first."""
    count = min(len(items), _SAMPLE)
    return [items[(len(items) - 1) * k // max(count - 1, 1)] for k in reversed(range(count))]


class GroupFinder:
    def __init__(
        self, members: list[Member], hosts: Hosts, test: Callable[[Lane, int], Guess | None]
    ) -> None:
        """`test` lays a lane against a rank."""
        self._hosts, self._test = hosts, test
        self._traced = {member.rank for member in members}
        self._world = max(self._traced) + 1
        self._cut = {member.rank for member in members if member.file.cut}
        self._claimed: dict[int, list[set[int]]] = defaultdict(list)  # by id of a member
        self._fit = cache(self._measure)
        self.traced = cache(self._traced_in)

    def claim(self, lanes: list[Lane], circle: Circle) -> None:
        ranks = set(self.traced(circle.group.ranks))
        for lane in () if circle.point_to_point else lanes:
            self._claimed[id(lane.member)].append(ranks)

    def circles(self, family: list[Lane]) -> Iterator[tuple[Lane, Circle]]:
        """For each lane that is still free when its turn comes."""
        self._fit.cache_clear()
        options = {lane: self._options(lane) for lane in sample(family)}
        if not (choice := self._choose(options)):
            return
        trial, sure = choice
        for lane in sorted(family, key=lambda each: -len(each.calls)):
            self._fit.cache_clear()
            if lane.free and (group := self._options(lane, trial.axis).get(trial.axis)):
                peer = sum(group.ranks[:2]) - lane.member.rank
                if not lane.exchanges or trial.admits(self._fit(lane, peer)):
                    group = group if sure else Group.of(None, self.traced(group.ranks))
                    yield lane, Circle(group, lane.exchanges, sure)

    def _traced_in(self, ranks: Sequence[int]) -> list[int]:
        fewer = ranks if len(ranks) < len(self._traced) else sorted(self._traced)
        return [rank for rank in fewer if rank in ranks and rank in self._traced]

    def _options(self, lane: Lane, only: Axis = None) -> dict[Axis, Group]:
        """A send's or a receive's peer is the neighbour on an axis, on whichever side fits."""
        rank, groups = lane.member.rank, candidate_groups(lane.member, self._world)
        if not lane.exchanges:
            return groups
        peers: dict[Axis, set[int]] = defaultdict(set)
        for ranks in (group.ranks for group in groups.values()):
            place = ranks.index(rank)
            for peer in {*ranks[max(place - 1, 0) : place + 2]} - {rank}:
                peers[abs(peer - rank)].add(peer)
        options = {}
        for axis, sides in peers.items():
            if only in (None, axis):
                fitting = {
                    peer for peer in sides if len(peers) + len(sides) == 2 or self._fit(lane, peer)
                }
                if len(fitting) == 1:
                    options[axis] = Group.of(None, sorted((rank, *fitting)))
        return options

    def _measure(self, lane: Lane, rank: int) -> Guess | None:
        guess, host = self._test(lane, rank), self._hosts[lane.member.rank]
        if not guess or not counts(guess, lane):
            return None
        elsewhere = not host or host != self._hosts[rank]
        return guess if elsewhere or guess.simultaneous or guess.proven else None

    def _choose(self, options: Options) -> tuple[Trial, bool] | None:
        axes = list({axis: None for groups in options.values() for axis in groups})
        lane = max(options, key=lambda each: len(each.calls))
        if len(candidate_groups(lane.member, self._world)) == len(axes) == 1:
            return Trial(axes[0], set(), [], 0, True), True
        trials = [trial for axis in axes if (trial := self._try(options, axis))]
        if not (fitting := [trial for trial in trials if trial.guesses]):
            return None
        return choose_axis(fitting, lane, fitting == trials, len(self._claimed[id(lane.member)]))

    def _try(self, options: Options, axis: Axis) -> Trial | None:
        """None if too many ranks do not fit. A trial without guesses had no ranks to try."""
        ranks = {lane: self.traced(on[axis].ranks) for lane, on in options.items() if axis in on}
        pairs = [(lane, r) for lane in ranks for r in sample(ranks[lane]) if r != lane.member.rank]
        guesses, misfits = [], 0
        for lane, rank in pairs:
            if guess := self._fit(lane, rank):
                guesses.append(guess)
            elif self._cut.isdisjoint((rank, lane.member.rank)):
                misfits += 1
                if misfits > MISFITS * len(pairs):
                    return None
        everyone = {(lane.member.rank, r) for lane in ranks for r in ranks[lane]}
        across = all(
            len(found.intersection(ranks[lane])) < 2
            for lane in ranks
            for found in self._claimed[id(lane.member)]
        )
        others = {(own, rank) for own, rank in everyone if own != rank}
        return Trial(axis, others, guesses, len(guesses) + misfits, across)
