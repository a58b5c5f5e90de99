"""Makes the benchmark's inputs, once: about 5 GB in the work folder."""

import gzip
import itertools
import re
import runpy
import subprocess
from pathlib import Path

import peers

INPUTS = peers.WORK / "inputs"
SHARED = Path(__file__).parents[2] / "shared"
GPU_SOURCE = SHARED / "corpus/kineto/megatron-tp8/megatron_kineto_0.json.gz"

TIME = re.compile(rb'("ts": ?)(\d+)')
ID = re.compile(rb'("(?:id|correlation|External id|Python id|Python parent id)": ?)(\d+)')
STEP = re.compile(rb"(ProfilerStep#)(\d+)")


def stretched(text, times):
    """The trace with its events repeated, later and with fresh ids and step numbers."""
    first, last = text.index(b"[", text.index(b'"traceEvents"')) + 1, text.rindex(b"]")
    events = text[first:last]
    strides = {}
    for pattern in (TIME, ID, STEP):
        numbers = [int(number) for _, number in pattern.findall(events)]
        strides[pattern] = max(numbers) - min(numbers) + (1000 if pattern is TIME else 1)
    yield text[:last]
    for copy in range(1, times):
        moved = events
        for pattern, stride in strides.items():
            moved = pattern.sub(lambda m, by=copy * stride: b"%s%d" % (m[1], int(m[2]) + by), moved)
        yield b"," + moved
    yield text[last:]


def with_faults(text, every=100):
    """Events get a quote, a backslash, a control byte or a bare word, in turn."""
    count = itertools.count()
    faults = [b'"name": "f("x") ', b'"name": "C:\\dir ', b'"name": "\x01', b'"x": inf, "name": "']

    def spoil(match):
        number = next(count)
        return match[1] + faults[number // every % 4] if number % every == 0 else match[0]

    return re.sub(rb'("ph": "\w",\s*(?:"(?:cat|s)": "\w+",\s*)*)"name": "', spoil, text)


def as_rank(text, rank):
    """With the keys that Composer's merger needs."""
    keys = b'{"global_rank": %d, "clock_sync_timestamp_us": %d,' % (rank, 1800000000000000 + rank)
    return text.replace(b"{", keys, 1)


def main():
    INPUTS.mkdir(parents=True, exist_ok=True)
    big = INPUTS / "355MB.json"
    if not big.exists():
        subprocess.run(
            [peers.torch_python(), Path(__file__).with_name("record.py"), big], check=True
        )
    gpu = (
        (lambda: stretched(gzip.decompress(GPU_SOURCE.read_bytes()), 100))
        if GPU_SOURCE.exists()
        else None
    )
    recipes = {
        "2.1GB.json": lambda: stretched(big.read_bytes(), 6),
        "gpu.json": gpu,
        "355MB.json.gz": lambda: [gzip.compress(big.read_bytes(), 6)],
        "5MB.json": lambda: [
            (text := big.read_bytes())[: text.index(b"\n  },", 5 * 10**6)],
            b"}]}",
        ],
        "cut.json": lambda: [big.read_bytes()[: 300 * 10**6]],
        "faults.json": lambda: [with_faults(big.read_bytes())],
        "rank0.json": lambda: [as_rank(big.read_bytes(), 0)],
        "rank1.json": lambda: [as_rank(big.read_bytes(), 1)],
    }
    for name, recipe in recipes.items():
        if recipe and not (INPUTS / name).exists():
            with (INPUTS / "draft").open("wb") as draft:
                draft.writelines(recipe())
            (INPUTS / "draft").rename(INPUTS / name)
    if GPU_SOURCE.exists() and not (INPUTS / "megatron").exists():
        megatron(INPUTS / "megatron")


def megatron(folder):
    """All 8 ranks with one period, so that their collectives still meet."""
    stretch = runpy.run_path(str(SHARED / "record/stretch.py"))["stretch"]
    (draft := INPUTS / "drafts").mkdir(exist_ok=True)
    for source in GPU_SOURCE.parent.glob("*.json.gz"):
        text = gzip.decompress(source.read_bytes())
        with (draft / source.stem).open("wb") as out:
            out.writelines(stretch(text, 19, 700_000))
    draft.rename(folder)


if __name__ == "__main__":
    main()
