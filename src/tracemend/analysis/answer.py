"""What every analysis gives: plain tables, verdicts, and what it had to withhold."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Struct

from tracemend.model.work import Work
lazy from tracemend.query.run import AlignedRun
lazy from tracemend.query.trace import RankTrace

type Row = dict[str, Any]


class Table(Struct):
    """Every row has the same keys, and None for unknown. A key's ending is its unit: `_ns`, `_ts`
    (a time on the aligned clock), `bytes`, `_pct` or `_per_s`. Rows come in the order to read them.
    """

    name: str
    title: str
    rows: list[Row]


class Place(Struct, omit_defaults=True):
    """Where to look in the timeline."""

    rank: int
    start_ts: int
    end_ts: int


class Verdict(Struct):
    """`at_stake_ns` is per step, or for the whole trace if that has no steps. It is None for what
    ends a job, and such verdicts come first. `section` is the table with the evidence."""

    code: str
    message: str
    evidence: str
    next_step: str
    at_stake_ns: int | None
    section: str
    place: Place | None = None


class Withheld(Struct):
    """Figures of a section that these ranks' traces cannot support."""

    section: str
    ranks: list[int]
    reason: str


@dataclass
class Answer:
    tables: list[Table] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    withheld: list[Withheld] = field(default_factory=list)

    def withhold(self, section: str, rank: int, reason: str) -> None:
        for known in self.withheld:
            if (known.section, known.reason) == (section, reason):
                known.ranks.append(rank)
                return
        self.withheld.append(Withheld(section, [rank], reason))


class Analysis[Summary](NamedTuple):
    """`summarise` sees one rank, and returns something small that can be pickled. `combine` gets
    those by rank, and may look at a few ranks again. `sections` names its tables."""

    sections: tuple[str, ...]
    summarise: Callable[[RankTrace], Summary]
    combine: Callable[[dict[int, Summary], AlignedRun, Work], Answer]
