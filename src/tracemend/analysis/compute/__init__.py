"""Where one rank's time goes: steps, devices, kernels and operators."""

from typing import Any

from tracemend.analysis.answer import Analysis
from tracemend.analysis.compute import (
    gpu,
    hardware,
    idle,
    kernels,
    launches,
    operators,
    overview,
    shapes,
    steps,
    streams,
)

ANALYSES: list[Analysis[Any]] = [
    overview.RANKS,
    steps.STEPS,
    gpu.GPU,
    idle.IDLE,
    idle.SYNCS,
    kernels.KERNELS,
    operators.OPERATORS,
    shapes.SHAPES,
    shapes.FLOPS,
    operators.ANNOTATIONS,
    launches.GRAPHS,
    launches.LAUNCHES,
    streams.STREAMS,
    streams.QUEUES,
    kernels.COPIES,
    hardware.HARDWARE,
]
