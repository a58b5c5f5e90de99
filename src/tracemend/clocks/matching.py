"""Finds which calls on which ranks are the same collective."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tracemend.clocks.calls import RunCalls
from tracemend.clocks.graph import Graph
from tracemend.clocks.groups import GroupFinder, sample
from tracemend.clocks.guesses import Guess, choose
from tracemend.clocks.lanes import Circle, Lane, Lanes, Split, families
from tracemend.clocks.pairing import MOST_PROBED, Pairing
from tracemend.scan.columns import Array
from tracemend.store.hosts import Hosts

_ENOUGH = 16  # calls by which two lanes must overlap, unless that is over half of one
_SPOTS = (0.0, 1.0, 0.5)
_MOST_LANES = 12


@dataclass
class Link:
    """Pairs of calls, of two ranks."""

    a: Array
    b: Array
    proven: bool
    inferred: bool  # the trace does not state their group


class Matcher:
    """Calls of one collective get the same `leader`: one of them. The others have -1."""

    def __init__(self, calls: RunCalls, hosts: Hosts, tolerates_steps: bool = False) -> None:
        """With `tolerates_steps`, lanes are paired at one shift whatever their clocks do. Such
        matches serve only to measure the steps."""
        self.tolerates_steps = tolerates_steps
        self._incomplete_links: list[Link] = []
        self.calls, self.lanes = calls, Lanes(calls)
        self.leader = np.full(len(calls), -1)
        self.links: list[Link] = []
        self.refusals: set[tuple[int, int]] = set()  # ranks of one group whose calls do not fit
        self._groups = GroupFinder(calls.members, hosts, self._test)
        self._lanes: list[Lane] = []
        self._formed_lanes: list[Lane] = []
        self._of_rank: dict[tuple[int, int], list[int]] = {}  # by circle and rank
        self._use(calls.start, calls.end, with_seq=True)

    def match_by_order(self) -> None:
        """Needs no common clock. Where one way to form lanes fails, the next gets what is left."""
        circle = self.lanes.circle
        self._match_stated(circle >= 0)
        if (self.calls.seq >= 0).any():  # batches of sends can put a group's counts out of step
            self._use(self.calls.start, self.calls.end, with_seq=False)
            self._match_stated((circle >= 0) & ~np.isin(circle, circle[self.leader >= 0]))
        tried: set[tuple[int, int, int]] = set()
        for split in (Lanes.by_queue, Lanes.as_one, Lanes.by_kind):
            self._form_lanes(split, circle < 0)
            for family in families([lane for lane in self._lanes if lane.identity not in tried]):
                if free := [lane for lane in family if lane.free]:
                    for lane, found in self._groups.circles(free):
                        self._lead(lane, found, self._groups.traced(found.group.ranks))
            tried.update(lane.identity for lane in self._lanes)

    def match_by_time(self, start: Array, end: Array, island: Array) -> None:
        """On aligned clocks, matches what order could not: the calls outside their leader's window,
        and those of lanes with holes. Calls that stay single lead themselves."""
        self._use(start, end, with_seq=False)
        leader, circle = self.leader, self.lanes.circle
        unfinished = np.isin(circle, circle[self._open]) & (circle >= 0) & self.calls.matchable
        teams: dict[tuple[int, int], list[Lane]] = defaultdict(list)
        for lane in self.lanes.split(unfinished, Lanes.by_circle):
            owner = self.calls.owner[lane.calls[0]]
            teams[lane.circle, island[owner]].append(lane)
        for lanes in teams.values():
            known = np.unique(np.concatenate([leader[lane.calls] for lane in lanes]))
            known = known[known >= 0]
            for own in (lane.calls for lane in lanes if leader[lane.calls].min() < 0):
                known = known[np.argsort(start[known], kind="stable")]
                partner = self._pairing.simultaneous(own, known)
                partner[np.isin(partner, leader[own])] = -1
                new = own[(leader[own] < 0) & (partner < 0)]
                leader[own] = np.where(leader[own] < 0, partner, leader[own])
                leader[new], known = new, np.concatenate((known, new))
            self._match_single_calls(np.concatenate([lane.calls for lane in lanes]), start)

    def _match_single_calls(self, team_calls: Array, start: Array) -> None:
        """Retry the calls that stayed single, among the collectives that their rank lacks.

        Such a call may also overlap the edge of a neighbor, which has its partner by now.
        """
        leader, owner = self.leader, self.calls.owner
        leaders, sizes = np.unique(leader[team_calls], return_counts=True)
        singles = leaders[(sizes == 1) & (leaders >= 0)]
        leaders = leaders[leaders >= 0]
        leaders = leaders[np.argsort(start[leaders], kind="stable")]
        for rank_index in np.unique(owner[singles]).tolist():
            own = singles[owner[singles] == rank_index]
            own = own[np.argsort(start[own], kind="stable")]
            joined = leader[team_calls[owner[team_calls] == rank_index]]
            partner = self._pairing.simultaneous(own, leaders[~np.isin(leaders, joined)])
            matched, partner = own[partner >= 0], partner[partner >= 0]
            leader[matched] = partner
            leaders = leaders[~np.isin(leaders, matched)]
            singles = singles[~np.isin(singles, partner)]

    @property
    def matched_count(self) -> int:
        return int(np.count_nonzero(self.leader >= 0))

    def count_components(self, clock_of_call: Array) -> int:
        """Return the number of sets of clocks that the links connect."""
        clocks = np.unique(clock_of_call)
        ends = np.array([(link.a[0], link.b[0]) for link in self.links], int).reshape(-1, 2)
        first, second = clocks.searchsorted(clock_of_call[ends]).T
        graph = Graph(len(clocks), first, second, 0)
        return len(np.unique(graph.root))

    def count_unmatched_clocks(self, clock_of_call: Array) -> int:
        """Return the number of clocks that have an unmatched call."""
        return len(np.unique(clock_of_call[self._open]))

    def has_gaps(self, clock_of_call: Array) -> bool:
        """Return whether a step of a clock could explain unmatched calls: a link between two clocks
        breaks off, lanes of one group do not fit, or two clocks have a lane without any match."""
        calls = self.calls
        if self.refusals and clock_of_call.min() < clock_of_call.max():
            return True
        if any(clock_of_call[k.a[0]] != clock_of_call[k.b[0]] for k in self._incomplete_links):
            return True
        is_open = np.zeros(len(calls), bool)
        for lane in self._formed_lanes:
            is_open[lane.calls] |= len(lane.calls) > 2 and self.leader[lane.calls].max() < 0
        return len(np.unique(clock_of_call[is_open & self._open])) > 1

    def refuse(self, link: Link) -> None:
        self.leader[link.b] = -1
        a, b = (self.calls.ranks[self.calls.owner[side[0]]] for side in (link.a, link.b))
        self.refusals.add((a, b))

    def forget(self, links: list[int]) -> None:
        """Unmatches the collectives of these links on all ranks. Their group is unknown again."""
        if links:
            wrong = np.isin(self.leader, np.concatenate([self.links[each].a for each in links]))
            self.leader[wrong] = self.lanes.circle[wrong] = -1

    @property
    def _open(self) -> Array:
        mask: Array = self.calls.matchable & (self.leader < 0)
        return mask

    def _use(self, start: Array, end: Array, with_seq: bool) -> None:
        self._labels = self.lanes.labels(with_seq)
        self._pairing = Pairing(start, end, self.calls.waits, self.calls.step, self._labels)
        self._pairing.tolerates_step = self.tolerates_steps

    def _form_lanes(self, split: Split, chosen: Array) -> None:
        self._lanes = list(self.lanes.split(chosen & self._open, split))
        self._formed_lanes += self._lanes
        self._of_rank = defaultdict(list)
        for index, lane in enumerate(self._lanes):
            self._of_rank[lane.circle, lane.member.rank].append(index)

    def _match_stated(self, chosen: Array) -> None:
        self._form_lanes(Lanes.by_circle, chosen)
        circles, holders = list(self.lanes.circles), defaultdict(list)
        for circle, rank in self._of_rank:
            holders[circle].append(rank)
        for lane in sorted(self._lanes, key=lambda each: -len(each.calls)):
            if lane.free:
                self._lead(lane, circles[lane.circle], holders[lane.circle])

    def _lead(self, lane: Lane, circle: Circle, ranks: list[int]) -> None:
        """Matches the lane with one of each other rank."""
        own = lane.member.rank
        ranks = [r for r in ranks if r != own and self._partners(lane, r)]
        found = {rank: self._thorough_test(lane, rank) for rank in sample(ranks)}
        if any(found.values()):
            found |= {rank: self._thorough_test(lane, rank) for rank in ranks if rank not in found}
        joined = []
        for rank, guess in found.items():
            if guess:
                other = self._lanes[guess.lane]
                partner = self._find_partners(lane, other, guess)
                needed = 0.5 if guess.proven else 0.95  # look-alikes fit now and then
                if np.count_nonzero(partner >= 0) > needed * guess.overlap:
                    a, b = lane.calls[partner >= 0], partner[partner >= 0]
                    self.leader[a] = self.leader[b] = a
                    self.links.append(Link(a, b, guess.proven, lane.circle < 0))
                    # Across a step, a short lane may fit at a wrong shift.
                    shorter = min(len(lane.calls), len(other.calls))
                    if len(a) < (shorter if shorter <= MOST_PROBED else guess.overlap):
                        self._incomplete_links.append(self.links[-1])
                    joined.append(other)
                    continue
            others = [self._lanes[index] for index in self._partners(lane, rank)]
            if any(each.member.file.cut for each in (lane, *others)):
                if len(others) == 1:  # a cut leaves holes, which only a common clock gets past
                    self.lanes.assign(others[0], circle)
                    self.lanes.assign(lane, circle)
            elif (
                len(lane.calls) > 2
                and (lane.circle >= 0 or lane.alone)
                and not circle.point_to_point
            ):
                self.refusals.add((own, rank))
        for each in [lane, *joined] if joined else []:
            each.free = False
            self.lanes.assign(each, circle)
        if joined:
            self._groups.claim([lane, *joined], circle)

    def _find_partners(self, lane: Lane, other: Lane, guess: Guess) -> Array:
        """Return the partner of each call of `lane`, or -1."""
        if not self.tolerates_steps:
            return self._pairing.follow(lane.calls, other.calls, guess.i, guess.j)
        indices = np.arange(len(lane.calls)) + guess.j - guess.i
        partner = other.calls.take(indices, mode="clip")
        ours, theirs = self._labels[lane.calls][:, 1:], self._labels[partner][:, [0, 2, 3]]
        is_alike = ((ours == theirs) | (ours < 0) | (theirs < 0)).all(axis=1)
        return np.where(is_alike & (indices >= 0) & (indices < len(other.calls)), partner, -1)

    def _partners(self, lane: Lane, rank: int) -> list[int]:
        """The rank's lanes that are worth a try."""
        indexes = self._of_rank.get((lane.circle, rank), ())
        found = [index for index in indexes if _suits(lane, self._lanes[index])]
        if len(found) > _MOST_LANES:
            found.sort(key=lambda index: self._distance(lane, self._lanes[index]))
        return found[:_MOST_LANES]

    def _distance(self, lane: Lane, other: Lane) -> tuple[float, ...]:
        ours, theirs = lane.calls[0], other.calls[0]
        steps = abs(self.calls.step[ours] - self.calls.step[theirs])
        return steps, abs(lane.window - other.window), abs(len(lane.calls) - len(other.calls))

    def _test(self, lane: Lane, rank: int) -> Guess | None:
        return choose(list(self._guesses(lane, rank, MOST_PROBED, 0)))

    def _thorough_test(self, lane: Lane, rank: int) -> Guess | None:
        """Where one lane has a hole, no shift holds throughout; one may hold for a stretch."""
        if guesses := list(self._guesses(lane, rank, MOST_PROBED, 0)):
            return choose(guesses)
        for probed in (32, 12):
            for spot in _SPOTS if len(lane.calls) > probed else ():
                guess = choose(list(self._guesses(lane, rank, probed, spot)))
                if guess and (guess.proven or self._numbered(lane)):
                    return guess
        return None

    def _numbered(self, lane: Lane) -> bool:
        return bool(self._labels[lane.calls[[0, -1]], 3].min() >= 0)

    def _guesses(self, lane: Lane, rank: int, probed: int, spot: float) -> Iterable[Guess]:
        for index in self._partners(lane, rank):
            other = self._lanes[index]
            shorter = min(len(lane.calls), len(other.calls))
            numbered = lane.circle >= 0 and self._numbered(lane) and self._numbered(other)
            least = 1 if numbered else min(_ENOUGH, (shorter + 1) // 2)
            for guess in self._pairing.guesses(lane.calls, other.calls, least, probed, spot):
                guess.lane, guess.same_window = index, lane.window == other.window
                guess.whole = guess.overlap == len(lane.calls) == len(other.calls)
                guess.other_steps *= not numbered
                yield guess


def _suits(lane: Lane, other: Lane) -> bool:
    worlds = lane.member.segment.world_size, other.member.segment.world_size
    return (
        other.free
        and lane.kinds[0].on_gpu == other.kinds[0].on_gpu
        and lane.kinds[0].custom == other.kinds[0].custom
        and (worlds[0] == worlds[1] or None in worlds)
        and not (lane.counterparts | {-1}).isdisjoint(other.operations)
    )
