"""What torch's operators and annotations are called, and where their inputs are."""

import re

lazy from tracemend.scan.columns import Array
lazy from tracemend.scan.labels import Labels

DATA_LOADING = re.compile(r"enumerate\(Data(Loader\)#.*\.__next__\Z|Pipe\)#)")
PAUSE_PREFIX = "tracemend:"
"""Of the labels around our recorder's own work."""

TENSOR_PREFIX = "aten::"
_WAITING = re.compile(r"_?c10d\w*::")

SHAPE_KEYS = ["Input Dims", "Input dims", "Input type", "Concrete Inputs"]
NOT_TENSORS = frozenset(
    {"", "Scalar", "ScalarList", "TensorList", "GenericList", "Int", "Double", "Bool", "Device"}
)


def waiting_among(names: Labels) -> Array:
    """Operators that start a collective or wait for it. DTensor calls them inside others."""
    return names.passing(_WAITING.match, names.starting("c10d", "_c10d"))
