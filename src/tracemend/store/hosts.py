"""Tells which ranks ran on one host, and so share a clock."""

import re
from collections import defaultdict
from pathlib import Path

from tracemend.store.ranks import Member

_WORKER = re.compile(r"(.+)_([0-9]{1,9})\.[0-9]{13,19}\.")  # torch's HOST_PID.TIME.pt.trace.json
_HOST = re.compile(r"(?<![a-z])(?:node|host)[-_]?[0-9]+", re.IGNORECASE)

Hosts = dict[int, str | None]


def find_hosts(members: list[Member], ranks_per_host: int | None) -> Hosts:
    """The user's word comes first, then the files', then their names, then their folders."""
    hosts: Hosts = dict.fromkeys(sorted({member.rank for member in members}))
    hosts |= {member.rank: name for member in members if (name := _in_name(member))}
    hosts |= {member.rank: member.segment.host for member in members if member.segment.host}
    if ranks_per_host:
        return _by_count(hosts, ranks_per_host)
    return hosts | _by_folder(members, hosts)


def _in_name(member: Member) -> str | None:
    if member.segment.merged:
        return None
    name = Path(member.name).name
    if (worker := _WORKER.match(name)) and int(worker[2]) == member.segment.pid:
        return worker[1]
    return found[0] if (found := _HOST.search(name)) else None


def _by_count(hosts: Hosts, ranks_per_host: int) -> Hosts:
    names: dict[int, set[str]] = defaultdict(set)
    for rank, host in hosts.items():
        names[rank // ranks_per_host] |= {host} if host else set()
    stated = [min(each) for each in names.values() if len(each) == 1]
    trusted = len(set(stated)) == len(names)
    return {
        rank: min(names[node]) if trusted else f"host{node}"
        for rank in hosts
        for node in [rank // ranks_per_host]
    }


def _by_folder(members: list[Member], hosts: Hosts) -> Hosts:
    """Composer writes a folder per node. Other folders count if their names say node or host."""
    folders: dict[Path, set[int]] = defaultdict(set)
    for member in members:
        path = Path(member.name)
        if member.segment.layer == "framework":
            folders[path.parent].add(member.rank)
        elif not member.segment.merged and not hosts[member.rank]:
            for folder in [each for each in path.parents if _HOST.search(each.name)][:1]:
                folders[folder].add(member.rank)
    found: Hosts = {}
    if len(folders) > 1 and sum(map(len, folders.values())) == len(set().union(*folders.values())):
        shared = set.intersection(*(set(folder.parts) for folder in folders))
        for folder, ranks in folders.items():
            label = "/".join(part for part in folder.parts if part not in shared) or str(folder)
            known = [host for rank in sorted(ranks) if (host := hosts[rank])]
            if len(ranks) > 1 and len(set(known)) < 2:
                found |= dict.fromkeys(ranks, known[0] if known else label)
    return found
