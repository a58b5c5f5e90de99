"""Recognizes communication by the name of a kernel, or of the operator or label that launches it.

docs/breakdown.md lists the libraries. Kernel rules read only the qualified function name, because
template arguments and parameters of compute kernels mention communication types too.
"""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tracemend.formats import collectives
from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels


class CommunicationKernel(NamedTuple):
    """`synchronizes` is true if the kernel cannot end before all ranks of its group have started
    theirs. `is_nccl` covers RCCL and MSCCL too, whose kernels implement torch's process groups."""

    operation: str | None
    synchronizes: bool
    is_nccl: bool = False


class AncestorRole(IntEnum):
    """What an operator or a label says about the device work that is launched within it."""

    UNRELATED = 0
    COPY_OPERATOR = 1
    BACKEND_LABEL = 2  # such as `nccl:all_reduce`
    PROCESS_GROUP_OPERATOR = 3  # `c10d::`, which gloo uses too
    TORCH_COLLECTIVE = 4
    LIBRARY_COLLECTIVE = 5  # such as `vllm::all_reduce`


_KERNEL_KEYWORDS = (
    *("ccl", "reduce", "gather", "toall", "to_all", "all2all", "a2a", "dispatch", "combine"),
    *("ep::", "deep_ep", "shmem", "_on_stream_", "symmetric_memory", "userbuffers", "lamport"),
    *("ar_ll", "collective_subgraph"),
)
"""Every communication kernel has one in its lowercase name. Only those names are parsed."""

_NCCL = re.compile(r"(?<![a-z])(nccl|rccl|msccl)", re.IGNORECASE)
_NCCL_ENTRY = re.compile(r"(nccl|rccl|msccl)\w*_kernel")
_OTHER_BACKEND = re.compile(r"^(hccl|collective_subgraph)|oneccl")
_EXPERT_PARALLEL = re.compile(r"(^|::)(deep_ep|dpsk::ep|hybrid_ep|uccl|[nr]ccl_ep)::")
_ONE_SIDED_LIBRARY = re.compile(
    r"(nv|roc)shmem|_on_stream_kernel|c10d::(symmetric_memory|nccl_extension)::|userbuffers"
)
_TOKEN_EXCHANGE = re.compile(r"(^|_)(ep_|a2_?a_?)(dispatch|combine)")
_COMPUTE = re.compile(
    r"^triton_[a-z]{3}_|gemm|matmul|^nvjet|^cijk|(^|::)(at|cub|cutlass|cudnn)::|check_for_na_?n"
)
_LOCAL_STAGE = re.compile(
    r"layout|epilogue|prologue|prepare|sanitize|permute|(^|_)(scan|init)|copy_(in|out)|mapping"
    r"|offsets|(^|_)(block|warp)_all_?reduce"
)
_SPLIT_PHASES = re.compile(r"_ll(::|$)|low_latency|(^|_)(send|recv)")
_OPERATION_PATTERNS = {
    "reduce_scatter": r"reduce_?scatter|^userbuffers_\w*_rs(_|$)",
    "all_reduce": r"all_?reduce|cross_device_reduce|^ar_ll|^rdxn_",
    "all_gather": r"all_?gather|^fcollect_|^userbuffers_\w*_ag$",
    "all_to_all": r"all_?(to|2)_?all",
    "reduce": r"^(multimem_one_shot|tile|nvshmemi)_reduce",
    "broadcast": r"^broadcast_on_stream",
}
_OPERATIONS = {
    operation: re.compile(f"(?<![a-z])({pattern})")
    for operation, pattern in _OPERATION_PATTERNS.items()
}
_BARRIER = re.compile(r"barrier|notify|^sync_on_stream|^clean_low_latency")
_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_MANGLED_PREFIX = re.compile(r"_ZN?L?")
_MANGLED_LENGTH = re.compile(r"[0-9]{1,4}")

_COPY_OPERATORS = tuple(
    f"aten::{name}" for name in ("copy_", "to", "_to_copy", "clone", "contiguous")
)
_BACKEND_LABELS = (collectives.NCCL_LABEL, "xccl:")
_NOT_COLLECTIVE_NAMESPACES = ("aten", "fsdp", "autograd", "_c10d_functional", "c10d_functional")
_LIBRARY_OPERATOR = re.compile(r"(\w+)::(\w+)\Z")
_NOT_TRANSFER = re.compile(r"copy_(in|out)|buffer|register|rendezvous|_mm\Z|memset|remote_tensors")


def find_communication_kernels(names: Labels) -> Array:
    """Return a mask of the kernel `names` for which `classify_kernel` gives a result."""
    return names.passing(classify_kernel, names.lowered().holding(*_KERNEL_KEYWORDS))


@lru_cache(4096)
def classify_kernel(name: str) -> CommunicationKernel | None:
    """Return what the kernel `name` communicates, or None if the name shows no communication."""
    qualified_name = parse_qualified_name(name)
    function = qualified_name.rpartition("::")[2]
    if _NCCL_ENTRY.match(function):
        return CommunicationKernel(collectives.parse_operation(function), True, is_nccl=True)
    if _COMPUTE.search(qualified_name) or _LOCAL_STAGE.search(function):
        return None
    operation = next((key for key, rule in _OPERATIONS.items() if rule.search(function)), None)
    if _EXPERT_PARALLEL.search(qualified_name) or _TOKEN_EXCHANGE.search(function):
        # In low-latency mode the send phase returns without waiting for any peer.
        synchronizes = not _SPLIT_PHASES.search(qualified_name)
        if _BARRIER.search(function):
            return CommunicationKernel("barrier", True)
        if "dispatch" in function or "combine" in function:
            return CommunicationKernel("all_to_all", synchronizes)
        return CommunicationKernel(operation, synchronizes and operation is not None)
    if _ONE_SIDED_LIBRARY.search(qualified_name):
        if _BARRIER.search(function):
            return CommunicationKernel("barrier", True)
        # The all-to-all kernels of these libraries only read or write remote memory.
        return CommunicationKernel(operation, operation not in (None, "all_to_all"))
    if _OTHER_BACKEND.search(qualified_name):
        return CommunicationKernel(operation, False)
    if _NCCL.search(name):
        return CommunicationKernel(operation or collectives.parse_operation(function), True, True)
    if operation:
        return CommunicationKernel(operation, True)
    return CommunicationKernel(None, False) if "lamport" in function else None


def is_compute_kernel(name: str) -> bool:
    """Return whether the kernel `name` is compute even if a collective launches it directly."""
    return bool(_COMPUTE.search(parse_qualified_name(name)))


def parse_qualified_name(name: str) -> str:
    """Return the function of a demangled or mangled kernel `name`, as `namespace::snake_case`."""
    if prefix := _MANGLED_PREFIX.match(name):
        components, offset = [], prefix.end()
        while length := _MANGLED_LENGTH.match(name, offset):
            offset = length.end() + int(length[0])
            components.append(name[length.end() : offset])
        qualified_name = "::".join(components)
    else:
        depth, outside = 0, []
        for token in re.split(r"([<>(])", name.replace("(anonymous namespace)::", "")):
            if token == "(" and not depth:
                break
            depth += (token == "<") - (token == ">")
            if not depth and token != ">":
                outside.append(token)
        qualified_name = "".join(outside).strip().rpartition(" ")[2]
    return _WORD_BOUNDARY.sub("_", qualified_name).lower()


def classify_ancestors(names: Labels) -> Array:
    """Return the AncestorRole of each of the operator or label `names`."""
    roles = np.zeros(len(names), np.uint8)
    candidates = names.lowered().holding("reduce", "gather", "toall", "to_all", "all2all")
    roles[names.passing(_is_library_collective, candidates)] = AncestorRole.LIBRARY_COLLECTIVE
    roles[names.equal(*_COPY_OPERATORS)] = AncestorRole.COPY_OPERATOR
    roles[names.starting(*_BACKEND_LABELS)] = AncestorRole.BACKEND_LABEL
    roles[names.starting("c10d::")] = AncestorRole.PROCESS_GROUP_OPERATOR
    symmetric = names.starting(collectives.SYMMETRIC_MEMORY_PREFIX)
    symmetric &= ~names.passing(_NOT_TRANSFER.search, symmetric)
    roles[symmetric | names.equal(collectives.OPERATOR)] = AncestorRole.TORCH_COLLECTIVE
    return roles


def _is_library_collective(name: str) -> bool:
    parts = _LIBRARY_OPERATOR.match(name)
    if not parts or parts[1].lower() in _NOT_COLLECTIVE_NAMESPACES:
        return False
    function = _WORD_BOUNDARY.sub("_", parts[2]).lower()
    if _NOT_TRANSFER.search(function) or _COMPUTE.search(function):
        return False
    return any(rule.search(function) for rule in _OPERATIONS.values())
