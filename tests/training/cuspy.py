"""torch's Cuspy backend without a GPU: its own observer and exporter, on a stub for CUPTI."""

import json
import sys
import time
from unittest import mock

import torch
from models import Training
from torch.profiler import ProfilerActivity, profile, schedule

import tracemend


def record_two_cycles(output_directory, is_async=False, is_available=True):
    sys.modules["cupti"] = sys.modules["cupti.cupti"] = mock.MagicMock()
    from torch.profiler._cuspy import core

    backend = mock.MagicMock()
    backend.now_record_ns.side_effect = time.time_ns
    backend.convert_time.side_effect = lambda timestamp: timestamp
    core.Cuspy = mock.Mock(return_value=backend, side_effect=None if is_available else OSError)
    settings = json.dumps({"backend": "cuspy", "cuspy_async_export": is_async})
    training = Training()
    with profile(
        activities=[ProfilerActivity.CPU],
        schedule=schedule(wait=1, warmup=1, active=2, repeat=2),
        experimental_config=torch._C._profiler._ExperimentalConfig(custom_profiler_config=settings),
        on_trace_ready=tracemend.trace_handler(output_directory),
    ) as profiler:
        for _ in range(8):
            training.step()
            profiler.step()
