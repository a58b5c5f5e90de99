"""Writes the dumps of a small gloo job. CASE is `healthy`, `hang` or `mismatch`:

TORCH_FR_BUFFER_SIZE=2000 torchrun --nproc-per-node 4 job.py CASE
"""

import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d


def train_step(step):
    x = torch.ones(8)
    if (case, step, rank) == ("hang", 2, 2):
        time.sleep(60)
    dist.all_reduce(x, group=pair)
    if (case, step, rank) == ("mismatch", 2, 1):
        dist.broadcast(x, 0)
    else:
        dist.all_reduce(x)
    if step == 0:
        dist.barrier()
        dist.all_gather([torch.ones(8) for _ in range(4)], x)
        (dist.send if rank % 2 else dist.recv)(x, rank ^ 1)


def train():
    for step in range(3):
        train_step(step)


dist.init_process_group("gloo")
case, rank = sys.argv[1], dist.get_rank()
pair = [dist.new_group([0, 1]), dist.new_group([2, 3])][rank // 2]
threading.Thread(target=train, daemon=True).start()
time.sleep(3)
for path, dump in (
    (Path(case, f"comm_lib_trace_rank_{rank}"), c10d._dump_fr_trace()),
    (Path(f"{case}-json", f"rank{rank}.json"), c10d._dump_fr_trace_json()),
):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(dump)
time.sleep(2)
os._exit(0)
