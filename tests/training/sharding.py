"""FSDP jobs on gloo. Each block has its own size, so a collective's size shows whom it serves."""

import os
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import BackwardPrefetch, FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor.debug import CommDebugMode

import tracemend

WORLD_SIZE = 2
WIDTH = 8
HIDDEN_SIZES = (16, 32, 64)


class Tail(nn.Linear):
    """Returns the tensor that its block returns."""


class Block(nn.Module):
    def __init__(self, hidden_size):
        super().__init__()
        self.up = nn.Linear(WIDTH, hidden_size, bias=False)
        self.down = Tail(hidden_size, WIDTH, bias=False)

    def forward(self, inputs):
        return self.down(self.up(inputs).relu())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Linear(WIDTH, WIDTH, bias=False)
        self.layers = nn.Sequential(*map(Block, HIDDEN_SIZES))

    def forward(self, inputs):
        return self.layers(self.embedding(inputs))


def build_fsdp2(is_prefetching=False, unresharded_index=None):
    model, mesh = Net(), init_device_mesh("cpu", (WORLD_SIZE,))
    for index, block in enumerate(model.layers):
        fully_shard(block, mesh=mesh, reshard_after_forward=index != unresharded_index)
    fully_shard(model, mesh=mesh)
    for block, following in zip(model.layers, model.layers[1:], strict=False):
        block.set_modules_to_forward_prefetch([following] * is_prefetching)
    return model


def build_fsdp1(wrapped_types=(Block,), **options):
    policy = ModuleWrapPolicy(wrapped_types)
    return FullyShardedDataParallel(
        Net(), auto_wrap_policy=policy, device_id=torch.device("cpu"), **options
    )


MODELS = {
    "fsdp2": build_fsdp2,
    "fsdp2-prefetch": lambda: build_fsdp2(is_prefetching=True),
    "fsdp2-unresharded": lambda: build_fsdp2(unresharded_index=1),
    "fsdp1": build_fsdp1,
    "fsdp1-nested": lambda: build_fsdp1((Block, Tail)),
    "fsdp1-prefetch": lambda: build_fsdp1(
        forward_prefetch=True, backward_prefetch=BackwardPrefetch.BACKWARD_POST
    ),
}


def run_steps(model, count=2, after_step=nullcontext):
    for _ in range(count):
        model(torch.ones(4, WIDTH)).sum().backward()
        after_step()


def record_with_labels(model, directory):
    with tracemend.record(directory, steps=[1, 2], record_shapes=True) as recorder:
        run_steps(model, 3, recorder.step)


def record_models(output_directory):
    rank = int(os.environ["RANK"])
    store = dist.FileStore(str(output_directory.with_name("store")), WORLD_SIZE)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=WORLD_SIZE)
    for name, build_model in MODELS.items():
        directory = output_directory / name
        directory.mkdir(parents=True, exist_ok=True)
        run_steps(model := build_model())
        for source, with_stack in (("annotations", False), ("frames", True)):
            with torch.profiler.profile(record_shapes=True, with_stack=with_stack) as profiler:
                run_steps(model)
            profiler.export_chrome_trace(str(directory / f"{source}.rank{rank}.json"))
        if name.endswith("prefetch"):
            record_with_labels(model, directory / "labels")
        with CommDebugMode() as mode:
            run_steps(model)
        for noise_level in (0, 1):
            mode.generate_json_dump(
                str(directory / f"log{noise_level}.rank{rank}.json"), noise_level
            )
    dist.destroy_process_group()
