"""Records examples/ddp: four CPU ranks of DistributedDataParallel, with one export cut off.

cd examples && torchrun --standalone --nproc-per-node 4 record_ddp.py
"""

import gzip
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.profiler import ProfilerActivity, profile, record_function, schedule

CUT_RANK = 2


def export(profiler):
    path = Path(f"ddp/rank{dist.get_rank()}.pt.trace.json")
    path.parent.mkdir(exist_ok=True)
    profiler.export_chrome_trace(str(path))
    text = path.read_bytes()
    path.unlink()
    if dist.get_rank() == CUT_RANK:  # what a kill during the export leaves
        Path(f"{path}.tmp").write_bytes(text[: len(text) * 2 // 3])
    else:
        Path(f"{path}.gz").write_bytes(gzip.compress(text, mtime=0))


dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(
    nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
steps = schedule(wait=1, warmup=1, active=3, repeat=1)
with profile(activities=[ProfilerActivity.CPU], schedule=steps, on_trace_ready=export) as profiler:
    for _ in range(5):
        with record_function("forward"):
            loss = nn.functional.cross_entropy(
                model(torch.randn(64, 256)), torch.randint(10, (64,))
            )
        with record_function("backward"):
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        profiler.step()
dist.destroy_process_group()
