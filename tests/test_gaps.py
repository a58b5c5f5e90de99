"""What the report gives and withholds when a trace is incomplete."""

import pytest
from support import write_trace
from test_compute import MS, cpu, gpu, in_ms, label, shaped, step

import tracemend
from tracemend.cli import tables


def training(count=40):
    """In Kineto's order. An operator of 1 ms in each 2 ms launches a kernel of 0.5 ms."""
    starts = range(0, 2 * count, 2)
    host = [step(1, 0, 2 * count), label("forward", 0, 2)]
    host += [cpu("aten::mm", at, at + 1) for at in starts]
    return host, [each for at in starts for each in gpu("gemm", at + 0.1, at + 0.2, at + 0.7)]


def report_of(path):
    with tracemend.open(path) as run:
        return run.report()


def reasons(found):
    return {each.reason for each in found.withheld}


def cut(path, events, rank=0, ranks=1):
    text = write_trace(path, events, rank, ranks).read_text()
    path.write_text(text[: text.rindex('"ph"') + 2])
    return path


def test_a_cut_in_the_gpu_events_leaves_the_operators(tmp_path):
    host, device = training()
    found = report_of(cut(tmp_path / "a.json", host + device[:30]))
    [row] = found["operators"]
    assert (row["count"], row["total_ns"]) == (40, 40 * MS)
    assert row["self_ns"] is row["gpu_ns"] is None
    assert [each["annotation"] for each in found["annotations"]] == ["forward"]
    assert not found["gpu"] + found["kernels"]
    assert [verdict.code for verdict in found.verdicts] == ["incomplete-run"]


def test_a_cut_in_the_frames_may_have_taken_the_list_of_gpus(tmp_path):
    host = [shaped("aten::mm", at, at + 1, [2, 2], [2, 2]) for at in (1, 3)]
    frames = [cpu("main", at, at + 1, "python_function") for at in (0, 5)]
    found = report_of(cut(tmp_path / "a.json", host + frames))
    assert [(row["count"], row["self_ns"]) for row in found["operators"]] == [(2, None)]
    assert not found["flops"]


@pytest.mark.parametrize("order", ["amid the operators", "sorted by time"])
def test_a_cut_that_may_have_taken_operators_leaves_none(tmp_path, order):
    host, device = training()
    events = host[:20] if order == "amid the operators" else host[:3] + device[:2]
    found = report_of(cut(tmp_path / "a.json", events))
    assert not found["operators"]
    assert reasons(found) == {"the file is cut off"}


def test_a_cut_rank_takes_no_column_from_the_others(tmp_path):
    host, device = training()
    write_trace(tmp_path / "rank0.json", host + device, 0, 2)
    cut(tmp_path / "rank1.json", host[:-1] + device[:30], 1, 2)
    [row] = report_of(tmp_path)["operators"]
    assert (row["count"], row["gpu_ns"]) == (40, 20 * MS)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda device: device[:20], "the GPU's events end before the CPU's"),
        (lambda device: device[:5] + device[6:], "some launches lack their kernels"),
        (
            lambda device: [*device[:-1], device[-1] | {"dur": -1}],
            "some GPU work has no usable time",
        ),
        (lambda device: device[:-1], None),  # still queued when the recording ended
    ],
)
def test_lost_gpu_work_is_not_taken_for_idleness(tmp_path, spoil, reason):
    host, device = training()
    found = report_of(write_trace(tmp_path / "a.json", host + spoil(device)))
    assert reasons(found) == ({reason} if reason else set())
    assert bool(found["gpu"]) == bool(found.verdicts) == (reason is None)


@pytest.mark.parametrize(("shift", "pid", "words"), [(500, 99, "claim"), (10**6, 77, "jobs")])
def test_two_jobs_are_not_added_up(tmp_path, shift, pid, words):
    host, _ = training()
    write_trace(tmp_path / "a.json", host, 0, 1)
    write_trace(tmp_path / "b.json", [e | {"ts": e["ts"] + shift, "pid": pid} for e in host], 0, 1)
    found = report_of(tmp_path)
    assert not found["operators"]
    assert all(words in each for each in reasons(found))


def test_no_flop_rate_from_the_cpu_time_of_a_gpu_job(tmp_path):
    events = [shaped("aten::mm", 0, 1, [2, 2], [2, 2])]
    path = write_trace(tmp_path / "a.json", events, deviceProperties=[{"id": 0}])
    [row] = report_of(path)["flops"]
    assert (row["flops"], row["flop_per_s"]) == (16, None)


def test_a_call_that_blocks_beside_an_idle_gpu_does_not_wait_for_it(tmp_path):
    events = [*gpu("a", 1, 1.1, 3), cpu("cudaMemcpy", 2, 50, "cuda_runtime"), *gpu("b", 50, 51, 52)]
    [row] = report_of(write_trace(tmp_path / "a.json", events))["idle"]
    assert in_ms(row, "sync host") == [1, 47]


def test_occupancy_is_averaged_by_time_and_tensor_cores_go_by_name(tmp_path):
    fast, plain = "ampere_fp16_s16816gemm_fp16", "sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_ffma"
    events = gpu(fast, 1, 2, 5, **{"est. achieved occupancy %": 20})
    events += gpu(fast, 3, 5, 6, **{"est. achieved occupancy %": 60}) + gpu(plain, 4, 6, 7)
    events += gpu(fast, 5, 7, 9, **{"est. achieved occupancy %": 0})
    rows = report_of(write_trace(tmp_path / "a.json", events))["kernels"]
    assert [(e["occupancy_pct"], e["tensor_cores"]) for e in rows] == [(30, True), (None, None)]


def test_brief_tables_fit_the_screen(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    row = {"kernel": "void at::native::" + "k" * 200} | {f"t{n}_ns": 123_456 for n in range(12)}
    tables.print_rows([row])
    header, line = capsys.readouterr().out.splitlines()
    assert len(header) <= 80 >= len(line)
    assert line.startswith("kkk")


def test_a_cut_file_does_not_rule_out_running_out_of_memory(tmp_path):
    args = {"Device Type": 1, "Device Id": 0, "Addr": 8, "Bytes": 4, "Total Allocated": 4}
    event = cpu("[memory]", 1, 1, "cpu_instant_event", **args) | {"ph": "i"}
    [row] = report_of(cut(tmp_path / "a.json", [step(1, 0, 5), event, event]))["memory"]
    assert row["failures"] is None
