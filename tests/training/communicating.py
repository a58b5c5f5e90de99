"""A gloo job that calls every kind of collective under an execution trace."""

import os

import torch
import torch.distributed as dist

WORLD_SIZE = 3


def record_collectives(output_directory):
    rank = int(os.environ["RANK"])
    output_directory.mkdir(exist_ok=True)
    store = dist.FileStore(str(output_directory.with_name("store")), WORLD_SIZE)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=WORLD_SIZE)
    observer = torch.profiler.ExecutionTraceObserver()
    observer.register_callback(str(output_directory / f"rank{rank}.et.json"))
    with torch.profiler.profile(execution_trace_observer=observer, record_shapes=True) as profiler:
        tensor = torch.ones(6)
        tensors = [torch.ones(6) for _ in range(WORLD_SIZE)]
        dist.barrier()
        dist.reduce(tensor, 0)
        dist.gather(tensor, tensors if rank == 0 else None, 0)
        dist.scatter(tensor, tensors if rank == 0 else None, 0)
        dist.all_gather(tensors, tensor)
        sent = torch.ones(WORLD_SIZE * (rank + 1))
        dist.all_to_all_single(tensor, sent, [1, 2, 3], [rank + 1] * WORLD_SIZE)
        if rank < 2:
            (dist.recv if rank else dist.send)(tensor, 1 - rank)
        dist.all_reduce(tensor)
    profiler.export_chrome_trace(str(output_directory / f"rank{rank}.pt.trace.json"))
    dist.destroy_process_group()
