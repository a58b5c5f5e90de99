"""Which calls cannot finish, and which of them hold up the others."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from tracemend.analysis.hangs.mismatches import Mismatch, find_mismatch
from tracemend.analysis.hangs.timing import Timing, classify_call
from tracemend.analysis.hangs.transfers import pair_transfers
from tracemend.formats.flight_recorder import Call, Dump, needs_everyone


class Cause(IntEnum):
    """Why a call cannot finish, the firmest evidence first."""

    MISMATCH = 0
    NOT_JOINED = 1  # by a rank that waits for nothing itself
    DEADLOCK = 2
    NO_DUMP = 3
    UNFINISHED = 4  # though all have joined
    ANOTHER_STALL = 5


@dataclass(eq=False)
class Stall:
    group: str
    waiting: dict[int, Call]
    missing: list[int]
    undumped: list[int]
    mismatch: Mismatch | None = None
    cause: Cause = Cause.ANOTHER_STALL
    culprits: set[int] = field(default_factory=set)
    behind: Stall | None = None
    timing: Timing = field(init=False)

    @property
    def call(self) -> Call:
        return next(iter(self.waiting.values()))


class Job:
    def __init__(self, dumps: dict[int, Dump]) -> None:
        self.dumps = dumps
        self.members: dict[str, tuple[int, ...]] = {}
        self._seen_in: dict[str, list[int]] = defaultdict(list)
        for rank, dump in dumps.items():
            self.members |= {group: ranks for group, ranks in dump.members.items() if ranks}
            for group in dump.calls:
                self._seen_in[group].append(rank)
        self._reached = {group: self._known_done(group) for group in self._seen_in}
        self._usual_wait_ns = max((dump.usual_wait_ns for dump in dumps.values()), default=0)

    def stalls(self) -> list[Stall]:
        """What each rank waits for first. The causes come before what follows from them."""
        found = [*self._collectives(), *self._transfers()]
        first: dict[tuple[int, bool | None], Stall] = {}
        waits = [(call.position, rank, s) for s in found for rank, call in s.waiting.items()]
        for _, rank, stall in sorted(waits, key=lambda wait: wait[:2]):
            first.setdefault((rank, None), stall)
            # A send or receive may be left running, so a collective behind it counts too.
            first.setdefault((rank, stall.call.peer is None), stall)
        shown = set(first.values())
        stalls = [stall for stall in found if stall in shown or stall.mismatch]
        for stall in stalls:
            stall.timing = max(
                (
                    classify_call(call, self.dumps[rank], self._usual_wait_ns)
                    for rank, call in stall.waiting.items()
                ),
                key=lambda timing: (timing.progress, timing.pending_ns or 0),
            )
        waits_in = {rank: stall for (rank, kind), stall in first.items() if kind is None}
        return _explained(stalls, waits_in, set(self.lagging()))

    def lagging(self) -> list[int]:
        """The ranks that still wait for a collective which others have finished."""
        return [rank for rank in self.dumps if self._overtaken(rank) >= 0]

    def outdated(self) -> list[int]:
        """The ranks that went on after their dump: others finished what it has not even joined."""
        behind = {
            rank
            for rank, dump in self.dumps.items()
            for group, calls in dump.calls.items()
            if max(calls) < self._reached[group]
        }
        return sorted(behind)

    def _overtaken(self, rank: int) -> int:
        calls = self.dumps[rank].unfinished
        return max((c.position for c in calls if c.peer is None and self._passed(c)), default=-1)

    def _passed(self, call: Call) -> bool:
        return call.seq <= self._reached[call.group]

    def _ranks(self, group: str) -> tuple[int, ...]:
        return self.members.get(group) or tuple(self._seen_in[group])

    def _known_done(self, group: str) -> int:
        """The last collective that every rank must have joined, since some rank finished it."""
        known, last = -1, -1
        for dump in (self.dumps[rank] for rank in self._seen_in[group]):
            calls, seq = dump.calls[group], dump.finished.get(group, -1)
            last = max(last, max(calls))
            while seq in calls and not needs_everyone(calls[seq]):
                seq -= 1
            known = max(known, seq)
        # Only the entries tell what `pg_status` counts, and a dump without any is the one to ask.
        offset = self.dumps[self._seen_in[group][0]].status_offsets[group]
        if offset is None:
            return known
        silent = (self.dumps.get(rank) for rank in self._ranks(group))
        counts = (d.counted.get(group, -1) for d in silent if d and group not in d.calls)
        return max([known, *(min(count - offset, last) for count in counts if count >= 0)])

    def _collectives(self) -> Iterator[Stall]:
        pending: dict[str, dict[int, dict[int, Call]]] = defaultdict(lambda: defaultdict(dict))
        for rank, call in self._find_pending_collectives():
            if call.timed_out or not self._passed(call):
                pending[call.group][call.seq].setdefault(rank, call)
        for group, by_seq in pending.items():
            seq, ranks = min(by_seq), self._ranks(group)
            joined = {r for r in self._seen_in[group] if max(self.dumps[r].calls[group]) >= seq}
            absent = [] if seq <= self._reached[group] else [r for r in ranks if r not in joined]
            missing = [rank for rank in absent if rank in self.dumps]
            undumped = [rank for rank in absent if rank not in self.dumps]
            yield Stall(group, by_seq[seq], missing, undumped, self._find_mismatch(group, seq))

    def _find_pending_collectives(self) -> Iterator[tuple[int, Call]]:
        groups = {call.group for dump in self.dumps.values() for call in dump.issued}
        first_blocked = {group: self._find_first_blocked_seq(group) for group in groups}
        for rank, dump in self.dumps.items():
            yield from ((rank, call) for call in dump.unfinished if call.peer is None)
            yield from ((rank, c) for c in dump.issued if c.seq >= first_blocked[c.group])

    def _find_first_blocked_seq(self, group: str) -> int:
        """For a backend that records no completion: a call counts as finished once every rank with
        a dump has issued it, unless they disagree on the last such call."""
        last_seqs = [
            max(dump.calls.get(group, [0]))
            for rank in {*self._ranks(group), *self._seen_in[group]}
            # A wrapped ring buffer may have lost all entries of the group.
            if (dump := self.dumps.get(rank)) and (group in dump.calls or not dump.is_wrapped)
        ]
        common_seq = min(last_seqs)
        return common_seq if self._find_mismatch(group, common_seq) else common_seq + 1

    def _find_mismatch(self, group: str, last_seq: int) -> Mismatch | None:
        dumps = {rank: self.dumps[rank] for rank in self._seen_in[group]}
        return find_mismatch(dumps, group, self.members.get(group, ()), last_seq)

    def _transfers(self) -> Iterator[Stall]:
        calls = {}
        for rank, dump in self.dumps.items():
            overtaken = self._overtaken(rank)
            calls[rank] = [
                call
                for call in dump.unfinished
                if call.peer is not None and call.position > overtaken
            ]
        for waiting, absent in pair_transfers(self.dumps, calls):
            missing = [rank for rank in absent if rank in self.dumps]
            undumped = [rank for rank in absent if rank not in self.dumps]
            yield Stall(next(iter(waiting.values())).group, waiting, missing, undumped)


def _explained(stalls: list[Stall], waits_in: dict[int, Stall], lagging: set[int]) -> list[Stall]:
    """Gives each stall its cause, or the stall that it stands behind, and sorts them."""
    followers: dict[Stall, list[Stall]] = defaultdict(list)
    ahead: dict[Stall, Stall] = {}
    for stall in stalls:
        # Having joined only means that the call is queued, perhaps behind another.
        before = Counter(waits_in.get(rank) for rank in stall.missing or stall.waiting)
        earlier = [each for each in before if each and each is not stall]
        for each in earlier:
            followers[each].append(stall)
        if stall.mismatch:
            stall.cause, stall.culprits = Cause.MISMATCH, stall.mismatch.culprits
        elif None in before:
            stall.cause = Cause.NOT_JOINED
            stall.culprits = {rank for rank in stall.missing if rank not in waits_in}
        elif earlier:
            ahead[stall] = earlier[0]
        else:
            stall.cause = Cause.NO_DUMP if stall.undumped else Cause.UNFINISHED
            stall.culprits = set(stall.undumped) or lagging.intersection(stall.waiting)

    def firmness(stall: Stall) -> tuple[int, ...]:
        delayed = any(waits_in.get(r, stall) is not stall for r in (*stall.waiting, *stall.missing))
        return stall.cause, stall.call.peer is not None, delayed, stall.call.created_ns

    roots = sorted((stall for stall in stalls if stall not in ahead), key=firmness)
    following = _spread(roots, followers)
    for stall in stalls:
        if stall.cause == Cause.ANOTHER_STALL and not stall.behind:
            circle = _circle(stall, ahead)
            ranks = {rank for each in circle for rank in each.missing or each.waiting}
            for each in circle:
                each.cause, each.culprits = Cause.DEADLOCK, ranks
            roots += circle
            following += _spread(circle, followers)
    return sorted(roots, key=firmness) + following


def _spread(roots: list[Stall], followers: dict[Stall, list[Stall]]) -> list[Stall]:
    """The stalls that follow from these, nearest first, each with the culprits of its cause."""
    reached, queue = [], deque(roots)
    while queue:
        stall = queue.popleft()
        for each in followers[stall]:
            if each.cause == Cause.ANOTHER_STALL and not each.behind:
                each.behind, each.culprits = stall, stall.culprits
                reached.append(each)
                queue.append(each)
    return reached


def _circle(stall: Stall, ahead: dict[Stall, Stall]) -> list[Stall]:
    path: dict[Stall, int] = {}
    while stall not in path:
        path[stall] = len(path)
        stall = ahead[stall]
    return list(path)[path[stall] :]
