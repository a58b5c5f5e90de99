"""Signs that GPU work was lost, in a file that reads as whole."""

import numpy as np

from tracemend.analysis.device import device_work, enclosing_operators, operator_rows, runtime_calls
from tracemend.formats import device_names, kineto_names
from tracemend.model.summary import Status
from tracemend.query.trace import RankTrace

_TOLERATED = 0.01  # of the work; the run's findings tell of fewer
_LEAST_OPERATORS = 20
_USUALLY = 0.9


def lost_work(trace: RankTrace) -> str | None:
    """Why the kernels, copies and fills are too incomplete to add up. None if they are not."""
    found = [each for source in trace.sources for each in source.outline.file.findings]
    work = len(trace.once(device_work).rows)
    if not work and any(each.code == "no-gpu-events" and each.severity != "note" for each in found):
        return "GPU activity was not recorded"
    on_device = trace.passing_cats(device_names.WORK_CATS)
    if not on_device.any():
        return None
    if np.count_nonzero(on_device[trace.cat[trace.status != Status.OK]]) > _TOLERATED * work:
        return "some GPU work has no usable time"
    dropped = any(each.code == "missing-kernel" for each in found)
    if dropped and _dropped_kernels(trace) > _TOLERATED * work:
        return "some launches lack their kernels"
    return None


def stops_early(trace: RankTrace) -> bool:
    """Whether operators that used to launch work go on after the last call of the runtime. So it
    looks when the profiler's buffers ran full, or a cut file was repaired."""
    calls, operators = trace.once(runtime_calls), trace.once(operator_rows)
    if not len(calls):
        return False
    after = trace.ts[operators] > trace.end(calls).max()
    if np.count_nonzero(after) < _LEAST_OPERATORS:
        return False
    launch = trace.once(device_work).launch
    launching = np.unique(trace.once(enclosing_operators)[launch[launch >= 0]])
    launched, before, later = (
        np.bincount(trace.name[rows], minlength=len(trace.names))
        for rows in (launching[launching >= 0], operators[~after], operators[after])
    )
    silent = int(later[launched > _USUALLY * before].sum())
    return silent >= max(_LEAST_OPERATORS, _TOLERATED * len(launch))


def _dropped_kernels(trace: RankTrace) -> int:
    """Launches have none while a graph is captured, or if they were queued when recording ended."""
    if trace.names.holding(*device_names.CAPTURE).any():
        return 0
    calls = trace.once(runtime_calls)
    launches = calls[trace.names.passes(kineto_names.KERNEL_LAUNCH.search, trace.name[calls])]
    ran = np.isin(launches, trace.once(device_work).launch)
    inner = trace.parent[launches[ran]]
    ran |= np.isin(launches, inner) | np.isin(trace.parent[launches], launches[ran])
    source, dropped = trace.source_of(launches), 0
    for each in np.unique(source[~ran]).tolist():
        times, done = trace.ts[launches[source == each]], ran[source == each]
        queued = np.count_nonzero(times > times[done].max()) if done.any() else len(times)
        dropped += int(np.count_nonzero(~done)) - min(int(queued), device_names.QUEUE_LIMIT)
    return dropped
