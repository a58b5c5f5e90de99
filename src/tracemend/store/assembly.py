"""Puts the summaries of files together into one run, and finds what is wrong with the whole."""

from collections import defaultdict
from dataclasses import dataclass

from tracemend.formats.kineto_names import BASE_PERIOD_NS
from tracemend.model import units
from tracemend.model.findings import Finding, finding
from tracemend.model.summary import FileSummary
from tracemend.store.copies import Copy, derived_copies, plain_copies
from tracemend.store.hosts import find_hosts
from tracemend.store.rank_windows import mark_restarts, separate_repeated_steps
from tracemend.store.ranks import Member, assign_ranks

_FAR = 3600 * units.SECOND


@dataclass
class Assembly:
    files: list[FileSummary]
    members: list[Member]  # by rank, then by time
    hosts: dict[int, str | None]
    missing_ranks: list[int]
    findings: list[Finding]


def assemble(files: list[FileSummary], ranks_per_host: int | None = None) -> Assembly:
    everything = [
        Member(file, index)
        for file in files
        for index, segment in enumerate(file.segments)
        if segment.events
    ]
    copies = plain_copies(everything)
    members = _without(everything, copies)
    findings = _recover_bases(members) + assign_ranks(members)
    for copy, original in copies:
        copy.rank = original.rank
    hosts = find_hosts(everything, ranks_per_host)
    copies += derived_copies(members)
    members = _without(members, copies)
    members.sort(key=lambda member: (member.rank, member.span or (0, 0)))

    world = max((member.segment.world_size or 0 for member in everything), default=0)
    missing = sorted(set(range(world)) - set(hosts))
    if missing and len(files) > 1:
        verb = "is" if len(missing) == 1 else "are"
        message = f"{units.rank_list(missing)} of {world:,} {verb} missing"
        findings.append(finding("missing-rank", message, len(missing)))
    findings += _separate_duplicates(members) + _stored_twice(copies)
    findings += mark_restarts(members) + separate_repeated_steps(members)
    return Assembly(files, members, hosts, missing, findings)


def _without(members: list[Member], copies: list[Copy]) -> list[Member]:
    dropped = {id(copy) for copy, _ in copies}
    return [member for member in members if id(member) not in dropped]


def _recover_bases(members: list[Member]) -> list[Finding]:
    """For a year, Kineto wrote its base after the events, where a cut takes it."""
    recorded = [m for m in members if m.segment.producer == "kineto" and not m.segment.clock]
    known = [member for member in recorded if member.segment.base_ns and member.span]
    recovered = []
    for member in members:
        segment = member.segment
        if segment.producer == "kineto" and segment.base_ns is None and member.span and known:
            start = member.span[0]
            nearest = min(known, key=lambda other: abs((other.segment.start_ns or 0) - start))
            if start < 2 * BASE_PERIOD_NS and abs((nearest.segment.start_ns or 0) - start) < _FAR:
                segment.base_ns = nearest.segment.base_ns
                recovered.append(member.name)
    message = f"no baseTimeNanoseconds in {units.some(recovered)}: that of the other ranks is used"
    return [finding("lost-base-time", message, len(recovered))] if recovered else []


def _separate_duplicates(members: list[Member]) -> list[Finding]:
    """Windows of a rank follow each other. Traces that overlap get an instance each."""
    latest: dict[tuple[int, str, str], list[Member]] = defaultdict(list)
    claims: dict[int, dict[str, None]] = defaultdict(dict)
    for member in members:
        if not member.span:
            continue
        instances = latest[member.rank, member.segment.layer, member.segment.producer]
        free = [i for i, last in enumerate(instances) if (last.span or (0, 0))[1] <= member.span[0]]
        free = [i for i in free if instances[i].file is not member.file]
        member.instance = free[0] if free else len(instances)
        if member.instance and instances[0].file is not member.file:
            claims[member.rank] |= dict.fromkeys((instances[0].name, member.name))
        instances[member.instance : member.instance + 1] = [member]
    return [
        finding("duplicate-rank", f"{units.some(list(names))} all claim rank {rank}", len(names))
        if len(names) > 2
        else finding("duplicate-rank", f"{' and '.join(names)} both claim rank {rank}", 2)
        for rank, names in claims.items()
    ]


def _stored_twice(copies: list[Copy]) -> list[Finding]:
    if not copies:
        return []
    count = sum(copy.segment.events for copy, _ in copies)
    names = units.some(list(dict.fromkeys(copy.name for copy, _ in copies)), 1)
    message = (
        f"{units.plural(count, 'event')} repeat those of other files, and count once: in {names}"
    )
    return [finding("stored-twice", message, count)]
