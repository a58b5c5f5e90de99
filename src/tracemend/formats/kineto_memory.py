"""The args of Kineto's `[memory]` and `[OutOfMemory]` events, and the operators around them."""

import re

from tracemend.formats.layout import whole_number

LEVEL_KEYS = ["Device Type", "Device Id", "Total Allocated", "Total Reserved"]
BLOCK_KEYS = ["Addr", "Bytes"]
CPU = "cpu"
FLAG = "profile_memory"
ALLOCATORS = ("aten::empty", "aten::resize", "aten::new_empty", "aten::new_resize")

_DEVICE_TYPES = {0: CPU, 1: "cuda", 6: "hip", 12: "xpu", 13: "mps", 14: "meta", 15: "hpu"}
_PROBE = re.compile(r"aten::_?(cudnn_|miopen_)?convolution")


def device_name(kind: int, number: int) -> str:
    name = _DEVICE_TYPES.get(kind, f"device type {kind}" if kind >= 0 else "unknown device")
    return name if number < 0 or name == CPU else f"{name}:{number}"


def capacities(metadata: dict[str, object]) -> dict[str, int | None]:
    """The bytes that each GPU has, by its name."""
    listed = metadata.get("deviceProperties")
    devices = (
        [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    )
    return {
        f"cuda:{each.get('id', index)}": whole_number(each.get("totalGlobalMem"), 1, 2**60)
        for index, each in enumerate(devices)
    }


def only_allocates(operator: str) -> bool:
    """Such as `aten::empty`, which other operators call for their results."""
    return operator.startswith(ALLOCATORS)


def probes(operator: str) -> bool:
    """Whether it tries workspaces that may not fit, and then does without."""
    return bool(_PROBE.match(operator))
