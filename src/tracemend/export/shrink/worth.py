"""Grades each row. A cut keeps the rows whose grade is at least the cut."""

from typing import NamedTuple

import numpy as np

from tracemend.formats import kineto_detail, kineto_names
from tracemend.model.summary import Role, Status
from tracemend.model.units import ABSENT, MILLISECOND
from tracemend.query.outline import Outline
from tracemend.query.selection import Index
from tracemend.scan.columns import Array, marked

_BATCH = 1 << 18
_ROUND = (10, 12, 15, 20, 25, 30, 40, 50, 60, 80)
_SHORT = (*(digits * 10**power for power in range(1, 5) for digits in _ROUND), MILLISECOND)
_ANY = (*(digits * 10**power for power in range(2, 12) for digits in _ROUND), 2**63 - 1)
_HALVINGS = 5


class Stage(NamedTuple):
    """Grades `first` to `end`, exclusive. A slice has that of the first limit that it is under."""

    what: str
    first: int
    end: int
    limits: tuple[int, ...] = ()


ARGS = Stage("args", 0, 1)  # no row has this grade: it stands for the redundant args of all
FRAMES = Stage("python_frames", ARGS.end, ARGS.end + len(_SHORT), _SHORT)
MEMORY = Stage("memory_events", FRAMES.end, FRAMES.end + _HALVINGS)
NESTED = Stage("nested_operators", MEMORY.end, MEMORY.end + len(_SHORT), _SHORT)
LAST_MEMORY = Stage(MEMORY.what, NESTED.end, NESTED.end + 1)
OTHERS = Stage("other_slices", LAST_MEMORY.end, LAST_MEMORY.end + len(_ANY), _ANY)
STAGES = (FRAMES, MEMORY, NESTED, LAST_MEMORY, OTHERS)

BEFORE_STEPS = NESTED.end
"""The deepest cut that comes before giving up steps."""
ESSENTIAL = OTHERS.end


def grades(index: Index, kept: Array) -> Array:
    outline = index.outline
    worth = _of_slices(index)
    _grade_memory(index, kept, worth)
    essential = _essential(index)
    index.ties.complete(essential)
    worth[essential] = worth[outline.metadata] = ESSENTIAL
    index.ties.limit(worth)
    return worth


def _of_slices(index: Index) -> Array:
    outline = index.outline
    frame = outline.cats.equal(kineto_detail.FRAME_CAT)
    label = outline.cats.equal(kineto_detail.LABEL_CAT)
    launch = outline.cats.equal(*kineto_names.LAUNCH_CATS)
    module = outline.names.starting(kineto_detail.MODULE_FRAME)
    mark = kineto_names.steps_among(outline.names)

    # By duration, to the finest of all limits: the grade of another slice, a nested one, a frame.
    limits = np.union1d(_SHORT, _ANY)
    table = np.tile(OTHERS.first + np.searchsorted(_ANY, limits), (3, 1)).astype(np.uint8)
    for line, stage in enumerate((NESTED, FRAMES), 1):
        table[line, : len(_SHORT)] = range(stage.first, stage.end)
    worth = np.empty(len(outline), np.uint8)

    def grade(start: int) -> None:
        span = slice(start, start + _BATCH)
        cat, parent, role = outline.cat[span], outline.parent[span], outline.role[span]
        holder = ~(frame | label).take(outline.cat.take(parent))
        holder &= ~mark.take(outline.name.take(parent)) & (parent >= 0)
        line = (holder & ~label.take(cat) | (launch | frame).take(cat)).astype(np.intp)
        line += frame.take(cat) & ~module.take(outline.name[span])
        graded = table[line, limits[:-1].searchsorted(outline.dur[span], "right")]
        is_slice = (role == np.uint8(Role.SLICE)) | (role == np.uint8(Role.ASYNC_SLICE))
        worth[span] = np.where(is_slice & (outline.status[span] == Status.OK), graded, ESSENTIAL)

    list(index.work.in_order(grade, range(0, len(outline), _BATCH)))
    return worth


def _essential(index: Index) -> Array:
    """Device work and the calls that launched it, collectives, step marks and failures."""
    outline = index.outline
    names = outline.names.starting(*kineto_detail.COLLECTIVE_PREFIXES)
    names |= outline.names.equal(kineto_names.OUT_OF_MEMORY)
    names |= kineto_names.steps_among(outline.names)
    mask = marked(names, outline.name)
    if len(device := outline.rows_in(kineto_detail.DEVICE_CATS)):
        calls = outline.rows_in(kineto_names.LAUNCH_CATS)
        mask[device] = True
        mask[calls[_launching(outline, calls, device, index)]] = True
    return mask


def _launching(outline: Outline, calls: Array, device: Array, index: Index) -> Array:
    links = [outline.column("link", rows, index.work) for rows in (calls, device)]
    return np.isin(links[0], links[1][links[1] != ABSENT])


def _grade_memory(index: Index, kept: Array, worth: Array) -> None:
    """Each grade halves the events: of every 4, 8, 16, ... the highest and the lowest stay.
    A device's first, last and highest of each step always do."""
    memory = index.memory
    worth[memory.rows] = ESSENTIAL  # without its total, an event cannot go: readers add them up
    usable = kept[memory.rows] & (memory.values[0] != ABSENT)
    if not len(rows := memory.rows[usable]):
        return
    allocated, reserved = memory.values[:, usable]
    graded = np.full(len(rows), MEMORY.first, np.uint8)
    for level in (allocated, -allocated):
        best = np.arange(len(rows))
        for grade in range(MEMORY.first, MEMORY.end + 1):
            left, right = np.append(best, best[-1:][: len(best) % 2]).reshape(-1, 2).T
            best = np.where(level[right] > level[left], right, left)
            graded[best] = np.maximum(graded[best], grade)
    graded[graded == MEMORY.end] = LAST_MEMORY.first

    opens = np.diff(memory.series[usable], prepend=-1) != 0
    opens[1:] |= np.diff(index.outline.step[rows]) != 0
    firsts, group = np.flatnonzero(opens), np.cumsum(opens) - 1
    graded[firsts] = graded[firsts - 1] = ESSENTIAL
    for level in (allocated, reserved):
        peaks = np.flatnonzero(level == np.maximum.reduceat(level, firsts)[group])
        graded[peaks[np.diff(group[peaks], prepend=-1) != 0]] = ESSENTIAL
    worth[rows] = graded
