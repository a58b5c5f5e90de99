"""One line for each rank."""

import numpy as np

from tracemend.analysis.answer import Row
from tracemend.analysis.compute.activity import uses_gpu
from tracemend.analysis.compute.gpu import breakdowns
from tracemend.analysis.compute.periods import real_steps
from tracemend.analysis.compute.section import Found, rank_by_rank, section
from tracemend.analysis.gaps import Need, lack
from tracemend.query.trace import RankTrace

_GPU_KEYS = (
    *("total_ns", "busy_ns", "idle_ns", "compute_ns"),
    *("comm_ns", "exposed_comm_ns", "exposed_memcpy_ns"),
)


def _look(trace: RankTrace) -> Found[list[Row]]:
    reason = lack(trace, Need.DEVICE)
    each = [] if reason else trace.once(breakdowns)
    step_reason = lack(trace, Need.ANNOTATIONS) if not trace.completeness.is_complete else None
    lengths = trace.dur[trace.marks[trace.once(real_steps)]]
    row = {
        "steps": None if step_reason else len(trace.marks),
        "step_ns": int(np.median(lengths)) if len(lengths) and not step_reason else None,
        "events": len(trace),
        "gpu": {key: sum(one[key] for one in each) for key in _GPU_KEYS} if each else None,
    }
    return Found([row], step_reason or (reason if reason and trace.once(uses_gpu) else None))


_BLANK: Row = {"steps": 0, "step_ns": None, "events": 0, "gpu": None}
RANKS = section("ranks", "Ranks", _look, rank_by_rank, [_BLANK])
