"""Finds events that are stored twice, so that they count once."""

from collections import defaultdict

from tracemend.model.stamp import Stamp, stamps_in
from tracemend.store.ranks import Member

Copy = tuple[Member, Member]
"""What is left out, and what stands for it."""


def plain_copies(members: list[Member]) -> list[Copy]:
    """The same file twice, in any layout or compression, or whole and cut."""
    kept: dict[int, list[tuple[Member, int | None]]] = defaultdict(list)
    copies = []
    for member in sorted(members, key=_best_first):
        rank, similar = member.stated_rank, kept[member.segment.checksums[1]]
        candidates = (other for other, its in similar if rank is None or its in (None, rank))
        if original := next((other for other in candidates if _starts(other, member)), None):
            copies.append((member, original))
            if original.stated_rank is None:  # as for the whole trace in torch's temporary folder
                original.segment.rank = rank
        else:
            similar.append((member, rank))
    copied = {id(copy) for copy, _ in copies}
    return copies + _find_damaged_copies([m for m in members if id(m) not in copied])


def _find_damaged_copies(members: list[Member]) -> list[Copy]:
    """Return the copies that lost their start or their middle, repaired or not.

    Such a copy has the process of a complete trace, and its exact first or last time.
    """
    recorded = [m for m in members if m.span and m.segment.pid and not m.is_derived]
    originals: dict[tuple[int | None, ...], list[Member]] = defaultdict(list)
    for member in recorded:
        for key in _get_boundary_keys(member) if member.segment.completeness.is_complete else ():
            originals[key].append(member)
    copies = []
    for member in (each for each in recorded if not each.segment.completeness.is_complete):
        candidates = (other for key in _get_boundary_keys(member) for other in originals[key])
        for other in candidates:
            is_same_rank = member.stated_rank in (None, other.stated_rank)
            if (
                is_same_rank
                and _within(member, other)
                and member.segment.events <= other.segment.events
            ):
                copies.append((member, other))
                break
    return copies


def _get_boundary_keys(member: Member) -> list[tuple[int | None, ...]]:
    segment = member.segment
    return [(segment.pid, segment.start_ns, None), (segment.pid, None, segment.end_ns)]


def _best_first(member: Member) -> tuple[object, ...]:
    faults = sum(found.severity == "error" for found in member.file.findings)
    return -member.segment.events, member.is_derived, member.stated_rank is None, faults


def _starts(whole: Member, part: Member) -> bool:
    ours, theirs = part.segment.checksums, whole.segment.checksums
    bases = {part.segment.base_ns, whole.segment.base_ns} - {None}
    hosts = {part.segment.host, whole.segment.host} - {None}
    if len(bases) > 1 or len(hosts) > 1:
        return False
    longest = max(ours.keys() & theirs.keys())
    return ours[longest] == theirs[longest] and (
        longest == part.segment.events or _within(part, whole)
    )


def _within(part: Member, whole: Member) -> bool:
    inner, outer = part.segment, whole.segment
    if inner.start_ns is None or inner.end_ns is None:
        return True
    return (outer.start_ns or 0) <= inner.start_ns and inner.end_ns <= (outer.end_ns or 0)


def derived_copies(members: list[Member]) -> list[Copy]:
    """Return the events of a rank that are also in a file which was put together from others.

    Originals come first. A derived member replaces them only if it is whole and has more slices
    than they have together, as when some of them were deleted.
    """
    alike: dict[tuple[int, str, str], list[Member]] = defaultdict(list)
    for member in members:
        alike[member.rank, member.segment.layer, member.segment.producer].append(member)
    copies = []
    for group in alike.values():
        kept = [member for member in group if not member.is_derived]
        for member in sorted((each for each in group if each.is_derived), key=_most_direct):
            sources = [other for other in kept if _has_same_events(member, other)]
            if sources and not _replaces_sources(member, sources):
                copies.append((member, sources[0]))
                continue
            copies += [(source, member) for source in sources]
            replaced = set(map(id, sources))
            kept = [*(other for other in kept if id(other) not in replaced), member]
    return copies


def _has_same_events(member: Member, other: Member) -> bool:
    return (
        other.name != member.name
        and (_mostly_shared(member, other) or (bool(other.span) and _mostly_shared(other, member)))
        and _scope(other) in ([], _scope(member))
    )


def _replaces_sources(member: Member, sources: list[Member]) -> bool:
    is_whole = all(
        stamp == Stamp(stamp.events_left_out, stamp.ranks_left_out)
        for stamp in stamps_in(member.file.metadata)
    )
    has_more = member.segment.slices > sum(source.segment.slices for source in sources)
    return is_whole and has_more and all(_mostly_shared(source, member) for source in sources)


def _scope(member: Member) -> list[object]:
    """The steps and times that a file was narrowed to. It cannot stand for any others."""
    scopes = ((stamp.steps, stamp.between_ns) for stamp in stamps_in(member.file.metadata))
    return [scope for scope in scopes if any(scope)]


def _most_direct(member: Member) -> tuple[object, ...]:
    """Whole members first, then most slices, then what is nearest the source."""
    segment = member.segment
    return bool(_scope(member)), -segment.slices, segment.merged, segment.embedded, -segment.events


def _mostly_shared(member: Member, other: Member) -> bool:
    if not member.span or not other.span:
        return member.span is None
    (start, end), (other_start, other_end) = member.span, other.span
    return 2 * (min(end, other_end) - max(start, other_start)) >= end - start
