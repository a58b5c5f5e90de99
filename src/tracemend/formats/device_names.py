"""What the names of device work and of runtime calls say, on CUDA, ROCm, XPU and MTIA."""

import re

from tracemend.formats import kineto_names
from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels

MTIA_CAT = "mtia_ccp_events"
WORK_CATS = kineto_names.GPU_CATS | {MTIA_CAT}
CALL_CATS = kineto_names.LAUNCH_CATS | {"mtia_runtime"}
COPY_CATS = frozenset({"gpu_memcpy", "Memcpy"})
FILL_CATS = frozenset({"gpu_memset", "Memset"})
COUNTER_CAT = "cuda_profiler_range"
COUNTER = re.compile(r"[a-z0-9_]+__[A-Za-z0-9_.]+\Z")

BLOCKING_CALL = re.compile(r"[sS]ynchronize|^(cuda|hip)(Free|Memcpy|MemcpyWithStream)\Z|^urQueueF")
BLOCKING_COPY = re.compile(r"-> Pageable")
"""The call returns only after the copy, even if its name says Async."""

CAPTURE = ("StreamBeginCapture", "StreamEndCapture")
TENSOR_CORES = re.compile(
    r"(?<![a-z])[hsicdz](884|1688|8816|16816|16832)|tensorop|(?<![a-z])[whig]mma|^nvjet_"
    r"|_tensor[0-9]+x[0-9]+x|_warpgroupsize|flash_(fwd|bwd)(_splitkv|_dq_dk_dv\w*)?_kernel"
    r"|^Cijk_\w*_MI[0-9]+x|_xdl(ops)?_"
)
"""Kernels whose names tell of a matrix instruction, or of a library that uses nothing else."""

OCCUPANCY_KEY = "est. achieved occupancy %"
SIZE_KEYS = ["bytes", "size"]
CUSPY_COPY = "Memcpy"
COPY_KEYS = ["direction", "copy kind", "src kind", "dst kind"]
STREAM_KEY = "stream"
STREAM_LABEL = re.compile(r"stream ([0-9]{1,9})\Z")
QUEUE_LIMIT = 1024
"""About this many launches can wait on a CUDA stream before the next one blocks."""

# ROCm 7.1 files its copies and fills as kernels, and MTIA has one category for everything.
COPY_PREFIXES = ("MEMORY_COPY_", "__amd_rocclr_copyBuffer")
FILL_PREFIX = "__amd_rocclr_fillBuffer"
NO_WORK = ("event_wait", "event_record")


def copies_among(names: Labels) -> Array:
    mask = names.starting(*COPY_PREFIXES)
    mask |= names.equal("dma_request")
    return mask


def describe_copy(stated: tuple[object, ...]) -> str:
    """Return what `stated`, the values of COPY_KEYS, add to the name of a copy or fill.

    MTIA states a direction. Cuspy names every copy `Memcpy`, and the result completes that to the
    name that Kineto gives.
    """
    direction, copy_kind, source, destination = stated
    if copy_kind is None:
        return str(direction or "")
    if source is None or destination is None:
        return str(copy_kind)
    source, destination = (str(kind).replace("_", " ").title() for kind in (source, destination))
    return f"{copy_kind} ({source} -> {destination})"
