"""Records 112 steps of a small transformer with shapes, stacks and memory: 355 MB, 1.0M events."""

import sys

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile, record_function, schedule

VOCABULARY, WIDTH, STEPS = 256, 64, 112

torch.manual_seed(0)
torch.set_num_threads(1)
layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, batch_first=True)
model = nn.Sequential(
    nn.Embedding(VOCABULARY, WIDTH), nn.TransformerEncoder(layer, 4), nn.Linear(WIDTH, VOCABULARY)
)
optimizer = torch.optim.AdamW(model.parameters())
with profile(
    activities=[ProfilerActivity.CPU],
    schedule=schedule(wait=0, warmup=1, active=STEPS, repeat=1),
    on_trace_ready=lambda done: done.export_chrome_trace(sys.argv[1]),
    profile_memory=True,
    record_shapes=True,
    with_stack=True,
) as profiler:
    for _ in range(STEPS + 1):
        with record_function("data"):
            tokens = torch.randint(VOCABULARY, (4, 33))
        with record_function("forward"):
            logits = model(tokens[:, :-1]).flatten(0, 1)
            loss = nn.functional.cross_entropy(logits, tokens[:, 1:].flatten())
        with record_function("backward"):
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        profiler.step()
