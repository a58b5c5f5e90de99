"""The packets that are no events: tracks, interned names, the clock and metadata.

A process's track has its pid as its uuid, and a thread's its tid: the plan keeps those distinct.
"""

import hashlib
from pathlib import Path

import msgspec
import numpy as np

from tracemend.export.pftrace.packets import field, interned
from tracemend.export.threads import Threads
from tracemend.formats import loss_marker
from tracemend.formats.merged import KEY
from tracemend.model.units import encodable
from tracemend.query.run import AlignedRun
from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels

FIRST_SEQUENCE = 1
GLOBAL_TRACK = 2**31 - 1
_FIRST_COUNTER_TRACK = 1 << 62
_REALTIME, _BOOTTIME = 1, 6
_EXPLICIT_ORDER = 1
_STATE_CLEARED = 1


def _message(**fields: tuple[int, object]) -> bytes:
    return b"".join(field(*each) for each in fields.values())


def _packet(content: bytes, sequence: int = FIRST_SEQUENCE) -> bytes:
    packet: bytes = field(1, _message(trusted_packet_sequence_id=(10, sequence)) + content)
    return packet


def _track(uuid: int, **fields: tuple[int, object]) -> bytes:
    return _packet(_message(track_descriptor=(60, _message(uuid=(1, uuid), **fields))))


def opening(run: AlignedRun, plan: Threads, base: int) -> bytes:
    """Timestamps are on Perfetto's default clock, whose 0 is the Unix time `base`."""
    made = [
        _track(0, process_ordering=(19, _EXPLICIT_ORDER), thread_ordering=(20, _EXPLICIT_ORDER))
    ]
    if base > 0:
        times = (_BOOTTIME, 0), (_REALTIME, base)
        snapshot = [field(1, _message(clock_id=(1, id_), timestamp=(2, ns))) for id_, ns in times]
        made.append(_packet(_message(clock_snapshot=(6, b"".join(snapshot)))))
    clocks = [run.clocks[rank] for rank in sorted({origin.rank for origin in plan.origins})]
    ours = {"baseTimeNanoseconds": base, "ranks": clocks, "selections": run.selections}
    if marker := loss_marker.encode_marker(run.completeness_by_rank):
        ours[loss_marker.MARKER_KEY] = marker
    metadata = [(KEY, msgspec.json.encode(ours).decode())]
    metadata += [(encodable(Path(file.path).name), file.metadata) for file, _ in run.by_file()]
    for key, text in metadata:
        entry = _message(name=(1, key), string_value=(2, text))
        made.append(_packet(_message(chrome_events=(5, _message(metadata=(2, entry))))))
    for event in plan.naming_events:
        pid, tid, name = event["pid"], event["tid"], event["args"].get("name")
        if event["name"] == "process_name":
            process = _message(pid=(1, pid), legacy_sort_index=(3, pid), process_name=(6, name))
            made.append(_track(pid, process=(3, process), sibling_order_rank=(12, pid)))
        elif event["name"] == "thread_name":
            thread = _message(
                pid=(1, pid), tid=(2, tid), legacy_sort_index=(3, tid), thread_name=(5, name)
            )
            made.append(_track(tid, thread=(4, thread), sibling_order_rank=(12, tid)))
    return b"".join(made) + _track(GLOBAL_TRACK, name=(2, "Global events"))


def counter_track(pid: int, name: str) -> tuple[int, bytes]:
    """Its uuid is a hash, so that chunks agree on it without waiting for each other."""
    digest = hashlib.blake2b(f"{pid} {name}".encode(), digest_size=8).digest()
    uuid = _FIRST_COUNTER_TRACK + (int.from_bytes(digest) >> 2)
    return uuid, _track(uuid, parent_uuid=(5, pid), name=(2, name), counter=(8, b""))


def intern_labels(number: int, labels: Labels, used: Array) -> tuple[Array, bytes]:
    """The iid of each of `used`, or 0 for None, and the entries of an InternedData's field."""
    counts = np.bincount(used, minlength=len(labels))
    common_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    present = common_first[labels.lengths[common_first] >= 0]
    iids = np.zeros(len(labels), np.int32)
    iids[present] = np.arange(1, len(present) + 1)
    return iids[used], interned(number, *labels.take(present).packed())


def new_sequence(sequence: int, labels: bytes) -> bytes:
    content = _message(sequence_flags=(13, _STATE_CLEARED), interned_data=(12, labels))
    return _packet(content, sequence)
