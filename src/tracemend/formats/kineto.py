"""Kineto, the writer behind torch.profiler: CUDA, ROCm, XPU or CPU."""

import re
from typing import Any

from tracemend.formats.collectives import MOST_RANKS, declared_groups
from tracemend.formats.kineto_names import GPU_CATS, HOST_CATS
from tracemend.formats.layout import Layout, whole_number
from tracemend.model.summary import Marker, Segment
from tracemend.model.units import MICROSECOND, encodable
from tracemend.scan.events import Events

DEVICES_KEY = "deviceProperties"

_OPERATOR_ID = re.compile(rb'"External id":\s*([1-9][0-9]{0,17})\s*[,}]')


def layout(metadata: dict[str, Any], events: Events) -> Layout | None:
    if "schemaVersion" in metadata or events.in_cats(HOST_CATS | GPU_CATS).any():
        return Layout("kineto", [segment("kineto", metadata)])
    return None


def segment(producer: str, metadata: dict[str, Any]) -> Segment:
    """Reads Kineto's top-level keys, and those that Composer adds. Other writers borrow them."""
    job = metadata.get("distributedInfo")
    job = job if isinstance(job, dict) else {}
    host = metadata.get("host_name")
    sync = whole_number(metadata.get("clock_sync_timestamp_us"), high=2**52)
    return Segment(
        producer,
        rank=whole_number(job.get("rank", metadata.get("global_rank"))),
        host=encodable(host) if isinstance(host, str) and host else None,
        world_size=whole_number(job.get("world_size"), high=MOST_RANKS),
        base_ns=whole_number(metadata.get("baseTimeNanoseconds"), -(2**62), 2**62),
        marker=None if sync is None else Marker(sync * MICROSECOND, None),
        groups=declared_groups(job),
        trace_id=encodable(trace_id)
        if isinstance(trace_id := metadata.get("trace_id"), str)
        else None,
    )


def find_first_operator_id(list_head: bytes) -> int | None:
    """Return the lowest `External id` in `list_head`, the text of the first events."""
    return min(map(int, _OPERATOR_ID.findall(list_head)), default=None)


def devices(metadata: dict[str, Any]) -> list[dict[str, Any]]:
    listed = metadata.get(DEVICES_KEY)
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def logged_problems(metadata: dict[str, Any]) -> list[str]:
    logs = [metadata.get(level) for level in ("ERROR", "WARNING")]
    return [str(line) for log in logs if isinstance(log, list) for line in log]
