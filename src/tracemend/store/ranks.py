"""Gives every segment of a run its rank and its host."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, pairwise, product
from pathlib import Path

from tracemend.model.findings import Finding, finding
from tracemend.model.stamp import stamps_in
from tracemend.model.summary import FileSummary, Segment
from tracemend.model.units import some

_RANK = re.compile(r"(?<![a-z])rank[-_. =]?([0-9]{1,7})(?![0-9])", re.IGNORECASE)
_DIGITS = re.compile(r"[0-9]{1,30}")
_LOOSE_NUMBER = re.compile(r"(?:^|[-_.]|worker)([0-9]{1,5})\Z", re.IGNORECASE)
_SUFFIXES = re.compile(r"(\.[0-9]{9,})?(\.(pt|et|trace|json|jsonl|tmp|gz|zst))*\Z", re.IGNORECASE)


@dataclass
class Member:
    """A segment as part of a run."""

    file: FileSummary
    index: int
    rank: int = -1
    instance: int = 0  # tells apart traces that claim one rank at one time
    step_offset: int = 0  # added to its step numbers, where an earlier window has the same

    @property
    def segment(self) -> Segment:
        return self.file.segments[self.index]

    @property
    def is_derived(self) -> bool:
        """Whether its events were copied from other files."""
        return self.segment.merged or self.segment.embedded

    @property
    def step_offsets(self) -> list[tuple[int, int]]:
        """As in `Segment`, from its start and with `step_offset`."""
        own_offsets = self.segment.step_offsets
        if self.span and all(start > self.span[0] for start, _ in own_offsets):
            own_offsets = [(self.span[0], 0), *own_offsets]
        return [(start, offset + self.step_offset) for start, offset in own_offsets]

    @property
    def name(self) -> str:
        return self.file.path

    @property
    def span(self) -> tuple[int, int] | None:
        """In Unix time, on the rank's own clock."""
        segment = self.segment
        if segment.start_ns is None or segment.end_ns is None:
            return None
        return (segment.base_ns or 0) + segment.start_ns, (segment.base_ns or 0) + segment.end_ns

    @property
    def stated_rank(self) -> int | None:
        """From the metadata, else from the name of the file or its folder."""
        if self.segment.rank is not None:
            return self.segment.rank
        return parse_rank_from_path(self.name)


def parse_rank_from_path(name: str) -> int | None:
    path = Path(name)
    found = _RANK.search(path.name) or _RANK.fullmatch(path.parent.name)
    return int(found[1]) if found else None


def is_restart(earlier: Segment, later: Segment) -> bool:
    """Return whether another process recorded `later`.

    Containers give each attempt the same pid. But a process never reuses its operator ids.
    """
    if earlier.pid and later.pid and earlier.pid != later.pid:
        return True
    if (
        earlier.host
        and later.host
        and earlier.host != later.host
        and not (earlier.clock or later.clock)
    ):
        return True
    if not earlier.first_operator_id or not later.first_operator_id:
        return False
    is_same_trace = earlier.trace_id is not None and earlier.trace_id == later.trace_id
    return later.first_operator_id <= earlier.first_operator_id and not is_same_trace


def assign_ranks(members: list[Member]) -> list[Finding]:
    for member in members:
        member.rank = -1 if member.stated_rank is None else member.stated_rank
    timed = [member for member in members if member.segment.layer != "nodes"]
    graphs = [member for member in members if member.segment.layer == "nodes"]
    _infer_ranks_from_names(timed)
    numbered = _number(timed)
    # An execution trace states only its process id.
    ranks_of_pid = defaultdict(set)
    for member in timed if graphs else []:
        for track in member.file.tracks:
            if track.segment == member.index:
                ranks_of_pid[track.pid].add(member.rank)
    only_rank = {member.rank for member in timed} if len(graphs) == 1 else set()
    for member in graphs:
        ranks = (member.segment.pid and ranks_of_pid[member.segment.pid]) or only_rank
        if member.rank < 0 and len(ranks) == 1:
            [member.rank] = ranks
    numbered += _number(graphs)
    if not numbered:
        return []
    listed = some(
        [f"{Path(member.name).name} is read as rank {member.rank}" for member in numbered]
    )
    return [finding("no-rank", f"no rank is stated: {listed}", len(numbered))]


def _infer_ranks_from_names(members: list[Member]) -> None:
    """Give a rank to a file that lost its header, where the files that are named like it have
    their rank as one of the numbers in their names."""
    by_pattern: dict[str, list[Member]] = defaultdict(list)
    for member in members if any(each.rank < 0 for each in members) else ():
        by_pattern[_DIGITS.sub("#", member.name)].append(member)
    for group in by_pattern.values():
        numbers = {id(m): [int(n) for n in _DIGITS.findall(m.name)] for m in group}
        ranked = [member for member in group if member.rank >= 0]
        rank_indexes = [
            index
            for index in range(len(numbers[id(group[0])]))
            if all(numbers[id(member)][index] == member.rank for member in ranked)
        ]
        world_size = max((member.segment.world_size or 0 for member in ranked), default=0)
        for member in group if len(rank_indexes) == 1 else ():
            if member.rank < 0 and (number := numbers[id(member)][rank_indexes[0]]) < world_size:
                member.rank = number


def _number(members: list[Member]) -> list[Member]:
    """Number the members without a rank, and return one of each. Windows share a number."""
    workers: dict[Path, list[Member]] = defaultdict(list)
    for member in members:
        if member.rank < 0:
            path = Path(member.name)
            workers[path.parent / _SUFFIXES.sub("", path.name)].append(member)
    ranked_by_pid: dict[int | None, list[Member]] = defaultdict(list)
    for member in members:
        if member.rank >= 0 and member.span:
            ranked_by_pid[member.segment.pid].append(member)
    processes = []
    for windows in _join_windows(list(workers.values())):
        same_pid = ranked_by_pid[windows[0].segment.pid]
        rank = _find_rank_of_copy(windows, [member for member in same_pid if member.is_derived])
        if rank is None and (rank := _find_rank_of_process(windows, same_pid)) is None:
            processes.append(windows)
        else:
            for member in windows:
                member.rank = rank
    # Past the world size, so that a file never passes for a rank that is missing.
    ranked = [member for member in members if member.rank >= 0]
    first = max((max(m.rank + 1, m.segment.world_size or 0) for m in ranked), default=0)
    numbers = list(range(first, first + len(processes)))
    loose = [_LOOSE_NUMBER.search(w.name) or _LOOSE_NUMBER.match(w.parent.name) for w in workers]
    named = [int(found[1]) for found in loose if found]
    is_named = len(set(named)) == len(workers) == len(processes) > 1
    if not ranked and is_named and max(named) < 2 * len(workers):
        numbers = named
    for number, windows in zip(numbers, processes, strict=True):
        for member in windows:
            member.rank = number
    return [windows[0] for windows in processes]


def _join_windows(workers: list[list[Member]]) -> list[list[Member]]:
    """Join the `workers` that are one process, whatever their files are called."""
    by_process: dict[object, list[list[Member]]] = defaultdict(list)
    for index, windows in enumerate(workers):
        segment = windows[0].segment
        is_known = segment.pid and all(member.span for member in windows)
        by_process[(segment.host, segment.pid) if is_known else index].append(windows)
    processes = []
    for candidates in by_process.values():
        windows = list(chain(*candidates))
        processes += [windows] if _is_one_process(windows) else candidates
    worker_indexes = {id(windows[0]): index for index, windows in enumerate(workers)}
    return sorted(processes, key=lambda windows: worker_indexes[id(windows[0])])


def _is_one_process(windows: list[Member]) -> bool:
    """Return whether `windows` follow each other without overlap and without a restart."""
    return all(
        earlier.span
        and later.span
        and earlier.span[1] <= later.span[0]
        and not is_restart(earlier.segment, later.segment)
        for earlier, later in pairwise(sorted(windows, key=lambda member: member.span or ()))
    )


def _find_rank_of_process(windows: list[Member], same_pid: list[Member]) -> int | None:
    """Return the rank that other windows of the same process state."""
    hosts = {member.segment.host for member in windows + same_pid} - {None}
    if not windows[0].segment.pid or len(hosts) > 1 or len({m.rank for m in same_pid}) != 1:
        return None
    return same_pid[0].rank if _is_one_process(windows + same_pid) else None


def _find_rank_of_copy(windows: list[Member], derived: list[Member]) -> int | None:
    """Return the rank that these `windows` have in a file that was merged from them."""
    distances = []
    for window, copy in product(windows, derived):
        if not window.span or not copy.span:
            continue
        (start, end), (copy_start, copy_end) = window.span, copy.span
        distance = min(abs(start - copy_start), abs(end - copy_end))
        is_part = start <= copy_start and copy_end <= end and bool(stamps_in(copy.file.metadata))
        overlaps = start < copy_end and copy_start < end
        if not distance or is_part or (overlaps and window.segment.pid):
            distances.append((distance, copy.rank))
    return min(distances)[1] if distances else None
