"""Finds each segment's calls, and gathers what the events around them say."""

import re
from functools import cache

import msgspec
import numpy as np
from msgspec.structs import replace

from tracemend.formats import collectives, device_names, kineto_names
from tracemend.formats.call_kinds import CallEvent, describe_call
from tracemend.model.calls import RECV, SEND, SEND_RECV, Calls, Kind
from tracemend.model.summary import Segment, Status
from tracemend.model.units import ABSENT
from tracemend.scan.columns import Array, marked, parse_json
from tracemend.store.communication import Communication, find_communication
from tracemend.store.sweeps import number
from tracemend.store.timeline import Timeline

_NULL = msgspec.Raw(b"null")


def _define_traits(keys: tuple[str, ...]) -> type[msgspec.Struct]:
    """Return a struct that decodes only these `keys` of an event's args."""
    return msgspec.defstruct(
        "_Traits",
        [(f"key{index}", msgspec.Raw, _NULL) for index in range(len(keys))],
        rename={f"key{index}": key for index, key in enumerate(keys)},
        gc=False,
    )


_Traits = _define_traits(collectives.KEYS)
# Only for gloo's operators: the values of `record_param_comms` differ with every call.
_PeerTraits = _define_traits((collectives.VALUES_KEY,))
_SEQ = re.compile(rb'"%s"\s*:\s*"?([0-9]{1,18})\b' % collectives.SEQ.encode())
_REACH = 4  # how far above its launch a kernel's operator may be


def find_calls(timeline: Timeline) -> None:
    events, columns = timeline.events, timeline.rows
    gloo = np.flatnonzero(marked(events.names.starting(collectives.GLOO_LABEL), columns.name))
    gloo = gloo[~events.in_cats(kineto_names.GPU_MIRROR_CATS)[columns.cat[gloo]]]
    gloo = gloo[timeline.is_slice[gloo]]
    device_events = find_communication(timeline)
    gloo = np.setdiff1d(gloo, device_events.rows, assume_unique=True) if len(gloo) else gloo
    if not len(gloo) and not len(device_events.rows):
        return
    absent = np.full(len(gloo), -1)
    table = np.concatenate((device_events, (gloo, absent, absent, gloo)), axis=1)
    on_gpu = np.arange(table.shape[1]) < len(device_events.rows)
    order = np.lexsort((table[0], columns.ts[table[0]]))
    table, on_gpu = table[:, order], on_gpu[order]
    owner = np.array([track.segment for track in timeline.tracks])
    for index, segment in enumerate(timeline.layout.segments):
        if (in_segment := owner[columns.track[table[0]]] == index).any():
            reader = _Reader(timeline, segment, owner == index)
            segment.calls = reader.calls(Communication(*table[:, in_segment]), on_gpu[in_segment])


def _index_main_events(communication: Communication) -> Array:
    """Return the index of each entry's main event, or its own if that is in another segment."""
    rows, indices = communication.rows, np.arange(len(communication.rows))
    if (rows == communication.main).all():
        return indices
    by_row = np.argsort(rows)
    main = by_row[rows.searchsorted(communication.main, sorter=by_row).clip(0, len(rows) - 1)]
    return np.where(rows[main] == communication.main, main, indices)


class _Reader:
    """Rows are those of the file; -1 stands for none."""

    def __init__(self, timeline: Timeline, segment: Segment, own_track: Array) -> None:
        self._timeline, self._segment, self._own_track = timeline, segment, own_track
        self._events, self._columns = timeline.events, timeline.rows
        self._traits: dict[bytes, int] = {}
        names = timeline.events.names
        self._is_point_to_point_name = names.equal(*collectives.POINT_TO_POINT_OPERATORS)

    def calls(self, communication: Communication, on_gpu: Array) -> Calls:
        """`communication` is sorted by start time."""
        columns, derived = self._columns, self._timeline.derived
        rows, launch = communication.rows, communication.launch
        is_label = self._events.names.starting(collectives.NCCL_LABEL)
        is_operator = self._events.names.equal(collectives.OPERATOR)
        label = np.where(on_gpu, self._above(launch, is_label), rows)
        operator = self._above(launch, is_operator)
        graph = self._events.names.passes(collectives.GRAPH_LAUNCH.search, columns.name[launch])

        kernel = np.where(on_gpu, rows, -1)
        launcher = np.where(operator < 0, communication.operator, operator)
        if not on_gpu.all():
            launcher[~on_gpu] = self._find_point_to_point_operators(rows[~on_gpu])
        kinds, kind = self._kinds(kernel, label, launcher, graph & (launch >= 0))
        unnamed = np.array(
            [k.peer is None and k.operation in (SEND_RECV, None) and not k.custom for k in kinds]
        )
        main = _index_main_events(communication)
        is_main = main == np.arange(len(rows))
        if (unnamed[kind] & (launch >= 0)).any():
            main_launch = np.where(is_main, launch, -1)
            self._batches(kinds, kind, main_launch, operator, is_operator, unnamed[kind])
        if not is_main.all():
            main_kinds, auxiliary_kind = np.unique(kind[main[~is_main]], return_inverse=True)
            kind[~is_main] = len(kinds) + auxiliary_kind
            kinds += [replace(kinds[k], matchable=False, auxiliary=True) for k in main_kinds]

        start, dur = columns.ts[rows], columns.dur[rows]
        end = np.where((start != ABSENT) & (dur >= 0), start + dur, ABSENT)
        finished = derived.status[rows] == int(Status.OK)
        seq = np.maximum(self._seqs(kernel), self._seqs(operator))
        table = rows, start, end, finished, kind, seq, derived.step[rows], columns.track[rows]
        issue_order = np.argsort(np.lexsort((rows, columns.link[rows])))
        # gloo opens a send's label after it has sent, so the receive can end before that.
        is_gloo_send = np.array([k.operation == SEND and not k.on_gpu for k in kinds])[kind]
        arrival = np.where(is_gloo_send & (launcher >= 0), columns.ts[launcher], start)
        stored = np.array([*table, derived.lane[rows], main, issue_order, arrival], np.int64)
        return Calls(kinds, stored.tobytes())

    def _find_point_to_point_operators(self, labels: Array) -> Array:
        """Return the `c10d::send` or `c10d::recv_` within which each of gloo's `labels` starts, or
        -1. A label outlives its operator, so it is not that operator's child."""
        columns, found = self._columns, np.full(len(labels), -1)
        operators = np.flatnonzero(marked(self._is_point_to_point_name, columns.name))
        operators = operators[np.argsort(columns.ts[operators], kind="stable")]
        for track in np.unique(columns.track[operators]).tolist():
            candidates = operators[columns.track[operators] == track]
            indices = np.flatnonzero(columns.track[labels] == track)
            start = columns.ts[labels[indices]]
            previous = columns.ts[candidates].searchsorted(start, "right") - 1
            operator = candidates[previous]
            is_inside = (previous >= 0) & (start <= columns.ts[operator] + columns.dur[operator])
            found[indices[is_inside]] = operator[is_inside]
        return found

    def _above(self, rows: Array, wanted: Array) -> Array:
        found = np.full(len(rows), -1)
        for _ in range(_REACH):
            rows = np.where(rows < 0, -1, self._timeline.derived.parent[rows])
            found = np.where((found < 0) & wanted[self._columns.name[rows]], rows, found)
        return found

    def _args(self, rows: Array) -> list[bytes]:
        kept = self._events.kept_args
        return [kept.get(row) or b"{}" for row in rows.tolist()]

    def _seqs(self, rows: Array) -> Array:
        texts = self._args(rows)
        if collectives.SEQ.encode() + b'"' not in b"".join(texts):
            return np.full(len(rows), -1)
        return np.array([int(m[1]) if m else -1 for m in map(_SEQ.search, texts)])

    def _traits_of(self, rows: Array, traits: type[msgspec.Struct] = _Traits) -> Array:
        """Numbers the rows' args, leaving aside the keys that say nothing of a call's kind."""
        text = re.sub(rb"\\u[dD]", rb"\\uF", b"[%s]" % b",".join(self._args(rows)))  # surrogates
        decoded = msgspec.json.decode(text, type=list[traits])  # type: ignore[valid-type]
        known = self._traits
        return np.array(
            [known.setdefault(t, len(known)) for t in map(msgspec.json.encode, decoded)]
        )

    def _kinds(
        self, kernel: Array, label: Array, operator: Array, graph: Array
    ) -> tuple[list[Kind], Array]:
        sources = kernel, label, operator
        names = [np.where(rows < 0, -1, self._columns.name[rows]) for rows in sources]
        is_copy = self._events.in_cats(device_names.COPY_CATS)[self._columns.cat[kernel]]
        facts = [*names, graph, is_copy & (kernel >= 0), *map(self._traits_of, sources)]
        is_point_to_point = self._is_point_to_point_name[names[2]] & (operator >= 0)
        if (has_peer := (kernel < 0) & is_point_to_point).any():
            facts[-1][has_peer] = self._traits_of(operator[has_peer], _PeerTraits)
        kind = np.zeros(len(kernel), np.int32)
        for column in facts:
            kind = number(kind.astype(np.int64), column.astype(np.int64))
        texts = list(self._traits)

        @cache
        def stated(traits: int) -> collectives.Args:
            return {k: v for k, v in parse_json(texts[traits]).items() if v is not None}

        kinds = []
        firsts = np.unique(kind, return_index=True)[1]
        for fact in np.array(facts).T[firsts].tolist():
            events = [
                None if name < 0 else CallEvent(self._events.names[name] or "", stated(traits))
                for name, traits in zip(fact[:3], fact[5:], strict=True)
            ]
            found = describe_call(events[0], events[1], events[2], fact[4], self._segment.groups)
            kinds.append(replace(found, in_graph=bool(fact[3])))
        return kinds, kind

    def _batches(
        self,
        kinds: list[Kind],
        kind: Array,
        launch: Array,
        operator: Array,
        is_operator: Array,
        unnamed: Array,
    ) -> None:
        """A batch's sends and receives launch nothing. The next kernel launched does them all."""
        columns = self._columns
        parts = np.flatnonzero(is_operator.take(columns.name))
        parts = np.setdiff1d(parts[self._own_track[columns.track[parts]]], operator)
        if not len(parts):
            return
        none = np.full(len(parts), -1)
        part_kinds, part_kind = self._kinds(none, none, parts, none >= 0)
        launched = np.flatnonzero(launch >= 0)
        launched = launched[np.argsort(columns.ts[launch[launched]], kind="stable")]
        following = np.searchsorted(columns.ts[launch[launched]], columns.ts[parts])
        batches: dict[int, list[Kind]] = {}
        for place, each in zip(following.tolist(), part_kind.tolist(), strict=True):
            if place < len(launched) and part_kinds[each].operation in (SEND, RECV):
                batches.setdefault(int(launched[place]), []).append(part_kinds[each])
        numbers: dict[Kind, int] = {}
        for call, members in batches.items():
            if unnamed[call] and (whole := collectives.batch(members)):
                kind[call] = len(kinds) + numbers.setdefault(whole, len(numbers))
        kinds += numbers
