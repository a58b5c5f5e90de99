"""Writes a run to the file that a name asks for, and says what was done."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import IO, Any

from msgspec import Struct
from msgspec.structs import replace

from tracemend.export import chakra
from tracemend.export.outputs import Drafts, Outputs
from tracemend.model.clock import Clock
from tracemend.model.errors import TracemendError
from tracemend.model.findings import Finding
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.store.discovery import as_output
from tracemend.store.loading import inputs_of
from tracemend.store.ranks import Member
lazy from tracemend.export.parquet import write_parquet
lazy from tracemend.export.pftrace import write_pftrace
lazy from tracemend.export.trace_json import write_trace
lazy from tracemend.query.shares import on_shares
lazy from tracemend.store.companions import FORMATS

VIEWER_SIZE = 200_000_000
"""Bytes of JSON that viewers still open."""

JSON_NAME = re.compile(r"\.json(\.gz|\.zst)?\Z", re.IGNORECASE)
_GRAPH_NAME = re.compile(r"\.et(\.gz)?\Z", re.IGNORECASE)
SUFFIXES = ".json, .json.gz, .json.zst, .pftrace, .parquet, .et or .html"
CHANGES = {
    "moved_to_lanes": "slices are on extra lanes, because they cross others",
    "trimmed": "slices lost a rounding overlap; their args have the true durations",
    "closed": "unfinished slices end at the last timestamp",
    "without_duration": "slices have no usable duration, and are drawn with none",
    "without_time": "events have no usable time, and are drawn at the start",
    "arrows": "events were added, to join the ranks of each collective and mark the last",
    "left_out": "entries were left out: ends without a begin, or no events at all",
    "not_selected": "events were left out by the selection",
    "lone_surrogates": "lone surrogates in args became U+FFFD",
    "execution_traces": "execution traces were left out, since their nodes have no times",
    "dumps": "dumps and logs were left out, since they have no events",
    "dumps_not_selected": "dumps and logs were left out, since their ranks are not selected",
    "unbound_flows": "flow events were left out: they have no partner or no slice to draw",
    "not_numbers": "counter values were left out, since they are no numbers",
    "unsupported": "events were left out, of kinds that Perfetto does not draw",
    **chakra.CHANGES,
}


class Written(Struct):
    """`changes` counts what differs from the input, by the keys of CHANGES. For Chakra, `events`
    counts nodes, and `files` has each rank's graph. For a page, `left_out` says what its timeline
    has no room for."""

    output: str
    size: int
    events: int
    ranks: list[Clock]
    reference_rank: int
    missing_ranks: list[int]
    changes: dict[str, int]
    findings: list[Finding]
    files: list[str]
    left_out: str = ""


class OverLimitError(Exception):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.size = size


def check_output(path: Path, force: bool) -> None:
    """What can be refused before the run is read."""
    if not _GRAPH_NAME.search(path.name):
        known = path.suffix.lower() in (".pftrace", ".parquet", ".html")
        if not known and not JSON_NAME.search(path.name):
            raise TracemendError(f"{path}: end the name in {SUFFIXES}.")
        Outputs([], force).check(path)


def check_limit(limit: object) -> None:
    if not isinstance(limit, int) or not 0 < limit <= 2**62:
        raise TracemendError(f"the size limit is {limit!r}. Give a number of bytes, above 0.")


def check_events(run: AlignedRun) -> None:
    if not run.members():
        reason = "Execution traces have no times." if run.members(nodes=True) else "It is empty."
        reason = "Dumps and logs are for `report` and `tree`." if _dumps(run) else reason
        raise TracemendError(f"this run has no events to write. {reason} Give a profiler's trace.")


def write_run(run: AlignedRun, path: Path, force: bool, allow_mixed: bool, work: Work) -> Written:
    check_output(path, force=True)
    if _GRAPH_NAME.search(path.name):
        with _outputs(run, force, work) as outputs:
            paths, counts = chakra.write_graphs(run, path, outputs, work, allow_mixed)
        counts["events"] = counts["nodes"]
        return _sized(_written(run, path, paths, counts, run.members(nodes=True)))
    if not (_is_parquet(path) and run.members(nodes=True)):
        check_events(run)
    return write_pieces(run, [(path, run)], force, work)[0]


type Pieces = Iterable[tuple[Path, AlignedRun]]


def write_pieces(run: AlignedRun, pieces: Pieces, force: bool, work: Work) -> list[Written]:
    """Writes selections from a run, of which only one is held at a time. All appear, or none."""
    with _outputs(run, force, work) as outputs:
        written, _ = _draft(lambda *_: pieces, outputs, None, run, work)
    return [_sized(each) for each in written]


def write_shares(
    run: AlignedRun,
    folder: Path,
    jobs: Iterable[tuple[Callable[[AlignedRun, Work], Pieces], AlignedRun]],
    force: bool,
    work: Work,
    limit: int | None = None,
    stage_copies: Callable[[Outputs], None] | None = None,
) -> list[Written]:
    """The same for the pieces that each job cuts from its share, which a worker may do.
    One that passes the `limit` raises OverLimitError. `stage_copies` adds further outputs."""
    written: list[Written] = []
    with _outputs(run, force, work) as outputs:
        lent = outputs.lend(folder, work)
        calls: Any = [(partial(_draft, cut, lent, limit), share) for cut, share in jobs]
        for own, drafts in on_shares(calls, work, "Writing"):
            outputs.adopt(drafts)
            written += own
        if stage_copies:
            stage_copies(outputs)
    return [_sized(each) for each in sorted(written, key=lambda each: each.ranks[0].rank)]


def _draft(
    cut: Callable[[AlignedRun, Work], Pieces],
    drafts: Drafts,
    limit: int | None,
    run: AlignedRun,
    work: Work,
) -> tuple[list[Written], Drafts]:
    written = []
    for path, piece in cut(run, work):
        with drafts.open(path) as out:
            counts = _writer(path)(piece, out, work)
            if limit and out.tell() > limit:
                raise OverLimitError(out.tell())
        members = piece.assembly.members if _is_parquet(path) else piece.members()
        counts["execution_traces"] = len(piece.assembly.members) - len(members)
        counts["dumps"] = _dumps(run)
        counts["not_selected"] = sum(stamp.events_left_out for stamp in run.stamps)
        written.append(_written(piece, path, [path], counts, members))
    return written, drafts


def write_document(
    run: AlignedRun, kept: AlignedRun, path: Path, text: bytes, force: bool, work: Work
) -> Written:
    """Writes a page about a run, whose timeline has the part that was `kept`."""
    with _outputs(run, force, work) as outputs, outputs.open(path) as out:
        out.write(text)
    counts = Counter(events=sum(kept.extent(each).events for each in kept.members()))
    counts["not_selected"] = sum(stamp.events_left_out for stamp in run.stamps)
    return _sized(_written(run, path, [path], counts, run.assembly.members))


def all_changes(run: AlignedRun, written: list[Written]) -> dict[str, int]:
    """Of the pieces together. What the run as a whole lacks counts once."""
    changes = sum((Counter(each.changes) for each in written), Counter[str]())
    changes["not_selected"] = sum(stamp.events_left_out for stamp in run.stamps)
    changes["execution_traces"] = len(run.members(nodes=True))
    changes["dumps"] = _dumps(run)
    return dict(+changes)


def _dumps(run: AlignedRun) -> int:
    return sum(file.format in FORMATS for file in run.assembly.files)


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _writer(path: Path) -> Callable[[AlignedRun, IO[bytes], Work], Counter[str]]:
    if _is_parquet(path):
        return write_parquet
    if path.suffix.lower() == ".pftrace":
        return write_pftrace
    return write_trace


def _outputs(run: AlignedRun, force: bool, work: Work) -> Outputs:
    # An earlier merge among the inputs may be replaced, if the run took nothing from it.
    used = {id(file) for file, _ in run.by_file()}
    files = [f for f in run.assembly.files if f.format != "tracemend" or id(f) in used]
    return Outputs((each for file in files for each in inputs_of(file)), force, work.threads)


def _written(
    run: AlignedRun, path: Path, files: list[Path], counts: Counter[str], members: list[Member]
) -> Written:
    clocks = [run.clocks[rank] for rank in sorted({member.rank for member in members})]
    return Written(
        str(path),
        0,
        counts["events"],
        clocks,
        next(
            (clock.rank for clock in run.clocks.values() if clock.method == "reference"),
            clocks[0].rank if clocks else 0,
        ),
        run.assembly.missing_ranks,
        {name: counts[name] for name in CHANGES if counts[name]},
        run.findings,
        list(map(str, files)),
    )


def _sized(written: Written) -> Written:
    return replace(written, size=sum(as_output(file).stat().st_size for file in written.files))
