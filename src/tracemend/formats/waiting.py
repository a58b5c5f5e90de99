"""The names by which a Kineto trace shows that the CPU works, or waits."""

import re

from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels

BLOCKING_CALL = re.compile(r"Synchronize|Memcpy|(cuda|hip)Free\Z")
"""The runtime calls that may return only once the device has caught up."""

_BACKWARD = re.compile(r"Backward[0-9]*\Z")


def autograd_among(names: Labels) -> Array:
    nodes = names.passing(_BACKWARD.search, names.holding("Backward"))
    mask: Array = nodes | names.holding("autograd::engine")
    return mask
