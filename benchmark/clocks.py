"""Measures the error of alignment on real recordings that were given wrong clocks.

    python benchmark/clocks.py [SEEDS]

Needs ../shared. Exits with 1 if a target is missed.
"""

import os
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from skewed import DLRM, MEGATRON, STRAGGLERS, outcome, slim

CASES = [  # label, sources, how they are skewed, and the targets for error and uncertainty
    ("Megatron, a host per rank", [MEGATRON], {}, 15, 200),
    ("Megatron, 4 ranks a host", [MEGATRON], {"ranks_per_host": 4}, 15, 200),
    ("DLRM, a host per rank", [DLRM], {}, 15, 200),
    ("DLRM, 4 ranks a host", [DLRM], {"ranks_per_host": 4}, 15, 200),
    ("Megatron, drift up to 300 ppm", [MEGATRON], {"drift_ppm": 300}, 30, 200),
    ("Megatron, the first 1 to 10 calls cut", [MEGATRON], {"cut": True}, 15, 200),
    ("Six gloo jobs with stragglers", STRAGGLERS, {}, 2000, float("inf")),
]


def outcomes(source, seeds, cut=False, **how):
    with tempfile.TemporaryDirectory() as name:
        os.environ["TRACEMEND_CACHE"] = name
        for seed in range(seeds):
            if cut or not seed:
                copy = slim(source, Path(name, str(seed)), seed if cut else None)
            yield outcome(copy, Path(name, f"skew{seed}"), seed=seed, host_names=seed % 2, **how)


def main(seeds=20):
    print("| Input | Worst error | Target | Largest uncertainty | Truth within it |")
    print("|---|---|---|---|---|")
    verdicts = []
    for label, sources, how, most_error, most_doubt in CASES:
        found = [each for source in sources for each in outcomes(source, int(seeds), **how)]
        error, doubt, _, drift, breaches = map(max, zip(*found, strict=True))
        covered = sum(each.covered for each in found) / len(found)
        invented = drift and "drift_ppm" not in how
        met = error <= most_error and doubt <= most_doubt and covered >= 0.95
        verdicts.append(met and not breaches and not (invented and sources is STRAGGLERS))
        target = f"{most_error:,} us{'' if verdicts[-1] else ', MISSED'}"
        print(
            f"| {label} | {error:,.0f} us | {target} | {doubt:,.0f} us | {covered:.0%} |",
            flush=True,
        )
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main(*sys.argv[1:])
