"""A data-parallel job on imagined GPUs, with queues, streams and waits as CUDA has them.

Each rank's CPU loads a batch and launches its layers. A bucket's all-reduce runs on a second stream
once its layer is done, and the optimizer waits for all buckets. Times are microseconds.
"""

import random
from dataclasses import dataclass, field

from support import BASE, write_trace

COMPUTE, NETWORK = 7, 20


@dataclass
class GpuJob:
    ranks: int = 4
    steps: int = 6
    layers: int = 4
    kernel_us: float = 2000
    transfer_us: float = 500
    group_size: int | None = None
    synchronise: bool = True
    marks: bool = True
    noise: float = 0.02
    seed: int = 0
    late: dict = field(default_factory=dict)  # (rank, step or None) to the time lost in `label`
    label: str = "augment"
    slow_gpu: dict = field(default_factory=dict)  # rank to a factor
    slow_link: dict = field(default_factory=dict)  # a group's first rank to a factor

    def write(self, folder):
        self._random = random.Random(self.seed)
        self._events = [[] for _ in range(self.ranks)]
        self._cpu = [1000.0] * self.ranks
        self._free = [{COMPUTE: 0, NETWORK: 0} for _ in range(self.ranks)]
        size = self.group_size or self.ranks
        self._groups = [range(first, first + size) for first in range(0, self.ranks, size)]
        for step in range(self.steps):
            self._step(step)
        for rank, events in enumerate(self._events):
            top = {"baseTimeNanoseconds": BASE, "host_name": "node"}
            write_trace(folder / f"rank{rank}.json", events, rank, self.ranks, **top)
        return folder

    def _step(self, step):
        everyone, starts = range(self.ranks), list(self._cpu)
        for rank in everyone:
            lost = self.late.get((rank, step), self.late.get((rank, None), 0))
            self._on_cpu(rank, "user_annotation", self.label, self._vary(100) + lost)
        for layer in range(self.layers):
            for rank in everyone:
                length = self._vary(self.kernel_us) * self.slow_gpu.get(rank, 1)
                self._kernel(rank, "aten::mm", "gemm", length, 0)
            for number, group in enumerate(self._groups):
                self._all_reduce(group, number, step * self.layers + layer)
        for rank in everyone:
            self._kernel(rank, "aten::add_", "update", 200, self._free[rank][NETWORK])
            if self.synchronise:
                length = self._free[rank][COMPUTE] - self._cpu[rank] + 5
                self._on_cpu(rank, "cuda_runtime", "cudaStreamSynchronize", length)
            if self.marks:
                length = self._cpu[rank] - starts[rank]
                self._add(rank, "user_annotation", f"ProfilerStep#{step}", starts[rank], length)

    def _all_reduce(self, group, number, seq):
        launches = {rank: self._launch(rank, "record_param_comms") for rank in group}
        starts = {r: max(self._cpu[r], *self._free[r].values()) + 3 for r in group}
        end = max(starts.values()) + self.transfer_us * self.slow_link.get(group[0], 1)
        args = {"Collective name": "allreduce", "In msg nelems": 250_000, "dtype": "Float"}
        args |= {"Out msg nelems": 250_000, "Process Group Name": str(number), "Seq": seq}
        args |= {"Process Group Ranks": str(list(group)), "Group size": len(group)}
        for rank, start in starts.items():
            name, facts = "ncclDevKernel_AllReduce", args | launches[rank]
            self._add(rank, "kernel", name, start, end - start, facts, NETWORK)
            self._free[rank][NETWORK] = end

    def _kernel(self, rank, operator, name, length, after):
        link = self._launch(rank, operator)
        start = max(self._cpu[rank], self._free[rank][COMPUTE], after) + 2
        self._add(rank, "kernel", name, start, length, link, COMPUTE)
        self._free[rank][COMPUTE] = start + length

    def _launch(self, rank, operator):
        link = {"correlation": len(self._events[rank])}
        self._add(rank, "cuda_runtime", "cudaLaunchKernel", self._cpu[rank] + 20, 10, link)
        self._on_cpu(rank, "cpu_op", operator, 32)
        return link

    def _on_cpu(self, rank, cat, name, length):
        self._add(rank, cat, name, self._cpu[rank] + 1, length - 2)
        self._cpu[rank] += length

    def _vary(self, length):
        return length * self._random.lognormvariate(0, self.noise)

    def _add(self, rank, cat, name, ts, dur, args=None, stream=None):
        ids = {"pid": 0, "tid": stream} if stream else {"pid": 900 + rank, "tid": 900 + rank}
        times = {"ts": round(ts, 3), "dur": round(dur, 3)}
        event = {"ph": "X", "cat": cat, "name": name, **ids, **times, "args": args or {}}
        self._events[rank].append(event)
