"""The report's table of modules."""

import math
from typing import NamedTuple

import numpy as np

from tracemend.analysis.answer import Answer, Row, Table
from tracemend.analysis.tree.attribution import modules_of
from tracemend.analysis.tree.costs import own_costs, with_submodules
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array

SECTION = "modules"
_KEYS = (
    *("calls", "cpu_ns", "own_cpu_ns", "gpu_ns", "own_gpu_ns"),
    *("allocated_bytes", "comm_ns", "comm_bytes"),
)


class Summary(NamedTuple):
    """`figures` has a line per path, with _KEYS. NaN is unknown."""

    paths: list[str]
    figures: Array
    reasons: list[str]


def summarise(trace: RankTrace) -> Summary | None:
    modules = trace.once(modules_of)
    if not modules.paths:
        return None
    own, withheld = own_costs(trace)
    totals = with_submodules(modules.hierarchy, own)
    unknown = np.full(len(modules.paths) + 1, np.nan)
    figures = np.array([totals.get(key, unknown) for key in _KEYS]).T[:-1]
    figures[figures[:, 0] == 0, 0] = np.nan
    return Summary(modules.paths, figures, list(dict.fromkeys(withheld.values())))


def combine(summaries: dict[int, Summary | None], _: AlignedRun, __: Work) -> Answer:
    """Each figure is the mean over the ranks that have it."""
    answer, known = Answer(), dict[str, int]()
    places, figures = [], []
    for rank, summary in summaries.items():
        if summary:
            places += [known.setdefault(path, len(known)) for path in summary.paths]
            figures.append(summary.figures)
            for reason in summary.reasons:
                answer.withhold(SECTION, rank, reason)
    if not known:
        return answer
    sums, counts = np.zeros((2, len(known), len(_KEYS)))
    values = np.concatenate(figures)
    np.add.at(sums, places, np.nan_to_num(values))
    np.add.at(counts, places, ~np.isnan(values))
    means = sums / np.where(counts, counts, np.nan)
    rows: list[Row] = [
        {"path": path}
        | {key: None if math.isnan(v) else round(v) for key, v in zip(_KEYS, line, strict=True)}
        for path, line, count in zip(known, means.tolist(), counts, strict=True)
        if count.any()
    ]
    rows.sort(key=lambda row: (-(row["own_gpu_ns"] or 0), -(row["own_cpu_ns"] or 0)))
    answer.tables.append(Table(SECTION, "Modules, forward and backward, per rank", rows))
    return answer
