"""gloo's worker threads: which process group each serves, and whether they are at work."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from tracemend.recording.identity import distributed

_WORKER = "pt_gloo_runloop"


def gloo_groups() -> dict[int, str]:
    """Group names by thread id. Each group starts its threads when it is made, so both are in one
    order. Empty unless the numbers agree, and where there is no /proc."""
    dist, names = distributed(), list[str]()
    for group in list(dist.distributed_c10d._world.pg_map) if dist else ():
        names += [group.group_name] * _thread_count(group)
    threads = _workers() if names else {}
    return dict(zip(threads, names, strict=True)) if len(threads) == len(names) else {}


def let_gloo_finish() -> None:
    """Its threads end a collective's event only after they have woken training. If the profiler
    stopped in between, the event would be unfinished, and its end written to freed memory."""
    deadline = time.monotonic() + 1
    while distributed() and any(_workers().values()) and time.monotonic() < deadline:
        time.sleep(0.001)


def _thread_count(group: Any) -> int:
    with suppress(RuntimeError, AttributeError):  # it has no backend for the CPU, or another
        backend = group._get_backend(torch.device("cpu"))
        if backend.name() == "gloo":
            return int(backend.options._threads)
    return 0


def _workers() -> dict[int, bool]:
    """Whether each is running, in the order of their starts."""
    found = []
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            name, _, rest = (task / "stat").read_text(errors="replace").rpartition(")")
            if name.endswith(_WORKER):
                state, *fields = rest.split()
                found.append((int(fields[18]), int(task.name), state == "R"))
    return {thread: running for _, thread, running in sorted(found)}
