"""Where `shrink` writes, and what it reports."""

import os
import shlex
from functools import partial
from pathlib import Path

from msgspec import Struct

from tracemend.export.outputs import Outputs
from tracemend.export.timeline import (
    JSON_NAME,
    all_changes,
    check_events,
    check_limit,
    write_pieces,
    write_shares,
)
from tracemend.model import units
from tracemend.model.errors import TracemendError
from tracemend.model.findings import Finding
from tracemend.model.stamp import Loss
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.store.discovery import PathLike, as_output, as_shown
lazy from tracemend.export.shrink.ledger import Ledger, SharedLedger
lazy from tracemend.export.shrink.plan import Planner
lazy from tracemend.export.shrink.worth import ESSENTIAL
lazy from tracemend.query.shares import shares_of


class ShrunkFile(Struct):
    """`size` is on disk, after any compression."""

    output: str
    size: int
    events: int
    ranks: list[int]


class Share(Struct):
    """Of one category, in bytes of JSON without whitespace."""

    category: str
    events: int
    size: int
    events_kept: int
    size_kept: int


class Shrunk(Struct):
    """`changes` is as for a merge, and `space` has the largest category first."""

    files: list[ShrunkFile]
    max_size: int
    space: list[Share]
    given_up: list[Loss]
    steps: list[int]
    steps_kept: list[int]
    typical_step: int | None
    slowest_step: int | None
    changes: dict[str, int]
    findings: list[Finding]


def check_output(output: PathLike, force: bool) -> bool:
    """Refuses what can be refused before the run is read. Says whether the output is a folder."""
    path = as_output(output)
    if path.is_dir() or not path.suffix or os.fspath(output).endswith(os.sep):
        if path.exists() and not path.is_dir():
            raise TracemendError(f"{path} is not a folder. Choose another name.")
        return True
    if not JSON_NAME.search(path.name):
        raise TracemendError(
            f"{path}: end the name in .json, .json.gz or .json.zst, or in / for a file per rank."
        )
    Outputs([], force).check(path)
    return False


def shrink_run(
    run: AlignedRun, given: list[PathLike], output: PathLike, limit: int, force: bool, work: Work
) -> Shrunk:
    """`given` are the paths that the run was opened with."""
    check_limit(limit)
    per_rank = check_output(output, force=True)
    check_events(run)
    ranks = sorted({member.rank for member in run.members()})
    target = as_output(output)
    paths = [_rank_path(target, rank) for rank in ranks] if per_rank else [target]
    for path in paths:
        Outputs([], force).check(path)

    if work.cluster and not per_rank:  # one process writes one file
        work.cluster.bring_here(run.assembly.files, work)
        work.cluster = None
    ledger = (SharedLedger if work.cluster else Ledger)(run, per_rank, work)
    planner = Planner(run, ledger, limit, work)
    plan = planner.plan()
    if plan.cut is None:
        what = f"step {plan.steps[0]} alone" if plan.steps else "this run, which has no steps,"
        hint = " A folder as output gives a file per rank." * (len(ranks) > len(paths))
        raise TracemendError(
            f"{what} takes {units.size(plan.costs.largest(ESSENTIAL))} with only what must stay, "
            f"and the limit is {units.size(limit)}. Nothing was written.{hint} "
            "This cuts it into pieces that fit, and takes the same other options:\n"
            f"  {_split_command(given, target, limit)}"
        )
    shrunk, losses = planner.carry_out(plan, plan.cut)
    events, sizes = ledger.by_category(run, 0)
    events_kept, sizes_kept = ledger.by_category(plan.run, plan.cut)
    if per_rank:
        job = partial(_by_rank, target)
        written = write_shares(
            run, target, [(job, each) for each in shares_of(shrunk)], force, work
        )
    else:
        written = write_pieces(run, [(target, shrunk)], force, work)
    return Shrunk(
        [ShrunkFile(w.output, w.size, w.events, [c.rank for c in w.ranks]) for w in written],
        limit,
        [
            Share(c, events[c], size, events_kept[c], sizes_kept[c])
            for c, size in sizes.most_common()
        ],
        _whitespace(run, planner.whole_size) + losses,
        planner.steps,
        plan.steps or planner.steps,
        planner.typical,
        planner.slowest,
        all_changes(run, written),
        run.findings,
    )


def _rank_path(folder: Path, rank: int) -> Path:
    return folder / f"rank{rank}.pt.trace.json"


def _by_rank(folder: Path, share: AlignedRun, _: Work) -> list[tuple[Path, AlignedRun]]:
    return [(_rank_path(folder, rank), share.of_ranks([rank])) for rank in share.clocks]


def _whitespace(run: AlignedRun, size: int) -> list[Loss]:
    """Its size is known where the run has all of its files."""
    files = [file for file, _ in run.by_file()]
    whole = sum(run.extent(each).events for each in run.members()) == sum(f.events for f in files)
    saved = sum(file.size - len(file.metadata) for file in files) - size
    return [Loss("whitespace", saved)] if whole and saved > 0 else []


def _split_command(given: list[PathLike], output: Path, limit: int) -> str:
    units_ = ((10**9, "GB"), (10**6, "MB"), (10**3, "kB"), (1, "B"))
    size = next(f"{limit // factor}{unit}" for factor, unit in units_ if limit % factor == 0)
    folder = output.parent / JSON_NAME.sub("", output.name)
    words = [
        "tracemend",
        "split",
        *map(as_shown, given),
        "-o",
        str(folder),
        "--max-size",
        size,
    ]
    return shlex.join(words)
