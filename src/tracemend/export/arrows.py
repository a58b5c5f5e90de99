"""The events that a merge adds: a flow through each collective's ranks in order of arrival, and
a mark on the last to arrive."""

from collections.abc import Iterator

import numpy as np

from tracemend.clocks.arrivals import arrivals
from tracemend.clocks.calls import stored_columns
from tracemend.export.json_rows import Formatter, Strings, members_of
from tracemend.export.threads import Threads
from tracemend.model import flags
from tracemend.model.calls import ADDED_CAT
from tracemend.model.clock import drift
from tracemend.model.units import ABSENT
from tracemend.query.run import AlignedRun
from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels

_MARKS = ["last to arrive", "last to arrive of the ranks traced"]
_BATCH = 1 << 16


def arrow_events(
    run: AlignedRun, plan: Threads, base: int, first_ref: int
) -> Iterator[tuple[memoryview, int]]:
    """Pieces of text, and the events in each."""
    for rows, names in arrow_rows(run, plan, base, first_ref):
        yield _format(rows, names), len(rows["ph"])


def arrow_rows(
    run: AlignedRun, plan: Threads, base: int, first_ref: int
) -> Iterator[tuple[dict[str, Array], Labels]]:
    """Columns, and what `name` indexes. Flow ids are `first_ref` plus the collective's id."""
    if not run.alignment.enabled or len(run.clocks) < 2 or not (found := run.alignment.collectives):
        return
    if any(ADDED_CAT in stamp.drop for stamp in run.stamps):
        return
    calls, came = found.calls, arrivals(found)
    ts, pid, tid = np.zeros((3, len(calls)), np.int64)
    chosen = set(map(id, run.members()))
    for index, member in enumerate(calls.members):
        if id(member) in chosen:
            span, stored, clock = calls.span(index), stored_columns(member), run.clocks[member.rank]
            own = np.where(calls.timed[span], stored["start"], 0) + (member.segment.base_ns or 0)
            ts[span] = own + (clock.offset_ns - base)
            ts[span] += drift(own - clock.anchor_ns, clock.rate).astype(np.int64)
            pids, tids = plan.first_ids(member.file)
            pid[span], tid[span] = pids[stored["track"]], tids[stored["track"]] + stored["lane"]
            if id(member.file) in run.kept:
                pid[span] *= run.kept[id(member.file)][stored["row"]]

    drawn = np.flatnonzero((came.id >= 0) & (pid > 0))
    drawn = drawn[np.bincount(came.id[drawn])[came.id[drawn]] > 1]
    drawn = drawn[np.lexsort((came.last[drawn], ts[drawn], came.id[drawn]))]
    edges = np.diff(came.id[drawn], prepend=-1, append=-1) != 0
    ph = np.where(edges[:-1], ord("s"), np.where(edges[1:], ord("f"), ord("t")))
    marked = drawn[came.last[drawn]]
    operations = [kind.operation or "collective" for kind in calls.kinds]
    names, name = np.unique(_MARKS + operations, return_inverse=True)
    operation = name[len(_MARKS) :][calls.kind[found.leader[drawn]]]

    call = np.concatenate((drawn, marked))
    ph = np.concatenate((ph, np.full(len(marked), ord("i"))))
    name = np.concatenate((operation, name[(~came.complete[marked]).astype(int)]))
    for start in range(0, len(call), _BATCH):
        part = slice(start, start + _BATCH)
        columns = {"ts": ts, "pid": pid, "tid": tid}
        rows = {key: column[call[part]] for key, column in columns.items()}
        rows |= {"ph": ph[part], "name": name[part], "ref": first_ref + came.id[call[part]]}
        yield rows, Labels.of(names.tolist())


def _format(rows: dict[str, Array], names: Labels) -> memoryview:
    ph, count = rows["ph"], len(rows["ph"])
    rows["flags"] = flags.HAS_ID * (ph != ord("i")) | flags.ENCLOSED * (ph == ord("f"))
    rows |= dict.fromkeys(("dur", "recorded_ts", "recorded_dur"), np.full(count, ABSENT))
    rows |= dict.fromkeys(("role", "status", "cat", "trim"), np.zeros(count))
    kinds = dict.fromkeys(("ph", "flags", "role", "status"), "uint8") | {"trim": "int16"}
    kinds |= dict.fromkeys(("name", "cat", "pid", "tid"), "int32")
    rows |= {key: rows[key].astype(kind) for key, kind in kinds.items()}
    empty = Strings(np.zeros(count + 1, np.int32), np.zeros(0, np.uint8))
    texts = dict.fromkeys(("args", "slice_args", "extra", "originals"), empty)
    texts |= {
        "name": Strings(*members_of("name", names)),
        "cat": Strings(*members_of("cat", Labels.of([ADDED_CAT]))),
    }
    text: memoryview = Formatter(rows, texts, 0).format(np.arange(count), 80 * count).data
    return text
