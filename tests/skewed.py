"""Real recordings of one host, given wrong clocks by `../shared/record/skew.py`."""

import gzip
import json
import random
import runpy
from typing import NamedTuple

from support import SHARED, text_of

import tracemend

MEGATRON, DLRM = (SHARED / "corpus/kineto" / name for name in ("megatron-tp8", "dlrm-8rank"))
STRAGGLERS = [
    SHARED / "cases/straggler" / name
    for name in ("ddp", "ddp-compute", "ddp-even", "dp2-tp2", "fsdp2", "tp")
]


class Outcome(NamedTuple):
    """Microseconds, of the worst rank at the worst moment."""

    error: float
    uncertainty: float
    covered: bool
    drift_ppm: float
    breaches: int


BREACHES = """SELECT count(*) FROM (SELECT id FROM collectives
    WHERE id IS NOT NULL AND regexp_matches(operation, 'all|scatter|barrier')
    GROUP BY id HAVING min(ts + dur) < max(ts))"""


def is_call(event):
    name = event.get("name", "")
    return name.startswith("gloo:") or (event.get("cat") == "kernel" and name.startswith("nccl"))


def slim(source, folder, cut_seed=None):
    """A copy without computation, which is quicker to skew. With `cut_seed`, half of the ranks
    lack their first 1 to 10 collectives."""
    folder.mkdir(parents=True)
    paths, rng = sorted(source.glob("*.json.gz")), random.Random(cut_seed)
    late = [] if cut_seed is None else rng.sample(paths, len(paths) // 2)
    for path in paths:
        trace = json.loads(text_of(path))
        events = trace["traceEvents"]
        calls = sorted(filter(is_call, events), key=lambda event: event["ts"])
        links = {call.get("args", {}).get("correlation") for call in calls} - {None}
        gone = set(map(id, calls[: rng.randint(1, 10)] if path in late else ()))
        trace["traceEvents"] = [
            event
            for event in events
            if id(event) not in gone
            and (
                event.get("cat") not in ("cpu_op", "kernel", "cuda_runtime", "ac2g")
                or event.get("args", {}).get("correlation") in links
                or "comms" in event["name"]
            )
        ]
        (folder / path.name).write_bytes(gzip.compress(json.dumps(trace).encode(), 1))
    return folder


def skew(source, folder, **how):
    runpy.run_path(str(SHARED / "record/skew.py"))["skew"](source, folder, **how)


def outcome(source, folder, **how):
    """Skews the source, aligns it, and compares each rank's first and last moment to the truth."""
    skew(source, folder, **how)
    ends = "SELECT min(ts), max(ts) FROM slices GROUP BY rank ORDER BY rank"
    with tracemend.open(source, align="none") as recorded, tracemend.open(folder) as run:
        true, found = (each.sql(ends).to_pylist() for each in (recorded, run))
        errors = [
            max(abs(ours[key] - theirs[key]) for key in ours)
            for ours, theirs in zip(found, true, strict=True)
        ]
        bounds = [
            float("inf") if clock.uncertainty_ns is None else clock.uncertainty_ns
            for clock in run.ranks
        ]
        # skew.py computes in floats, which round epoch microseconds to a quarter.
        covered = all(error <= bound + 500 for error, bound in zip(errors, bounds, strict=True))
        drift = max(abs(clock.drift_ppm) for clock in run.ranks)
        breaches = run.sql(BREACHES).column(0)[0].as_py()
    return Outcome(max(errors) / 1000, max(bounds) / 1000, covered, drift, breaches)
