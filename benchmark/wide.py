"""Times every job on inputs of many shapes, each beside the fastest peer that can read it.

    python benchmark/wide.py [--size large|small] [--without-viewer] [SHAPE...]

Prints how many times sooner Tracemend ends. Exits with 1 if a job on an input of
100 MB or more is under twice as fast.
"""

import argparse
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import chakra_peer
import peers
import viewer
from inputs import INPUTS
from playwright.sync_api import sync_playwright
from shapes import RECORDED, SHAPES
from speed import API, OURS, OUTPUT, SCRATCH, THEIRS, TRACEMEND, Job

TARGET, TARGET_FROM = 2, 100 * 10**6
CLOSE = 2.3  # a job below this gets two more rounds
NODES = "SELECT name, count(*) AS calls FROM nodes GROUP BY name ORDER BY calls DESC LIMIT 10"
REPORT = "import sys, tracemend; tracemend.open(sys.argv[1]).report()"
HTA_LOAD = """
import os, sys
from hta.trace_analysis import TraceAnalysis
assert len(TraceAnalysis(trace_dir=sys.argv[1]).t.traces) == len(os.listdir(sys.argv[1]))
"""
ON_NODES = {"`check`", "`repair`", "`sql`", "`tree`", "`convert` to .et", "API: `sql`"}


def jobs_on(shape, path, size):
    query, output = NODES if shape == "nodes" else OURS, SCRATCH / "out"
    most = f"{max(size // 4, 10**6)}B"
    commands = {
        "`check`": ["check"],
        "`repair`": ["repair", "-o", output if path.is_dir() else OUTPUT],
        "`sql`": ["sql", query],
        "`report`": ["report"],
        "`tree`": ["tree"],
        "`diff` of two": ["diff", twin_of(path)],
        "`merge`": ["merge", "-o", OUTPUT],
        "`shrink`": ["shrink", "-o", OUTPUT, "--max-size", most],
        "`split`": ["split", "-o", output, "--max-size", most],
    }
    for suffix in (".pftrace", ".parquet", ".html", *[".et"] * (shape == "nodes")):
        commands[f"`convert` to {suffix}"] = ["convert", "-o", output.with_suffix(suffix)]
    jobs = [Job(name, [TRACEMEND, *words, path]) for name, words in commands.items()]
    jobs[0].statuses = (0, 1)
    jobs.append(Job("API: `sql`", [sys.executable, "-c", API, query, path]))
    jobs.append(Job("API: `report`", [sys.executable, "-c", REPORT, path]))
    return [job for job in jobs if shape != "nodes" or job.name in ON_NODES]


def size_of(path):
    return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))


def twin_of(path):
    """The same bytes under another name, which the cache takes for another input."""
    twin = path.parent / "twins" / path.name
    if not twin.exists():
        twin.parent.mkdir(exist_ok=True)
        for file in path.iterdir() if path.is_dir() else [path]:
            link = twin / file.name if path.is_dir() else twin
            link.parent.mkdir(exist_ok=True)
            link.hardlink_to(file)
    return twin


def peer_of(shape, path):
    if shape == "nodes":
        return Job("Chakra", chakra_peer.converter_command(SCRATCH / "peer.et", path))
    if shape == "files":
        return Job("HTA", [peers.hta_python(), "-c", HTA_LOAD, path])
    return Job("Perfetto", [peers.perfetto(), "query", path, THEIRS])


def ratio_of(job, peer):
    return median(peer.seconds) * (1 + ("two" in job.name)) / median(job.seconds)


def first_frames(path, sound):
    with sync_playwright() as playwright:
        pages = viewer.ours(playwright, path, roaming=False), viewer.perfetto(playwright, sound)
    return [page["seconds"] for page in pages]


def measure(shape, size, with_viewer):
    """The table's column, and whether it meets the target."""
    # In a process of its own: a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as process:
        path = process.submit(make, shape, size).result()
    plain = INPUTS / RECORDED[size] if shape in ("faults", "gzip") else path
    sound = plain if shape == "faults" else path  # no peer can read the faults
    peer, jobs = peer_of(shape, sound), jobs_on(shape, path, size_of(plain))
    has_target = size_of(plain) >= TARGET_FROM
    jobs[0].run()  # fills the page cache
    jobs[0].seconds.clear()
    for job in (peer, *jobs):
        job.run()
    close = [job for job in jobs if ratio_of(job, peer) < CLOSE and has_target]
    for job in (peer, *close) * 2 if close else ():
        job.run()
    theirs, ratios = median(peer.seconds), {job.name: ratio_of(job, peer) for job in jobs}
    if with_viewer and peer.name == "Perfetto":
        own, their_page = first_frames(path, sound)
        ratios["viewer"] = their_page / own
    missed = {name for name, ratio in ratios.items() if has_target and ratio < TARGET}
    column = {"MB": f"{size_of(path) / 10**6:,.0f}", "Peer": peer.name, "Its s": f"{theirs:.2f}"}
    for name, ratio in ratios.items():
        column[name] = f"**{ratio:.1f}**" if name in missed else f"{ratio:.1f}"
    column["Our most s"] = f"{max(median(job.seconds) for job in jobs):.2f}"
    column["Our most MB"] = f"{max(job.peak for job in jobs):,}"
    print(shape, column, file=sys.stderr, flush=True)
    return column, not missed


def make(shape, size):
    return SHAPES[shape](size)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--size", choices=["large", "small"], default="large")
    parser.add_argument("--without-viewer", action="store_true")
    options = parser.parse_args()
    shapes = options.shapes or list(SHAPES)
    results = [measure(shape, options.size, not options.without_viewer) for shape in shapes]
    columns = [column for column, _ in results]
    print("| |", " | ".join(shapes), "|\n" + "|---" * (len(shapes) + 1) + "|")
    names = dict.fromkeys(name for column in columns for name in column)
    for name in sorted(names, key=lambda name: name.startswith("Our")):
        print(f"| {name} |", " | ".join(column.get(name, "") for column in columns), "|")
    shutil.rmtree(SCRATCH)
    sys.exit(not all(met for _, met in results))


if __name__ == "__main__":
    main()
