"""Writes a run as one Perfetto trace.

A slice is a begin and an end. Perfetto sorts packets by time, and takes those of one time in the
order of the file, where an end closes the latest begin. So all ends go first, inner ones before
outer ones. Begins follow chunk by chunk, but for the few that must wait for a later one.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import IO

import numpy as np

from tracemend.export.arrows import arrow_rows
from tracemend.export.cached_rows import CachedChunk
from tracemend.export.drawn_rows import Targets, chunks_to_draw, first_free_ref
from tracemend.export.pftrace import descriptors
from tracemend.export.pftrace.events import encode_arrows, encode_chunk, encode_ends
from tracemend.export.pftrace.kinds import Fate
from tracemend.export.pftrace.packets import gathered
from tracemend.export.pftrace.survey import Survey, survey, survey_chunk
from tracemend.export.threads import Threads, plan_threads
from tracemend.model.units import SECOND
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun

Chunks = Iterator[tuple[CachedChunk, Targets]]

_BATCH = 1 << 15
_GROUP_EVENTS = 1 << 19


def write_pftrace(run: AlignedRun, out: IO[bytes], work: Work) -> Counter[str]:
    """Returns how many events were written, and how many changed or were left out, by cause."""
    plan = plan_threads(run)
    start = run.span(run.members())[0] or 0
    base = start // SECOND * SECOND
    out.write(descriptors.opening(run, plan, base))
    counts = Counter(events=len(plan.naming_events))

    work.begin("Writing", sum(file.events for file, _ in run.by_file()))
    sequences, first_row = itertools.count(descriptors.FIRST_SEQUENCE + 1), 0
    for chunks, again in zip(_groups(run, plan, base), _groups(run, plan, base), strict=True):
        surveyed = list(work.in_order(lambda job: survey_chunk(*job, start - base), chunks))
        firsts = [0, *itertools.accumulate(len(each["ts"]) for each in surveyed)]
        places = zip(firsts, sequences, strict=False)
        counts += _write_group(survey(surveyed, first_row), again, places, out, work)
        first_row += firsts[-1]
    for rows, names in arrow_rows(run, plan, base, first_free_ref(run)):
        out.write(encode_arrows(rows, names, next(sequences)))
        counts.update(events=len(rows["ph"]), arrows=len(rows["ph"]))
    return counts


def _groups(run: AlignedRun, plan: Threads, base: int) -> Iterator[Chunks]:
    """Files are surveyed together where they share threads, or are too small to keep the cores
    busy. So memory follows the largest rank, not the run."""
    files = [file for file, _ in run.by_file()]
    tids = [set(plan.first_ids(file)[1].tolist()) - {0} for file in files]
    last_file = {tid: index for index, some in enumerate(tids) for tid in some}
    group_of: dict[int, int] = {}
    group = events = reach = 0
    for index, (file, some) in enumerate(zip(files, tids, strict=True)):
        if index > reach and events >= _GROUP_EVENTS:
            group, events = group + 1, 0
        events, reach = events + file.events, max([reach, *(last_file[tid] for tid in some)])
        group_of |= dict.fromkeys(some, group)
    group = 0

    def current(job: tuple[CachedChunk, Targets]) -> int:
        nonlocal group
        group = group_of.get(int(job[1].tid.max()), group)
        return group

    return (chunks for _, chunks in itertools.groupby(chunks_to_draw(run, plan, base), current))


def _write_group(
    found: Survey, chunks: Chunks, places: Iterator[tuple[int, int]], out: IO[bytes], work: Work
) -> Counter[str]:
    """`places` has each chunk's first row in the survey, and its sequence."""
    inner_first = found.order[::-1]
    batches = (inner_first[at : at + _BATCH] for at in range(0, len(inner_first), _BATCH))
    for data in work.in_order(partial(encode_ends, found), batches):
        out.write(data)
    held, counts = [], Counter[str]()
    jobs = ((*job, found, *place) for job, place in zip(chunks, places, strict=False))
    for encoded in work.in_order(lambda job: encode_chunk(*job), jobs):
        for piece in encoded.pieces:
            out.write(piece)
        held.append(encoded.held)
        counts += encoded.counts
        work.advance(encoded.rows)
    lengths, packets = map(np.concatenate, zip(*held, strict=True))
    is_held = found.fate & int(Fate.HELD) != 0
    order = np.searchsorted(np.flatnonzero(is_held), found.order[is_held[found.order]])
    out.write(gathered(np.append(0, lengths.cumsum()), packets, order).data)
    return counts
