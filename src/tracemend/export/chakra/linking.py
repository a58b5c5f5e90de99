"""Finds each node's operator in the Kineto trace. Two that differ in name are never linked."""

from collections import Counter

import numpy as np

from tracemend.export.chakra.indexing import at, find
from tracemend.export.chakra.nodes import Nodes
from tracemend.export.chakra.profile import Profile, Sort
from tracemend.formats.collectives import GLOO_LABEL
from tracemend.scan.columns import Array
from tracemend.store.sweeps import number

_AGREEING = 4  # names in a row, before two sequences count as back in step
_MOST_THREADS = 256


def link(nodes: Nodes, profile: Profile, counts: Counter[str]) -> Array:
    """A row of the profile for each node, or -1."""
    operators = profile.rows(Sort.OPERATOR, Sort.ANNOTATION)
    numbered = operators[profile.rf_id[operators] > 0]
    if len(numbered) and (nodes.facts["rf_id"] > 0).any():
        rows = at(numbered, find(profile.rf_id[numbered], nodes.facts["rf_id"]))
        rows[at(profile.name, rows) != nodes.name] = -1
        first = np.zeros(len(rows), bool)
        first[np.unique(rows, return_index=True)[1]] = True
        return np.where(first, rows, -1)
    rows = _by_order(nodes, profile, operators, counts)
    counts["nodes_linked_by_order"] += int((rows >= 0).sum())
    return rows


def _by_order(nodes: Nodes, profile: Profile, operators: Array, counts: Counter[str]) -> Array:
    # gloo's annotations are on the caller's thread in one trace, and on a worker's in the other.
    gloo = nodes.names.passing(lambda name: name.startswith(GLOO_LABEL))
    index = np.where(gloo[profile.name], 0, profile.index)
    window = np.searchsorted(list(profile.first_rows.values()), operators, "right")
    keys = -profile.end[operators], profile.start[operators], index[operators], window
    operators = operators[np.lexsort(keys)]
    shared = np.zeros((2, len(gloo)), bool)
    shared[0, nodes.name] = shared[1, profile.name[operators]] = True
    both = shared[0] & shared[1]
    in_both = both[profile.name[operators]]
    operators, known = operators[in_both], np.flatnonzero(both[nodes.name])
    ours = _threads(known, np.where(gloo[nodes.name], -1, nodes.thread)[known])
    tracks = np.where(gloo[profile.name], -1, profile.thread)
    theirs = _threads(operators, tracks[operators])

    rows = np.full(len(nodes), -1)
    our_names, their_names = [nodes.name[t] for t in ours], [profile.name[t] for t in theirs]
    for one, other in _paired(our_names, their_names, len(gloo)):
        found, ambiguous = align(our_names[one], their_names[other])
        rows[ours[one]] = at(theirs[other], found)
        counts["nodes_linked_to_first"] += int((found >= 0).sum()) * ambiguous
    return rows


def _threads(rows: Array, thread: Array) -> list[Array]:
    order = np.argsort(thread, kind="stable")
    threads = np.split(rows[order], np.flatnonzero(np.diff(thread[order])) + 1)
    return sorted(filter(len, threads), key=len, reverse=True)[:_MOST_THREADS]


def _paired(ours: list[Array], theirs: list[Array], names: int) -> list[tuple[int, int]]:
    """An execution trace numbers its threads its own way: pairs those with most names in common."""
    if not (ours and theirs):
        return []
    tallies = np.array([np.bincount(each, minlength=names) for each in theirs])
    common = np.array(
        [np.minimum(tallies, np.bincount(each, minlength=names)).sum(axis=1) for each in ours]
    )
    pairs = []
    while common.any():
        one, other = divmod(int(common.argmax()), len(theirs))
        pairs.append((one, other))
        common[one] = common[:, other] = 0
    return pairs


def align(ours: Array, theirs: Array) -> tuple[Array, bool]:
    """For each of our names its place among theirs, or -1; and whether another repeat would fit
    as well. Unless theirs hold all of ours, it starts from a name that each has once, such as a
    step's, or else from the front."""
    needle, haystack = ours.astype(np.int32).tobytes(), theirs.astype(np.int32).tobytes()
    if (offset := haystack.find(needle)) >= 0 and offset % 4 == 0:
        return offset // 4 + np.arange(len(ours)), haystack.find(needle, offset + len(needle)) >= 0
    names = max(ours.max(), theirs.max()) + 1
    once = (np.bincount(ours, minlength=names) == 1) & (np.bincount(theirs, minlength=names) == 1)
    if not once.any():
        found = _follow(ours, theirs)
        linked = int((found >= 0).sum())
        return found, 2 * linked <= max(len(ours), len(theirs))
    one = int(once[ours].argmax())
    other = int((theirs == ours[one]).argmax())
    back = _follow(ours[one::-1], theirs[other::-1])[:0:-1]
    on = _follow(ours[one:], theirs[other:])
    found = np.concatenate((other - back, other + on))
    return np.where(np.concatenate((back, on)) < 0, -1, found), False


def _follow(ours: Array, theirs: Array) -> Array:
    """Links while the names agree, then skips as few as it takes for them to agree again."""
    found = np.full(len(ours), -1)
    our_runs, their_runs = _runs(ours, theirs)
    places = np.sort(their_runs * len(theirs) + np.arange(len(theirs)))
    one = other = 0
    reach = 64
    while one < len(ours) and other < len(theirs):
        size = min(reach, len(ours) - one, len(theirs) - other)
        differ = ours[one : one + size] != theirs[other : other + size]
        if agreeing := int(differ.argmax()) if differ.any() else size:
            found[one : one + agreeing] = np.arange(other, other + agreeing)
            one, other, reach = one + agreeing, other + agreeing, 2 * agreeing + 64
            continue
        runs = our_runs[one : one + reach]
        following = at(places, np.searchsorted(places, runs * len(theirs) + other))
        run, place = np.divmod(following, len(theirs))
        never = len(ours) + len(theirs)
        skipped = np.where(run == runs, np.arange(len(runs)) + place - other, never)
        best = int(skipped.argmin())
        if skipped[best] > reach and one + reach < len(ours):
            reach *= 4
        elif skipped[best] == never:
            break
        else:
            one, other, reach = one + best, int(place[best]), 64
    return found


def _runs(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Numbers what starts at each place: the next few names, or as many as are left."""
    end = np.full(_AGREEING, -1)
    names = np.concatenate((ours, end, theirs, end)).astype(np.int64)
    runs = names
    for shift in range(1, _AGREEING):
        runs = number(runs, np.roll(names, -shift)).astype(np.int64)
    return runs[: len(ours)], runs[len(ours) + _AGREEING : -_AGREEING]
