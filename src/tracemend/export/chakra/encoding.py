"""Chakra's file format (et_def.proto, 1.0.0): GlobalMetadata, then each Node, after its length."""

from typing import Any

import numpy as np

from tracemend.export.chakra.calls import COLLECTIVES, Call
from tracemend.export.chakra.dependencies import dependencies
from tracemend.export.chakra.indexing import at, find
from tracemend.export.chakra.simulator import SimulatedCall
from tracemend.export.chakra.tasks import Tasks
from tracemend.export.chakra.wire import Texts, messages, texts_of
from tracemend.formats import execution_trace
from tracemend.formats.layout import whole_number
from tracemend.model.calls import RECV, SEND
from tracemend.model.units import ABSENT, MICROSECOND, rank_list
from tracemend.scan.columns import Array

Field = tuple[bytes, Array | Texts]

_METADATA_NODE, _COMP_NODE, _COLLECTIVE_NODE = 1, 4, 7
_CALL_TYPES = {SEND: 5, RECV: 6} | dict.fromkeys(COLLECTIVES, _COLLECTIVE_NODE)
_INT32, _INT64, _UINT64, _BOOL, _STRING = 7, 9, 13, 27, 29  # the fields of AttributeProto
_NODE_ATTR, _METADATA_ATTR = 10, 2
_CALL_SLOTS = {
    **dict.fromkeys(("comm_type", "comm_size", "pg_size", "recorded_comm_size"), _INT64),
    **dict.fromkeys(("comm_src", "comm_dst", "comm_tag"), _INT32),
    **dict.fromkeys(("pg_name", "pg_ranks", "recorded_pg_name", "recorded_operation"), _STRING),
}
_GROUP_LIST_NAME = "## tracemend:process_groups ##"


def _field(number: int, values: Array | Texts) -> Field:
    key = number << 3 | 2 * isinstance(values, Texts)
    return bytes([key] if key < 128 else [key & 127 | 128, key >> 7]), values


def _attr(name: str, slot: int, values: Array | Texts, number: int = _NODE_ATTR) -> Field:
    key, _ = _field(slot, values)
    return _field(number, messages((b"\x0a%c%s%s" % (len(name), name.encode(), key), values)))


def _numbers(*values: int | None) -> Array:
    return np.array([ABSENT if value is None else value for value in values], np.int64)


def _delimited(*fields: Field) -> Array:
    return messages((b"", messages(*fields))).text


def header(metadata: dict[str, Any], rank: int, mixed: bool) -> Array:
    texts = {key: metadata.get(key) for key in ("schema", "time")}
    texts["tracemend"] = execution_trace.MIXED_MARK if mixed else None
    stated = metadata | {"rank": rank}
    attrs = [
        _attr(key, _STRING, texts_of([value]), _METADATA_ATTR)
        for key, value in texts.items()
        if isinstance(value, str)
    ]
    attrs += [
        _attr(key, _UINT64, _numbers(whole_number(stated.get(key), 0, 2**62)), _METADATA_ATTR)
        for key in ("pid", "start_ts", "finish_ts", "rank")
    ]
    return _delimited(*attrs)


def encode_group_list(node_id: int, values: str) -> Array:
    """Return a metadata node without dependencies. Off the CPU, it is issued before all others."""
    return _delimited(
        _field(1, _numbers(node_id)),
        _field(2, texts_of([_GROUP_LIST_NAME])),
        _field(3, _numbers(_METADATA_NODE)),
        _field(8, messages(_field(1, texts_of([values])))),
        _attr("is_cpu_op", _BOOL, _numbers(0)),
    )


class Encoder:
    """A task's id is its turn plus `first_id`. The graph waits for the node `previous_id`, unless
    that is 0, and the next graph of the rank should wait for `last_id`."""

    def __init__(
        self,
        tasks: Tasks,
        calls: dict[int, SimulatedCall],
        metadata_tasks: Array,
        rank: int,
        first_id: int,
        previous_id: int,
    ) -> None:
        self._tasks, self._first_id = tasks, first_id
        hosts, nodes = tasks.hosts, tasks.hosts.nodes
        self._waiting, self._awaited = dependencies(tasks, metadata_tasks)
        if previous_id:
            free = np.setdiff1d(np.arange(len(tasks)), self._waiting)
            places = np.searchsorted(self._waiting, free)
            self._waiting = np.insert(self._waiting, places, free)
            self._awaited = np.insert(self._awaited, places, previous_id - first_id)
        last_turns = np.arange(len(tasks))[-len(metadata_tasks) - 1 :]
        last_turns = np.setdiff1d(last_turns, tasks.turn[metadata_tasks])
        self.last_id = int(last_turns[-1]) + first_id if len(last_turns) else previous_id
        added = slice(len(nodes), None)
        self._duration = np.where(tasks.end == ABSENT, ABSENT, tasks.end - tasks.start)
        self._duration[hosts.rows] = hosts.own_time()[hosts.rows]
        self._name = np.where(
            tasks.row < 0, at(nodes.name, tasks.node), at(hosts.profile.name, tasks.row)
        )
        self._parent = self._ids(np.append(nodes.parent, tasks.node[added]))
        self._stream = np.full(len(tasks), ABSENT)
        self._stream[tasks.gpu] = hosts.profile.stream[tasks.row[tasks.gpu]]
        self._own_id = np.append(nodes.id, np.full(len(tasks) - len(nodes), ABSENT))
        forward = self._ids(find(nodes.id, nodes.facts["fw_parent"]))
        facts = nodes.facts | {"fw_parent": np.maximum(forward, 0)}
        self._facts = {key: np.append(values, ABSENT) for key, values in facts.items()}
        self._names, self._schemas = texts_of(list(nodes.names.numbers)), texts_of(nodes.schemas)

        self._type = np.full(len(tasks), _COMP_NODE)
        self._type[metadata_tasks] = _METADATA_NODE
        self._call = np.full(len(tasks), -1)
        distinct = {SimulatedCall(Call()): 0}
        for task, call in calls.items():
            self._type[task] = _CALL_TYPES.get(call.operation or "", _COMP_NODE)
            self._call[task] = distinct.setdefault(call, len(distinct))
        self._call_attrs = _call_attrs(list(distinct), rank)

    def _ids(self, tasks: Array) -> Array:
        return at(self._tasks.turn + self._first_id, tasks, ABSENT)

    def encode(self, turns: range) -> Array:
        tasks, nodes = self._tasks, self._tasks.hosts.nodes
        task = tasks.order[turns.start : turns.stop]
        node, duration, start = tasks.node[task], self._duration[task], tasks.start[task]
        bounds = np.searchsorted(self._waiting, np.arange(turns.start, turns.stop + 1))
        awaited = messages((b"", self._awaited[bounds[0] : bounds[-1]] + self._first_id))
        ends = np.append(awaited.start, len(awaited.text))[bounds - bounds[0]]
        data_deps = Texts(awaited.text, ends[:-1], np.where(np.diff(ends), np.diff(ends), ABSENT))
        arguments = [_field(1 + i % 3, each.take(node)) for i, each in enumerate(nodes.arguments)]
        calls = self._call[task]
        return _delimited(
            _field(1, np.arange(turns.start, turns.stop) + self._first_id),
            _field(2, self._names.take(self._name[task])),
            _field(3, self._type[task]),
            _field(4, messages((b"", self._parent[task]))),
            _field(5, data_deps),
            _field(6, np.where(start < 0, ABSENT, start // MICROSECOND)),
            _field(7, np.where(duration < 0, ABSENT, (duration + MICROSECOND // 2) // MICROSECOND)),
            _field(8, messages(*arguments[:3])),
            _field(9, messages(*arguments[3:])),
            *(_attr(key, _INT64, values[node]) for key, values in self._facts.items()),
            _attr(
                "op_schema", _STRING, self._schemas.take(np.where(node < 0, -1, nodes.schema[node]))
            ),
            _attr("is_cpu_op", _BOOL, tasks.is_host[task]),
            _attr("stream", _INT64, self._stream[task]),
            _attr("et_id", _UINT64, self._own_id[task]),
            _attr("duration_ns", _INT64, duration),
            *(_field(_NODE_ATTR, each.take(calls)) for each in self._call_attrs),
        )


def _call_attrs(calls: list[SimulatedCall], rank: int) -> list[Texts]:
    """Simulators read each attribute from one field, and find 0 if it is in another."""
    rows = [_describe_call(call, rank) for call in calls]
    attrs = []
    for name, slot in _CALL_SLOTS.items():
        column = [row.get(name) for row in rows]
        attrs.append(_attr(name, slot, texts_of(column) if slot == _STRING else _numbers(*column)))
    return [values for _, values in attrs if isinstance(values, Texts)]


def _describe_call(call: SimulatedCall, rank: int) -> dict[str, Any]:
    """Return the attributes by name. None leaves one out."""
    recorded, operation = call.recorded, call.operation
    attrs: dict[str, Any] = {
        "comm_size": call.size,
        "pg_name": call.group_id,
        "pg_size": recorded.group_size,
        "pg_ranks": rank_list(recorded.ranks).partition(" ")[2] if recorded.ranks else None,
    }
    if operation in COLLECTIVES:
        attrs["comm_type"] = COLLECTIVES.index(operation)
    elif operation:
        source, destination = (rank, recorded.peer) if operation == SEND else (recorded.peer, rank)
        attrs |= {"comm_src": source, "comm_dst": destination, "comm_tag": 0}
    for name, written, original in (
        ("recorded_operation", operation, recorded.operation),
        ("recorded_comm_size", call.size, recorded.size),
        ("recorded_pg_name", call.group_id, recorded.group and recorded.group.name),
    ):
        attrs[name] = None if written == original else original
    return attrs
