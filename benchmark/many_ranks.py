"""Times five commands on 128 and 1,024 ranks of Megatron's size, within 1,024 open files.

    python benchmark/many_ranks.py [--ranks FEW MANY] [--cpu] [COMMAND...]

The hosts' clocks are wrong. Every rank is a copy of a recorded one that mostly waits, and the
straggler a copy of the one that it waited for. Exits with 1 if a target is missed.
"""

import argparse
import gzip
import json
import random
import re
import resource
import shutil
import sys

from growth import commands, measured, print_row, warm
from inputs import GPU_SOURCE, INPUTS
from speed import SCRATCH

COMMANDS = ["check", "report", "merge", "sql", "view"]
SLOW_RANK, RANKS_PER_HOST = 77, 8
MOST_SECONDS = 45  # for `report`
MOST_MEGABYTES, MOST_LINES = 2000, 100
MOST_GROWTH = 10 / 8  # of the time per rank
MOST_MEGABYTES_PER_RANK = 0.4  # for its summary: a ninth of its file


def job_folder(ranks):
    folder, rng = INPUTS / f"megatron-{ranks}", random.Random(ranks)
    if folder.exists():
        return folder
    (draft := folder.with_suffix(".draft")).mkdir(parents=True, exist_ok=True)
    sources = GPU_SOURCE, GPU_SOURCE.with_name("megatron_kineto_1.json.gz")
    slow, quick = (gzip.decompress(path.read_bytes()).decode() for path in sources)
    errors = [rng.randrange(10**10) for _ in range(ranks // RANKS_PER_HOST)]
    for rank in range(ranks):
        head, rest = (slow if rank == SLOW_RANK else quick).split('"distributedInfo"')
        facts = {
            "host_name": f"node{rank // RANKS_PER_HOST}",
            "baseTimeNanoseconds": errors[rank // RANKS_PER_HOST],
            "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": ranks},
        }
        text = head + json.dumps(facts)[1:-1] + rest.partition("}")[2]
        (draft / f"rank{rank}.json").write_text(text)
    return draft.rename(folder)


def answer_is_right(name):
    """Whether the last output is short, and names the straggler alone where it should."""
    text = (SCRATCH / "log").read_text()
    late = set(map(int, re.findall(r"Rank (\d+) arrives", text)))
    return text.count("\n") <= MOST_LINES and (
        name not in ("report", "view") or late == {SLOW_RANK}
    )


def measure(name, counts, cpu):
    results, right = [], True
    for ranks in counts:
        results.append(measured(name, commands(job_folder(ranks))[name], cpu))
        right &= answer_is_right(name)
    (few, many), (fewer_seconds, lower_peak), (seconds, peak) = counts, *results
    growth, per_rank = seconds / fewer_seconds, (peak - lower_peak) / (many - few)
    targets = {
        "time": growth <= MOST_GROWTH * many / few and (name != "report" or seconds < MOST_SECONDS),
        "memory": peak < MOST_MEGABYTES and per_rank <= MOST_MEGABYTES_PER_RANK,
        "output": right,
    }
    missed = [target for target, met in targets.items() if not met]
    figures = (f"{seconds:.1f} s, {peak:,} MB" for seconds, peak in results)
    rates = f"{growth:.1f}x", f"{per_rank:.2f} MB", ", ".join(missed) or "met"
    return print_row(f"`{name}`", *figures, *rates, met=not missed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="COMMAND", choices=COMMANDS)
    parser.add_argument("--ranks", nargs=2, type=int, default=[128, 1024], metavar=("FEW", "MANY"))
    parser.add_argument("--cpu", action="store_true", help="compare CPU time, on a busy machine")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    warm(path for ranks in options.ranks for path in job_folder(ranks).iterdir())
    few, many = options.ranks
    print(f"| Command | {few:,} ranks | {many:,} ranks | Time | Memory per added rank | Targets |")
    print("|---|---|---|---|---|---|")
    met = [measure(name, options.ranks, options.cpu) for name in options.names or COMMANDS]
    shutil.rmtree(SCRATCH)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
