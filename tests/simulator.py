"""A seeded 3D-parallel job with known clocks, stragglers and noise, written as Kineto traces.

Each call's args have `truth`, the number of its collective. Times here are microseconds.
"""

import json
from dataclasses import dataclass

import numpy as np

BASE = 1735632360 * 10**9
START = 10**9

DIALECTS = {
    "seq": "kernels state their group and Seq",
    "named": "kernels state their group",
    "batched": "as named, with sends and receives in batches",
    "graph": "as named, with the layers in a CUDA graph",
    "declared": "only pg_config and a stream for each group",
    "bare": "only a stream for each group",
    "gloo": "annotations on two threads for each group, and pg_config",
}
KERNELS = {"allreduce": "AllReduce", "_allgather_base": "AllGather", "broadcast": "Broadcast"}


@dataclass
class Job:
    seed: int = 0
    tp: int = 2
    dp: int = 2
    pp: int = 2
    steps: int = 4
    microbatches: int = 3
    layers: int = 3
    dialect: str = "named"
    ranks_per_host: int = 1
    host_names: bool = True
    offset_s: float = 10
    drift_ppm: float = 0
    straggler_us: float = 3000
    jitter: float = 0.05  # of each stretch of computing
    ragged: int = 0  # the most calls that a rank's window lacks at each end

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self.world = self.tp * self.dp * self.pp
        self.mesh = np.arange(self.world).reshape(self.pp, self.dp, self.tp)
        host = np.arange(self.world) // self.ranks_per_host
        offsets, drifts = self.rng.uniform(-1, 1, (2, self.world)) * (np.arange(self.world) > 0)
        self.offset, self.drift = offsets[host] * self.offset_s * 1e6, drifts[host] * self.drift_ppm
        self.slow = int(self.rng.integers(self.world))
        self.now = START + self.rng.uniform(0, 500, self.world)
        self.calls = [[] for _ in range(self.world)]
        self.groups, self.counts, self.collectives = {}, {}, 0
        self.groups_of = [{} for _ in range(self.world)]
        for step in range(self.steps):
            self.step = step
            self._step()

    def own_time(self, rank, time):
        return time + self.offset[rank] + (time - START) * self.drift[rank] / 1e6

    def error(self, clock):
        """Of a solved clock, at the job's start or its end."""
        times = START, int(self.now.max())
        own = (BASE + round(self.own_time(clock.rank, time) * 1000) for time in times)
        aligned = ((clock.aligned(time) - BASE) / 1000 for time in own)
        return max(abs(found - true) for found, true in zip(aligned, times, strict=True))

    def _compute(self, ranks, length):
        self.now[ranks] += length * self.rng.lognormal(0, self.jitter, ranks.shape)

    def _step(self):
        self.now[self.slow] += self.straggler_us
        self._meet(self.mesh.reshape(-1, self.tp), "tp", "broadcast", 8, 10)
        for stages in (list(self.mesh), list(self.mesh[::-1])):
            for _ in range(self.microbatches):
                for stage, following in zip(stages, [*stages[1:], None], strict=True):
                    for _ in range(self.layers):
                        self._compute(stage, 1500)
                        self._meet(stage, "tp", "allreduce", 4096, 300)
                    if following is not None:
                        pairs = np.column_stack((stage.ravel(), following.ravel()))
                        self._meet(pairs, "pp", "send", 4096, 200)
        replicas = self.mesh.transpose(0, 2, 1).reshape(-1, self.dp)
        for operation, size in (("allreduce", 4096), ("allreduce", 9000), ("_allgather_base", 512)):
            self._compute(self.mesh, 800)
            self._meet(replicas, "dp", operation, size, size / 8)
        self._compute(self.mesh, 500)
        self._meet(self.mesh.reshape(1, -1), "world", "allreduce", 1, 40)

    def _meet(self, teams, axis, operation, size, transfer):
        """Each row of `teams` is one collective."""
        if teams.shape[1] < 2:
            return
        start = self.now[teams]
        noise = 400 if self.dialect == "gloo" else 1 + transfer / 50
        length = transfer * self.rng.lognormal(0, 0.03, (len(teams), 1))
        end = start.max(1, keepdims=True) + length + self.rng.exponential(noise, teams.shape)
        if operation == "broadcast":  # the root waits for nobody, and the others only for the root
            end = np.maximum(start, start[:, :1]) + length
        self.now[teams] = end
        for team, starts, ends in zip(teams.tolist(), start.tolist(), end.tolist(), strict=True):
            group = tuple(team)
            if axis == "pp":
                group = tuple(range(team[0] % (self.dp * self.tp), self.world, self.dp * self.tp))
            name = self.groups.setdefault((axis, group), str(len(self.groups)))
            seq = self.counts[name] = self.counts.get(name, 100) + 1
            for place, rank in enumerate(team):
                self.groups_of[rank][name] = group
                peer = team[1 - place] if axis == "pp" else None
                own = "recv" if axis == "pp" and place else operation
                facts = axis, name, len(group), own, size, seq, peer, self.collectives, self.step
                self.calls[rank].append((starts[place], ends[place], *facts))
            self.collectives += 1

    def write(self, folder, ranks=None):
        folder.mkdir(parents=True, exist_ok=True)
        for rank in range(self.world) if ranks is None else ranks:
            (folder / f"rank{rank}.json").write_text(json.dumps(self.trace(rank)))
        return folder

    def trace(self, rank, steps=None):
        head, tail = self.rng.integers(0, self.ragged + 1, 2)
        calls = self.calls[rank][head : len(self.calls[rank]) - tail]
        calls = [call for call in calls if steps is None or call[-1] in steps]
        events, spans = [], {}
        for number, call in enumerate(calls):
            start, end = (round(self.own_time(rank, time), 3) for time in call[:2])
            spans[call[-1]] = spans.get(call[-1], (start - 9,))[0], end
            events += self._events(rank, number, start, end, *call[2:-1])
        for step, (start, end) in spans.items():
            events.append(
                _event(rank, "user_annotation", f"ProfilerStep#{step}", start, end - start - 10)
            )
        job = {"rank": rank, "world_size": self.world}
        if self.dialect != "bare":
            job["pg_config"] = [
                {"pg_name": name, "pg_size": len(group), "ranks": group}
                for name, group in self.groups_of[rank].items()
            ]
        host = {"host_name": f"node{rank // self.ranks_per_host}"} if self.host_names else {}
        return host | {"distributedInfo": job, "baseTimeNanoseconds": BASE, "traceEvents": events}

    def _events(self, rank, number, start, end, axis, group, members, op, size, seq, peer, truth):
        queue = 10 * ["world", "dp", "tp", "pp"].index(axis) + (5 if (peer or 0) > rank else 3)
        label = {"allreduce": "all_reduce", "_allgather_base": "all_gather"}.get(op, op)
        shapes = {"Input Dims": [[size]], "Input type": ["float"]}
        if self.dialect == "gloo":
            tid = 0 if peer is not None else queue + int(self.rng.integers(2))
            call = _event(rank, "user_annotation", f"gloo:{label}", start, end - start)
            return [call | {"tid": 9000 + tid, "args": shapes | {"truth": truth}}]

        stated = {"Collective name": op, "In msg nelems": size, "dtype": "Float"}
        stated |= {"Out msg nelems": size * (members if "gather" in op else 1)}
        stated |= {"Process Group Name": group, "Group size": members}
        stated |= {} if peer is None else {"Dst Rank" if op == "send" else "Src Rank": peer}
        stated |= {"Seq": seq} if self.dialect == "seq" else {}
        link = {"correlation": number}
        launch = _event(rank, "cuda_runtime", "cudaLaunchKernel", start - 5, 1) | {"args": link}
        name = f"ncclDevKernel_{KERNELS.get(op, 'SendRecv')}(ncclDevComm*)"
        kernel = _event(rank, "kernel", name, start, end - start) | {"pid": 0, "tid": queue}
        kernel["args"] = link | {"truth": truth}
        if self.dialect == "graph" and (axis, op) == ("tp", "allreduce"):
            stream = int(self.rng.integers(50, 54))
            return [launch | {"name": "cudaGraphLaunch"}, kernel | {"tid": stream}]
        if self.dialect == "batched" and peer is not None:
            operator = _event(rank, "cpu_op", "record_param_comms", start - 8, 1)
            return [operator | {"args": stated}, launch, kernel]
        if self.dialect in ("declared", "bare"):
            around = _event(rank, "user_annotation", f"nccl:{label}", start - 6, 3)
            return [around | {"args": shapes}, launch, kernel]
        kernel["args"] |= stated
        return [launch, kernel]


def _event(rank, cat, name, ts, dur):
    ids = {"pid": 4000 + rank, "tid": 1}
    return {"ph": "X", "cat": cat, "name": name, **ids, "ts": round(ts, 3), "dur": round(dur, 3)}
