"""Jobs of several ranks, over gloo."""

import os
import signal
import socket
import time

import torch
import torch.distributed as dist
from alone import helpers, say
from models import Net, Training
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import tracemend
from tracemend.recording import demand, launch
from tracemend.recording.identity import identify
from tracemend.recording.options import Options


def join(folder, backend="gloo"):
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(backend, f"file://{folder.parent}/store", rank=rank, world_size=size)
    return rank


def train(folder, training, count, before_step=lambda step: None, **options):
    with tracemend.record(folder, **options) as recorder:
        for step in range(count):
            before_step(step)
            training.step()
            recorder.step()
    dist.barrier()


def ddp(device="cpu"):
    return Training(torch.nn.parallel.DistributedDataParallel(Net().to(device)), device)


def sharded(folder):
    """Two by two: FSDP across tensor parallelism."""
    join(folder)
    mesh, model = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp")), Net(2)
    for layer in model.layers:
        parallelize_module(layer, mesh["tp"], {"attn": ColwiseParallel(), "out": RowwiseParallel()})
        fully_shard(layer, mesh=mesh["dp"])
    fully_shard(model, mesh=mesh["dp"])
    train(folder, Training(model), 5, steps=[2, 3, 4], comm_log=True)
    return {axis: mesh[axis].get_group().group_name for axis in ("dp", "tp")}


def uneven_pauses(folder):
    """Rank 1 pauses at length after every step, and rank 0 seldom."""
    if join(folder):
        export = torch.profiler.profile.export_chrome_trace
        torch.profiler.profile.export_chrome_trace = lambda *a: time.sleep(0.2) or export(*a)
    limit = 250_000 if dist.get_rank() else 10**8
    train(folder, ddp(), 10, steps=range(2, 10), chunk_size=limit)


def some_ranks(folder):
    join(folder)
    train(folder, ddp(), 4, steps=[1, 3], ranks=[1])


def on_demand(folder):
    demand.POLL = 0.05
    join(folder)
    training, done = ddp(), torch.zeros(1)
    with tracemend.record(folder, steps=[]) as recorder:
        while done < dist.get_world_size():
            training.step()
            recorder.step()
            done = torch.tensor([float(recorder._started and not recorder._window)])
            dist.all_reduce(done)
            if recorder._step == 50:
                say("running")


def dead_peer(folder):
    """Rank 0 dies in step 3, and its helper, which may be the clock's server, with it."""
    rank = join(folder)

    def die(step):
        for pid in [*helpers(), os.getpid()] if (rank, step) == (0, 3) else ():
            os.kill(pid, signal.SIGKILL)

    try:
        train(folder, ddp(), 9, die, steps=range(1, 4))
    except RuntimeError as error:
        return str(error)


def on_gpu(folder):
    torch.cuda.set_device(join(folder, "nccl"))
    train(folder, ddp("cuda"), 9, steps=range(2, 8), execution_trace=True)


def plain(folder, **options):
    join(folder)
    train(folder, ddp(), 9, **options)


def probe_clock_port(output_directory, use_handler, disabled_by):
    """Rank 0 of two hosts publishes a window. Returns whether its UDP port was free then."""
    options = {"handshake": disabled_by != "script"}
    if disabled_by == "command":
        os.environ.update(launch.environment(output_directory, Options(handshake=False)))
    if use_handler:
        handler = tracemend.trace_handler(output_directory, **options)
        with torch.profiler.profile(on_trace_ready=handler):
            torch.ones(1)
    else:
        recorder = tracemend.record(output_directory, steps=[0], **options)
        recorder.step()
        recorder._courier.wait()
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            probe.bind(identify().master)
        except OSError:
            return False
    return True
