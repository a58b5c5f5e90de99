"""Times each analysis of the report alone, on a run that is open and cached.

    python benchmark/analyses.py [PATH...]

Each time includes reading the rows from the cache, which the whole report does only once.
"""

import sys
import time

import inputs

import tracemend
from tracemend.analysis.report import ANALYSES


def seconds(run, sections):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        run.report(*sections)
        times.append(time.perf_counter() - start)
    return f"{sorted(times)[1]:.2f} s"


def main():
    if not (paths := sys.argv[1:]):
        inputs.main()
        paths = [path for name in ("355MB.json", "megatron") for path in inputs.INPUTS.glob(name)]
    runs = [tracemend.open(path) for path in paths]
    print("| Sections |", *(f"{str(path).split('/')[-1]} |" for path in paths))
    print("|---" * (len(paths) + 1) + "|")
    for sections in [*(each.sections for each in ANALYSES), ()]:
        names = ", ".join(f"`{name}`" for name in sections) or "all"
        print(f"| {names} |", *(f"{seconds(run, sections)} |" for run in runs), flush=True)


if __name__ == "__main__":
    main()
