"""Records trace.json.gz: a pass through each model, with torch's own count under `flops`."""

import gzip
import json
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from torch.utils import flop_counter

aten = torch.ops.aten
ATTENTION = {  # torch counts the GPU's attention only; the CPU's takes the same formulas
    aten._scaled_dot_product_flash_attention_for_cpu: (
        lambda q, k, v, *_, **__: flop_counter.sdpa_flop_count(q, k, v)
    ),
    aten._scaled_dot_product_flash_attention_for_cpu_backward: (
        lambda grad, q, k, v, *_, **__: flop_counter.sdpa_backward_flop_count(grad, q, k, v)
    ),
}


def work():
    def tensor(*shape):
        return torch.randn(*shape, requires_grad=True)

    convolutions = nn.Sequential(
        nn.Conv2d(3, 8, (3, 5), stride=2, padding=(1, 2)),
        nn.Conv2d(8, 4, 3, dilation=2),
        nn.ConvTranspose2d(4, 6, 3, stride=2),
    )
    outputs = [
        nn.Sequential(nn.Linear(12, 20), nn.Linear(20, 7, bias=False))(torch.randn(3, 5, 12)),
        convolutions(torch.randn(2, 3, 17, 21)),
        nn.Conv1d(4, 6, 3, stride=3)(tensor(2, 4, 19)),
        nn.Conv3d(2, 3, 2)(tensor(1, 2, 4, 5, 6)),
        tensor(2, 3, 9, 11) @ tensor(2, 3, 11, 13),
        torch.baddbmm(tensor(2, 5, 7), tensor(2, 5, 6), tensor(2, 6, 7)),
        scaled_dot_product_attention(tensor(2, 3, 10, 8), tensor(2, 3, 14, 8), tensor(2, 3, 14, 8)),
    ]
    sum(each.sum() for each in outputs).backward()


with flop_counter.FlopCounterMode(display=False, custom_mapping=ATTENTION) as counter:
    work()
with torch.profiler.profile(record_shapes=True) as profile:
    work()
with tempfile.TemporaryDirectory() as folder:
    profile.export_chrome_trace(f"{folder}/trace.json")
    events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
counts = {str(op).replace(".", "::"): n for op, n in counter.get_flop_counts()["Global"].items()}
text = json.dumps({"schemaVersion": 1, "flops": counts, "traceEvents": events})
Path(__file__).with_name("trace.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
