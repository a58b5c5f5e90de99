"""How modules, their wrappers and their backward work are named in a Kineto trace."""

import re
from typing import Any, NamedTuple

from tracemend.formats.kineto_detail import MODULE_FRAME
from tracemend.model.units import encodable

LABEL = "module: "
"""The recorder's annotation. A path as in `named_modules` follows, or the root's class."""

WRAPPERS = tuple(
    f"{name}.forward"
    for name in ("DistributedDataParallel", "DataParallel", "FullyShardedDataParallel")
)
FSDP_PREFIX = "FSDP::"
FSDP_BEGIN, FSDP_END = "pre_forward", "post_forward"
FSDP_BACKWARD = re.compile(r"FSDP::\w*backward")
FSDP_ROOT = "model"
"""FSDP2 leaves the root module without a name."""

FSDP1_WRAPPER = "FullyShardedDataParallel.forward"
FSDP1_FORWARD_PREFETCH = "FullyShardedDataParallel._pre_forward_prefetch"
FSDP1_POST_FORWARD = "FullyShardedDataParallel._post_forward"
FSDP1_PRE_BACKWARD = "FullyShardedDataParallel._pre_backward_hook"
FSDP1_PRE_BACKWARD_PREFETCH = "FullyShardedDataParallel._pre_backward_prefetch"
FSDP1_POST_BACKWARD_PREFETCH = "FullyShardedDataParallel._post_backward_prefetch"

FLOW_CATS = frozenset({"fwdbwd", "forward_backward"})
SEQUENCE, FORWARD_THREAD = "Sequence number", "Fwd thread id"
ACCUMULATE = "torch::autograd::AccumulateGrad"
BUCKET_REDUCTIONS = ("c10d::allreduce", "nccl:all_reduce", "record_param_comms")
"""What DDP calls from the hook of the gradient that fills a bucket."""

_FSDP = re.compile(r"FSDP::(\w+)(?: \((.*)\))?(?: \[pg=\d+\])?\Z", re.DOTALL)
_INSTANCE = re.compile(r"_[0-9]+\Z")


type Description = tuple[str, list[tuple[str, str]], str | None]
"""A module's type, its parameters with their placements, and its device mesh."""


class Phase(NamedTuple):
    """An annotation of FSDP2. The root's path is empty."""

    action: str
    path: str


def fsdp_phase(name: str | None) -> Phase | None:
    found = _FSDP.match(name or "")
    if not found or found[1].startswith(("root_", "cast_", "inputs_", "finalize_")):
        return None
    return Phase(found[1], "" if found[2] in (None, "None") else found[2])


def is_fsdp_type(qualified_name: str) -> bool:
    """`fully_shard` gives a module a subclass with the prefix `FSDP`."""
    name = qualified_name.rpartition(".")[2]
    return name.startswith("FSDP") or name == "FullyShardedDataParallel"


def frame_label(name: str) -> str:
    """`Linear_3`, from the name of a frame or of a wrapper's annotation."""
    return name.removesuffix(".forward") if name in WRAPPERS else name.removeprefix(MODULE_FRAME)


def frame_type(label: str) -> str:
    return _INSTANCE.sub("", label)


def described(metadata: dict[str, Any]) -> dict[str, Description]:
    """What the recorder says of each module, by path."""
    mark = metadata.get("tracemend")
    modules = mark.get("modules") if isinstance(mark, dict) else None
    listed = modules.items() if isinstance(modules, dict) else ()
    return {path: _description(facts) for path, facts in listed if isinstance(facts, dict)}


def _description(facts: dict[str, Any]) -> Description:
    def text(value: object) -> str:
        return encodable(value) if isinstance(value, str) else ""

    listed = facts.get("parameters")
    pairs = [each for each in listed if isinstance(each, list)] if isinstance(listed, list) else []
    parameters = [(text(each[0]), text(each[1])) for each in pairs if len(each) == 2]
    return text(facts.get("type")), parameters, text(facts.get("device_mesh")) or None
