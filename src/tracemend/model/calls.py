"""A rank's calls: its part in each collective, send or receive."""

from collections.abc import Sequence

from msgspec import Struct

NAME_PREFIXES = (
    *(b"nccl", b"rccl", b"gloo:", b"record_param_comms", b"void nccl", b"void rccl"),
    *(b"c10d::send", b"c10d::recv_", b"symm_mem::"),
)
"""The events whose args describe a call. The scanner always keeps those args."""

SEND, RECV, SEND_RECV = "send", "recv", "send_recv"
POINT_TO_POINT = frozenset({SEND, RECV, SEND_RECV})
UNWAITING = frozenset({SEND, "broadcast", "reduce", "gather", "scatter"})
"""Operations that a rank may finish before another has begun."""

UNEVEN = frozenset({"all_to_all", "gather", "scatter"})
"""Operations whose size may differ between ranks."""

ADDED_CAT = "tracemend"
"""The category of the arrows and marks by which a merged file joins calls."""

COLUMNS = (
    *("row", "start", "end", "finished", "kind", "seq", "step", "track", "lane"),
    *("main", "issue_order", "arrival"),
)


class Group(Struct, frozen=True, omit_defaults=True):
    """A process group. Evenly spaced ranks are held as a range; no ranks means unknown."""

    name: str | None
    spaced: tuple[int, int, int] | None = None
    listed: tuple[int, ...] = ()

    @classmethod
    def of(cls, name: str | None, ranks: Sequence[int]) -> Group:
        if len(ranks) > 1 and ranks[1] > ranks[0]:
            spaced = range(ranks[0], ranks[-1] + 1, ranks[1] - ranks[0])
            if len(spaced) == len(ranks) and (ranks == spaced or list(spaced) == list(ranks)):
                return cls(name, (spaced.start, spaced.stop, spaced.step))
        return cls(name, None, tuple(ranks))

    @property
    def ranks(self) -> Sequence[int]:
        return range(*self.spaced) if self.spaced else self.listed


class Kind(Struct, frozen=True, omit_defaults=True):
    """What the trace says of a call. None stands for unknown."""

    operation: str | None
    on_gpu: bool
    in_graph: bool = False
    size: int | None = None  # bytes
    one_share: bool = False  # the size is this rank's share of an all-gather
    group: Group | None = None
    peer: int | None = None
    peer_is_local: bool = False  # `peer` is a rank within an unknown group, not a global rank
    tag: int = 0  # of a gloo send or receive
    custom: bool = False  # a kernel outside torch's process group backends
    matchable: bool = True  # otherwise its times say nothing about those of other ranks
    auxiliary: bool = False  # a further copy or kernel of the call in the column `main`

    def whole_size(self, ranks: int | None) -> int | None:
        """The bytes of the whole buffer, in a group of that size."""
        return self.size and ranks and self.size * ranks if self.one_share else self.size


class Calls(Struct):
    """`table` holds int64 COLUMNS, one after the other. `kind` indexes `kinds`, and times are as
    recorded. `main` is the call's own index, unless it is auxiliary. `issue_order` numbers the
    calls by their launches' correlation ids, and else by row. `arrival` is the earliest time at
    which a partner can depend on the call: its start, or that of the operator of a gloo send.
    A call without a usable time has an ABSENT end; -1 stands for no seq or step."""

    kinds: list[Kind]
    table: bytes
