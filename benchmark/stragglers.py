"""Records fresh gloo jobs with a planted straggler, or none, and checks what the report finds.

    python benchmark/stragglers.py

Needs torch in this environment, and ../shared/record. Exits with 1 if any answer is wrong.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from inputs import SHARED

import tracemend

JOBS = [  # parallelism, rank, milliseconds, place, manner
    ("ddp", 0, 10, "data", "sleep"),
    ("ddp", 3, 50, "forward", "compute"),
    ("fsdp2", 1, 10, "forward", "sleep"),
    ("fsdp2", 3, 20, "data", "compute"),
    ("tp", 0, 10, "forward", "compute"),
    ("tp", 1, 15, "data", "sleep"),
    ("dp2-tp2", 0, 10, "forward", "sleep"),
    ("dp2-tp2", 3, 10, "data", "sleep"),
    *((parallel, 0, 0, "data", "sleep") for parallel in ("ddp", "fsdp2", "tp", "dp2-tp2")),
]
OPTIONS = "--parallel", "--slow-rank", "--delay-ms", "--place", "--how"


def is_right(job, folder):
    options = [str(word) for pair in zip(OPTIONS, job, strict=True) for word in pair]
    script = SHARED / "record/straggler.py"
    subprocess.run([sys.executable, script, folder, *options], check=True, capture_output=True)
    truth = json.loads((folder / "truth.json").read_text())
    with tracemend.open(folder) as run:
        rows = run.report("stragglers")["stragglers"]
    found = [(row["rank"], row["cause"], round(row["delay_ns"] / 1e6, 1)) for row in rows]
    expected = [(truth["slow_rank"], truth["place"])] * bool(job[2])
    right = [each[:2] for each in found] == expected
    right &= all(abs(ms / job[2] - 1) <= 0.2 for *_, ms in found if right)
    print("right" if right else "WRONG", job, found, flush=True)
    return right


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        verdicts = [is_right(job, Path(scratch, str(number))) for number, job in enumerate(JOBS)]
    sys.exit(not all(verdicts))
