"""Where `split` writes, and what it reports."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec import Struct

from tracemend.export.auxiliary import CopiedFile, describe_copies, stage_copies
from tracemend.export.split.auxiliary import AuxiliaryPlan
from tracemend.export.split.axis import Axis
from tracemend.export.split.cuts import Load, choose_cuts
from tracemend.export.split.pieces import pieces_of
from tracemend.export.timeline import (
    VIEWER_SIZE,
    OverLimitError,
    all_changes,
    check_events,
    check_limit,
    write_shares,
)
from tracemend.export.trace_json import row_sizes, size_without_rows
from tracemend.model import units
from tracemend.model.errors import TracemendError
from tracemend.model.findings import Finding
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.query.selection import indexes
from tracemend.query.shares import on_shares, shares_of, steps_of
from tracemend.store.discovery import PathLike

_FILL = 0.95  # leaves room for what pieces repeat
_LEAST_FILL = 0.15
_MOST_FILES = 1_000_000


class SplitFile(Struct):
    output: str
    size: int
    events: int
    rank: int
    steps: list[int]


class Split(Struct):
    """`changes` is as for a merge, summed over the files. `copied` has the dumps, logs and
    execution traces."""

    files: list[SplitFile]
    changes: dict[str, int]
    findings: list[Finding]
    copied: list[CopiedFile] = []


def split_run(
    run: AlignedRun,
    folder: Path,
    by: str | None,
    limit: int | None,
    force: bool,
    work: Work,
    source: PathLike | None = None,
) -> Split:
    """Dumps, logs and execution traces keep their paths relative to the directory `source`."""
    if by not in (None, "step", "rank"):
        raise TracemendError(f"by is {by!r}. Give 'step', 'rank' or None.")
    if folder.exists() and not folder.is_dir():
        raise TracemendError(f"{folder} is not a folder. Choose another name.")
    by_step, usual = by == "step", 2**62 if by == "rank" else VIEWER_SIZE
    check_limit(limit := usual if limit is None else limit)
    check_events(run)
    start, end = (time or 0 for time in run.span(run.members()))
    axis = Axis(steps_of(run, work), start, end)
    if by_step and not axis.numbers:
        raise TracemendError("this run has no ProfilerStep marks. Leave out --by to cut by time.")
    shares = [(axis.of_ranks(share.clocks), share) for share in shares_of(run)]
    measuring: Any = [(partial(_loads, own, limit), share) for own, share in shares]
    loads: list[Load] = [load for own in on_shares(measuring, work, "Measuring") for load in own]
    split = os.urandom(8).hex()
    auxiliary = AuxiliaryPlan(run, source, folder)

    fill, least = _FILL, max(load.fixed for load in loads)
    while True:
        if fill < _LEAST_FILL or fill * limit <= least:
            raise TracemendError(
                f"pieces cannot be kept under {units.size(limit)}: one takes {units.size(least)} "
                "for its metadata and what it cannot be parted from. Give a larger --max-size."
            )
        if sum(load.total[-1] for load in loads) / (fill * limit - least) > _MOST_FILES:
            raise TracemendError(
                f"that makes over {_MOST_FILES:,} files. Give a larger --max-size."
            )
        try:
            cuts = choose_cuts(axis, loads, fill * limit, by_step)
            folders = [folder / name for name in _folders(axis, cuts, by_step)]
            jobs = [(partial(_pieces, own, cuts, folders, split), share) for own, share in shares]
            copies = auxiliary.plan_copies(folders)
            stage = partial(stage_copies, copies, folder, work)
            protected = auxiliary.exclude_earlier_copies(copies)
            written = write_shares(protected, folder, jobs, force, work, limit, stage)
            break
        except OverLimitError as over:
            fill *= min(0.9, _FILL * limit / over.size)
            least = over.size if fill < _LEAST_FILL or fill * limit <= least else least

    steps = {
        Path(each): axis.steps(*span) for each, span in zip(folders, pairwise(cuts), strict=True)
    }
    files = [
        SplitFile(w.output, w.size, w.events, w.ranks[0].rank, steps[Path(w.output).parent])
        for w in written
    ]
    changes = Counter(all_changes(run, written) | {"dumps": 0, "execution_traces": 0})
    return Split(
        files, dict(changes + auxiliary.omitted_counts), run.findings, describe_copies(copies)
    )


def _pieces(
    axis: Axis, cuts: list[int], folders: list[Path], split: str, share: AlignedRun, work: Work
) -> Iterator[tuple[Path, AlignedRun]]:
    for rank in share.clocks:
        for number, piece in pieces_of(share.of_ranks([rank]), axis, cuts, split, work):
            yield folders[number] / f"rank{rank}.pt.trace.json", piece


def _loads(axis: Axis, limit: int, share: AlignedRun, work: Work) -> list[Load]:
    return [_load(share.of_ranks([rank]), axis, limit, work) for rank in share.clocks]


def _load(run: AlignedRun, axis: Axis, limit: int, work: Work) -> Load:
    sizes, fixed, files = row_sizes(run, work), size_without_rows(run), []
    for index, members in indexes(run, work):
        outline = index.outline
        size = sizes[id(outline.file)][0]
        fixed += int(size[outline.metadata].sum())
        size[outline.metadata] = 0
        files.append((axis.places(outline, members[0].rank), size))
    return Load.of(axis, fixed, files, limit)


def _folders(axis: Axis, cuts: list[int], by_step: bool) -> list[str]:
    """HTA reads one file per rank from a folder, and TensorBoard shows each folder as a run."""
    if len(cuts) == 2 and not by_step:
        return [""]
    digits = len(str(max(axis.numbers, default=0)))
    stems = []
    for steps in (axis.steps(*span) for span in pairwise(cuts)):
        ends = [f"{step:0{digits}}" for step in dict.fromkeys(steps[:1] + steps[-1:])]
        stems.append("step" * bool(steps) + "-".join(ends))
    parts, seen, names = Counter(stems), Counter[str](), []
    for stem in stems:
        seen[stem] += 1
        part = f"part{seen[stem]:0{len(str(parts[stem]))}}" * (parts[stem] > 1)
        names.append("-".join(filter(None, (stem, part))))
    return names
