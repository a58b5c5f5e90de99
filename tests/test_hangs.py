"""Hangs, from real dumps and from jobs whose fault is known."""

import json
import pickle
import re
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CASES, EXAMPLE, SHARED, needs_shared

import tracemend

DUMPS = CASES / "flight-recorder"


def report(*paths):
    with tracemend.open(*paths) as run:
        return run.report("hangs")


def brief(row):
    return row["group"], row["cause"], row["missing_ranks"], row["waiting_ranks"]


def call(group, seq, name="all_reduce", state="scheduled", size=8, **more):
    return {
        "process_group": (group, ""),
        "profiling_name": f"nccl:{name}",
        "collective_seq_id": seq,
        "state": state,
        "retired": state == "completed",
        "time_created_ns": 1,
        "input_sizes": [[size]],
        "input_dtypes": ["Float"],
    } | more


def done(group, seq, name="all_reduce", **more):
    return call(group, seq, name, "completed", **more)


def job(folder, groups, entries):
    for rank, own in entries.items():
        config = {name: {"ranks": str(ranks)} for name, ranks in groups.items() if rank in ranks}
        dump = {"version": "2.10", "pg_config": config, "pg_status": {}, "entries": own}
        (folder / f"dump_{rank}").write_bytes(pickle.dumps(dump))
    return report(folder)


@needs_shared
@pytest.mark.parametrize("name", ["gpu-error-1st", "gpu-error-2nd", "lock-gil-1st"])
def test_the_reference_names_the_same_ranks(name):
    folder = SHARED / "corpus/flight-recorder" / name
    [reference] = (folder / "expected").glob("*_reference.txt")
    line = reference.read_text().splitlines()[1]
    group, _, operation, _, _, missing = map(str.strip, line.split("|"))
    found = report(folder)
    first = found["hangs"][0]
    assert (first["group"], f"nccl:{first['operation']}") == (group, operation)
    assert first["missing_ranks"] == first["culprit_ranks"] == json.loads(f"[{missing}]")
    waiting = {rank for row in found["hangs"] for rank in row["waiting_ranks"]}
    assert waiting == set(range(16)) - set(first["missing_ranks"])
    [verdict] = found.verdicts
    injected = re.search(r"\[(.*)\]", (folder / "expected/fault_injection.log").read_text())[1]
    assert f"ranks {injected}" in verdict.message + verdict.evidence


@pytest.mark.parametrize("case", ["hang", "hang-json"])
def test_the_cause_comes_before_the_group_that_it_holds_up(case):
    found = report(DUMPS / case)
    assert [(row["group"], row["seq"], row["missing_ranks"]) for row in found["hangs"]] == [
        ("2", 3, [2]),
        ("0", 5, [2, 3]),
    ]
    assert [row["culprit_ranks"] for row in found["hangs"]] == [[2], [2]]
    assert [verdict.code for verdict in found.verdicts] == ["hang"]


def line_called_from(row):
    number = int(re.fullmatch(r"train_step \(job.py:(\d+)\)", row["called_from"])[1])
    assert row["called_from"] in row["stack"]
    return (DUMPS / "job.py").read_text().splitlines()[number - 1].strip()


def test_the_stack_leads_to_the_line_of_the_call():
    assert line_called_from(report(DUMPS / "hang")["hangs"][0]) == "dist.all_reduce(x, group=pair)"


def test_a_mismatch_shows_the_odd_rank_and_its_line():
    found = report(DUMPS / "mismatch")
    [row] = found["hangs"]
    assert (row["cause"], row["culprit_ranks"], row["missing_ranks"]) == ("mismatch", [1], [])
    assert line_called_from(row) == "dist.broadcast(x, 0)"
    assert [verdict.code for verdict in found.verdicts] == ["collective-mismatch"]


def test_a_healthy_job_has_no_hang():
    found = report(DUMPS / "healthy")
    assert (found["hangs"], found.verdicts, found.withheld) == ([], [], [])


def test_old_gloo_leaves_finished_calls_scheduled(tmp_path):
    old = call("0", 1, retired=True, profiling_name="gloo:all_reduce")
    assert not job(tmp_path, {"": [0, 1]}, {0: [old], 1: [old]})["hangs"]


def test_a_rank_without_a_dump_is_not_said_to_be_missing(tmp_path):
    shutil.copytree(DUMPS / "hang", tmp_path, dirs_exist_ok=True)
    (tmp_path / "comm_lib_trace_rank_2").write_bytes(b"")
    found = report(tmp_path)
    first = found["hangs"][0]
    assert (*brief(first), first["undumped_ranks"]) == ("2", "no-dump", [], [3], [2])
    assert [(f.code, f.path[-6:]) for f in found.findings] == [("unreadable", "rank_2")]


def test_dumps_beside_traces_and_in_both_forms():
    found = report(EXAMPLE, DUMPS / "hang-json", DUMPS / "hang")
    assert found["hangs"] == report(DUMPS / "hang")["hangs"]


def test_groups_used_in_different_orders_are_a_deadlock(tmp_path):
    groups = {"a": [0, 1], "b": [0, 1], "c": [0, 2]}
    found = job(tmp_path, groups, {0: [call("a", 1)], 1: [call("b", 1)], 2: [call("c", 1)]})
    assert [brief(row) for row in found["hangs"]] == [
        ("a", "deadlock", [1], [0]),
        ("b", "deadlock", [0], [1]),
        ("c", "another-stall", [0], [2]),
    ]
    assert len(found.verdicts) == 1


def test_sizes_must_agree_except_in_all_to_all(tmp_path):
    def with_sizes(name):
        entries = {rank: [call("0", 1, name, size=8 + (rank == 1))] for rank in range(3)}
        return job(tmp_path, {"0": [0, 1, 2]}, entries)["hangs"][0]

    assert with_sizes("all_reduce")["culprit_ranks"] == [1]
    assert with_sizes("all_to_all")["cause"] == "unfinished"


def test_a_mismatch_that_went_through_explains_the_later_stall(tmp_path):
    entries = {0: [done("0", 1, size=4), call("0", 2)], 1: [done("0", 1)]}
    [row] = job(tmp_path, {"0": [0, 1]}, entries)["hangs"]
    assert row["mismatch"].startswith("#1 ") and row["missing_ranks"] == [1]


def test_a_peer_is_counted_within_its_group(tmp_path):
    [row] = job(tmp_path, {"p": [3, 7]}, {3: [call("p", 0, "recv 0<-1")], 7: []})["hangs"]
    assert brief(row) == ("p", "not-joined", [7], [3])


@pytest.mark.parametrize(("state", "stalls"), [("completed", 0), ("scheduled", 1)])
def test_a_batch_of_transfers_ends_with_its_closing_entry(tmp_path, state, stalls):
    batch = [call("0", 0, "send 0->1"), call("0", 0, "coalesced", state)]
    assert len(job(tmp_path, {"0": [0, 1]}, {0: batch, 1: []})["hangs"]) == stalls


def test_the_root_of_a_broadcast_may_finish_alone(tmp_path):
    entries = {0: [done("0", 1, "broadcast")], 1: [call("0", 1, "broadcast")], 2: []}
    assert job(tmp_path, {"0": [0, 1, 2]}, entries)["hangs"][0]["missing_ranks"] == [2]


def test_dumps_from_different_moments_of_a_running_job_blame_nobody(tmp_path):
    entries = {0: [call("0", 1)], 1: [done("0", 1), done("0", 2), call("0", 3)]}
    found = job(tmp_path, {"0": [0, 1]}, entries)
    assert not found.verdicts
    assert [each.ranks for each in found.withheld] == [[0]]


@settings(max_examples=30)
@given(st.data())
def test_a_simulated_job_blames_the_rank_that_stopped(tmp_path_factory, data):
    """Ranks of a 2 by 3 mesh block in each call, until nobody can go on."""
    layouts = [[[0, 1, 2], [3, 4, 5]], [[0, 3], [1, 4], [2, 5]], [list(range(6))]]
    program = data.draw(st.lists(st.sampled_from(layouts), min_size=1, max_size=12))
    culprit, stop = data.draw(st.integers(0, 5)), data.draw(st.integers(0, len(program) - 1))
    entries, blocked, counts = {rank: [] for rank in range(6)}, set(), {}
    for index, layout in enumerate(program):
        blocked |= {culprit} if index == stop else set()
        for ranks in layout:
            seq = counts[str(ranks)] = counts.get(str(ranks), 0) + 1
            stuck = bool(blocked & set(ranks))
            for rank in set(ranks) - blocked:
                entries[rank].append((call if stuck else done)(str(ranks), seq))
            blocked |= set(ranks) if stuck else set()
    groups = {str(ranks): ranks for layout in layouts for ranks in layout}
    found = job(tmp_path_factory.mktemp("job"), groups, entries)
    assert found["hangs"][0]["missing_ranks"] == [culprit]
    assert all(row["culprit_ranks"] == [culprit] for row in found["hangs"])
    assert {rank for row in found["hangs"] for rank in row["waiting_ranks"]} == blocked - {culprit}
