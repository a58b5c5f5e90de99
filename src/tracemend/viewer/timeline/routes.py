"""The timeline's requests. Times count from the run's origin, and `levels` lists a rank, a first
level and a count, any number of times."""

from itertools import batched

import numpy as np

from tracemend.model.errors import TracemendError
from tracemend.viewer.timeline import events
from tracemend.viewer.timeline.layout import FIRST_LEVEL, layout_of
from tracemend.viewer.timeline.levels import Slices, Window
from tracemend.viewer.timeline.links import arrows, timed_calls
from tracemend.viewer.timeline.summary import summary_of
from tracemend.viewer.timeline.window import level_of, packed
from tracemend.viewer.viewed import Params, Route, Viewed
lazy from tracemend.viewer.timeline.budget import within_budget

_MOST_GRAINS = 20_000
_MOST_LEVELS = 100_000
_RANKS_SEARCHED = 64
_PATH = "critical_path_segments"


def rank(viewed: Viewed, params: Params) -> object:
    return summary_of(viewed, params.integer("rank")).about


def tracks(viewed: Viewed, params: Params) -> object:
    return layout_of(viewed.trace(params.integer("rank"))).tracks


def window(viewed: Viewed, params: Params) -> bytes:
    (start, end), grain = _range(viewed, params), params.integer("grain")
    if grain < 1 or (end - start) // grain > _MOST_GRAINS:
        raise TracemendError(f"the window has over {_MOST_GRAINS:,} grains. Give larger ones.")
    return packed(viewed, _levels(params), Window(viewed.origin, start, end, grain))


def event(viewed: Viewed, params: Params) -> object:
    trace, row = viewed.trace(params.integer("rank")), params.integer("row")
    rows, joined = events.around(trace, row)
    [text] = events.args_of(trace, np.array([row]))
    args = [text if each == row else "" for each in rows.tolist()]
    return events.sheet(viewed, trace, rows, joined) | {"args": args}


def collective(viewed: Viewed, params: Params) -> object:
    chosen = viewed.once(timed_calls).collective == params.integer("id")
    return events.collective_calls(viewed, chosen, params.integers("open"))


def search(viewed: Viewed, params: Params) -> object:
    """In all ranks if they fit in memory together, and else in those that are `open`."""
    whole = viewed.fits and len(viewed.ranks) <= _RANKS_SEARCHED
    ranks = viewed.ranks if whole else params.integers("open")
    after = params.integer("time", -1), params.integer("rank", -1), params.integer("row", -1)
    return events.search(viewed, list(ranks), params["text"].lower(), after, bool(params["back"]))


def call_trees(viewed: Viewed, params: Params) -> object:
    start, end = _range(viewed, params)
    trees = []
    for number, indexes in _levels(params).items():
        levels = (level_of(viewed, number, index) for index in indexes)
        rows = [each.touching(start, end) for each in levels if isinstance(each, Slices)]
        touched = np.concatenate([np.zeros(0, np.int32), *rows])
        trees.append(events.call_tree(viewed.trace(number), touched, start, end))
    return trees


def critical_path(viewed: Viewed, _: Params) -> object:
    """A list per thread, of starts and ends in turn, and why there may be none."""
    report = viewed.report("critical_path", _PATH)
    threads: dict[tuple[object, ...], list[int]] = {}
    for row in report[_PATH]:
        times = threads.setdefault((row["rank"], row["pid"], row["tid"]), [])
        times += row["start_ts"] - viewed.origin, row["end_ts"] - viewed.origin
    reasons = [each.reason for each in report.withheld if each.section.startswith("critical_path")]
    return {"threads": [(*key, times) for key, times in threads.items()], "reasons": reasons}


def embedded(whole: Viewed) -> dict[str, object]:
    """All that is within the budget, for the page to answer the requests above by itself."""
    kept = whole.once(within_budget)
    viewed = Viewed(kept.run, whole.work, whole.scratch)
    viewed.origin, viewed.duration = whole.origin, whole.duration
    answers: dict[str, object] = {
        "timeline/kept": {"ranks": list(viewed.ranks), "left_out": kept.left_out},
        "timeline/path": critical_path(whole, Params()),
    }
    everything = Window(viewed.origin, viewed.origin, viewed.origin + viewed.duration, 0)
    for number in viewed.ranks:
        trace, params = viewed.trace(number), Params(rank=str(number))
        layout = layout_of(trace)
        rows = np.flatnonzero((layout.level >= 0) | (trace.ph == ord("C")))
        levels = range(FIRST_LEVEL + len(layout.levels))
        sheet = events.sheet(viewed, trace, rows, trace.once(arrows))
        answers |= {
            f"timeline/rank?rank={number}": rank(viewed, params),
            f"timeline/tracks?rank={number}": tracks(viewed, params),
            f"timeline/window?rank={number}": packed(viewed, {number: list(levels)}, everything),
            f"timeline/event?rank={number}": sheet | {"args": events.args_of(trace, rows)},
        }
    matched = viewed.once(timed_calls).collective >= 0
    answers["timeline/collective"] = events.collective_calls(viewed, matched, viewed.ranks)
    return answers


def _range(viewed: Viewed, params: Params) -> tuple[int, int]:
    start, end = params.integer("start"), params.integer("end")
    if end < start:
        raise TracemendError("the range ends before it starts.")
    return viewed.origin + start, viewed.origin + end


def _levels(params: Params) -> dict[int, list[int]]:
    numbers = params.integers("levels")
    if len(numbers) % 3 or sum(map(abs, numbers[2::3])) > _MOST_LEVELS:
        raise TracemendError(f"give levels in threes, and at most {_MOST_LEVELS:,} in all.")
    wanted: dict[int, list[int]] = {}
    for number, first, count in batched(numbers, 3, strict=True):
        wanted.setdefault(number, []).extend(range(first, first + count))
    return wanted


ROUTES: dict[str, Route] = {
    "timeline/rank": rank,
    "timeline/tracks": tracks,
    "timeline/window": window,
    "timeline/event": event,
    "timeline/collective": collective,
    "timeline/search": search,
    "timeline/trees": call_trees,
    "timeline/path": critical_path,
}
