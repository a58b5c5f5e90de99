"""Records a small transformer beside plain torch.profiler with tensorboard_trace_handler.

    python benchmark/recording.py [--steps 100] [--repeats 3]

Needs torch and Tracemend in one environment: scripts/install-frameworks. Each run is a process of
its own. Time runs until the last file is on disk, and memory includes the recorder's helper.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WARM_UP = 5
DETAIL = {"profile_memory": True, "record_shapes": True, "with_stack": True}


def training_step():
    import torch
    from torch import nn

    torch.manual_seed(0)
    torch.set_num_threads(1)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 4)
    model = nn.Sequential(nn.Embedding(256, 64), encoder, nn.Linear(64, 256))
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        tokens = torch.randint(256, (4, 33))
        logits = model(tokens[:, :-1]).flatten(0, 1)
        nn.functional.cross_entropy(logits, tokens[:, 1:].flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def profiler(kind, folder, steps, options):
    from torch.profiler import profile, schedule, tensorboard_trace_handler

    import tracemend

    if kind == "torch":
        cycle = schedule(wait=WARM_UP - 1, warmup=1, active=steps, repeat=1)
        return profile(schedule=cycle, on_trace_ready=tensorboard_trace_handler(folder), **options)
    return tracemend.record(folder, steps=steps if kind == "tracemend" else 1, **options)


def measure(kind, steps, detailed):
    """`idle` is the recorder after its last window, with its helper and its watcher alive."""
    step, result, helper = training_step(), {}, 0
    for _ in range(3):
        step()
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        if kind == "none":
            for _ in range(WARM_UP + steps):
                step()
        else:
            with profiler(kind, folder, steps, DETAIL if detailed else {}) as recorder:
                for _ in range(WARM_UP + (10 if kind == "idle" else steps)):
                    step()
                    recorder.step()
                if kind == "tracemend":
                    recorder._courier.wait()
                    helper = peak(recorder._courier._process.pid)
                if kind == "idle":
                    result["share"] = idle_share(step, recorder, steps)
        result["seconds"] = time.perf_counter() - start
        result["bytes"] = sum(path.stat().st_size for path in Path(folder).rglob("*"))
    return result | {"memory": peak("self") + helper}


def peak(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024


def idle_share(step, recorder, steps):
    """The time in `recorder.step` and the CPU time of other threads, over that of the steps."""
    inside, start = 0, time.perf_counter()
    others = time.process_time() - time.thread_time()
    for _ in range(steps):
        step()
        before = time.perf_counter()
        recorder.step()
        inside += time.perf_counter() - before
    others = time.process_time() - time.thread_time() - others
    return (inside + others) / (time.perf_counter() - start - inside)


def medians(kinds, steps, detailed, repeats):
    """The kinds take turns, so that a change in the machine's load hits all alike."""
    runs = {kind: [] for kind in kinds}
    for kind in kinds * repeats:
        command = [sys.executable, __file__, "--one", json.dumps([kind, steps, detailed])]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode or "tracemend: " in done.stderr:
            sys.exit(done.stderr)
        runs[kind].append(json.loads(done.stdout.splitlines()[-1]))
    return [
        {key: statistics.median(r[key] for r in own) for key in own[0]} for own in runs.values()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--one", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        print(json.dumps(measure(*args.one)))
        return
    print(f"| {args.steps} steps | Measure | torch.profiler | Tracemend | Ratio | Target |")
    print("|---" * 6 + "|")
    for detailed, title in ((True, "memory, shapes, stacks"), (False, "operators only")):
        none, plain, ours = medians(
            ["none", "torch", "tracemend"], args.steps, detailed, args.repeats
        )
        for name, key, base, scale, unit, target in (
            ("total time", "seconds", 0, 1, "s", 1),
            ("on disk", "bytes", 0, 1e6, "MB", 0.1),
            ("added memory", "memory", none["memory"], 1e6, "MB", 0.25),
        ):
            theirs, own = ((each[key] - base) / scale for each in (plain, ours))
            cells = f"{theirs:,.1f} {unit} | {own:,.1f} {unit} | {own / theirs:.2f} | {target}"
            print(f"| {title} | {name} | {cells} |", flush=True)
    [idle] = medians(["idle"], args.steps, False, args.repeats)
    print(f"\nOutside its windows: {idle['share']:.3%} of a step. The target is 1%.")


if __name__ == "__main__":
    main()
