"""Jobs in which torch would crash if a window opened or closed at the scheduled moment."""

import threading
import time
from unittest import mock

import torch
import torch.distributed as dist
from alone import as_by_the_command
from models import WIDTH, Net, Training
from together import join
from torch.profiler import profile, schedule

import tracemend
from tracemend.recording import recorder as recorder_module


def accumulate_events(output_directory, recorder_start):
    """The script's profiler warms up in steps 2-3 and 8-9. The window is due at step 9."""
    training, cycles = Training(), schedule(wait=2, warmup=2, active=2, repeat=2)
    with profile(schedule=cycles, acc_events=True) as profiler:
        for step in range(13):
            if step == recorder_start:
                recorder = tracemend.record(output_directory, steps=[9 - recorder_start])
            training.step()
            profiler.step()
            if step >= recorder_start:
                recorder.step()
    return sum(event.name.startswith("Optimizer.step") for event in profiler.events())


def record_between_cycles(output_directory):
    """The window is step 6, while the script's profiler waits after its first cycle."""
    training, cycles = Training(), schedule(wait=3, warmup=1, active=1, repeat=2)
    recorder = tracemend.record(output_directory, steps=[6])
    with recorder, profile(schedule=cycles, acc_events=True) as profiler:
        for _ in range(11):
            training.step()
            profiler.step()
            recorder.step()
    return sum(event.name.startswith("Optimizer.step") for event in profiler.events())


def profile_on_another_thread(output_directory, is_joined):
    """The thread starts in step 1. With `is_joined`, training waits for it in that step."""
    training, names = Training(), []
    if is_joined:
        recorder_module.CONFLICT_TIMEOUT_SECONDS = 0.05

    def run_profiler():
        with profile() as profiler:
            torch.ones(1).cos()
        names.extend(event.name for event in profiler.events())

    thread = threading.Thread(target=run_profiler)
    with tracemend.record(output_directory, steps=range(3)) as recorder:
        for step in range(4):
            training.step()
            if step == 1:
                thread.start()
                while thread.is_alive() and (is_joined or not recorder._has_conflict):
                    time.sleep(0.001)
            recorder.step()
    thread.join()
    return "aten::cos" in names


def train_on_exiting_thread(output_directory):
    """The thread exits in step 7, with the default window open."""
    training = Training()
    as_by_the_command(output_directory)
    thread = threading.Thread(target=lambda: [training.step() for _ in range(7)])
    thread.start()
    thread.join()


def step_in_backward(output_directory, device="cpu", use_command=False):
    """Each parameter has an optimizer, which steps as soon as its gradient is ready."""
    model = Net().to(device)
    optimizers = {parameter: torch.optim.SGD([parameter]) for parameter in model.parameters()}

    def update_parameter(parameter):
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(update_parameter)
    if use_command:
        as_by_the_command(output_directory)
    else:
        tracemend.record(output_directory, optimizer=optimizers[parameter])
    for step in range(10):
        with torch.profiler.record_function(f"iteration {step}"):
            model(torch.ones(4, WIDTH, device=device)).sum().backward()


def leave_work_pending(output_directory, operation):
    """Rank 0 starts asynchronous work in step 1, its window. Rank 1 joins it during step 2."""
    rank, tensor, profiler_states = join(output_directory), torch.ones(1), []
    signal_group = dist.new_group()
    if rank:
        dist.barrier(signal_group)
        dist.send(tensor, 0) if operation == "recv" else dist.all_reduce(tensor)
        return None
    with tracemend.record(output_directory, steps=[1, 2, 4], handshake=False) as recorder:
        recorder._plan._length = 1
        for step in range(6):
            if step == 1 and operation == "recv":
                work = dist.irecv(tensor, 1)
            elif step == 1:
                work = dist.all_reduce(tensor, async_op=True)
            elif step == 2:
                dist.barrier(signal_group)
                work.wait()
                profiler_states.append(torch.autograd._profiler_enabled())
            torch.ones(1).cos()
            recorder.step()
    return profiler_states


def use_second_gpu(output_directory):
    """The current device is 0, and only device 1 has a context. Returns the devices waited for."""
    synchronize = mock.Mock()
    with tracemend.record(output_directory, steps=[0]) as recorder:
        profiler = recorder._window._profiler
        profiler.use_device = profiler.profiler.use_device = "cuda"
        torch._C._cuda_hasPrimaryContext = lambda index: index == 1
        with mock.patch.multiple(
            torch.cuda,
            is_initialized=lambda: True,
            is_current_stream_capturing=lambda: False,
            device_count=lambda: 4,
            synchronize=synchronize,
        ):
            recorder.step()
    return [call.args for call in synchronize.call_args_list]
