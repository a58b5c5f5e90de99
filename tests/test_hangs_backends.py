"""Flight-recorder dumps of each backend, and of jobs that were still running."""

import os
import pickle
import shutil
import time

import pytest
from gloo_jobs import run_ranks
from hypothesis import given, settings
from hypothesis import strategies as st
from test_hangs import brief, call, done, report

SECOND = 10**9
START_NS = 1_700_000_000 * SECOND
TIMEOUT_SECONDS = 600


@pytest.fixture(scope="module")
def gloo_dumps(tmp_path_factory):
    return run_ranks("hanging.record_scenarios", tmp_path_factory.mktemp("gloo"), 3)


def delay_file_times(directory, output_directory, seconds):
    shutil.copytree(directory, output_directory)
    for path in output_directory.iterdir():
        os.utime(path, (path.stat().st_mtime + seconds,) * 2)
    return output_directory


def get_codes(result):
    return [verdict.code for verdict in result.verdicts]


@pytest.mark.parametrize("suffix", ["", "-active"])
@pytest.mark.parametrize(
    ("scenario", "operation", "cause", "culprits"),
    [
        ("skipped", "all_reduce", "not-joined", [1]),
        ("skipped-send", "recv", "not-joined", [0]),
        ("any-source", "recv", "unfinished", []),
        ("deadlock", "recv", "deadlock", [0, 1, 2]),
    ],
)
def test_recorded_hang_names_its_cause(
    gloo_dumps, tmp_path, suffix, scenario, operation, cause, culprits
):
    result = report(delay_file_times(gloo_dumps / f"{scenario}{suffix}", tmp_path / "dumps", 300))
    row = result["hangs"][0]
    assert (row["operation"], row["cause"], row["culprit_ranks"]) == (operation, cause, culprits)
    assert (row["progress"], get_codes(result)) == ("overdue", ["hang"])


def test_recorded_timeout_is_recognized_although_unretired(gloo_dumps):
    result = report(gloo_dumps / "timeout")
    [row] = result["hangs"]
    assert (row["progress"], row["culprit_ranks"]) == ("timed-out", [1])
    assert result.verdicts[0].message.startswith("The job hangs: rank 1 never joined")


@pytest.mark.parametrize("scenario", ["finished", "unwaited-send"])
def test_recorded_finished_job_has_no_rows(gloo_dumps, tmp_path, scenario):
    result = report(delay_file_times(gloo_dumps / scenario, tmp_path / "dumps", 300))
    assert (result["hangs"], result.verdicts, result.withheld) == ([], [], [])


def test_unwaited_send_among_active_calls_is_no_hang(gloo_dumps, tmp_path):
    result = report(delay_file_times(gloo_dumps / "unwaited-send-active", tmp_path / "dumps", 300))
    assert get_codes(result) == ["pending-collective"]


@pytest.mark.parametrize("scenario", ["running", "running-active"])
def test_recorded_running_job_has_no_verdict(gloo_dumps, scenario):
    result = report(gloo_dumps / scenario)
    assert (result["hangs"], result.verdicts) == ([], [])


def create_entry(seq, name="all_reduce", backend="nccl2", is_done=False, second=0, **fields):
    defaults = {
        "profiling_name": f"{backend}:{name}",
        "time_created_ns": START_NS + int(second * SECOND),
        "timeout_ms": TIMEOUT_SECONDS * 1000,
        "op_id": seq - 1,
        "pg_id": 0,
    }
    return (done if is_done else call)("0", seq, **defaults | fields)


def report_job(directory, entries, dump_second=None, rank_count=None, statuses=None, prefix="dump"):
    """`entries` is by rank. Without `dump_second`, the files' times are those of a later copy."""
    config = {"0": {"ranks": str(list(range(rank_count or len(entries))))}}
    for rank, rank_entries in enumerate(entries):
        status = {"0": {"last_completed_collective": statuses[rank]}} if statuses else {}
        dump = {"version": "2.10", "pg_config": config, "pg_status": status}
        path = directory / f"{prefix}_{rank}"
        path.write_bytes(pickle.dumps(dump | {"entries": rank_entries}))
        is_copy = dump_second is None
        time_ns = time.time_ns() if is_copy else START_NS + int(dump_second * SECOND)
        os.utime(path, ns=(time_ns, time_ns))
    return report(directory)


@pytest.mark.parametrize(
    ("dump_second", "progress", "code_if_missing", "code_if_all_joined"),
    [
        (10, "brief", "pending-collective", "pending-collective"),
        (200, "overdue", "hang", "pending-collective"),
        (TIMEOUT_SECONDS + 1, "timed-out", "hang", "hang"),
        (None, "unknown", "hang", "pending-collective"),
        (-3600, "unknown", "hang", "pending-collective"),
    ],
)
def test_verdict_depends_on_pending_time(
    tmp_path, dump_second, progress, code_if_missing, code_if_all_joined
):
    entry = create_entry(1, frames=[{"name": "train", "filename": "train.py", "line": 3}])
    for other, code in (([], code_if_missing), ([entry], code_if_all_joined)):
        result = report_job(tmp_path, [[entry], other], dump_second)
        [row], [verdict] = result["hangs"], result.verdicts
        assert (row["progress"], verdict.code) == (progress, code)
        assert row["pending_ns"] == (None if progress == "unknown" else dump_second * SECOND)
        assert ("is unknown" in verdict.evidence) == (progress == "unknown")


def test_later_entries_prove_timeout_without_file_times(tmp_path):
    entries = [create_entry(1), create_entry(2, second=TIMEOUT_SECONDS + 5)]
    assert report_job(tmp_path, [entries, entries])["hangs"][0]["progress"] == "timed-out"


def test_immediate_failure_names_rank_without_dump(tmp_path):
    result = report_job(tmp_path, [[create_entry(1)]], dump_second=0.01, rank_count=2)
    assert get_codes(result) == ["pending-collective"]
    assert "no dump of rank 1" in result.verdicts[0].message


@settings(max_examples=30)
@given(st.data())
def test_simulated_running_job_has_no_verdict(tmp_path_factory, data):
    """Each rank arrives at its own time in every step, and is dumped at its own time."""
    step_seconds = data.draw(st.sampled_from([0.01, 1, 40]))
    arrivals = data.draw(st.lists(st.floats(0, 0.9), min_size=2, max_size=4))
    dump_step = data.draw(st.floats(4, 8))
    entries = []
    for arrival in arrivals:
        now = dump_step - data.draw(st.floats(0, 0.5))
        entries.append(
            [
                create_entry(step + 1, is_done=step + 1 <= now, second=start * step_seconds)
                for step in range(9)
                if (start := step + arrival) <= now
            ]
        )
    result = report_job(tmp_path_factory.mktemp("job"), entries, dump_step * step_seconds)
    assert (result["hangs"], result.verdicts) == ([], [])


@pytest.mark.parametrize("backend", ["mpi", "xccl", "ucc", "my-plugin"])
def test_backend_that_retires_at_issue(tmp_path, backend):
    entries = [create_entry(seq, backend=backend, retired=True) for seq in (1, 2, 3)]
    healthy = report_job(tmp_path, [entries, entries])
    assert (healthy["hangs"], healthy.verdicts) == ([], [])
    assert "does not record when a call finishes" in healthy.withheld[0].reason
    [row] = report_job(tmp_path, [entries, entries[:2]])["hangs"]
    assert (row["seq"], *brief(row)) == (3, "0", "not-joined", [1], [0])
    other = [*entries[:2], create_entry(3, "barrier", backend, retired=True)]
    assert report_job(tmp_path, [entries, entries, other])["hangs"][0]["culprit_ranks"] == [2]


def test_retired_nccl_call_has_timed_out(tmp_path):
    entry = create_entry(1, backend="nccl", retired=True)
    assert get_codes(report_job(tmp_path, [[entry], [entry]])) == ["hang"]


@pytest.mark.parametrize(("last_op_id", "missing_ranks"), [(4, [[1]]), (5, [])])
def test_status_of_hooked_backend_counts_transfers(tmp_path, last_op_id, missing_ranks):
    entry = create_entry(4, op_id=5, p2p_seq_id=2)
    result = report_job(tmp_path, [[entry], []], statuses=[4, last_op_id])
    assert [row["missing_ranks"] for row in result["hangs"]] == missing_ranks


@pytest.mark.parametrize(("last_output", "cause"), [(5, "unfinished"), (6, "mismatch")])
def test_uneven_all_gather_compares_outputs(tmp_path, last_output, cause):
    entries = [
        [create_entry(1, "all_gather", size=3, output_sizes=[[3], [5]])],
        [create_entry(1, "all_gather", size=last_output, output_sizes=[[3], [last_output]])],
    ]
    assert report_job(tmp_path, entries)["hangs"][0]["cause"] == cause


@settings(max_examples=20)
@given(st.data())
def test_all_to_all_mismatch_matches_split_matrix(tmp_path_factory, data):
    ranks = range(data.draw(st.sampled_from([2, 3, 40])))
    sent = [[(7 * source + 3 * target) % 5 for target in ranks] for source in ranks]
    received = [list(column) for column in zip(*sent, strict=True)]
    source, target = data.draw(st.tuples(st.sampled_from(ranks), st.sampled_from(ranks)))
    error, is_single = data.draw(st.integers(0, 2)), data.draw(st.booleans())
    received[target][source] += error

    def get_shapes(counts):
        return [[sum(counts), 2]] if is_single else [[count, 2] for count in counts]

    name = "all_to_all_single" if is_single else "all_to_all"
    entries = [
        [create_entry(1, name, input_sizes=get_shapes(inputs), output_sizes=get_shapes(outputs))]
        for inputs, outputs in zip(sent, received, strict=True)
    ]
    [row] = report_job(tmp_path_factory.mktemp("job"), entries)["hangs"]
    assert row["cause"] == ("mismatch" if error else "unfinished")
    assert row["culprit_ranks"] == (sorted({source, target}) if error and not is_single else [])


def create_batch(seq, sizes, is_done=False, end="coalesced"):
    members = [create_entry(seq, backend="nccl", size=size) for size in sizes]
    return [*members, create_entry(seq, end, "nccl", is_done, input_sizes=[])]


@pytest.mark.parametrize("end", ["coalesced", "ALLGATHER_coalesced"])
@pytest.mark.parametrize(("sizes", "member"), [([4, 9, 2], 2), ([8, 4, 2], 1), ([4, 8], 3)])
def test_every_coalesced_member_is_compared(tmp_path, end, sizes, member):
    entries = [create_batch(1, own, end=end) for own in ([4, 8, 2], sizes, [4, 8, 2])]
    [row] = report_job(tmp_path, entries)["hangs"]
    assert (row["cause"], row["culprit_ranks"]) == ("mismatch", [1])
    assert row["mismatch"].startswith(f"member {member} of")


def test_tensors_of_one_coalesced_entry_are_compared(tmp_path):
    shapes = ([[4], [8]], [[4], [8]], [[8], [4]])
    entries = [[create_entry(1, "allreduce_coalesced", input_sizes=own)] for own in shapes]
    assert report_job(tmp_path, entries)["hangs"][0]["culprit_ranks"] == [2]


def test_batch_cut_by_ring_buffer_is_no_mismatch(tmp_path):
    entries = [*create_batch(1, [4, 8], is_done=True), create_entry(2, backend="nccl")]
    entries = [entry | {"record_id": 50 + index} for index, entry in enumerate(entries)]
    assert report_job(tmp_path, [entries, entries[1:]])["hangs"][0]["cause"] == "unfinished"


def test_members_of_finished_batch_among_active_calls_are_no_stall(tmp_path):
    transfers = [
        create_entry(1, name, "nccl", p2p_seq_id=1, is_p2p=True)
        for name in ("send 0->1", "recv 0<-1")
    ]
    members = create_batch(1, [4, 8])[:-1]
    assert report_job(tmp_path, [members + transfers, members])["hangs"] == []


def test_finished_batch_does_not_hide_earlier_send(tmp_path):
    entries = [
        create_entry(0, "send 0->1", "nccl", p2p_seq_id=1, is_p2p=True),
        create_entry(0, "send 0->2", "nccl", p2p_seq_id=2, is_p2p=True),
        create_entry(0, "coalesced", "nccl", True, p2p_seq_id=2, is_p2p=True),
    ]
    assert report_job(tmp_path, [entries, [], []])["hangs"][0]["missing_ranks"] == [1]


def test_send_pairs_with_receive_from_any_source(tmp_path):
    entries = [[create_entry(0, "send 0->2")], [], [create_entry(0, "recv 2<-?")]]
    [row] = report_job(tmp_path, entries)["hangs"]
    assert brief(row) == ("0", "unfinished", [], [0, 2])


def test_dumps_of_two_backends_are_both_used(tmp_path):
    later = create_entry(1, backend="gloo", is_done=True, second=5)
    report_job(tmp_path, [[later], [later]], prefix="gloo")
    [row] = report_job(tmp_path, [[create_entry(1)], []])["hangs"]
    assert brief(row) == ("0", "not-joined", [1], [0])
