"""A run on one clock: what queries and writers read."""

from collections.abc import Container, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from msgspec import structs

from tracemend.clocks.alignment import Alignment
from tracemend.model.clock import Clock
from tracemend.model.completeness import Completeness, combine_completeness
from tracemend.model.errors import TracemendError
from tracemend.model.findings import Finding, finding
from tracemend.model.number_choices import check_choice
from tracemend.model.stamp import Piece, Stamp, stamps_in
from tracemend.model.summary import FileSummary
from tracemend.model.units import rank_list
from tracemend.query.recent import Recent
from tracemend.store.assembly import Assembly
from tracemend.store.ranks import Member, parse_rank_from_path
lazy from tracemend.scan.columns import Array
lazy from tracemend.store.companions import FORMATS, drop_duplicates, rank_of

type Masks = dict[int, Array]
"""By id of a file; one without a mask has all its rows. As an alias, it leaves numpy unloaded."""


class Line(NamedTuple):
    """A member's recorded time t is t + shift + drift(t - anchor, rate) on the aligned clock."""

    shift: int
    anchor: int
    rate: float


class Extent(NamedTuple):
    """What a run has of a member. `span` is empty, or a start and an end on the aligned clock."""

    events: int
    slices: int
    span: tuple[int, ...]


class Pruning(NamedTuple):
    """Args are written without whitespace, and without these members."""

    keys: tuple[str, ...] = ()
    keys_if_blank: tuple[str, ...] = ()


@dataclass
class AlignedRun:
    """A run that is narrowed from another shares its clocks, `indexes` and `parts`."""

    assembly: Assembly
    alignment: Alignment
    stamps: list[Stamp] = field(default_factory=list)
    kept: Masks = field(default_factory=dict)
    extents: dict[int, Extent] = field(default_factory=dict)  # of the kept rows, by id of a member
    pruning: Pruning | None = None
    piece: Piece | None = None
    whole: AlignedRun | None = None  # before `of_ranks`
    choices: tuple[Container[int], ...] = ()  # of ranks, which dumps obey too
    indexes: Recent = field(default_factory=lambda: Recent(8_000_000))  # weighed in rows
    parts: Recent = field(default_factory=lambda: Recent(1_500_000))

    @property
    def selections(self) -> list[Stamp]:
        """What earlier selections left out of the input files, and then what this run's did."""
        found: list[Stamp] = []
        for file, _ in self.by_file():
            found += [stamp for stamp in stamps_in(file.metadata) if stamp not in found]
        return found + self.stamps

    def of_ranks(self, ranks: Container[int], stamped: bool = False) -> AlignedRun:
        """Some of the ranks, with their clocks as they are."""
        alignment, chosen = copy(self.alignment), _chosen(self.assembly, ranks)
        if stamped:
            _check_ranks(self.assembly, ranks)
        alignment.clocks = {rank: self.clocks[rank] for rank in chosen}
        assembly, stamps = _narrowed(self.assembly, chosen)
        stamps = self.stamps + stamps * stamped
        whole = self.whole or self
        part = replace(self, assembly=assembly, alignment=alignment, stamps=stamps, whole=whole)
        return replace(part, choices=(*self.choices, ranks))

    @property
    def clocks(self) -> dict[int, Clock]:
        return self.alignment.clocks

    @property
    def findings(self) -> list[Finding]:
        files = (file for file in self.assembly.files if not self._is_excluded_unreadable(file))
        of_files = [found for file in files for found in file.findings]
        partial = [
            structs.replace(finding("partial-trace", "it has only part of its run"), path=file.path)
            for file, _ in self.by_file()
            if stamps_in(file.metadata) and not file.pieces
        ]
        return of_files + partial + self.assembly.findings + self.alignment.findings

    @property
    def missing_ranks(self) -> list[int]:
        """The job's ranks that have no trace, although no selection left them out."""
        left_out = {rank for stamp in self.selections for rank in stamp.ranks_left_out}
        return [r for r in self.assembly.missing_ranks if self._is_chosen(r) and r not in left_out]

    @property
    def unreadable_files(self) -> dict[str, str]:
        """By path, why a file gave no events at all."""
        return {
            file.path: found.message
            for file in self.assembly.files
            for found in file.findings
            if found.code == "unreadable" and self._may_be_chosen(file.path)
        }

    def _is_chosen(self, rank: int) -> bool:
        return all(rank in choice for choice in self.choices)

    def _may_be_chosen(self, path: str) -> bool:
        return (rank := parse_rank_from_path(path)) is None or self._is_chosen(rank)

    def _is_excluded_unreadable(self, file: FileSummary) -> bool:
        is_unreadable = any(found.code == "unreadable" for found in file.findings)
        return is_unreadable and not self._may_be_chosen(file.path)

    @property
    def completeness_by_rank(self) -> dict[int, Completeness]:
        """Of the timeline, without execution traces."""
        parts: dict[int, list[Completeness]] = {}
        for member in self.members():
            parts.setdefault(member.rank, []).append(member.segment.completeness)
        return {rank: combine_completeness(rank_parts) for rank, rank_parts in parts.items()}

    @property
    def lacks_texts(self) -> bool:
        return any(file.lacks_texts for file in self.assembly.files)

    def members(self, nodes: bool = False) -> list[Member]:
        return [m for m in self.assembly.members if (m.segment.layer == "nodes") == nodes]

    def by_file(self, nodes: bool = False) -> list[tuple[FileSummary, list[Member]]]:
        files: dict[int, tuple[FileSummary, list[Member]]] = {}
        for member in self.members(nodes):
            files.setdefault(id(member.file), (member.file, []))[1].append(member)
        return list(files.values())

    @cached_property
    def first_ids(self) -> dict[int, int]:
        """By id of a file, the `id` of its first row in SQL."""
        files = [file for file, _ in self.by_file()]
        starts = accumulate((file.events for file in files), initial=0)
        return dict(zip(map(id, files), starts, strict=False))

    @cached_property
    def shared_span(self) -> tuple[int, int]:
        """The time in which every rank has recorded. It may be empty."""
        spans: dict[int, list[int]] = {}
        for member in self.members():
            spans.setdefault(member.rank, []).extend(self.extent(member).span)
        known = [times for times in spans.values() if times]
        return max(map(min, known), default=0), min(map(max, known), default=0)

    def companions(self, kind: str) -> list[FileSummary]:
        """The dumps or logs of this format."""
        files = [file for file in self.assembly.files if file.format == kind]
        return drop_duplicates(files) if len(files) > 1 else files

    def line(self, member: Member) -> Line:
        clock, base = self.clocks[member.rank], member.segment.base_ns or 0
        return Line(base + clock.offset_ns, (clock.anchor_ns - base) * bool(clock.rate), clock.rate)

    def extent(self, member: Member) -> Extent:
        span = tuple(map(self.clocks[member.rank].aligned, member.span or ()))
        return self.extents.get(
            id(member), Extent(member.segment.events, member.segment.slices, span)
        )

    def span(self, members: list[Member]) -> tuple[int, int] | tuple[None, None]:
        times = [self.clocks[m.rank].aligned(time) for m in members for time in m.span or ()]
        return (min(times), max(times)) if times else (None, None)


def aligned_run(
    assembly: Assembly, ranks: Container[int] | None, aligned: bool, offsets: Mapping[int, int]
) -> AlignedRun:
    present, chosen = {member.rank for member in assembly.members}, _chosen(assembly, ranks)
    if ranks is not None:
        _check_ranks(assembly, ranks)
    if absent := set(offsets) - present:
        held = rank_list(present) if present else "no events"
        raise TracemendError(f"there is an offset for {rank_list(absent)}, but the run has {held}.")
    narrowed, stamps = _narrowed(assembly, chosen)
    alignment = Alignment(assembly, chosen, aligned, offsets)
    return AlignedRun(narrowed, alignment, stamps, choices=() if ranks is None else (ranks,))


def _check_ranks(assembly: Assembly, ranks: Container[int]) -> None:
    check_choice(
        ranks, {member.rank for member in assembly.members} | _get_dumped_ranks(assembly), "rank"
    )


def _get_dumped_ranks(assembly: Assembly) -> set[int]:
    ranks = {rank_of(file) for file in assembly.files if file.format in FORMATS}
    return {rank for rank in ranks if rank is not None}


def _chosen(assembly: Assembly, ranks: Container[int] | None) -> list[int]:
    present = {member.rank for member in assembly.members}
    chosen = sorted(rank for rank in present if ranks is None or rank in ranks)
    if ranks is not None and not chosen:
        present |= _get_dumped_ranks(assembly)
        if any(rank in ranks for rank in present):
            return []
        held = rank_list(present) if present else "no events"
        raise TracemendError(f"none of the chosen ranks is in this run, which has {held}.")
    return chosen


def _narrowed(assembly: Assembly, chosen: list[int]) -> tuple[Assembly, list[Stamp]]:
    ranks = set(chosen)
    gone = [member for member in assembly.members if member.rank not in ranks]
    events = sum(member.segment.events for member in gone if member.segment.layer != "nodes")
    stamps = [Stamp(events, sorted({member.rank for member in gone}))] * bool(gone)
    return replace(assembly, members=[m for m in assembly.members if m.rank in ranks]), stamps
