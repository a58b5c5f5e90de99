"""The overview's requests: what is known at once, the report's gist, and the heat map."""

from collections import defaultdict
from statistics import fmean, median

import numpy as np
from msgspec import structs

from tracemend.formats import comm_debug, flight_recorder
from tracemend.viewer.memory import source_of
from tracemend.viewer.timeline.links import longest_call
from tracemend.viewer.viewed import Params, Route, Viewed
lazy from tracemend.analysis import incomplete_run
lazy from tracemend.analysis.answer import Row, Verdict
lazy from tracemend.analysis.memory.dumped import memory_dumps

_TOP = ("hangs", "critical_path", "kernels", "operators", "collectives")
_TOP_ROWS = 8


def facts(viewed: Viewed, _: Params) -> object:
    """`views` are those that the run has something for, if it has no timeline."""
    run = viewed.run
    ranks = {member.file.path: member.rank for member in reversed(run.members())}
    findings = [
        structs.asdict(found) | {"rank": ranks.get(found.path or ""), "places": None}
        for found in run.findings
    ]
    has = {
        "overview": viewed.ranks or run.companions(flight_recorder.FORMAT),
        "modules": run.companions(comm_debug.FORMAT) or run.members(nodes=True),
        "memory": list(memory_dumps(run)),
    }
    return {
        "files": len(run.assembly.files),
        "findings": findings,
        "clocks": [clock for rank, clock in run.clocks.items() if rank in viewed.ranks],
        "views": [view for view, found in has.items() if found],
    }


def gist(viewed: Viewed, _: Params) -> object:
    return viewed.once(_gist)


def _gist(viewed: Viewed) -> object:
    report = viewed.report()
    lengths = report.step_lengths
    peaks = [row for row in report["memory"] if row["peak_bytes"] is not None]
    top = {
        name: {"title": table.title, "rows": table.rows[:_TOP_ROWS], "count": len(table.rows)}
        for name in _TOP
        if (table := report.tables[name]).rows
    }
    if listed := top.get("collectives"):
        listed["rows"] = [
            row | {"place": longest_call(viewed, row)} for row in report["collectives"][:_TOP_ROWS]
        ]
    peak = max(peaks, key=lambda row: (row["device"] != "cpu", row["peak_bytes"]), default=None)
    return viewed.from_origin(
        {
            "verdicts": [_with_leads(viewed, each) for each in report.verdicts],
            "withheld": report.withheld,
            "step_count": report.step_count,
            "coverage": report.coverage,
            "is_whole": report.coverage.has_all_data and not report.coverage.selection,
            "step_ns": median(lengths) if lengths else None,
            "peak": peak and peak | {"source": source_of(viewed, peak)},
            "steps": _mean_steps(report["steps"]),
            "gpu": report["gpu"],
            "idle": report["idle"],
            "top": top,
        }
    )


def _with_leads(viewed: Viewed, verdict: Verdict) -> Row:
    """Adds the `memory` that it is about, and the `rank` to open if it has no place."""
    rows, leads = viewed.report()[verdict.section], structs.asdict(verdict)
    ranks: list[int | None]
    if verdict.code == incomplete_run.CODE:
        ranks = [rank for each in viewed.report().coverage.damaged for rank in each.ranks]
    elif rows and "file" in rows[0]:
        own = [row for row in rows if verdict.place and row["rank"] == verdict.place.rank]
        row = max(own or rows, key=lambda row: row.get("per_step_bytes") or 0)
        leads["memory"] = {"source": source_of(viewed, row), "device": row["device"]}
        ranks = [row["rank"]]
    elif verdict.section == "waiting":
        ranks = [row["rank"] for row in sorted(rows, key=lambda row: -(row["own_ns"] or 0))]
    elif verdict.section == "hangs":
        ranks = [rank for row in rows for rank in row["culprit_ranks"] or ()]
    else:
        ranks = [row.get("rank") for row in rows]
    leads["rank"] = next((rank for rank in ranks if rank in viewed.ranks), None)
    return leads


def _mean_steps(rows: list[Row]) -> list[Row]:
    """Each rank's times, as the mean over its steps that are broken down."""
    by_rank: dict[int, list[Row]] = defaultdict(list)
    for row in rows:
        if row["other_ns"] is not None and not row["stub"]:
            by_rank[row["rank"]].append(row)
    keys = [key for row in rows[:1] for key in row if key.endswith("_ns")]
    return [
        {"rank": rank} | {key: fmean([row[key] or 0 for row in own]) for key in keys}
        for rank, own in by_rank.items()
    ]


def _heat(viewed: Viewed) -> bytes:
    """The number of steps, and their numbers, starts and ends over all ranks, as float64. Then
    two grids of float32 with a line per rank: the steps' lengths and their waits. NaN is unknown.
    """
    viewed.report()
    times = viewed.step_times
    steps = np.unique(np.concatenate([np.zeros(0), *(each.number for each in times.values())]))
    starts, ends = np.full(len(steps), np.inf), np.zeros(len(steps))
    lengths, waits = grids = np.full((2, len(viewed.ranks), len(steps)), np.nan, np.float32)
    for line, rank in enumerate(viewed.ranks):
        numbers, start, end, blocked = times[rank]
        at = steps.searchsorted(numbers)
        starts[at] = np.minimum(starts[at], start - viewed.origin)
        ends[at] = np.maximum(ends[at], end - viewed.origin)
        lengths[line, at], waits[line, at] = end - start, blocked
    head = np.concatenate([[len(steps)], steps, starts, ends])
    return b"".join((head.tobytes(), grids.tobytes()))


def heat(viewed: Viewed, _: Params) -> bytes:
    return viewed.once(_heat)


def embedded(viewed: Viewed) -> dict[str, object]:
    return {path: route(viewed, Params()) for path, route in ROUTES.items()}


ROUTES: dict[str, Route] = {"overview/facts": facts, "overview/gist": gist, "overview/heat": heat}
