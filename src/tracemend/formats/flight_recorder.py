"""c10d's flight recorder: a rank's last calls of collectives, as a pickle or as JSON.

The format version does not tell the producers apart, so `retired` without the state `completed`
is interpreted by backend:

- `nccl` (ProcessGroupNCCL): the call timed out.
- `gloo` before torch 2.16: the call finished.
- Any other, such as `mpi` or `xccl`: the call was issued, and its completion is not recorded.

Under FlightRecorderHook (`nccl2`, `nccl-lazy`, `gloo` in torch 2.16) a timeout stays unretired.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Struct

from tracemend.formats import dumps
from tracemend.formats.flight_recorder_sizes import Exchange, Signature, SizeReader
from tracemend.model.units import MILLISECOND

FORMAT = "flight-recorder"
WHAT = "flight-recorder dump"
UNKNOWN_PEER, ANY_SOURCE = -1, -2

_START = re.compile(rb"\x80.{0,24}version.{0,24}(pg_config|entries)", re.DOTALL)
_RANK = re.compile(r"(?<![0-9])([0-9]{1,7})(\.[a-z]+)*\Z")
_NAME = re.compile(r"(?:(.*):)?(\S*)(?: [0-9]+(?:->|<-)(?:([0-9]{1,7})|(\?)))?")
_BATCH_END = re.compile(r"(?:[A-Z_]+_)?coalesced")
# One rank may finish these before another joins.
_ONE_WAY = {"broadcast", "_broadcast_oop", "reduce", "_reduce_oop", "gather", "scatter"}
_VERSIONS_WITHOUT_ALL_TO_ALL_SIZES = re.compile(r"1\..*|2\.[0-3]")

_Count = Annotated[int, msgspec.Meta(ge=-1, le=2**63 - 1)]


class _Entry(Struct, gc=False):
    profiling_name: str
    process_group: tuple[str, str] = ("", "")
    record_id: _Count = 0
    pg_id: _Count = -1
    collective_seq_id: _Count | None = None
    seq_id: _Count = 0  # before torch 2.4
    p2p_seq_id: _Count = 0
    op_id: _Count = 0
    is_p2p: bool = False
    thread_id: str = ""
    state: str = "scheduled"
    retired: bool = False
    timeout_ms: _Count = 0
    time_created_ns: _Count = 0
    time_discovered_completed_ns: _Count | None = None
    input_sizes: Any = None
    output_sizes: Any = None
    input_dtypes: Any = None
    frames: Any = None


class _Config(Struct):
    ranks: str = ""


class _Status(Struct):
    last_completed_collective: _Count = -1


class _Dump(Struct):
    version: str
    pg_config: dict[str, _Config] = {}
    pg_status: dict[str, _Status] = {}
    entries: list[_Entry] = []


class _Record(NamedTuple):
    """An entry with its name parsed. `peer` is a rank of the group, and None for a collective."""

    position: int
    backend: str
    operation: str
    peer: int | None
    seq: int
    entry: _Entry


class Call(NamedTuple):
    """A call that is not known to have finished. `position` is its index among the rank's entries.

    A send or receive has a `peer`: a rank of the job, UNKNOWN_PEER or ANY_SOURCE. `is_bypassed`
    means that its thread went on afterwards, so it may not be waiting for this call.
    """

    position: int
    group: str
    seq: int
    operation: str
    peer: int | None
    timed_out: bool
    created_ns: int
    timeout_ns: int
    is_bypassed: bool
    frames: Any


class Channel(NamedTuple):
    """A rank's sends to one peer, or its receives from it."""

    group: str
    peer: int
    is_send: bool


class Dump(Struct):
    """One rank's dump. The dictionaries other than `finished_transfers` are keyed by group name."""

    backend: str = ""
    members: dict[str, tuple[int, ...]] = {}
    descriptions: dict[str, str] = {}
    calls: dict[str, dict[int, Signature | None]] = {}
    """Collectives by number. None stands for a coalesced call with only some of its members."""
    exchanges: dict[str, dict[int, Exchange]] = {}
    finished: dict[str, int] = {}
    """The number up to which all collectives are done."""
    counted: dict[str, int] = {}
    """`last_completed_collective` of `pg_status`, which is less certain than `finished`."""
    status_offsets: dict[str, int | None] = {}
    """By how much `pg_status` exceeds a collective's number. None if that differs between ranks."""
    unfinished: list[Call] = []
    issued: list[Call] = []
    """Collectives whose completion the backend does not record."""
    finished_transfers: dict[Channel, list[tuple[int, int]]] = {}
    """The creation and completion time of each finished send or receive."""
    groups_with_all_transfers: set[str] = set()
    latest_ns: int = 0
    modified_ns: int = 0
    usual_wait_ns: int = 0
    """The second longest time between two calls, or in a finished collective."""
    is_wrapped: bool = False
    has_stacks: bool = False


def is_dump(head: bytes) -> bool:
    if dumps.is_pickle(head) or dumps.is_object(head):
        return b"profiling_name" in head or b"pg_status" in head or bool(_START.match(head))
    return False


def rank_in(name: str) -> int | None:
    """A dump does not state its rank: torch ends the file's name with it."""
    found = _RANK.search(name)
    return int(found[1]) if found else None


def needs_everyone(signature: Signature | None) -> bool:
    """Whether it can only finish on a rank once all have joined."""
    if signature and _BATCH_END.fullmatch(signature.operation):
        return any(map(needs_everyone, signature.members))
    return signature is not None and signature.operation not in _ONE_WAY


def read(path: Path) -> Dump:
    raw = dumps.load(path, _Dump, WHAT)
    with dumps.explained(path, WHAT):
        dump = _DumpBuilder(raw).build_dump()
    dump.modified_ns = path.stat().st_mtime_ns
    return dump


class _DumpBuilder:
    def __init__(self, raw: _Dump) -> None:
        self._raw, self._dump, self._sizes = raw, Dump(), SizeReader()
        self._has_exchanges = not _VERSIONS_WITHOUT_ALL_TO_ALL_SIZES.fullmatch(raw.version)
        # Such a dump omits the end of a finished batch, but keeps its members.
        self._is_active_only = not any(entry.state == "completed" for entry in raw.entries)
        # By thread, the position of the last collective that it has returned from.
        self._returned = {
            entry.thread_id: position
            for position, entry in enumerate(raw.entries)
            if (entry.retired or entry.state == "completed") and not entry.is_p2p
        }

    def build_dump(self) -> Dump:
        raw, dump = self._raw, self._dump
        for name, config in raw.pg_config.items():
            if name:  # gloo once listed all its groups as one without a name
                dump.members[dumps.text(name)] = _ranks(config.ranks)
        by_group: dict[tuple[str, int], list[_Record]] = defaultdict(list)
        for position, entry in enumerate(raw.entries):
            seq = entry.seq_id if entry.collective_seq_id is None else entry.collective_seq_id
            backend, operation, peer = _parse_name(entry.profiling_name, entry.is_p2p)
            record = _Record(position, backend, operation, peer, seq, entry)
            by_group[entry.process_group[0], entry.pg_id].append(record)
        names = {}
        for (name, pg_id), records in by_group.items():
            group = names[pg_id] = dumps.text(name) or f"#{pg_id}"
            self._add_group(group, records)
        _settle(dump)
        dump.counted = _counted(raw, names)
        if entries := raw.entries:
            dump.latest_ns = max(entry.time_created_ns for entry in entries)
            dump.usual_wait_ns = _measure_usual_wait(entries)
            dump.is_wrapped = entries[0].record_id > 0
            dump.has_stacks = any(entry.frames for entry in entries)
        return dump

    def _add_group(self, group: str, records: list[_Record]) -> None:
        dump, last = self._dump, records[-1]
        dump.backend = last.backend
        dump.descriptions[group] = dumps.text(last.entry.process_group[1])
        dump.status_offsets[group] = _get_status_offset(last, len(dump.members.get(group, ())))
        transfers = {record.entry.p2p_seq_id for record in records if record.peer is not None}
        if len(transfers) == last.entry.p2p_seq_id and 0 not in transfers:
            dump.groups_with_all_transfers.add(group)
        for members, end in _split_batches(records):
            if members and members[0].peer is not None:
                self._add_transfers(group, members, end)
            elif members or (end and not end.entry.is_p2p):
                self._add_collective(group, members, end)

    def _add_collective(self, group: str, members: list[_Record], end: _Record | None) -> None:
        dump, last = self._dump, end or members[-1]
        first, entry = members[0] if members else last, last.entry
        signatures = tuple(map(self._read_signature, members))
        lacks_end = not end and (len(members) > 1 or first.operation.endswith("_oop"))
        if end:
            is_cut = first.position == 0 and first.entry.record_id > 0 and _is_finished(end)
            signature = None if is_cut else Signature(end.operation, None, None, signatures)
        else:
            signature = None if lacks_end else signatures[0]
        dump.calls.setdefault(group, {})[last.seq] = signature
        if self._has_exchanges and last.operation.startswith("all_to_all"):
            sizes = entry.input_dtypes, entry.input_sizes, entry.output_sizes
            if exchange := self._sizes.read_exchange(*sizes):
                dump.exchanges.setdefault(group, {})[last.seq] = exchange
        if _is_finished(last):
            dump.finished[group] = last.seq
        elif _is_retired_at_issue(last):
            dump.issued.append(self._create_call(group, first, last, None))
        elif not (lacks_end and self._is_active_only):
            call = self._create_call(group, first, last, None)
            dump.unfinished.append(call._replace(is_bypassed=False))

    def _add_transfers(self, group: str, members: list[_Record], end: _Record | None) -> None:
        dump, ranks = self._dump, self._dump.members.get(group, ())
        lacks_end = not end and len(members) > 1 and members[0].entry.p2p_seq_id > 0
        if lacks_end and self._is_active_only:
            return
        for member in members:
            last, peer = end or member, member.peer
            assert peer is not None
            if peer == ANY_SOURCE and len(ranks) == 2:
                peer = int(member.entry.profiling_name.endswith(" 0<-?"))
            if peer >= 0:
                peer = ranks[peer] if peer < len(ranks) else UNKNOWN_PEER
            if _is_finished(last):
                channel = Channel(group, peer, member.operation == "send")
                times = member.entry.time_created_ns, last.entry.time_discovered_completed_ns or 0
                dump.finished_transfers.setdefault(channel, []).append(times)
            elif not _is_retired_at_issue(last):
                dump.unfinished.append(self._create_call(group, member, last, peer))

    def _read_signature(self, record: _Record) -> Signature:
        entry = record.entry
        sizes = entry.input_dtypes, entry.input_sizes, entry.output_sizes
        return self._sizes.read_signature(record.operation, *sizes)

    def _create_call(self, group: str, record: _Record, last: _Record, peer: int | None) -> Call:
        """`last` has the state: it is `record` itself, or the end of its batch."""
        entry = record.entry
        is_bypassed = self._returned.get(entry.thread_id, -1) > last.position
        if self._is_active_only and _is_hooked(record):
            status = self._raw.pg_status.get(str(entry.pg_id), _Status())
            is_bypassed |= status.last_completed_collective > entry.op_id
        return Call(
            record.position,
            group,
            record.seq,
            record.operation,
            peer,
            timed_out=last.entry.retired and not _is_retired_at_issue(last),
            created_ns=entry.time_created_ns,
            timeout_ns=max(entry.timeout_ms, 0) * MILLISECOND,
            is_bypassed=is_bypassed,
            frames=entry.frames,
        )


def _split_batches(records: list[_Record]) -> Iterator[tuple[list[_Record], _Record | None]]:
    """Yield the members of each call of one group, and the entry that ends it if it is coalesced.

    Members share a sequence number and are never retired. Only the end has the batch's state.
    """
    members: list[_Record] = []
    for record in records:
        is_end = _is_batch_end(record.operation)
        if members and not _share_batch(members[-1], record, is_end):
            yield members, None
            members = []
        if is_end:
            yield members, record
            members = []
        else:
            members.append(record)
    if members:
        yield members, None


def _share_batch(previous: _Record, record: _Record, is_end: bool) -> bool:
    if previous.entry.retired or (record.entry.retired and not is_end):
        return False
    if previous.peer is None:
        return previous.seq == record.seq and record.peer is None and not record.entry.is_p2p
    if is_end:
        return record.entry.is_p2p or record.position == previous.position + 1
    return record.peer is not None and previous.entry.p2p_seq_id == record.entry.p2p_seq_id


def _is_finished(record: _Record) -> bool:
    return record.entry.state == "completed" or (record.entry.retired and record.backend == "gloo")


def _is_retired_at_issue(record: _Record) -> bool:
    return record.entry.retired and record.backend not in ("nccl", "")


def _is_hooked(record: _Record) -> bool:
    """Whether FlightRecorderHook wrote the entry. Its `op_id` starts at 0, a backend's own at 1."""
    if record.backend == "gloo":
        return record.entry.op_id == record.seq + record.entry.p2p_seq_id - 1
    return record.backend not in ("nccl", "xccl")


def _get_status_offset(record: _Record, member_count: int) -> int | None:
    """FlightRecorderHook puts `op_id` into `pg_status`, which counts sends and receives too."""
    entry = record.entry
    if not _is_hooked(record):
        return None if entry.p2p_seq_id else 0  # the status may hold a `p2p_seq_id`
    return entry.op_id - record.seq if member_count == 2 or not entry.p2p_seq_id else None


def _measure_usual_wait(entries: list[_Entry]) -> int:
    """The longest wait is left out, since it is often one of a kind, such as compilation."""
    gaps = (later.time_created_ns - entry.time_created_ns for entry, later in pairwise(entries))
    durations = (
        entry.time_discovered_completed_ns - entry.time_created_ns
        for entry in entries
        if entry.retired and entry.time_discovered_completed_ns and not entry.is_p2p
    )
    return max(heapq.nlargest(2, [0, 0, *waits])[1] for waits in (gaps, durations))


def _settle(dump: Dump) -> None:
    """A group's collectives run in order, and the dump may have only the unfinished ones."""
    dump.unfinished = [
        call
        for call in sorted(dump.unfinished, key=lambda call: call.position)
        if call.peer is not None or call.timed_out or call.seq > dump.finished.get(call.group, -1)
    ]
    issued_groups = {call.group for call in dump.issued}
    for call in reversed(dump.unfinished):
        if call.peer is None and call.group not in issued_groups:
            dump.finished[call.group] = call.seq - 1


def _counted(raw: _Dump, names: dict[int, str]) -> dict[str, int]:
    """`pg_status` goes by a rank's own ids. Those rise as groups are made, as do numeric names."""
    if len(raw.pg_config) != len(raw.pg_status):
        return {}
    in_order = (sorted(keys, key=lambda k: (len(k), k)) for keys in (raw.pg_status, raw.pg_config))
    name_of = dict(zip(*in_order, strict=True))
    if not all(map(str.isdigit, raw.pg_config)):
        return {}
    if any(name_of.get(str(number)) != name for number, name in names.items()):
        return {}
    return {name: raw.pg_status[key].last_completed_collective for key, name in name_of.items()}


@lru_cache(256)
def _ranks(listed: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]{1,7}", listed)))


@lru_cache(1024)
def _is_batch_end(operation: str) -> bool:
    return bool(_BATCH_END.fullmatch(operation))


@lru_cache(1024)
def _parse_name(name: str, is_p2p: bool) -> tuple[str, str, int | None]:
    """Return the backend, the operation, and the peer in the group's own numbering."""
    match = _NAME.match(dumps.text(name))
    assert match  # every part is optional
    backend, operation, peer, any_source = match.groups("")
    if peer or any_source:
        return backend, operation, int(peer) if peer else ANY_SOURCE
    is_transfer = operation in ("send", "recv") or (is_p2p and not _is_batch_end(operation))
    return backend, operation, UNKNOWN_PEER if is_transfer else None
