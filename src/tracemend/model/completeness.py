"""Whether a rank's events are all that was recorded. Readers set it; all else only passes it on."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tracemend.model.units import plural


class LossCause(StrEnum):
    """The values are stored in files. The most informative cause comes first."""

    SEVERAL_JOBS = "several-jobs"
    SEVERAL_WRITERS = "several-writers"
    SPLICE = "splice"
    NUL_BYTES = "nul-bytes"
    LOST_HEADER = "lost-header"
    CORRUPT_COMPRESSION = "corrupt-compression"
    MISSING_PIECE = "missing-piece"
    DAMAGED_EVENT = "damaged-event"
    TRUNCATED = "truncated"
    UNRECORDED_GRAPHS = "unrecorded-graphs"


REASONS = {
    LossCause.SEVERAL_JOBS: "the files are of several jobs (give only one job's)",
    LossCause.SEVERAL_WRITERS: "several processes wrote the file",
    LossCause.SPLICE: "bytes are missing from the middle of the file",
    LossCause.NUL_BYTES: "part of the file is blank",
    LossCause.LOST_HEADER: "the start of the file is lost",
    LossCause.CORRUPT_COMPRESSION: "the file is corrupt",
    LossCause.MISSING_PIECE: "pieces of the split are missing",
    LossCause.DAMAGED_EVENT: "damage took some events",
    LossCause.TRUNCATED: "the file is cut off",
    LossCause.UNRECORDED_GRAPHS: "the kernels of graph launches were not recorded",
}

type IntactPart = Literal["none", "operators", "frames", "host"]
"""How far the events are whole, in the order in which Kineto writes them: operators with their
annotations and allocations, then Python frames, then the runtime calls (all of the host)."""

_INTACT_ORDER: list[IntactPart] = ["none", "operators", "frames", "host"]
_VALUE_CHANGING_CAUSES = frozenset(
    {
        LossCause.SEVERAL_WRITERS,
        LossCause.SPLICE,
        LossCause.CORRUPT_COMPRESSION,
        LossCause.DAMAGED_EVENT,
    }
)


class Completeness(Struct, frozen=True):
    """`torn_events` counts the events of which a part was left. No count of the rest exists."""

    causes: tuple[LossCause, ...] = ()
    torn_events: Annotated[int, Meta(ge=0, lt=2**62)] = 0
    intact: IntactPart = "none"

    @property
    def is_complete(self) -> bool:
        return not self.causes

    @property
    def is_truncated(self) -> bool:
        return LossCause.TRUNCATED in self.causes or LossCause.CORRUPT_COMPRESSION in self.causes

    @property
    def has_reliable_values(self) -> bool:
        """Whether no remaining event can hold values from another one."""
        return _VALUE_CHANGING_CAUSES.isdisjoint(self.causes)

    @property
    def reason(self) -> str | None:
        if self.is_complete:
            return None
        if self.causes[0] == LossCause.DAMAGED_EVENT and self.torn_events:
            return f"damage took {plural(self.torn_events, 'event')}"
        return REASONS[self.causes[0]]


def combine_completeness(parts: Iterable[Completeness]) -> Completeness:
    """Return the completeness of all `parts` together."""
    incomplete = [part for part in parts if not part.is_complete]
    return Completeness(
        tuple(cause for cause in LossCause if any(cause in part.causes for part in incomplete)),
        sum(part.torn_events for part in incomplete),
        min((part.intact for part in incomplete), key=_INTACT_ORDER.index, default="none"),
    )
