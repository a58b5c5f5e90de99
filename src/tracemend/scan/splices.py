"""Finds splices: missing bytes whose two ends join in what looks like a small syntax fault.

A writer's fault repeats, and leaves the event like its peers. A splice occurs once. It leaves an
event made of two, or a jump in the ids and times of the events around it.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tracemend.scan.columns import Array, Columns
from tracemend.scan.damage import Fault, Habits, NewHabitError
from tracemend.scan.remedies import mend_alone
from tracemend.scan.scanner import Scanner
from tracemend.scan.source import Source

type Item = dict[str, Any]
type Span = tuple[int, int]

_STRING_FAULTS = frozenset({"bare-quote", "control-byte", "bad-utf8", "bare-backslash"})
_NUMBER_FAULTS = frozenset({"decimal-comma", "thousands-separator", "ambiguous-number"})
_STRUCTURE_FAULTS = frozenset(
    {"missing-comma", "extra-comma", "missing-quote", "empty-value", "stray-text"}
)
_VALUE_FAULTS = frozenset({"bare-word", "hex-number"})
_CANDIDATE_FAULTS = _STRING_FAULTS | _NUMBER_FAULTS | _STRUCTURE_FAULTS | _VALUE_FAULTS

_MAX_CANDIDATES = 32
_NEIGHBOR_COUNT = 48  # on each side
_PEER_COUNT = 24
_MIN_STEP_COUNT = 6  # differences from which the usual step of an id or a time is known
_JUMP_FACTOR = 2  # times the largest usual step
_ID_KEY = re.compile(r"(?i)(?:^|[ _])(?:id|idx|index)$|^correlation$")
# The first quote ends a value or a key, or it is doubled, or the only quote starts a value.
_SYNTAX_IN_STRING = re.compile(r'[^"]*"(?:\s*[,:\]}]|"\w+":)|[^"]*[:,]\s*"[^"]*\Z')
_SYNTAX_CHARACTER = re.compile(r'[":,]')
_READ_BLOCK_SIZE = 1 << 20


class _Candidate(NamedTuple):
    """A rare fault in the item `row`, or in the separator before that row."""

    row: int
    is_in_item: bool
    faults: list[Fault]


def find_splices(
    path: Path, columns: Columns, faults: list[Fault], habits: Habits, is_nodes: bool
) -> list[Span]:
    """Return the span of each item that a splice made, or an empty span between two items."""
    candidates = _select_candidates(columns, faults)
    contexts = [(_get_neighbor_rows(columns, s), _find_peer_rows(columns, s)) for s in candidates]
    rows = {row for neighbors, peers in contexts for row in (*neighbors, *peers)}
    texts = _read_rows(path, columns, sorted(rows))
    items = {row: item for row, text in texts.items() if (item := _parse_item(text)) is not None}
    spans = []
    for candidate, (neighbor_rows, peer_rows) in zip(candidates, contexts, strict=True):
        start = int(columns.offset[candidate.row])
        mended_text = (
            _mend_item(texts[candidate.row], habits, is_nodes) if candidate.is_in_item else b""
        )
        mended = _parse_item(mended_text)
        peers = [items[row] for row in peer_rows if row in items]
        sequence = {row: items[row] for row in neighbor_rows if row in items}
        if mended is not None:
            sequence[candidate.row] = mended
        is_mixed_item = (
            mended is not None
            and len(sequence) > _MIN_STEP_COUNT
            and (
                _has_repeated_key(mended_text)
                or _differs_from_peers(mended, peers, sequence.values(), candidate)
                or _differs_from_successor_time(columns, candidate.row, peer_rows)
            )
        )
        is_unexplained = _is_unexplained(columns, candidate, neighbor_rows, texts[candidate.row])
        if is_mixed_item or (
            not is_nodes and _has_jump(sequence, neighbor_rows, candidate, is_unexplained)
        ):
            spans.append((start, start + int(columns.length[candidate.row]) * candidate.is_in_item))
    return spans


def _select_candidates(columns: Columns, faults: list[Fault]) -> list[_Candidate]:
    """Return the faults that no other event of the same name has, rarest codes first."""
    faults = [fault for fault in faults if fault.code in _CANDIDATE_FAULTS]
    if not faults or not len(columns):
        return []
    offsets = np.array([fault.offset for fault in faults])
    rows = columns.offset.searchsorted(offsets, "right") - 1
    is_in_item = (rows >= 0) & (offsets > columns.offset[rows])
    is_in_item &= offsets < columns.offset[rows] + columns.length[rows]
    rows = np.where(is_in_item, rows, columns.offset.searchsorted(offsets))
    grouped: dict[tuple[int, bool], list[Fault]] = {}
    for fault, row, is_inside in zip(faults, rows.tolist(), is_in_item.tolist(), strict=True):
        if is_inside or 0 < row < len(columns):
            grouped.setdefault((row, is_inside), []).append(fault)
    candidates = [_Candidate(*key, row_faults) for key, row_faults in grouped.items()]
    signatures = [
        (tuple(fault.code for fault in s.faults), int(columns.name[s.row]) if s.is_in_item else -1)
        for s in candidates
    ]
    signature_counts = Counter(signatures)
    unique_by_codes: dict[tuple[str, ...], list[_Candidate]] = {}
    for signature, candidate in zip(signatures, candidates, strict=True):
        if signature_counts[signature] == 1 or not candidate.is_in_item:
            unique_by_codes.setdefault(signature[0], []).append(candidate)
    # Many faults of one kind are the writer's, even if each is in another name.
    rare = [each for each in unique_by_codes.values() if len(each) <= _MAX_CANDIDATES]
    return list(chain(*sorted(rare, key=len)))[:_MAX_CANDIDATES]


def _is_unexplained(
    columns: Columns, candidate: _Candidate, neighbor_rows: range, text: bytes
) -> bool:
    """Return whether the fault is in the structure, or the item's `text` has an unpaired quote
    or the length of several items."""
    lengths = np.delete(columns.length[neighbor_rows], candidate.row - neighbor_rows.start)
    is_long = columns.length[candidate.row] > 2 * lengths.max(initial=0)
    has_unpaired_quote = text.count(b'"') % 2
    return bool(is_long or has_unpaired_quote) or any(
        fault.code in _STRUCTURE_FAULTS for fault in candidate.faults
    )


def _get_neighbor_rows(columns: Columns, candidate: _Candidate) -> range:
    return range(
        max(candidate.row - _NEIGHBOR_COUNT, 0), min(candidate.row + _NEIGHBOR_COUNT, len(columns))
    )


def _find_peer_rows(columns: Columns, candidate: _Candidate) -> list[int]:
    """Return the nearest other rows of the same phase and category, those of its name first."""
    if not candidate.is_in_item:
        return []
    row = candidate.row
    rows = np.flatnonzero((columns.ph == columns.ph[row]) & (columns.cat == columns.cat[row]))
    rows = rows[rows != row]

    def take_nearest(candidates: Array) -> list[int]:
        first_index = max(int(candidates.searchsorted(row)) - _PEER_COUNT // 2, 0)
        return list(map(int, candidates[first_index : first_index + _PEER_COUNT]))

    return take_nearest(rows[columns.name[rows] == columns.name[row]]) + take_nearest(rows)


def _read_rows(path: Path, columns: Columns, rows: list[int]) -> dict[int, bytes]:
    """Return the text of each of the sorted `rows`, from one more pass over the file."""
    texts: dict[int, bytes] = {}
    if not rows:
        return texts
    block = memoryview(bytearray(_READ_BLOCK_SIZE))
    with Source(path) as source:
        for row in rows:
            start = int(columns.offset[row])
            while source.position < start and source.fill(block[: start - source.position]):
                pass
            text = memoryview(bytearray(int(columns.length[row])))
            texts[row] = bytes(text[: source.fill(text)])
    return texts


def _parse_item(text: bytes | bytearray) -> Item | None:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return None


def _mend_item(text: bytes, habits: Habits, is_nodes: bool) -> bytes:
    try:
        mending = mend_alone(text, Scanner(is_nodes), habits, is_nodes)
    except NewHabitError:
        return b""
    return bytes(mending.text[: mending.length]) if mending else b""


def _has_repeated_key(text: bytes) -> bool:
    objects: list[list[tuple[str, object]]] = []
    json.loads(text, object_pairs_hook=objects.append)
    return any(len(dict(members)) < len(members) for members in objects)


def _differs_from_successor_time(columns: Columns, row: int, peer_rows: list[int]) -> bool:
    """Return whether each peer has the time of its successor, as of its flow, but `row` has not."""
    if columns.ph[row] == ord("M") or row + 1 == len(columns):
        return False
    rows = np.array([each for each in (*peer_rows, row) if each + 1 < len(columns)], np.int64)
    is_simultaneous = columns.ts[rows] == columns.ts[rows + 1]
    return (
        len(set(peer_rows)) >= _MIN_STEP_COUNT and is_simultaneous[:-1].all() > is_simultaneous[-1]
    )


def _iterate_members(item: Item) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the path and value of the item's members, and of those of its args."""
    for key, value in item.items():
        yield (key,), value
        if key == "args" and isinstance(value, dict):
            yield from (((key, name), arg) for name, arg in value.items())


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _differs_from_peers(
    item: Item, peers: list[Item], neighbors: Iterable[Item], candidate: _Candidate
) -> bool:
    """Return whether the mended `item` has keys or values that show parts of two events."""
    others = [*peers, *(neighbor for neighbor in neighbors if neighbor is not item)]
    codes = {fault.code for fault in candidate.faults}
    members = dict(_iterate_members(item))
    known_paths = {path for other in others for path, _ in _iterate_members(other)}
    peer_members = [dict(_iterate_members(peer)) for peer in peers]
    if not peers:  # its phase or category may be garbled
        peer_members = [{(key,): other[key] for key in other} for other in others]
    required_paths = set.intersection(*(set(peer) for peer in peer_members))
    if len(peers) < _MIN_STEP_COUNT:
        required_paths = {path for path in required_paths if len(path) == 1}
    unknown_paths = members.keys() - known_paths
    peer_paths = {path for peer in peer_members for path in peer}
    has_foreign_key = len(peers) >= _MIN_STEP_COUNT and {(key,) for key in item} - peer_paths
    has_garbled_key = any(
        _SYNTAX_CHARACTER.search(path[-1]) or (peers and "missing-quote" in codes)
        for path in unknown_paths
    )
    has_garbled_string = codes & _STRING_FAULTS and (
        any('"' in str(item.get(key)) for key in ("ph", "cat"))
        or _has_members_in_string(item, known_paths)
    )
    numeric_paths = (p for p in required_paths if all(_is_number(m[p]) for m in peer_members))
    has_garbled_number = codes & {"bare-word", "empty-value"} and any(
        _is_garbled_number(members.get(path), is_arg=len(path) > 1) for path in numeric_paths
    )
    lacks_key = required_paths - members.keys()
    return any(
        (lacks_key, has_foreign_key, has_garbled_key, has_garbled_string, has_garbled_number)
    )


def _is_garbled_number(value: object, is_arg: bool) -> bool:
    """Writers do put words such as N/A into args, or nothing."""
    if is_arg:
        return isinstance(value, str) and any(map(str.isdigit, value))
    return not _is_number(value)


def _has_members_in_string(item: Item, known_paths: set[tuple[str, ...]]) -> bool:
    """Return whether a string of `item` holds a key of other events, or the syntax around one."""
    text = json.dumps(item, ensure_ascii=False)
    keys = {path[-1] for path in known_paths} - {"name", "id"}
    has_key = any(f'\\"{key}\\":' in text for key in keys)
    strings = (value for _, value in _iterate_members(item) if isinstance(value, str))
    return has_key or any(map(_SYNTAX_IN_STRING.match, strings))


def _has_jump(
    sequence: dict[int, Item], neighbor_rows: range, candidate: _Candidate, is_unexplained: bool
) -> bool:
    """Return whether ids and the time step much further at the candidate than around it.

    An id that counts up by one decides alone, since it also runs on where the thread or the kind
    of event changes. Other ids and the time jump there too. So they count only together, and only
    if `is_unexplained`: no known writer makes such a fault.
    """
    series: dict[tuple[str, ...], list[tuple[int, float]]] = {}
    # Steps are measured only where every row could be parsed.
    gaps = [row for row in neighbor_rows if row not in sequence]
    first_row = max((row + 1 for row in gaps if row < candidate.row), default=0)
    last_row = min((row for row in gaps if row >= candidate.row), default=neighbor_rows.stop)
    for row in range(max(first_row, neighbor_rows.start), last_row):
        for path, value in _iterate_members(sequence[row]):
            if _is_number(value) and (path == ("ts",) or _ID_KEY.search(path[-1])):
                series.setdefault(path, []).append((row, value))
    last_fault_row = candidate.row if candidate.is_in_item else candidate.row - 1
    counter_jumps, other_jumps = [], {}
    for path, points in series.items():
        usual_steps: list[float] = []
        fault_steps: list[float] = []
        for (row, value), (next_row, next_value) in pairwise(points):
            is_at_fault = row <= last_fault_row and next_row >= candidate.row
            (fault_steps if is_at_fault else usual_steps).append(next_value - value)
        if len(usual_steps) < _MIN_STEP_COUNT or not fault_steps:
            continue
        if set(usual_steps) == {1}:
            has_jumped = set(fault_steps) != {1}
            if has_jumped or points[-1][0] > candidate.row:
                counter_jumps.append(has_jumped)
        else:
            largest_step = max(map(abs, usual_steps))
            if largest_step or any(fault_steps):  # the kernels of a graph share their ids
                other_jumps[path] = max(map(abs, fault_steps)) > _JUMP_FACTOR * max(largest_step, 1)
    if counter_jumps:
        return all(counter_jumps)
    has_time_jump = other_jumps.pop(("ts",), False)
    return is_unexplained and has_time_jump and (any(other_jumps.values()) or not other_jumps)
