"""Times every command on a trace and on ten times that, and runs some on the larger one with less
memory than its size.

    python benchmark/growth.py [--megabytes N] [--limit N] [--cpu] [WORD...]

WORDs choose the commands. The cache is empty, and the input in the page cache. Needs Linux. Exits
with 1 if a target is missed.
"""

import argparse
import compileall
import os
import re
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import chakra_peer
import inputs
from speed import OURS, SCRATCH, TRACEMEND, Job

USUAL = inputs.INPUTS / "355MB.json"
TIMES, MOST_GROWTH = 10, 12
VIEW = [sys.executable, Path(__file__).with_name("first_data.py")]
FORMATS = (".json.gz", ".json.zst", ".pftrace", ".parquet", ".et", ".html")
NODE_START, NODE_ID = b"\n      {", re.compile(rb'("(?:id|ctrl_deps)": )(\d+)')
LIMITED = ("check", "repair", "split", "report")
LIMITS = {"-v": "address space", "-d": "data"}  # a cgroup counts less than either


def commands(path):
    def writing(command, name):
        return [TRACEMEND, command, path, "-o", SCRATCH / name]

    return {
        "check": [TRACEMEND, "check", path],
        "repair": writing("repair", "out.json"),
        "sql": [TRACEMEND, "sql", OURS, path],
        "report": [TRACEMEND, "report", path],
        "tree": [TRACEMEND, "tree", path],
        "diff": [TRACEMEND, "diff", path, path],
        "merge": writing("merge", "out.json"),
        # Both inputs then lose the same share.
        "shrink": [*writing("shrink", "out.json"), "--max-size", str(path.stat().st_size // 10)],
        "split": writing("split", "out"),
        "split --by step": [*writing("split", "out"), "--by", "step"],
        **{f"convert {suffix}": writing("convert", f"out{suffix}") for suffix in FORMATS},
        "view": [*VIEW, path],
    }


def beginning(text, size):
    """The earliest events that have about this size. A file has them sorted by kind, not time."""
    head, *events, tail = text.split(b"\n  {")
    times = [int(inputs.TIME.search(event)[2]) for event in events]
    last = sorted(times)[len(times) * size // len(text)]
    kept = (event for event, time in zip(events, times, strict=True) if time <= last)
    return b"\n  {".join([head, *kept, tail])


def nodes_repeated(text, size):
    """An execution trace of about this size: its first nodes, or all many times with fresh ids."""
    head, *nodes, root = text.split(NODE_START)
    stride = max(int(number) for _, number in NODE_ID.findall(text))
    count = len(nodes) * size // len(text)
    yield head
    for copy, start in enumerate(range(0, count, len(nodes))):
        moved = NODE_START.join(
            [b"", *nodes[copy > 0 : count - start]]
        )  # all on the first's thread
        by = copy * stride
        yield NODE_ID.sub(lambda m, by=by: b"%s%d" % (m[1], (n := int(m[2])) + by * (n > 2)), moved)
    yield NODE_START + root


def made(name, recipe):
    if not (path := inputs.INPUTS / name).exists():
        with (draft := path.with_suffix(".draft")).open("wb") as file:
            file.writelines(recipe())
        draft.rename(path)
    return path


def all_inputs(megabytes):
    """A smaller and a larger trace, and execution traces of the same sizes for `.et`."""
    if not (small := USUAL).exists():
        inputs.main()
    if megabytes:
        size = megabytes * 10**6
        small = made(f"{megabytes}MB-early.json", lambda: [beginning(USUAL.read_bytes(), size)])
    large = made(f"{small.stem}-x{TIMES}.json", lambda: inputs.stretched(small.read_bytes(), TIMES))

    def nodes_like(path):
        recorded, size = chakra_peer.recording() / "rank0.et.json", path.stat().st_size
        return made(f"{path.stem}.et.json", lambda: nodes_repeated(recorded.read_bytes(), size))

    return [small, large], [nodes_like(small), nodes_like(large)]


def warm(paths):
    """Compiles the package, as an install does, and fills the page cache."""
    compileall.compile_dir(Path(__file__).parent.parent / "src", quiet=1)
    for path in paths:
        with path.open("rb") as file, Path(os.devnull).open("wb") as nowhere:
            shutil.copyfileobj(file, nowhere)


def measured(name, command, cpu=False):
    """Seconds and megabytes."""
    job, before = Job(name, command), sum(os.times()[2:4])
    job.run()
    return sum(os.times()[2:4]) - before if cpu else job.seconds[0], job.peak


def print_row(*cells, met):
    print("| " + " | ".join(cells) + ", MISSED" * (not met) + " |", flush=True)
    return met


def growth(name, paths, cpu):
    small, large = (measured(name, commands(path)[name], cpu) for path in paths)
    figures = (f"{seconds:.1f} s, {peak:,} MB" for seconds, peak in (small, large))
    ratio = large[0] / small[0]
    return print_row(f"`{name}`", *figures, f"{ratio:.1f}x", met=ratio <= MOST_GROWTH)


def within(name, path, option, megabytes):
    limited = ["sh", "-c", f'ulimit {option} {megabytes * 10**6 // 1024} && exec "$@"', "sh"]
    try:
        seconds, peak = measured(name, [*limited, *commands(path)[name]])
        result, met = f"{seconds:.1f} s, {peak:,} MB", True
    except SystemExit as failure:
        result, met = str(failure).strip().splitlines()[-1], False
    return print_row(f"`{name}`", f"`ulimit {option}`, {LIMITS[option]}", result, met=met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD", help="a command, or a format's suffix")
    parser.add_argument("--megabytes", type=int, help="of the smaller input, if not all 355")
    parser.add_argument("--limit", type=int, help="megabytes; by default 2/3 of the larger input")
    parser.add_argument("--cpu", action="store_true", help="compare CPU time, on a busy machine")
    options = parser.parse_args()
    with ProcessPoolExecutor(1) as apart:  # a child's peak memory starts from its parent's
        paths, graphs = apart.submit(all_inputs, options.megabytes).result()
    warm(paths + graphs)
    words = set(options.words)
    names = [name for name in commands(paths[0]) if not words or words & set(name.split())]
    small, large = (path.stat().st_size // 10**6 for path in paths)

    print(f"| Command | {small:,} MB | {large:,} MB | At most {MOST_GROWTH}x |\n|---|---|---|---|")
    met = [growth(name, graphs if name.endswith(".et") else paths, options.cpu) for name in names]
    # A share of a smaller input would not hold the libraries.
    if limit := options.limit or (not options.megabytes and 2 * large // 3):
        print(f"\n| On {large:,} MB | Limited to {limit:,} MB by | Result |\n|---|---|---|")
        limited = [name for name in LIMITED if name in names]
        met += [within(name, paths[1], option, limit) for name in limited for option in LIMITS]
    shutil.rmtree(SCRATCH, ignore_errors=True)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
