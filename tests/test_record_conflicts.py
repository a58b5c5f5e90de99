"""The recorder opens and closes a window only where torch's profiler survives it."""

import pytest
from recorded import Job, names, ranks, traces, windows
from support import items, load


@pytest.mark.parametrize("recorder_start", [0, 8])
def test_no_window_opens_in_a_later_warm_up_with_acc_events(recorder_start, tmp_path):
    job = Job("conflicts.accumulate_events", tmp_path, recorder_start=recorder_start)
    assert job.finish() == 4  # the script's profiler has both of its cycles
    assert ["another profiler" in line for line in job.warnings] == [True]
    assert windows(job.folder) == []


def test_a_window_opens_between_the_cycles_of_another_profiler(tmp_path):
    job = Job("conflicts.record_between_cycles", tmp_path)
    assert job.finish() == 2
    assert job.warnings == [] and windows(job.folder) == [[6]]


@pytest.mark.parametrize(("is_joined", "expected_windows"), [(False, [[0, 1]]), (True, [])])
def test_a_profiler_on_another_thread_waits_for_the_window(is_joined, expected_windows, tmp_path):
    job = Job("conflicts.profile_on_another_thread", tmp_path, is_joined=is_joined)
    assert job.finish() is True
    [warning] = job.warnings
    assert "another profiler" in warning and ("discarded" in warning) == is_joined
    assert windows(job.folder) == expected_windows


def test_the_window_of_an_exiting_thread_is_published(tmp_path):
    job = Job("conflicts.train_on_exiting_thread", tmp_path)
    job.finish()
    job.wait_for_helper()
    assert job.warnings == [] and windows(job.folder) == [[5, 6, 7]]


@pytest.mark.parametrize("use_command", [False, True])
def test_an_optimizer_step_in_backward_ends_the_step_afterwards(use_command, tmp_path):
    job = Job("conflicts.step_in_backward", tmp_path, use_command=use_command)
    job.finish()
    assert job.warnings == [] and windows(job.folder) == [[5, 6, 7]]
    [path] = traces(job.folder)
    assert sorted(names(path, "iteration ")) == ["5", "6", "7"]
    assert len(names(path, "Optimizer.step")) == 3 * 16  # the model has 16 parameters


@pytest.mark.parametrize("operation", ["all_reduce", "recv"])
def test_the_profiler_outlives_pending_gloo_work(operation, tmp_path):
    job, peer = ranks("conflicts.leave_work_pending", tmp_path, 2, operation=operation)
    peer.finish()
    assert job.finish() == [True]
    assert ["step 2 is not recorded" in line for line in job.warnings] == [True]
    assert windows(job.folder) == [[1], [4]]
    path = traces(job.folder)[0]
    [event] = [event for event in items(load(path)) if event["name"].startswith("gloo:")]
    assert event["name"] == f"gloo:{operation}" and "finished" not in event["args"]
    assert len(names(path, "aten::cos")) == 1  # nothing of step 2


def test_a_window_ends_by_waiting_for_the_gpus_in_use(tmp_path):
    job = Job("conflicts.use_second_gpu", tmp_path)
    assert job.finish() == [[1]]
    assert job.warnings == [] and windows(job.folder) == [[0]]
