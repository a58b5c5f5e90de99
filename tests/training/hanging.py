"""gloo jobs whose fault is known, for their flight-recorder dumps. Run by `recorded.Job`.

Each scenario has its own process group and thread. Its dumps go to OUTPUT_DIRECTORY/NAME, and
those with only the active calls to OUTPUT_DIRECTORY/NAME-active.
"""

import json
import os
import threading
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

WORLD_SIZE = 3
DUMP_DELAY_SECONDS = 0.5
TIMEOUT_SECONDS = 1

unwaited_requests = []


def skip_collective(rank, group):
    if rank != 1:
        dist.all_reduce(torch.ones(4), group=group)


def skip_collective_after_any_source(rank, group):
    if rank == 1:
        dist.recv(torch.ones(4), group=group)
    elif rank == 0:
        dist.send(torch.ones(4), 1, group=group)
    skip_collective(rank, group)


def skip_send(rank, group):
    if rank == 2:
        dist.recv(torch.ones(4), 0, group=group)


def receive_from_any_source(rank, group):
    if rank == 2:
        dist.recv(torch.ones(4), group=group)
    dist.barrier(group=group)


def receive_before_send(rank, group):
    dist.recv(torch.ones(4), (rank + 1) % WORLD_SIZE, group=group)


def finish_every_operation(rank, group):
    tensor = torch.ones(3)
    outputs = [torch.ones(3) for _ in range(WORLD_SIZE)]
    dist.all_gather(outputs, tensor, group=group)
    dist.gather(tensor, outputs if rank == 0 else None, 0, group=group)
    dist.scatter(tensor, outputs if rank == 0 else None, 0, group=group)
    dist.reduce_scatter(tensor, outputs, group=group)
    received, sent = torch.ones(6), torch.ones(3 * (rank + 1))
    dist.all_to_all_single(received, sent, [1, 2, 3], [rank + 1] * WORLD_SIZE, group=group)
    with dist._coalescing_manager(group):
        dist.all_reduce(tensor, group=group)
        dist.all_reduce(received, group=group)
    send = dist.P2POp(dist.isend, tensor, (rank + 1) % WORLD_SIZE, group)
    receive = dist.P2POp(dist.irecv, outputs[0], (rank - 1) % WORLD_SIZE, group)
    for request in dist.batch_isend_irecv([send, receive]):
        request.wait()
    dist.monitored_barrier(group)
    dist.broadcast(tensor, 1, group=group)


def send_without_wait(rank, group):
    if rank == 0:
        unwaited_requests.append(dist.isend(torch.ones(4), 1, group=group))
    elif rank == 1:
        dist.recv(torch.ones(4), 0, group=group)
    dist.barrier(group=group)


def train(rank, group):
    while True:
        time.sleep(0.01 * (rank == 1))
        dist.all_reduce(torch.ones(4), group=group)


def run_ignoring_errors(scenario, rank, group):
    with suppress(RuntimeError):
        scenario(rank, group)


def write_dumps(directory, rank):
    for suffix, only_active in (("", False), ("-active", True)):
        path = Path(f"{directory}{suffix}", f"rank_{rank}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(c10d._dump_fr_trace(includeStackTraces=False, onlyActive=only_active))


def record_scenarios(output_directory):
    rank = int(os.environ["RANK"])
    store = dist.FileStore(str(output_directory.with_name("store")), WORLD_SIZE)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=WORLD_SIZE)
    for name, (scenario, is_finite) in SCENARIOS.items():
        group = dist.new_group()
        c10d._reset_fr_trace()
        for _ in range(3):
            dist.all_reduce(torch.ones(4), group=group)
        if name == "timeout":
            group = dist.new_group(timeout=timedelta(seconds=TIMEOUT_SECONDS))
        arguments = scenario, rank, group
        thread = threading.Thread(target=run_ignoring_errors, args=arguments, daemon=True)
        thread.start()
        thread.join(None if is_finite else DUMP_DELAY_SECONDS)
        # gloo marks a collective as completed after its caller has returned.
        while is_finite and name != "timeout" and has_active_collective():
            time.sleep(0.01)
        if name != "running":
            synchronize(store, f"{name}/started", rank)
        write_dumps(output_directory / name, rank)
        synchronize(store, f"{name}/dumped", rank)
    os._exit(0)  # threads are still blocked in gloo


def has_active_collective():
    entries = json.loads(c10d._dump_fr_trace_json(onlyActive=True)).get("entries", [])
    return not all(entry["is_p2p"] for entry in entries)


def synchronize(store, key, rank):
    store.set(f"{key}/{rank}", "")
    store.wait([f"{key}/{other}" for other in range(WORLD_SIZE)])


SCENARIOS = {
    "finished": (finish_every_operation, True),
    "unwaited-send": (send_without_wait, True),
    "skipped": (skip_collective_after_any_source, False),
    "skipped-send": (skip_send, False),
    "any-source": (receive_from_any_source, False),
    "deadlock": (receive_before_send, False),
    "timeout": (skip_collective, True),
    "running": (train, False),
}
