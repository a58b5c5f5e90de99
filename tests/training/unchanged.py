"""A script that knows nothing of Tracemend. Its own label is open when the optimizer steps."""

import torch
import torch.distributed as dist
from models import Net, Training

dist.init_process_group("gloo")
training = Training(torch.nn.parallel.DistributedDataParallel(Net()))
for _ in range(12):
    with torch.profiler.record_function("iteration"):
        training.step()
dist.barrier()
dist.destroy_process_group()
