"""Times matching and solving on a simulated job of 1,024 ranks and over a million collective calls.

    python benchmark/large_job.py [DIALECT...]

The files are read beforehand. Exits with 1 if a dialect takes longer than the target.
"""

import sys
import time
from pathlib import Path

import peers

from tracemend.clocks.alignment import Alignment
from tracemend.model.work import Work
from tracemend.store.loading import load

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from simulator import Job

TARGET_SECONDS = 5


def measure(dialect, ranks_per_host):
    job = Job(1, 8, 16, 8, 6, 12, 6, dialect, ranks_per_host, drift_ppm=50)
    folder = peers.WORK / "inputs" / f"1024-{dialect}-{ranks_per_host}"
    if not folder.exists():
        job.write(folder.with_suffix(".draft")).rename(folder)
    with Work() as work:
        run = load([folder], work, None)
    start = time.perf_counter()
    alignment = Alignment(run)
    seconds, found = time.perf_counter() - start, alignment.collectives
    error = max(map(job.error, alignment.clocks.values()))
    print(
        f"| {dialect} | {1024 // ranks_per_host:,} | {len(found.calls):,} | "
        f"{1 - found.unmatched.mean():.1%} | {error:.0f} us | "
        f"{seconds:.1f} s{', MISSED' * (seconds > TARGET_SECONDS)} |",
        flush=True,
    )
    return seconds <= TARGET_SECONDS


if __name__ == "__main__":
    print("| Dialect | Hosts | Calls | Matched | Worst error | Time |\n|---|---|---|---|---|---|")
    cases = [(name, 8) for name in sys.argv[1:]] or [("seq", 8), ("named", 1), ("declared", 8)]
    met = [measure(*case) for case in cases]
    sys.exit(not all(met))
