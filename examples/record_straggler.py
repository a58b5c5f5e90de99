"""Records examples/straggler: four CPU ranks of DistributedDataParallel, of which one is late.

cd examples && torchrun --standalone --nproc-per-node 4 record_straggler.py
"""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.profiler import record_function

import tracemend

SLOW_RANK, DELAY_S = 2, 0.03

dist.init_process_group("gloo")
blocks = [nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64)) for _ in range(3)]
model = nn.parallel.DistributedDataParallel(nn.Sequential(*blocks))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
options = {"steps": range(100, 103), "record_shapes": True, "profile_memory": True}
with tracemend.record("straggler", **options) as recorder:
    for _ in range(110):
        with record_function("preprocess"):
            batch = torch.randn(32, 64)
            if dist.get_rank() == SLOW_RANK:
                time.sleep(DELAY_S)
        with record_function("forward"):
            loss = model(batch).square().mean()
        with record_function("backward"):
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        recorder.step()
dist.destroy_process_group()
