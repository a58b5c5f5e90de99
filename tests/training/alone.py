"""Jobs of one process."""

import faulthandler
import importlib
import itertools
import os
import resource
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch
from models import WIDTH, Net, Training
from torch.profiler import profile, record_function, schedule

import tracemend
from tracemend.recording import courier, launch, plans, signals, unchanged
from tracemend.recording.options import Options


def say(text):
    os.write(1, f"{text}\n".encode())


def helpers():
    tasks = Path("/proc/self/task").glob("*/children")
    return [int(pid) for task in tasks for pid in task.read_text().split()]


def loop(folder, count=10, device="cpu", **options):
    training, losses = Training(device=device), []
    with tracemend.record(folder, **options) as recorder:
        for _ in range(count):
            losses.append(training.step())
            recorder.step()
    unrecorded = Training(device=device)
    assert losses == [unrecorded.step() for _ in range(count)]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert torch.nn.Module._call_impl.__name__ == "_call_impl"
    return sorted({"duckdb", "pyarrow", "msgspec", "isal", "tracemend.scan"} & set(sys.modules))


def one_line(folder):
    training = Training()
    tracemend.record(folder, optimizer=training.optimizer, steps=[2, 3, 6], with_stack=True)
    for _ in range(7):
        training.step()
        if torch.autograd._profiler_enabled():
            torch.autograd._add_metadata_json("note", '"say "hi""')


def label_across_windows(folder):
    with tracemend.record(folder, steps=range(4)) as recorder, record_function("outer"):
        for _ in range(2):
            recorder.step()


def compiled(folder):
    graphs = []
    model = torch.compile(Net(1), backend=lambda graph, _: graphs.append(graph) or graph.forward)
    training = Training(model)
    with tracemend.record(folder, steps=[0, 2, 3]) as recorder:
        for _ in range(5):
            training.step()
            recorder.step()
    return len(graphs)


def inference(folder, **options):
    model, start = Net(), time.monotonic()
    with tracemend.record(folder, **options) as recorder, torch.no_grad():
        while not recorder._started or recorder._window:
            model(torch.ones(4, WIDTH))
            time.sleep(0.005)
    return time.monotonic() - start


def endless(folder, **options):
    """Says where each window opens."""
    opened = plans.StepPlan.opened
    plans.StepPlan.opened = lambda plan, step: say(f"window {step}") or opened(plan, step)
    training = Training()
    with tracemend.record(folder, **options) as recorder:
        say(f"helper {helpers()[0]}")
        while True:
            training.step()
            recorder.step()


def terminated(folder, own_handler, in_backward):
    """SIGTERM comes in step 2."""
    seen, training = [], Training()
    if own_handler:
        signal.signal(signal.SIGTERM, lambda *_: seen.append(len(list(folder.glob("*.gz")))))
    with tracemend.record(folder, steps=range(1, 4)) as recorder:
        for step in itertools.count():
            if step == 2 and in_backward:
                loss = training.model(torch.ones(4, WIDTH)).sum()
                loss.register_hook(lambda _: signal.raise_signal(signal.SIGTERM))
                loss.backward()
            elif step == 2:
                signal.raise_signal(signal.SIGTERM)
            while step == 2 and not seen:
                time.sleep(0.005)
            training.step()
            recorder.step()
            if step == 5:
                return [seen, torch.autograd._profiler_enabled()]


def native_handler(folder):
    faulthandler.register(signal.SIGTERM, 2)
    with tracemend.record(folder, steps=[0]):
        signal.raise_signal(signal.SIGTERM)
    signal.raise_signal(signal.SIGTERM)


def stuck(folder):
    """Waits in torch's C++ for what never comes, as for a dead peer."""
    signals.GRACE = 0.2
    with tracemend.record(folder, steps=[0]):
        future = torch.futures.Future()
        say("waiting")
        future.wait()


def troubled(folder, trouble):
    if trouble == "folder is a file":
        folder.touch()
    training, other = Training(), profile()
    with tracemend.record(folder, steps=range(2, 12, 2)) as recorder:
        [helper] = helpers()
        for step in range(12):
            training.step()
            if step == 5 and trouble != "folder is a file":
                recorder._courier.wait()
                courier.PATIENCE = 0.3 if trouble == "helper hangs" else courier.PATIENCE
                if trouble == "full disk":
                    resource.prlimit(helper, resource.RLIMIT_FSIZE, (1000, 1000))
                elif trouble == "full scratch":
                    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
                elif trouble == "folder removed":
                    shutil.rmtree(folder)
                elif trouble == "other profiler":
                    other.start()
                else:
                    os.kill(helper, signal.SIGKILL if trouble == "helper dies" else signal.SIGSTOP)
            recorder.step()
    if trouble == "helper hangs":
        os.kill(helper, signal.SIGKILL)
    elif trouble == "other profiler":
        other.stop()
        assert other.key_averages()
    return "trained"


def forks(folder):
    """A child that is terminated, or that ends, leaves its parent's recording alone."""
    signals.GRACE = 0
    with tracemend.record(folder, steps=[0, 1]) as recorder:
        statuses = []
        for end in (lambda: signal.raise_signal(signal.SIGTERM), recorder.close):
            if not (pid := os.fork()):
                end()
                os._exit(0)
            statuses.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            recorder.step()
    return statuses


def as_by_the_command(folder, **options):
    unchanged.install(launch.environment(folder, Options(**options))["TRACEMEND_RECORD"])


def rival_profiler(folder, wait):
    """The script's own profiler warms up for two steps after `wait`. The window is steps 3 to 5."""
    training, steps = Training(), []
    as_by_the_command(folder, steps=[range(3, 6)])
    cycle = schedule(wait=wait, warmup=2, active=2, repeat=1)
    with profile(schedule=cycle, on_trace_ready=lambda p: steps.extend(p.events())) as profiler:
        for _ in range(9):
            training.step()
            profiler.step()
    return sum(event.name.startswith("Optimizer.step") for event in steps)


class Derived(torch.optim.SGD):
    def step(self):
        return super().step()


def derived_optimizer(folder):
    training = Training()
    training.optimizer = Derived(training.model.parameters())
    as_by_the_command(folder)
    for _ in range(9):
        training.step()


def transform(batch):
    for _ in range(50):
        torch.nn.ReLU()(torch.ones(1)).cos()
    return batch


def loader(folder, **options):
    """Its worker is forked during the window, or before the model's first call."""
    training = Training()
    as_by_the_command(folder, **options)
    for _ in range(2):
        forked = {"num_workers": 1, "multiprocessing_context": "fork"}
        for _ in torch.utils.data.DataLoader([0, 1], collate_fn=transform, **forked):
            training.step()


def capture(folder):
    """The end of step 1 is inside what passes for a CUDA graph's capture."""
    with tracemend.record(folder, steps=[1]) as recorder:
        torch.cuda.is_initialized, open_after = lambda: True, []
        for step in range(3):
            torch.cuda.is_current_stream_capturing = lambda step=step: step == 1
            recorder.step()
            open_after.append(torch.autograd._profiler_enabled())
    return open_after


def replayed(folder, eager_steps, caller="command"):
    """torch's own CUDAGraph, on a driver that does nothing. `caller` starts the recorder."""
    driver = "capture_end", "capture_end_pre", "capture_end_post", "instantiate", "replay"
    driver += "_get_rng_state_buffers", "_has_graph_exec"
    methods = dict.fromkeys(driver, lambda _: None) | {"__new__": lambda c, *_: object.__new__(c)}
    torch._C._CUDAGraph = type("Driver", (), methods)
    graphs = importlib.reload(torch.cuda.graphs)
    training, whole, other = Training(), graphs.CUDAGraph(), graphs.CUDAGraph()
    if caller == "command":
        as_by_the_command(folder)
    else:
        recorder = tracemend.record(folder, optimizer=training.optimizer)
    for _ in range(eager_steps):
        training.step()
    with mock.patch.multiple(
        torch.cuda, is_initialized=lambda: True, is_current_stream_capturing=lambda: True
    ):
        training.step()
    whole.capture_end()
    other.capture_end()
    for number in range(eager_steps, 12):
        with record_function(f"replay {number}"):
            other.replay()
        whole.replay()
        if caller == "script with step()":
            recorder.step()


def left_by_its_thread(folder):
    with ThreadPoolExecutor() as pool:
        pool.submit(tracemend.record, folder, steps=[0]).result().close()


def idle(folder):
    as_by_the_command(folder)
    Net()(torch.ones(WIDTH))


def own_profiler(folder):
    training, counts = Training(), []
    cycles = schedule(wait=1, warmup=1, active=2, repeat=2)
    with profile(schedule=cycles, on_trace_ready=tracemend.trace_handler(folder)) as profiler:
        for _ in range(8):
            training.step()
            if torch.autograd._profiler_enabled():
                profiler.add_metadata("note", 'say "hi"')  # torch writes that as invalid JSON
            profiler.step()
            counts.append(len(list(folder.glob("*.gz"))))
    return counts
