"""The common shape of these analyses: look at each rank, then gather one table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from tracemend.analysis.answer import Analysis, Answer, Row, Table, Verdict
from tracemend.analysis.compute.activity import uses_gpu
from tracemend.analysis.device import device_work
from tracemend.analysis.gaps import Need, lack
from tracemend.model.units import rank_list
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.query.trace import RankTrace


class Found[Data](NamedTuple):
    """Of one rank. `withheld` says why all or some of the data is missing."""

    data: Data | None = None
    withheld: str | None = None
    verdicts: Sequence[Verdict] = ()


def rank_by_rank(found: dict[int, list[Row]]) -> Iterable[Row]:
    return ({"rank": rank} | row for rank, rows in sorted(found.items()) for row in rows)


def section[Data](
    name: str,
    title: str,
    look: Callable[[RankTrace], Found[Data]],
    gather: Callable[[dict[int, Data]], Iterable[Row]],
    blank: Data | None = None,
) -> Analysis[Any]:
    """`blank` is the data of a rank without events, such as one with only an execution trace."""

    def combine(summaries: dict[int, Found[Data]], run: AlignedRun, _: Work) -> Answer:
        data = {} if blank is None else dict.fromkeys(run.clocks, blank)
        data |= {rank: each.data for rank, each in summaries.items() if each.data is not None}
        answer = Answer([Table(name, title, list(gather(data)))])
        alike: dict[str, dict[int, Verdict]] = defaultdict(dict)
        for rank, found in summaries.items():
            if found.withheld:
                answer.withhold(name, rank, found.withheld)
            for verdict in found.verdicts:
                alike[verdict.code][rank] = verdict
        answer.verdicts = [_typical(each, len(summaries)) for each in alike.values()]
        return answer

    return Analysis((name,), look, combine)


def device_section[Data](
    name: str,
    title: str,
    needs: Need,
    look: Callable[[RankTrace], Found[Data]],
    gather: Callable[[dict[int, Data]], Iterable[Row]],
) -> Analysis[Any]:
    """`look` only sees ranks that have device work, and all of it."""

    def guarded(trace: RankTrace) -> Found[Data]:
        if reason := lack(trace, needs | Need.DEVICE):
            return Found(withheld=reason if trace.once(uses_gpu) else None)
        return look(trace) if len(trace.once(device_work).rows) else Found()

    return section(name, title, guarded, gather)


def _typical(verdicts: dict[int, Verdict], ranks: int) -> Verdict:
    """One for all the ranks that have the problem, with the figures of the middle one."""
    rank = sorted(verdicts, key=lambda each: verdicts[each].at_stake_ns or 0)[len(verdicts) // 2]
    verdict = verdicts[rank]
    where = f"On {rank_list(verdicts)}, " if ranks > 1 else ""
    message = where + verdict.message
    source = f"Rank {rank}: " if len(verdicts) > 1 else ""
    evidence = source + verdict.evidence
    return replace(verdict, message=_sentence(message), evidence=_sentence(evidence))


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
