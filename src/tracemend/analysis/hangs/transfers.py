"""Pairs the unfinished sends and receives of the ranks, which share no sequence numbers."""

from collections import defaultdict
from collections.abc import Iterator

from tracemend.formats.flight_recorder import ANY_SOURCE, Call, Channel, Dump

type TransferStall = tuple[dict[int, Call], list[int]]
"""The waiting calls by rank, and the peer that has not made its call, if one is known."""


def pair_transfers(dumps: dict[int, Dump], calls: dict[int, list[Call]]) -> Iterator[TransferStall]:
    """`calls` has each rank's unfinished sends and receives. Two ranks' calls pair in order."""
    queues: dict[tuple[int, Channel], list[Call]] = defaultdict(list)
    for rank, rank_calls in calls.items():
        for call in rank_calls:
            assert call.peer is not None
            queues[rank, Channel(call.group, call.peer, call.operation == "send")].append(call)
    for (rank, channel), queue in queues.items():
        answered = _count_answered(dumps, rank, channel, queue)
        # gloo marks a finished call only when the rank waits for it.
        if answered and dumps[rank].backend != "gloo":
            yield {rank: queue[0]}, []
        del queue[:answered]
    # Sends come first, because they use up the receives from any source.
    for (rank, channel), queue in sorted(queues.items(), key=lambda item: not item[0][1].is_send):
        group, peer, is_send = channel
        partners = queues.get((peer, Channel(group, rank, not is_send)), [])
        if is_send and (wildcards := queues.get((peer, Channel(group, ANY_SOURCE, False)))):
            count = max(len(queue) - len(partners), 0)
            partners = partners + wildcards[:count]
            del wildcards[:count]
        if len(queue) > len(partners):
            yield {rank: queue[len(partners)]}, [peer] * (peer >= 0)
        if queue and partners and is_send:
            yield {rank: queue[0], peer: partners[0]}, []


def _count_answered(dumps: dict[int, Dump], rank: int, channel: Channel, queue: list[Call]) -> int:
    """Return how many calls of `queue` have a counterpart that the peer has finished."""
    group, peer, is_send = channel
    if peer not in dumps:
        return 0
    own = dumps[rank].finished_transfers.get(channel, [])
    counterparts = dumps[peer].finished_transfers.get(Channel(group, rank, not is_send), [])
    if is_send and Channel(group, ANY_SOURCE, False) in dumps[peer].finished_transfers:
        return sum(call.is_bypassed for call in queue)  # any of them may have been received
    if all(group in dumps[each].groups_with_all_transfers for each in (rank, peer)):
        return max(len(counterparts) - len(own), 0)
    if dumps[rank].backend != "gloo":
        return 0
    # A gloo call cannot finish before its counterpart is made. So a counterpart that was made
    # after the rank's last finished call belongs to a later one.
    finished_ns = max((completed_ns for _, completed_ns in own), default=0)
    return sum(
        created_ns > finished_ns and completed_ns >= queue[0].created_ns
        for created_ns, completed_ns in counterparts
    )
