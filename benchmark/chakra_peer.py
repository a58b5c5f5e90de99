"""The input and the commands that time `.et` against Chakra. Run with torch, it records the input.

Chakra's linker needs `et_replay`, which no registry has. So its converter runs alone, on the
execution trace, while Tracemend also reads the Kineto trace and links the two.
"""

import subprocess
import sys
from pathlib import Path

import peers

VOCABULARY, WIDTH, STEPS = 256, 64, 64


def recording(steps=STEPS):
    """A folder with `rank0.et.json` and `rank0.pt.trace.json`, recorded once."""
    folder = peers.WORK / "inputs" / f"execution-trace-{steps}"
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        draft.mkdir(parents=True, exist_ok=True)
        subprocess.run([peers.torch_python(), __file__, draft, str(steps)], check=True)
        draft.rename(folder)
    return folder


def converter_command(output, source=None):
    source = source or recording() / "rank0.et.json"
    log = ["--log-filename", Path(output).with_suffix(".log")]
    return [peers.chakra_converter(), *log, "PyTorch", "--input", source, "--output", output]


def record(folder, steps):
    import torch
    from torch import nn
    from torch.profiler import ExecutionTraceObserver, ProfilerActivity, profile, schedule

    torch.manual_seed(0)
    torch.set_num_threads(1)
    layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 4)
    model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), encoder, nn.Linear(WIDTH, VOCABULARY))
    optimizer = torch.optim.AdamW(model.parameters())
    observer = ExecutionTraceObserver().register_callback(str(folder / "rank0.et.json"))
    with profile(
        activities=[ProfilerActivity.CPU],
        schedule=schedule(wait=0, warmup=1, active=steps, repeat=1),
        on_trace_ready=lambda done: done.export_chrome_trace(str(folder / "rank0.pt.trace.json")),
        execution_trace_observer=observer,
    ) as profiler:
        for _ in range(steps + 1):
            tokens = torch.randint(VOCABULARY, (4, 33))
            logits = model(tokens[:, :-1]).flatten(0, 1)
            nn.functional.cross_entropy(logits, tokens[:, 1:].flatten()).backward()
            optimizer.step()
            optimizer.zero_grad()
            profiler.step()


if __name__ == "__main__":
    record(Path(sys.argv[1]), int(sys.argv[2]))
