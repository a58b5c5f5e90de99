"""The report as a whole: its contract, its printing, and traces that are odd or partial."""

import json
import random

import pytest
from gpu_job import GpuJob
from hypothesis import given
from hypothesis import strategies as st
from support import EXAMPLE, ROOT, cli, complete, write_trace

import tracemend
from tracemend.analysis.report import SECTIONS

STRAGGLER = ROOT / "examples/straggler"
GPU_KEYS = "total busy idle compute comm exposed_comm exposed_memcpy"


def report(source, **options):
    with tracemend.open(source, **options) as run:
        return run.report()


def test_the_first_screen_names_the_straggler():
    lines = cli("report", STRAGGLER).stdout.splitlines()
    assert lines[0].startswith("4 ranks, 3 steps of ")
    assert lines[2].startswith("1. Rank 2 arrives ")
    assert "in every step, in `preprocess`; without that" in lines[2]


def test_json_python_and_terminal_have_the_same_tables(tmp_path):
    folder = GpuJob(late={(1, None): 9000}).write(tmp_path)
    printed, found = json.loads(cli("report", folder, "--json").stdout), report(folder)
    assert {name: printed[name] for name in SECTIONS} == {name: found[name] for name in SECTIONS}
    assert {"code", "message"} <= printed["verdicts"][0].keys()
    assert {"rank", "delay_ns", "cause"} <= printed["stragglers"][0].keys()
    assert {f"{key}_ns" for key in GPU_KEYS.split()} <= printed["ranks"][0]["gpu"].keys()
    assert printed["hangs"] == []
    lines = cli("report", folder, "--section", "steps").stdout.splitlines()
    assert len(lines) == 2 + len(found["steps"]) == 2 + 4 * 6


def test_many_ranks_are_shown_as_a_range(tmp_path):
    text = cli("report", GpuJob(ranks=40, steps=3, slow_gpu={17: 2}).write(tmp_path)).stdout
    assert "Rank 17 arrives" in text
    assert "(rank 17)" in next(line for line in text.splitlines() if line.startswith("own"))
    assert len(text.splitlines()) < 80


def test_an_unknown_section_is_refused_with_the_known_ones():
    result = cli("report", "absent", "--section", "kernel")
    assert (result.returncode, "kernels" in result.stderr) == (2, True)


def test_names_stay_text(tmp_path):
    job = GpuJob(late={(1, None): 9000}, label="\x1b[2J\x07evil")
    text = cli("report", job.write(tmp_path)).stdout
    assert r"\x1b[2J\x07evil" in text
    assert "\x1b" not in text


def test_every_section_is_described():
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in SECTIONS if f"`{name}`" not in pages] == []


@pytest.mark.parametrize("output", ["merged.json", "run.parquet", "pieces"])
def test_a_rewritten_run_has_the_same_report(output, tmp_path):
    with tracemend.open(STRAGGLER) as run:
        path, before = tmp_path / output, run.report()
        run.split(path, by="step") if output == "pieces" else run.write(path)
    after = report(path)
    for name in ("stragglers", "waiting", "steps", "operators", "collectives", "critical_path"):
        assert after[name] == before[name]


def test_a_shrunk_run_withholds_what_it_gave_up(tmp_path):
    with tracemend.open(STRAGGLER) as run:
        run.shrink(tmp_path / "small.json", max_size=150_000)
    found = report(tmp_path / "small.json")
    withheld = {each.section: each.reason for each in found.withheld}
    assert "shrinking gave up" in withheld["operators"]
    assert found["operators"] == found["critical_path"] == []


NAMES = {
    "cpu_op": ["aten::mm", "aten::conv2d", "MmBackward0", "record_param_comms", "ProfilerStep#1"],
    "user_annotation": ["ProfilerStep#1", "ProfilerStep#2", "ProfilerStep#5", "gloo:all_reduce"],
    "kernel": ["gemm", "ncclDevKernel_AllReduce", "ncclDevKernel_SendRecv"],
    "cuda_runtime": ["cudaLaunchKernel", "cudaStreamSynchronize", "cudaGraphLaunch"],
    "gpu_memcpy": ["Memcpy HtoD (Pageable -> Device)"],
    "python_function": ["nn.Module: Linear_0", "f.py(1): g"],
    "cpu_instant_event": ["[memory]", "[OutOfMemory]"],
}
KEYS = ["Input Dims", "Input type", "bytes", "Bytes", "Addr", "Total Allocated", "Sequence number"]
VALUES = [0, -5, 7, 2**70, 1e300, "x", None, [], [[2, 3], [3, 4]], [["a"]], ["float"], {"a": 1}]


@given(st.integers(0, 10**6))
def test_nonsense_still_gives_a_report(tmp_path_factory, seed):
    rng, folder = random.Random(seed), tmp_path_factory.mktemp("nonsense")
    cats = rng.sample(sorted(NAMES), rng.randint(1, len(NAMES)))
    for rank in range(rng.randint(1, 3)):
        events = []
        for cat in rng.choices(cats, k=rng.choice([1, 3, 40])):
            args = {key: rng.choice(VALUES) for key in rng.sample(KEYS, 3)}
            ts, dur = rng.randrange(30) * 500, rng.choice([0, 1, 500, 3000, 9000, -1])
            event = complete(rng.choice(NAMES[cat]), ts, dur, cat=cat, tid=rng.randint(1, 2))
            event["args"] = args | {"correlation": rng.randrange(5)}
            events.append(event | {"ph": "i"} if "instant" in cat else event)
        write_trace(folder / f"rank{rank}.json", events, rank, 3)
    with tracemend.open(folder) as run:
        found = run.report()
        assert run.tree().name
    json.dumps(found.to_dict(), allow_nan=False)
    assert len(found["ranks"]) == len(list(folder.iterdir()))
    assert all(row["dur_ns"] > 0 for row in found["critical_path_segments"])


@pytest.mark.parametrize("how", ["repair", "merged.json", "run.parquet", "pieces"])
def test_damage_is_not_forgotten_in_an_output(how, tmp_path):
    output = tmp_path / how
    if how == "repair":
        tracemend.repair(EXAMPLE, output)
    else:
        with tracemend.open(EXAMPLE) as run:
            run.split(output, by="step") if how == "pieces" else run.write(output)
    withheld = report(output).withheld
    assert {(*each.ranks, each.reason) for each in withheld} == {(2, "the file is cut off")}
