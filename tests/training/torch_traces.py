"""Writes traces with torch's own code into the directory `sys.argv[1]`."""

import enum
import json
import sys
import types
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist


def run_pipeline_rank(rank, output_directory):
    """Two pipelines of two stages. Peer 1 of rank 0 is rank 2 in its pipeline, and rank 1 in its
    other groups."""
    dist.init_process_group("gloo", f"file://{output_directory}/store", rank=rank, world_size=4)
    pipeline, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    replicas, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]])
    with torch.profiler.profile(record_shapes=True) as profile:
        for microbatch in range(3):
            tensor, peer = torch.ones(64 + microbatch), (rank + 2) % 4
            for transfer in (dist.send, dist.recv) if rank < 2 else (dist.recv, dist.send):
                transfer(tensor, peer, pipeline)
        dist.all_reduce(tensor, group=replicas)
    profile.export_chrome_trace(f"{output_directory}/pipeline/rank{rank}.json")
    dist.barrier()


def write_element_sizes(path):
    """Write the size of each dtype, under the name that the profiler gives it."""
    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    tensors = [torch.empty(3, dtype=dtype) for dtype in dtypes if "qint" not in str(dtype)]
    with torch.profiler.profile(record_shapes=True) as profile:
        for tensor in tensors:
            torch.ops.aten.is_same_size(tensor, tensor)
    profile.export_chrome_trace(str(path))
    events = [e for e in json.loads(path.read_text())["traceEvents"] if "is_same" in e["name"]]
    names = [event["args"]["Input type"][0] for event in sorted(events, key=lambda e: e["ts"])]
    sizes = {name: tensor.element_size() for name, tensor in zip(names, tensors, strict=True)}
    path.write_text(json.dumps(sizes))


def write_cuspy_trace(path):
    """Run Cuspy's exporter on activity records. It needs only the names of calls from CUPTI."""
    calls = enum.IntEnum("Calls", {"cudaMemcpyAsync_v3020": 41, "cudaLaunchKernel_v7000": 211})
    bindings = types.SimpleNamespace(Driver_api_trace_cbid=calls, Runtime_api_trace_cbid=calls)
    sys.modules.update({"cupti": bindings, "cupti.cupti": bindings})
    from torch.profiler._cuspy.trace import merge_trace_window_into_chrome_trace

    class Columns(dict):
        def __missing__(self, key):
            return np.zeros(len(self["start_ns"]), np.int64)

    def build_columns(starts_us, duration_us, **values):
        start = 10**18 + 1000 * np.array(starts_us)
        times = {"start_ns": start, "end_ns": start + 1000 * duration_us}
        return Columns(times | {key: np.array(value) for key, value in values.items()})

    collective = {"Collective name": "all_reduce", "In msg nelems": 1024, "Out msg nelems": 1024}
    collective |= {"dtype": "Float", "Process Group Name": "0", "Process Group Ranks": "[0, 1]"}
    columns = {
        "kernel": build_columns(
            [140],
            50,
            name=["ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"],
            correlation_id=[2],
            annotation=[None],
            metadata=[json.dumps(collective)],
        ),
        "gpu_memcpy": build_columns(
            [110, 200],
            5,
            bytes=[4096, 8],
            copy_kind=[1, 2],
            src_kind=[2, 3],
            dst_kind=[3, 1],
            correlation_id=[1, 3],
            annotation=[None, None],
        ),
        "cuda_runtime": build_columns(
            [100, 130, 198], 9, cbid=[41, 211, 41], correlation_id=[1, 2, 3], process_id=[99] * 3
        ),
    }
    cpu_trace = {"schemaVersion": 1, "baseTimeNanoseconds": 10**18, "traceEvents": []}
    path.write_text(json.dumps(cpu_trace))
    merge_trace_window_into_chrome_trace(path, path, {"columns": columns})


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    (directory / "pipeline").mkdir()
    torch.multiprocessing.start_processes(run_pipeline_rank, (directory,), 4, start_method="fork")
    write_element_sizes(directory / "element_sizes.json")
    write_cuspy_trace(directory / "cuspy.json")
