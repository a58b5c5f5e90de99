"""The CUDA allocator's snapshot: its segments when dumped, and the history that led there."""

import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from tracemend.formats import dumps, kineto_memory
from tracemend.formats.dumps import Size
from tracemend.formats.stacks import Frame, caller

FORMAT = "memory-snapshot"
WHAT = "memory snapshot"

ALLOCATED = {"alloc": 1, "free_completed": -1}
RESERVED = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
"""The signs with which an action's size changes each total."""
OUT_OF_MEMORY = "oom"

_START = re.compile(rb"\A.{0,32}segments|device_traces", re.DOTALL)
_JSON_KEY = re.compile(rb'"device_traces"|"segments"\s*:\s*\[\s*\{[^{}]{0,999}"total_size"')
_OPERATOR = re.compile(r"at::_ops::(\w+?)(?:_(?:Tensor|Scalar|memory_format|dim|out)\w*)?::")

_Address = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Block(Struct, gc=False):
    size: Size
    state: str
    address: _Address | None = None
    requested_size: Size | None = None
    frames: Any = None


class Action(Struct, gc=False):
    action: str
    addr: _Address = 0
    size: Size = 0
    time_us: Annotated[int, msgspec.Meta(ge=0, le=2**52)] = 0
    device_free: Size | None = None
    frames: Any = None


class _Segment(Struct):
    total_size: Size
    address: _Address = 0
    device: Annotated[int, msgspec.Meta(ge=0, le=2**16)] = 0
    blocks: Any = ()


class _Snapshot(Struct):
    segments: list[_Segment]
    device_traces: list[Any] = []


class Device(Struct):
    """`blocks` are those in use at the end, by address. Sizes are as requested, before rounding."""

    reserved: int = 0
    blocks: dict[int, Block] = {}
    history: list[Action] = []


def is_snapshot(head: bytes) -> bool:
    if dumps.is_pickle(head):
        return bool(_START.search(head))
    return dumps.is_object(head) and bool(_JSON_KEY.search(head))


def read(path: Path) -> dict[int, Device]:
    raw = dumps.load(path, _Snapshot, WHAT)
    devices: dict[int, Device] = {}
    with dumps.explained(path, WHAT):
        lists = [each for each in [s.blocks for s in raw.segments] + raw.device_traces if each]
        if len(set(map(id, lists))) < len(lists):
            raise ValueError("it holds one list many times")
        for segment in raw.segments:
            device = devices.setdefault(segment.device, Device())
            device.reserved += segment.total_size
            address = segment.address
            for block in msgspec.convert(segment.blocks, list[Block], strict=False):
                if block.state != "inactive":
                    device.blocks[address if block.address is None else block.address] = block
                address = (address + block.size) % 2**63
        for number, history in enumerate(raw.device_traces):
            if history:
                actions = msgspec.convert(history, list[Action], strict=False)
                devices.setdefault(number, Device()).history = actions
    return dict(sorted(devices.items()))


def operator_of(stack: list[Frame]) -> str | None:
    """From C++ frames, if they were recorded. Otherwise the line of Python that asked."""
    matches = (_OPERATOR.match(dumps.text(frame.name)) for frame in stack)
    names = [f"aten::{found[1]}" for found in matches if found]
    named = next((name for name in names if not kineto_memory.only_allocates(name)), None)
    frame = caller(stack)
    return named or (str(frame) if frame else next(iter(names), None))


def module_of(stack: list[Frame]) -> str | None:
    """Stacks name no module, so this is the innermost `forward`."""
    frame = caller([each for each in stack if each.name == "forward"])
    return str(frame) if frame else None
