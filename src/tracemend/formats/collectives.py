"""How torch describes collectives: in kernel names, annotations, args and `pg_config`."""

import math
import re
from collections.abc import Sequence
from typing import Any

from tracemend.formats.layout import whole_number
from tracemend.model.calls import RECV, SEND, SEND_RECV, Group, Kind
from tracemend.model.units import encodable

OPERATOR = "record_param_comms"
NCCL_LABEL, GLOO_LABEL = "nccl:", "gloo:"
SYMMETRIC_MEMORY_PREFIX = "symm_mem::"
POINT_TO_POINT_OPERATORS = ("c10d::send", "c10d::recv_")
GRAPH_LAUNCH = re.compile(r"GraphLaunch")
SEQ = "Seq"
GROUP_NAME = "Process Group Name"
KEYS = (
    *("Collective name", "In msg nelems", "Out msg nelems", "dtype", "Input Dims", "Input type"),
    *(GROUP_NAME, "Process Group Ranks", "Group size"),
    *("Global rank start", "Global rank stride", "Src Rank", "Dst Rank", "Rank"),
)
VALUES_KEY = "Concrete Inputs"
MOST_RANKS = 1 << 22

_OPERATIONS = {  # by spelling, without underscores; one that holds another comes first
    "allreduce": "all_reduce",
    "crossdevicereduce": "all_reduce",
    "reducescatter": "reduce_scatter",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "sendrecv": SEND_RECV,
    **{name: name for name in ("broadcast", "barrier", "reduce", "gather", "scatter", SEND, RECV)},
}
_ELEMENT_SIZES = {  # by ScalarType, and by C++ type
    name: size
    for size, names in {
        1: "byte,char,bool,unsigned char,signed char",
        2: "half,bfloat16,short,short int,uint16,short unsigned int,bits16",
        4: "float,int,uint32,unsigned int,qint32,complexhalf,complex<c10::half>,bcomplex32,"
        "complex<c10::bfloat16>",
        8: "double,long,long int,long long,uint64,long unsigned int,complexfloat,complex<float>",
        16: "complexdouble,complex<double>",
    }.items()
    for name in names.split(",")
}
_ONE_BYTE_TYPE = re.compile(r"float[48]_|bits([124]x|8)|qu?int[248]|u?int[1-7]\Z|dummy_u?int1_7")
"""Sub-byte types are packed or padded: an element of a tensor always takes one byte."""

_PEER = re.compile(r" [0-9]+(?:->|<-)([0-9]{1,7})\Z")  # nccl:send 0->1, in the group's numbering

Args = dict[str, Any]


def declared_groups(job: Args) -> list[Group]:
    """From `distributedInfo`. A group that lists no ranks has all."""
    listed, groups = job.get("pg_config"), []
    for each in listed if isinstance(listed, list) else []:
        if isinstance(each, dict):
            size = whole_number(each.get("pg_size"), high=MOST_RANKS)
            whole = size and size == whole_number(job.get("world_size"))
            if ranks := range(size or 0) if whole else _ranks(each.get("ranks"), size):
                groups.append(Group.of(_text(each.get("pg_name")), ranks))
    return groups


def kind(kernel: str | None, label: str | None, args: Args, declared: list[Group]) -> Kind:
    """`label` is the annotation around the call, and `args` those of all its events."""
    spellings = (_text(args.get("Collective name")), label, kernel and kernel.partition("(")[0])
    operation = next(filter(None, map(parse_operation, spellings)), None)
    group = _group(args, declared)
    peer = whole_number(args.get("Dst Rank" if operation == SEND else "Src Rank"))
    if peer is None and group and (found := _PEER.search(label or "")):
        peer = next(iter(group.ranks[int(found[1]) :]), None)
    # The nccl2 backend states the peer only as `Rank`, in the group's numbering.
    local_peer = whole_number(args.get("Rank"), high=MOST_RANKS) if peer is None else None
    if local_peer is not None and group and group.ranks:
        peer, local_peer = next(iter(group.ranks[local_peer:]), None), None
    if operation not in (SEND, RECV):
        peer = local_peer = None
    stated = _stated_size(args)
    return Kind(
        operation,
        on_gpu=kernel is not None,
        size=_input_size(args) if stated is None else stated,
        one_share=stated is None and operation == "all_gather",
        group=group,
        peer=peer if local_peer is None else local_peer,
        peer_is_local=local_peer is not None,
    )


def parse_peer_and_tag(operator_args: Args) -> tuple[int, int] | None:
    """Return the peer, in its group's numbering, and the tag from the args of `c10d::send` or
    `c10d::recv_`. They are None unless the trace was recorded with shapes."""
    match operator_args.get(VALUES_KEY):
        case [_, _, str(peer), str(tag), *_] if re.fullmatch(
            "[0-9]{1,7} -?[0-9]{1,18}", f"{peer} {tag}"
        ):
            return int(peer), int(tag)
    return None


def parse_symmetric_input_size(operator: str, args: Args) -> int | None:
    """Return the bytes of the input tensor of a `symm_mem::` `operator` with these `args`."""
    shapes, types = args.get("Input Dims"), args.get("Input type")
    if not operator.startswith(SYMMETRIC_MEMORY_PREFIX) or "fused_" in operator:
        return None
    if not (isinstance(shapes, list) and isinstance(types, list)):
        return None
    index = int("_copy" in operator)  # these variants take the symmetric buffer first
    return _input_size(
        {"Input Dims": shapes[index : index + 1], "Input type": types[index : index + 1]}
    )


def batch(parts: list[Kind]) -> Kind | None:
    """The one kernel that sends and receives share, if they are all with one peer."""
    if len({(part.group, part.peer) for part in parts}) != 1 or parts[0].peer is None:
        return None
    operations, sizes = {part.operation for part in parts}, [part.size for part in parts]
    return Kind(
        operations.pop() if len(operations) == 1 else SEND_RECV,
        on_gpu=True,
        size=None if None in sizes else sum(filter(None, sizes)),
        group=parts[0].group,
        peer=parts[0].peer,
        peer_is_local=parts[0].peer_is_local,
    )


def parse_operation(spelling: str | None) -> str | None:
    """Return the operation that `spelling`, the name of a label, operator or kernel, contains."""
    plain = (spelling or "").lower().replace("_", "")
    return next((name for key, name in _OPERATIONS.items() if key in plain), None)


def _text(value: object) -> str | None:
    return encodable(str(value)) if isinstance(value, str | int) and value != "" else None


def _group(args: Args, declared: list[Group]) -> Group | None:
    name = _text(args.get(GROUP_NAME))
    if known := next((group for group in declared if name and group.name == name), None):
        return known
    size = whole_number(args.get("Group size"), high=MOST_RANKS)
    first = whole_number(args.get("Global rank start"), high=MOST_RANKS)
    stride = whole_number(args.get("Global rank stride"), 1, MOST_RANKS)
    ranks = _ranks(args.get("Process Group Ranks"), size)
    if not ranks and size and stride and first is not None:
        ranks = range(first, first + size * stride, stride)
    return Group.of(name, ranks) if name or ranks else None


def _ranks(value: object, size: int | None) -> Sequence[int]:
    """From a list, or its text, in which `...` may stand for the middle."""
    ranks = [int(digits) for digits in re.findall("[0-9]{1,7}", str(value))]
    if "..." not in str(value):
        return ranks
    if size and len(ranks) > 2 and ranks[1] > ranks[0]:
        spaced = range(ranks[0], ranks[-1] + 1, ranks[1] - ranks[0])
        return spaced if len(spaced) == size else ()
    return ()


def _element_size(name: object) -> int | None:
    plain = str(name).removeprefix("c10::").lower()
    return 1 if _ONE_BYTE_TYPE.match(plain) else _ELEMENT_SIZES.get(plain)


def _stated_size(args: Args) -> int | None:
    counts = [whole_number(args.get(f"{side} msg nelems"), high=2**56) for side in ("In", "Out")]
    element, known = _element_size(args.get("dtype")), [n for n in counts if n is not None]
    return max(known) * element if element and known else None


def _input_size(args: Args) -> int | None:
    shapes, types = args.get("Input Dims"), args.get("Input type")
    if not (isinstance(shapes, list) and isinstance(types, list) and shapes and types):
        return None
    total = 0
    for shape, name in zip(shapes, types, strict=False):
        element = _element_size(name)
        if not (element and isinstance(shape, list) and all(type(n) is int for n in shape)):
            return None
        total += element * math.prod(shape[:64])
    return whole_number(total, high=2**60)
