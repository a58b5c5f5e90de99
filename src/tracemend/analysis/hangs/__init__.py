"""Why a job hung, from the flight recorder."""

from collections import defaultdict
from typing import Any

from msgspec.structs import replace

from tracemend.analysis.answer import Analysis, Answer, Table, Withheld
from tracemend.analysis.hangs.stalls import Job, Stall
from tracemend.analysis.hangs.timing import Progress
from tracemend.analysis.hangs.wording import SECTION, describe_in_flight, row, verdicts
from tracemend.formats import flight_recorder
from tracemend.formats.flight_recorder import Dump
from tracemend.model.units import some
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.store.companions import rank_of
from tracemend.store.loading import read_dump


def _combine(_: dict[int, None], run: AlignedRun, __: Work) -> Answer:
    answer = Answer()
    rows = []
    for dumps in _read_dumps_by_backend(run, answer):
        job = Job(dumps)
        stalls = _find_reportable_stalls(job, answer)
        rows += [row(job, stall) for stall in stalls]
        answer.verdicts += verdicts(job, stalls)
    answer.tables.append(Table(SECTION, "Stalled collectives, the cause first", rows))
    return answer


def _find_reportable_stalls(job: Job, answer: Answer) -> list[Stall]:
    """Leave out what a running job's dumps show too, and record the reason in `answer`."""
    for rank, dump in job.dumps.items():
        if dump.issued:
            reason = (
                f"the {dump.backend} backend does not record when a call finishes (only a "
                "collective that a rank has not issued, or issued differently, is detected)"
            )
            answer.withhold(SECTION, rank, reason)
    stalls = job.stalls()
    progress = max((stall.timing.progress for stall in stalls), default=None)
    mismatches = [stall for stall in stalls if stall.mismatch]
    if stalls and (outdated := job.outdated()):
        reason = "the job went on after these ranks' dumps (dump all ranks again)"
        answer.withheld.append(Withheld(SECTION, outdated, reason))
        return stalls if progress == Progress.TIMED_OUT else mismatches
    # The death of a rank fails its peers' calls at once, and leaves no dump of it.
    if progress == Progress.IN_FLIGHT and not mismatches and not any(s.undumped for s in stalls):
        ranks = sorted({rank for stall in stalls for rank in stall.waiting})
        answer.withheld.append(Withheld(SECTION, ranks, describe_in_flight(job, stalls[0])))
        return []
    return stalls


def _read_dumps_by_backend(run: AlignedRun, answer: Answer) -> list[dict[int, Dump]]:
    """Read every rank's dumps, whatever is selected: the cause may lie with any.

    A process has one recorder per backend, each with its own sequence numbers.
    """
    by_rank: dict[int, dict[str, Dump]] = defaultdict(dict)
    unranked = []
    for file in run.companions(flight_recorder.FORMAT):
        if (rank := rank_of(file)) is None:
            unranked.append(file.path)
            continue
        dump = read_dump(file, flight_recorder.read)
        if other := by_rank[rank].get(dump.backend):
            if other.latest_ns != dump.latest_ns:
                answer.withhold(SECTION, rank, "only the latest of a rank's dumps is used")
            dump = _choose_latest_dump(other, dump)
        by_rank[rank][dump.backend] = dump
    if unranked:
        reason = f"the name of {some(unranked)} does not end in its rank"
        answer.withheld.append(Withheld(SECTION, [], reason))
    backends = sorted({name for own in by_rank.values() for name, d in own.items() if d.latest_ns})
    if by_rank and not backends:
        reason = "the dumps have no calls (none was active, or set TORCH_FR_BUFFER_SIZE=2000)"
        answer.withheld.append(Withheld(SECTION, sorted(by_rank), reason))
    # A dump without entries names no backend.
    return [
        {
            rank: own[backend if backend in own else ""]
            for rank, own in sorted(by_rank.items())
            if backend in own or "" in own
        }
        for backend in backends or sorted({name for own in by_rank.values() for name in own})
    ]


def _choose_latest_dump(*dumps: Dump) -> Dump:
    """Of dumps with the same calls, take the one with stacks, and the latest file time."""
    latest = max(dumps, key=lambda dump: (dump.latest_ns, -len(dump.unfinished), dump.has_stacks))
    same_calls = (dump for dump in dumps if dump.latest_ns == latest.latest_ns)
    return replace(latest, modified_ns=max(dump.modified_ns for dump in same_calls))


ANALYSES: list[Analysis[Any]] = [Analysis((SECTION,), lambda _: None, _combine)]
