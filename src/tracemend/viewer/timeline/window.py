"""The items of some levels in a window of time, packed for the page.

The bytes are the length of a JSON header as 8 digits, that header, and the items as doubles. The
header has `counts` of items by level, and the `names` and `tones` that labels index.
"""

import numpy as np
from msgspec import json

from tracemend.formats import kineto_detail, kineto_names
from tracemend.model.errors import TracemendError
from tracemend.model.units import shortened
from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels
from tracemend.viewer.timeline.layout import FIRST_LEVEL, layout_of
from tracemend.viewer.timeline.levels import CAT, ITEM, LABEL, Samples, Slices, Window
from tracemend.viewer.timeline.summary import summary_of
from tracemend.viewer.viewed import Viewed

_LONGEST_NAME = 300
_TONES = (
    dict.fromkeys(kineto_names.GPU_CATS, "device")
    | dict.fromkeys(kineto_names.LAUNCH_CATS, "launch")
    | dict.fromkeys((kineto_detail.LABEL_CAT, *kineto_names.GPU_MIRROR_CATS), "label")
    | {kineto_detail.FRAME_CAT: "frame"}
)


def level_of(viewed: Viewed, rank: int, index: int) -> Slices | Samples:
    if 0 <= index < FIRST_LEVEL:
        return summary_of(viewed, rank).levels[index]
    levels = layout_of(viewed.trace(rank)).levels
    if not 0 <= index - FIRST_LEVEL < len(levels):
        raise TracemendError(f"rank {rank} has no level {index}.")
    return levels[index - FIRST_LEVEL]


def packed(viewed: Viewed, wanted: dict[int, list[int]], window: Window) -> bytes:
    """`wanted` has the levels of each rank."""
    found: list[Array] = []
    names: list[str] = []
    tones: list[str] = []
    for rank, indexes in wanted.items():
        levels = [level_of(viewed, rank, index) for index in indexes]
        found += (own := [level.items(window) for level in levels])
        labelled = [a for a, level in zip(own, levels, strict=True) if isinstance(level, Slices)]
        labels = np.unique(np.concatenate([[], *(each[:, LABEL] for each in labelled)]))
        for items in labelled:
            items[:, LABEL] = labels.searchsorted(items[:, LABEL]) + len(names)
        summary = summary_of(viewed, rank)
        cat, name = np.divmod(labels.astype(np.int64), CAT)
        shown = summary.names.take(name)
        names += [shortened(each or "", _LONGEST_NAME) for each in shown]
        tones += tones_of(shown, summary.cats, cat)
    header = json.encode({"counts": list(map(len, found)), "names": names, "tones": tones})
    header += b" " * (-len(header) % 8)
    return b"%8d%b%b" % (len(header), header, np.concatenate([np.zeros((0, ITEM)), *found]).data)


def tones_of(names: Labels, cats: list[str | None], cat: Array) -> list[str]:
    """Which family of colours each has, by its name and its entry of `tone_categories`."""
    families = np.array(
        [*(_TONES.get(each or "", "operator") for each in cats), "collective"], object
    )
    collective = names.starting(*kineto_detail.COLLECTIVE_PREFIXES)
    found: list[str] = families.take(np.where(collective, len(cats), cat)).tolist()
    return found
