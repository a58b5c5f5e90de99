"""A GPU job that does not import Tracemend, and prints its ground truth as JSON.

    tracemend record -o MODE --shapes --memory -- python job.py MODE > MODE/truth.json

MODE is eager, compiled, reduce-overhead, graph or nccl. Each step copies one batch from pinned
memory, runs one spin kernel of about 2 ms, and trains an MLP. `graph` replays all of that as one
CUDA graph from step 3, and `nccl` adds DDP and an all-gather, with a world size of 1.
"""

import json
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

BATCH_SIZE, WIDTH, LAYER_COUNT = 2048, 1024, 3
STEP_COUNT, WARM_UP_COUNT, SPIN_CYCLES = 16, 3, 4_000_000

mode = sys.argv[1]
torch.manual_seed(0)
layers = [nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False), nn.GELU()) for _ in range(LAYER_COUNT)]
model = nn.Sequential(*layers).to("cuda", torch.bfloat16)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
host_batch = torch.randn(BATCH_SIZE, WIDTH, dtype=torch.bfloat16).pin_memory()
batch = torch.empty_like(host_batch, device="cuda")
if mode in ("compiled", "reduce-overhead"):
    model = torch.compile(model, mode="default" if mode == "compiled" else mode)
elif mode == "nccl":
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    model = nn.parallel.DistributedDataParallel(model)


def train_step():
    optimizer.zero_grad()
    batch.copy_(host_batch, non_blocking=True)
    torch.cuda._sleep(SPIN_CYCLES)
    model(batch).float().square().mean().backward()
    if mode == "nccl":
        dist.all_gather_into_tensor(torch.empty_like(batch), batch)
    optimizer.step()


def time_spin_kernel():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(SPIN_CYCLES)  # hides the latency of the next launches
    start.record()
    torch.cuda._sleep(SPIN_CYCLES)
    end.record()
    end.synchronize()
    return round(start.elapsed_time(end) * 1e6)


run_step, end_times, peak_bytes = train_step, [], []
with torch.cuda.stream(torch.cuda.Stream() if mode == "graph" else None):
    for step in range(STEP_COUNT):
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        if mode == "graph" and step == WARM_UP_COUNT:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                train_step()
            run_step = graph.replay
        run_step()
        end_times.append(time.perf_counter_ns())
        peak_bytes.append(torch.cuda.max_memory_allocated())

truth = {
    "torch": torch.__version__,
    "python": sys.version.split()[0],
    "gpu": torch.cuda.get_device_name(),
    "step_6_ns": end_times[6] - end_times[5],  # the default window does not pause in this step
    "spin_kernel_ns": time_spin_kernel(),
    "peak_allocated_bytes": max(peak_bytes[5:8]),
    "copied_bytes_per_step": host_batch.nbytes,
    # Each layer has a forward product and two for gradients, but the batch needs no gradient.
    "matmul_count_per_step": 3 * LAYER_COUNT - 1,
    "flops_per_step": (3 * LAYER_COUNT - 1) * 2 * BATCH_SIZE * WIDTH**2,
    "weight_sum": sum(parameter.double().sum().item() for parameter in model.parameters()),
}
print(json.dumps(truth, indent=2))
if mode == "nccl":
    dist.destroy_process_group()
