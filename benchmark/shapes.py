"""The inputs of the wide benchmark, each in a large and a small size."""

import gzip
import json
import random

import chakra_peer
import inputs
from inputs import INPUTS

STEPS = 20
SLICES = {"large": 1_000_000, "small": 10_000}
RECORDED = {"large": "355MB.json", "small": "5MB.json"}
FILES = {"large": 1000, "small": 8}


def event(name, ts, dur, tid=1, cat="cpu_op"):
    args = {"External id": int(ts), "Input Dims": [[int(ts) % 7 + 1, 64]], "Input type": ["float"]}
    fields = {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": tid}
    return fields | {"ts": ts, "dur": dur, "args": args}


def plain(count, name=lambda index: f"aten::op{index % 50}", tid=lambda index: 1):
    step_us = 10 * count // STEPS
    for step in range(STEPS):
        yield event(f"ProfilerStep#{step}", step * step_us, step_us, cat="user_annotation")
    for index in range(count):
        yield event(name(index), 10 * index + 1, 8, tid(index))


def pairs(count):
    for each in plain(count):
        end = {"ph": "E", "pid": 1, "tid": 1, "ts": each["ts"] + each.pop("dur") - 0.5}
        yield each | {"ph": "B"}
        yield end


def deep(count):
    for index, each in enumerate(plain(count), -STEPS):
        depth = index % 1000
        start = 10 * (index - depth) + depth + 1
        yield each if index < 0 else each | {"ts": start, "dur": 9998 - 2 * depth}


def shuffled(count):
    events = list(plain(count))
    random.Random(1).shuffle(events)
    return events


def minified(events, **header):
    encode = json.JSONEncoder(separators=(",", ":")).encode
    yield encode({"schemaVersion": 1, **header, "traceEvents": []}).encode()[:-2]
    yield from (b"," * bool(i) + encode(each).encode() for i, each in enumerate(events))
    yield b"]}"


def written(name, pieces):
    """The input of that name. `pieces` makes its bytes, if it is not there yet."""
    if not (path := INPUTS / name).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with (draft := INPUTS / f"{path.name}.draft").open("wb") as out:
            out.writelines(pieces())
        draft.rename(path)
    return path


def name_of(shape, size):
    return f"shape-{shape}{'-small' * (size == 'small')}.json"


def made_up(shape, events):
    return lambda size: written(name_of(shape, size), lambda: minified(events(SLICES[size])))


def recorded(size):
    return (INPUTS / RECORDED[size]).read_bytes()


def gpu(size):
    if size == "large":
        return INPUTS / "gpu.json"
    return written(name_of("gpu", size), lambda: [gzip.decompress(inputs.GPU_SOURCE.read_bytes())])


def packed(size):
    return written(f"{RECORDED[size]}.gz", lambda: [gzip.compress(recorded(size), 6)])


def faults(size):
    return written(name_of("faults", size), lambda: [inputs.with_faults(recorded(size), 1)])


def tiny_files(size):
    for rank in range(count := FILES[size]):
        info = {"backend": "nccl", "rank": rank, "world_size": count}
        # Not minified: HTA would then find no rank, and read only one file.
        text = [json.dumps({"distributedInfo": info, "traceEvents": list(plain(100))}).encode()]
        path = written(f"tiny-{count}/rank{rank}.json", lambda text=text: text)
    return path.parent


def nodes(size):
    return chakra_peer.recording({"large": 240, "small": 1}[size]) / "rank0.et.json"


SHAPES = {
    "gpu": gpu,
    "gzip": packed,
    "minified": made_up("minified", plain),
    "pairs": made_up("pairs", pairs),
    "names": made_up("names", lambda count: plain(count, name=lambda index: f"aten::op{index}")),
    "tracks": made_up("tracks", lambda count: plain(count, tid=lambda index: 1 + index % 2000)),
    "deep": made_up("deep", deep),
    "shuffled": made_up("shuffled", shuffled),
    "faults": faults,
    "nodes": nodes,
    "files": tiny_files,
}
