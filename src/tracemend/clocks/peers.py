"""Resolves the peers that a trace states only by their rank within an unnamed group."""

from collections import defaultdict

from msgspec.structs import replace

from tracemend.clocks.mesh import candidate_groups
from tracemend.model.calls import RECV, SEND, SEND_RECV, Kind
from tracemend.store.ranks import Member

_COUNTERPARTS: dict[str | None, str] = {SEND: RECV, RECV: SEND, SEND_RECV: SEND_RECV}

type _Endpoint = tuple[str | None, int | None, int, int | None]
"""The operation, the local rank of the peer, the tag and the size."""


def resolve_peers(members: list[Member]) -> list[list[Kind]]:
    """Return the kinds of each member's calls, with every peer as a global rank or None.

    Each group of the rank gives one candidate for a local peer. If the candidates differ, only
    those remain that are not traced, or whose trace has the opposite call with the same tag and
    size. The peer is known if exactly one remains.
    """
    kinds = [member.segment.calls.kinds if member.segment.calls else [] for member in members]
    endpoints: dict[int, set[_Endpoint]] = defaultdict(set)
    for member, member_kinds in zip(members, kinds, strict=True):
        endpoints[member.rank].update(
            (kind.operation, kind.peer, kind.tag, kind.size)
            for kind in member_kinds
            if kind.peer_is_local
        )
    if not any(endpoints.values()):
        return kinds
    world_size = max(endpoints) + 1

    def resolve_peer(member: Member, kind: Kind) -> Kind:
        if not kind.peer_is_local or kind.peer is None:
            return kind
        candidates = {
            (group.ranks[kind.peer], group.ranks.index(member.rank))
            for group in candidate_groups(member, world_size).values()
            if kind.peer < len(group.ranks) and group.ranks[kind.peer] != member.rank
        }
        peers = {peer for peer, _ in candidates}
        if len(peers) > 1:
            counterpart = _COUNTERPARTS.get(kind.operation)
            peers = {
                peer
                for peer, local_rank in candidates
                if peer not in endpoints
                or (counterpart, local_rank, kind.tag, kind.size) in endpoints[peer]
            }
        return replace(kind, peer=peers.pop() if len(peers) == 1 else None, peer_is_local=False)

    return [
        [resolve_peer(member, kind) for kind in member_kinds]
        for member, member_kinds in zip(members, kinds, strict=True)
    ]
