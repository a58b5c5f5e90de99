"""Which parts of a Kineto trace are detail, and which say what the devices and ranks did."""

from tracemend.formats import kineto_names
from tracemend.model.calls import NAME_PREFIXES

FRAME_CAT, LABEL_CAT = "python_function", "user_annotation"
MODULE_FRAME = "nn.Module: "
DEVICE_CATS = kineto_names.GPU_CATS | kineto_names.OTHER_DEVICE_CATS | {"cuda_sync", "xpu_sync"}
COLLECTIVE_PREFIXES = (*(prefix.decode() for prefix in NAME_PREFIXES), "c10d::")

REDUNDANT_ARGS = ("Ev Idx", "Record function id", "cbid")
"""Two running counters, and the number of a call that its name spells out."""

REDUNDANT_IF_BLANK = ("Concrete Inputs", "Input Strides")
