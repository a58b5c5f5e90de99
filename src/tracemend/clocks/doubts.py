"""The findings about a run's clocks: what could not be aligned, and what is not one job."""

from collections import defaultdict

from tracemend.clocks.bounds import PLAUSIBLE_OFFSET
from tracemend.model import units
from tracemend.model.clock import Clock
from tracemend.model.findings import Finding, finding
from tracemend.store.assembly import Assembly
lazy from tracemend.clocks.collectives import Collectives


def of_clocks(run: Assembly, clocks: dict[int, Clock]) -> list[Finding]:
    return (
        _unaligned(run, clocks) + _far_apart(run, clocks) + _other_jobs(run) + _report_steps(clocks)
    )


def of_collectives(found: Collectives) -> list[Finding]:
    findings = []
    if found.strangers:
        ours = {rank for rank, _ in found.strangers[:1]}
        others = {other for rank, other in found.strangers if rank in ours}
        message = (
            f"the collectives of {units.rank_list(others)} do not fit those of "
            f"{units.rank_list(ours)}: they may be from different jobs, or different steps"
        )
        findings.append(finding("different-jobs", message, len(others)))
    if found.split_hosts:
        message = f"the ranks of {units.some(found.split_hosts)} do not share a clock"
        findings.append(finding("host-clocks-differ", message, len(found.split_hosts)))
    unmatched = found.unmatched
    if (count := int(unmatched.sum())) and len(found.calls.ranks) > 1:
        owners = {found.calls.ranks[each] for each in set(found.calls.owner[unmatched].tolist())}
        message = (
            f"{count:,} of {units.plural(len(unmatched), 'collective call')}, on "
            f"{units.rank_list(owners)}, could not be matched safely"
        )
        findings.append(finding("unmatched-collectives", message, count))
    return findings


def _unaligned(run: Assembly, clocks: dict[int, Clock]) -> list[Finding]:
    timed = {member.rank for member in run.members if member.span}
    ranks = [r for r in timed & set(clocks) if clocks[r].method in ("none", "island")]
    if not ranks or len(timed) < 2:
        return []
    message = (
        f"nothing ties {units.rank_list(ranks)} to the clock of rank {min(clocks)}: "
        "the offset is unknown"
    )
    return [finding("unaligned", message, len(ranks))]


def _report_steps(clocks: dict[int, Clock]) -> list[Finding]:
    """If the reference's clock steps, all others move against it, and it alone is named."""
    stepped = {rank: clock.clock_steps for rank, clock in clocks.items() if clock.clock_steps}
    if not stepped:
        return []
    reference = min(clocks)
    others = f"rank {reference}"
    if reference in stepped:
        mates = {r for r in stepped if r == reference or clocks[r].method == "same-host"}
        others = (
            units.rank_list(clocks.keys() - mates) if len(mates) < len(clocks) else "other hosts"
        )
        stepped = {rank: stepped[rank] for rank in mates}
    size_ns = max((step.size_ns for steps in stepped.values() for step in steps), key=abs)
    message = (
        f"the clock of {units.rank_list(stepped)} steps {'forward' if size_ns > 0 else 'back'} by "
        f"{units.duration(abs(size_ns))} against that of {others}"
    )
    return [finding("clock-step", message, len(stepped))]


def _far_apart(run: Assembly, clocks: dict[int, Clock]) -> list[Finding]:
    times: dict[int, list[int]] = defaultdict(list)
    for member in run.members:
        if member.span and member.rank in clocks:
            times[member.rank] += map(clocks[member.rank].aligned, member.span)
    if not times:
        return []
    first, last = min(times, key=lambda r: max(times[r])), max(times, key=lambda r: min(times[r]))
    if (gap := min(times[last]) - max(times[first])) < PLAUSIBLE_OFFSET:
        return []
    message = f"rank {last} starts {units.duration(gap)} after rank {first} ends"
    return [finding("far-apart", message)]


def _other_jobs(run: Assembly) -> list[Finding]:
    worlds: dict[int, str] = {}
    for member in run.members:
        if member.segment.world_size:
            worlds.setdefault(member.segment.world_size, member.name)
    if len(worlds) < 2:
        return []
    listed = [f"{name} is of {units.plural(size, 'rank')}" for size, name in worlds.items()]
    return [finding("different-jobs", f"the jobs differ in size: {units.some(listed)}")]
