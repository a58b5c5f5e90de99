"""The names in Kineto's events, from 2021 to today. They hold in files merged from them too."""

import re

lazy from tracemend.scan.columns import Array
lazy from tracemend.scan.labels import Labels

KERNEL_CATS = frozenset({"kernel", "Kernel"})
GPU_CATS = KERNEL_CATS | {"gpu_memcpy", "gpu_memset", "Memcpy", "Memset"}
GPU_MIRROR_CATS = frozenset({"gpu_user_annotation"})
OTHER_DEVICE_CATS = frozenset({"mtia_ccp_events", "hpu_op", "cuda_profiler_range"})
LAUNCH_CATS = frozenset(
    {"cuda_runtime", "cuda_driver", "Runtime", "xpu_runtime", "xpu_driver"}
    | {"privateuse1_runtime", "privateuse1_driver"}
)
OPERATOR_CATS = frozenset({"cpu_op", "Operator"})
HOST_CATS = OPERATOR_CATS | LAUNCH_CATS | {"user_annotation", "python_function"}
INSTANT_CAT = "cpu_instant_event"
BLOCKS = (
    dict.fromkeys(OPERATOR_CATS | {"user_annotation", INSTANT_CAT}, 0)
    | {"python_function": 1}
    | dict.fromkeys(LAUNCH_CATS | GPU_CATS, 2)
)
"""The order in which categories are written."""

STEP = re.compile(r"ProfilerStep#([0-9]{1,9})\Z")
KERNEL_LAUNCH = re.compile(r"Launch\w*Kernel")
MEMORY, OUT_OF_MEMORY = "[memory]", "[OutOfMemory]"
BOOKKEEPING_PIDS = frozenset({"Spans", "Traces", ""})

BASE_PERIOD_NS = 7_889_238 * 10**9
"""baseTimeNanoseconds is the process's start, rounded down to a multiple of this."""


def steps_among(names: Labels) -> Array:
    return names.passing(STEP.match, names.starting("ProfilerStep#"))
