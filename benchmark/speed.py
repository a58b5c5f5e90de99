"""Times Tracemend beside its peers, and prints the ratios against their targets.

    python benchmark/speed.py [--rounds N] [WORD...]

Each figure is the median of whole processes, taken in turns with the peer's, with our cache empty
and the input in the page cache. WORDs choose the groups to run. Exits with 1 if a target is missed.
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import chakra_peer
import peers
from inputs import INPUTS

SCRATCH = peers.WORK / "scratch"
OUTPUT = SCRATCH / "out.json"
TRACEMEND = Path(sys.executable).with_name("tracemend")
OURS = "SELECT name, sum(self_dur) AS ns FROM slices GROUP BY name ORDER BY ns DESC LIMIT 10"
THEIRS = "SELECT name, sum(dur) AS ns FROM slice GROUP BY name ORDER BY ns DESC LIMIT 10"
WITH_ARGS = OURS.replace("name,", "name, max(args->>'Ev Idx'),")
API = "import sys, tracemend; tracemend.open(sys.argv[2]).sql(sys.argv[1])"
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
run = TraceAnalysis(trace_dir=sys.argv[1])
run.get_temporal_breakdown(visualize=False)
run.get_comm_comp_overlap(visualize=False)
run.get_idle_time_breakdown(ranks=list(range(8)), visualize=False)
run.get_gpu_kernel_breakdown(visualize=False)
"""


@dataclass
class Job:
    name: str
    command: list
    ratio: float | None = None  # at least this many times faster than the peer
    margin: float | None = None  # or at most this many seconds slower
    megabytes: int | None = None
    memory_share: float | None = None  # of the peer's
    cached: bool = False
    statuses: tuple = (0,)
    seconds: list = field(default_factory=list)
    peak: int = 0

    def run(self):
        if not self.cached:
            shutil.rmtree(SCRATCH, ignore_errors=True)
        SCRATCH.mkdir(exist_ok=True)
        environment = os.environ | {"TRACEMEND_CACHE": str(SCRATCH), "OPENBLAS_NUM_THREADS": "1"}
        with (SCRATCH / "log").open("w") as log:
            start = time.perf_counter()
            process = subprocess.Popen(self.command, env=environment, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
        self.seconds.append(time.perf_counter() - start)
        self.peak = max(
            self.peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) // 10**6
        )
        if os.waitstatus_to_exitcode(status) not in self.statuses:
            sys.exit(f"{self.name} failed:\n{(SCRATCH / 'log').read_text()[-2000:]}")


def against_perfetto(name, megabytes):
    path = INPUTS / name
    packed = name.endswith(".gz")
    return Job("Perfetto", [peers.perfetto(), "query", path, THEIRS]), [
        Job(f"`sql`, {name}", [TRACEMEND, "sql", OURS, path], 3 if packed else 5, None, megabytes),
        Job(f"`check`, {name}", [TRACEMEND, "check", path], None if packed else 6, None, megabytes),
        Job(
            f"`sql` that reads args, {name}",
            [TRACEMEND, "sql", WITH_ARGS, path],
            2,
            None,
            megabytes,
        ),
        Job(f"API, {name}", [sys.executable, "-c", API, OURS, path], 2, None, megabytes),
        Job(f"`report`, {name}", [TRACEMEND, "report", path], 2, None, megabytes * 3 // 2),
        Job(f"`tree`, {name}", [TRACEMEND, "tree", path], 2, None, megabytes * 3 // 2),
        *([] if packed else rewrites(name, megabytes)),
    ]


def rewrites(name, megabytes):
    path, commands = INPUTS / name, {"shrink": "out.json", "split": "out"}
    outputs = [*commands.items(), ("convert", "out.pftrace"), ("convert", "out.parquet")]
    return [
        Job(
            f"`{command}`{f' to {Path(output).suffix}' * (command == 'convert')}, {name}",
            [TRACEMEND, command, path, "-o", SCRATCH / output],
            2.5,
            None,
            megabytes,
        )
        for command, output in outputs
    ]


def reports():
    folder = INPUTS / "megatron"
    api = "import sys, tracemend; tracemend.open(sys.argv[1]).report()"
    return Job("HTA", [peers.hta_python(), "-c", HTA, folder]), [
        Job("`report`, megatron", [TRACEMEND, "report", folder], 20, memory_share=1 / 3),
        Job("API, megatron", [sys.executable, "-c", api, folder], 20, memory_share=1 / 3),
        Job("`diff` of two, megatron", [TRACEMEND, "diff", folder, folder], 10),
    ]


def graphs():
    command = [TRACEMEND, "convert", chakra_peer.recording(), "-o", SCRATCH / "job.et"]
    peer = Job("Chakra", chakra_peer.converter_command(SCRATCH / "peer.et"))
    return peer, [Job("`convert` to .et, execution-trace", command, 10)]


def repairs():
    peer = Job("jsonrepair", [peers.jsonrepair(), INPUTS / "cut.json", "-o", OUTPUT])
    return peer, [
        Job(f"`repair`, {name}", [TRACEMEND, "repair", INPUTS / name, "-o", OUTPUT], 10, None, 500)
        for name in ("cut.json", "faults.json")
    ]


def merges():
    ranks = [INPUTS / "rank0.json", INPUTS / "rank1.json"]
    return Job("Composer", [*peers.composer_merger(), "-o", OUTPUT, *ranks]), [
        Job("`merge`, 2 x 355MB.json", [TRACEMEND, "merge", *ranks, "-o", OUTPUT], 40, None, 500)
    ]


def against_imports(name, arguments, libraries, margin):
    peer = Job("importing", [sys.executable, "-c", f"import {libraries}"], cached=True)
    return peer, [Job(name, [TRACEMEND, *arguments], margin=margin, cached=True)]


GROUPS = {
    "355MB": lambda: against_perfetto("355MB.json", 500),
    "2.1GB": lambda: against_perfetto("2.1GB.json", 1000),
    "gpu": lambda: against_perfetto("gpu.json", 500),
    "gzip": lambda: against_perfetto("355MB.json.gz", 500),
    "report": reports,
    "repair": repairs,
    "merge": merges,
    "chakra": graphs,
    "cached": lambda: against_imports(
        "`sql` again, cached", ["sql", OURS, INPUTS / "355MB.json"], "click, msgspec, duckdb", 0.3
    ),
    "small": lambda: against_imports(
        "`check`, 5MB.json", ["check", INPUTS / "5MB.json"], "click, msgspec, numpy", 0.1
    ),
    "help": lambda: against_imports("`--help`", ["--help"], "click", 0.1),
}


def measure(peer, jobs, rounds):
    """Prints a row for each job, and returns whether all met their targets."""
    for job in jobs:  # fills the page cache, and ours where a job wants that
        job.run()
        job.seconds, job.peak = [], 0
    for _ in range(rounds * (4 if peer.cached else 1)):
        for job in (peer, *jobs) if sum(peer.seconds) < 90 else jobs:
            job.run()
    verdicts = []
    for job in jobs:
        ours, theirs = median(job.seconds), median(peer.seconds)
        if job.margin:
            result, target, met = (
                f"{ours - theirs:+.2f} s",
                f"+{job.margin} s",
                ours - theirs <= job.margin,
            )
        else:
            result, target = f"{theirs / ours:.1f}x", f"{job.ratio}x" if job.ratio else "none"
            met = theirs / ours >= (job.ratio or 0)
        most = peer.peak * job.memory_share if job.memory_share else job.megabytes
        verdicts.append(met and job.peak <= (most or job.peak))
        print(
            f"| {job.name} | {ours:.2f} s, {job.peak} MB | {peer.name} {theirs:.2f} s, "
            f"{peer.peak} MB | {result} | {target}{'' if verdicts[-1] else ', MISSED'} |",
            flush=True,
        )
    return all(verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="WORD", help=", ".join(GROUPS))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    # In a process of its own: a child's peak memory starts from its parent's.
    subprocess.run([sys.executable, Path(__file__).with_name("inputs.py")], check=True)
    compileall.compile_dir(Path(__file__).parent.parent / "src", quiet=1)  # as an install does
    print("| Job | Tracemend | Peer | Result | Target |\n|---|---|---|---|---|")
    met = True
    for name in options.groups or GROUPS:
        if name in ("gpu", "report") and not (INPUTS / "gpu.json").exists():
            print(f"| {name} | skipped: ../shared/corpus is absent | | | |")
        else:
            met &= measure(*GROUPS[name](), options.rounds)
    shutil.rmtree(SCRATCH, ignore_errors=True)
    sys.exit(not met)


if __name__ == "__main__":
    main()
