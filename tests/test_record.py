"""The recorder in one process, with real torch."""

import os
import random
import re
import signal
import subprocess
import sys
import time

import pytest
from recorded import Job, names, traces, windows
from support import cli, items, load, ns, rows, text_of

import tracemend


def faults(folder):
    return [f.code for f in tracemend.check(folder).all_findings if f.severity != "note"]


def test_the_default_is_one_short_labelled_window(tmp_path):
    job = Job("alone.loop", tmp_path)
    assert job.finish() == []  # the analysis libraries that it loaded
    assert job.warnings == []
    assert windows(job.folder) == [[5, 6, 7]]
    assert faults(job.folder) == []
    [path] = traces(job.folder)
    assert os.listdir(job.folder) == [path.name]  # noqa: PTH208
    assert (
        names(path, "module: ").count("layers.3.attn") == names(path, "module: ").count("Net") == 3
    )
    assert load(path)["tracemend"]["modules"]["layers.3"]["type"] == "models.Block"
    assert load(path)["traceName"] == "trace.json"
    spans = {
        e["name"]: (ns(e["ts"]), ns(e["ts"]) + ns(e["dur"]))
        for e in items(load(path))
        if "dur" in e
    }
    assert spans["tracemend: open window"][1] <= spans["ProfilerStep#5"][0]
    assert spans["tracemend: save window"][0] >= spans["ProfilerStep#7"][1]
    job.wait_for_helper()


def test_one_line_follows_the_optimizer_and_mends_what_torch_writes(tmp_path):
    job = Job("alone.one_line", tmp_path)
    job.finish()
    assert windows(job.folder) == [[2, 3], [6]]
    assert load(traces(job.folder)[0])["note"] == 'say "hi"'
    assert [f for f in tracemend.check(job.folder).all_findings if f.severity == "error"] == []


def test_windows_are_sized_to_the_chunk_limit(tmp_path):
    job = Job("alone.loop", tmp_path, count=26, steps=range(1, 25), chunk_size=1_000_000)
    job.finish()
    found = windows(job.folder)
    assert [step for window in found for step in window] == list(range(1, 25))
    sizes = [len(text_of(path)) for path in traces(job.folder)]
    assert max(sizes) <= 1_000_000 and min(sizes[1:-1]) > 250_000
    assert faults(job.folder) == []
    assert rows(job.folder, "SELECT count(*), count(DISTINCT rank) FROM steps") == [(24, 1)]


def test_a_step_over_the_limit_is_split(tmp_path):
    options = {"count": 3, "steps": [1], "record_shapes": True, "profile_memory": True}
    whole = Job("alone.loop", tmp_path / "whole", **options)
    split = Job("alone.loop", tmp_path / "split", chunk_size=100_000, **options)
    whole.finish(), split.finish()
    sizes = [len(text_of(path)) for path in traces(split.folder)]
    assert len(sizes) > 1 and max(sizes) <= 100_000
    assert faults(split.folder) == []
    for query in (
        "SELECT name, depth, count(*) FROM slices GROUP BY ALL ORDER BY ALL",
        "SELECT bytes, allocated FROM memory ORDER BY ts, id",
    ):
        assert rows(split.folder, query) == rows(whole.folder, query)


def test_it_stops_at_the_budget(tmp_path):
    job = Job("alone.loop", tmp_path, count=40, steps=range(0, 40, 2), budget=50_000)
    job.finish()
    sizes = [path.stat().st_size for path in traces(job.folder)]
    assert 50_000 - 2 * max(sizes) < sum(sizes) <= 50_000
    [warning] = job.warnings
    assert "budget of 50.0 kB" in warning


def test_code_without_steps_is_recorded_for_some_seconds(tmp_path):
    job = Job("alone.inference", tmp_path, seconds=0.6, after=0.1)
    assert job.finish() >= 0.7
    assert job.warnings == []
    # Each window's own span, from the end of the pause before it to the start of the one after.
    spans = rows(
        job.folder, "SELECT ts, ts + dur FROM slices WHERE name LIKE 'tracemend:%' ORDER BY 1"
    )
    recorded = sum(end[0] - start[1] for start, end in zip(spans[::2], spans[1::2], strict=True))
    assert recorded >= 0.59e9
    assert "layers.3.attn" in names(traces(job.folder)[-1], "module: ") + names(
        traces(job.folder)[0], "module: "
    )


def test_sigkill_at_random_moments(tmp_path):
    """If the helper dies too, the window that it is publishing may go with the one recorded."""
    chance = random.Random(7)
    for trial in range(0, 20, 2):
        options = {"steps": range(10**6), "chunk_size": 500_000}
        pair = [Job("alone.endless", tmp_path / str(trial + k), **options) for k in (0, 1)]
        for helper_too, job in enumerate(pair):
            job.wait_until(lambda job=job: traces(job.folder))
            time.sleep(chance.uniform(0, 0.15))
            if helper_too:
                os.kill(int(re.search(r"helper (\d+)", job.log)[1]), signal.SIGKILL)
            job.process.kill()
        for helper_too, job in enumerate(pair):
            job.finish(-signal.SIGKILL)
            if not helper_too:
                job.wait_for_helper()
            opened = [int(step) for step in re.findall(r"window (\d+)\n", job.log)]
            found = windows(job.folder)
            assert len(found) >= len(opened) - 1 - helper_too
            assert [window[0] for window in found] == opened[: len(found)]
            assert [step for each in found for step in each] == list(range(found[-1][-1] + 1))
            assert faults(job.folder) == []


@pytest.mark.parametrize("in_backward", [False, True])
def test_sigterm_flushes_and_goes_to_the_handler_that_was_there(in_backward, tmp_path):
    own, default = (
        Job("alone.terminated", tmp_path / str(own), own_handler=own, in_backward=in_backward)
        for own in (True, False)
    )
    assert own.finish() == [[1], False]  # its handler ran once, when the file was there
    default.finish(-signal.SIGTERM)
    assert windows(own.folder) == windows(default.folder) == [[1, 2]]


def test_a_native_sigterm_handler_stays(tmp_path):
    job = Job("alone.native_handler", tmp_path)
    job.finish()
    assert job.log.count("in native_handler") == 2


def test_sigterm_still_ends_a_process_that_is_stuck(tmp_path):
    job = Job("alone.stuck", tmp_path)
    job.wait_until(lambda: "waiting" in job.log)
    time.sleep(0.3)
    job.process.terminate()
    job.process.join(60)
    assert job.process.exitcode in (128 + signal.SIGTERM, -signal.SIGTERM)


@pytest.mark.parametrize(
    ("trouble", "warning", "kept"),
    [
        ("folder is a file", "File exists", []),
        ("folder removed", None, [[6], [8], [10]]),
        ("full disk", "file too large", [[2], [4]]),
        ("full scratch", "torch could not write", [[2], [4]]),
        ("helper dies", "helper process ended", [[2], [4]]),
        ("helper hangs", "not published after", [[2], [4]]),
        ("other profiler", "another profiler", [[2], [4]]),
    ],
)
def test_trouble_is_a_warning(trouble, warning, kept, tmp_path):
    job = Job("alone.troubled", tmp_path, trouble=trouble)
    assert job.finish() == "trained"
    assert [warning in line for line in job.warnings] == ([True] if warning else [])
    assert windows(job.folder) == kept
    assert not list(job.folder.glob(".*"))


def test_a_label_ends_before_its_window(tmp_path):
    """Left open, it would write to freed memory when it ends."""
    job = Job("alone.label_across_windows", tmp_path)
    job.finish()
    [outer] = [e for path in traces(job.folder) for e in items(load(path)) if e["name"] == "outer"]
    assert "finished" not in outer["args"]  # torch's mark on what is open


def test_a_compiled_model_is_not_compiled_again(tmp_path):
    job = Job("alone.compiled", tmp_path)
    assert job.finish() == 1
    assert windows(job.folder) == [[0], [2, 3]]


def test_forked_children_leave_the_recording_alone(tmp_path):
    job = Job("alone.forks", tmp_path)
    assert job.finish() == [-signal.SIGTERM, 0]
    assert windows(job.folder) == [[0, 1]]


def test_it_gives_way_to_the_scripts_own_profiler(tmp_path):
    """Together they crash torch, whichever is first."""
    jobs = [Job("alone.rival_profiler", tmp_path / str(wait), wait=wait) for wait in (2, 4)]
    for job, kept in zip(jobs, ([], [[3, 4]]), strict=True):
        assert job.finish() == 2
        assert ["another profiler" in line for line in job.warnings] == [True]
        assert windows(job.folder) == kept


def test_an_optimizer_that_calls_its_base_class_steps_once(tmp_path):
    job = Job("alone.derived_optimizer", tmp_path)
    job.finish()
    assert names(traces(job.folder)[0], "module: ").count("Net") == 3


def test_a_loaders_workers_record_nothing(tmp_path):
    timed = Job("alone.loader", tmp_path / "timed", seconds=60)
    graph = Job("alone.loader", tmp_path / "graph", steps=[range(1, 4)], execution_trace=True)
    timed.finish(), graph.finish()
    assert timed.warnings == graph.warnings == []
    assert len({path.name.split(".")[2] for path in traces(timed.folder)}) == 1
    [path] = graph.folder.glob("execution/*")
    operators = {node["name"] for node in load(path)["nodes"]}
    assert "aten::addmm" in operators and "aten::cos" not in operators


def test_no_window_ends_during_a_cuda_graphs_capture(tmp_path):
    assert Job("alone.capture", tmp_path).finish() == [True, True, False]


@pytest.mark.parametrize(
    ("eager_steps", "caller"),
    [(3, "command"), (6, "command"), (6, "script"), (3, "script with step()")],
)
def test_a_replay_of_the_optimizer_counts_as_one_step(eager_steps, caller, tmp_path):
    job = Job("alone.replayed", tmp_path, eager_steps=eager_steps, caller=caller)
    job.finish()
    assert job.warnings == [] and windows(job.folder) == [[5, 6, 7]]
    replays = sorted(map(int, names(traces(job.folder)[0], "replay ")))
    assert replays == list(range(max(5, eager_steps), 8))


@pytest.mark.parametrize(
    ("name", "warning"), [("left_by_its_thread", "left open"), ("idle", "optimizer steps")]
)
def test_no_recording_is_lost_in_silence(name, warning, tmp_path):
    job = Job(f"alone.{name}", tmp_path)
    job.finish()
    assert warning in job.warnings[0]


def test_a_job_that_ends_early_is_told_so(tmp_path):
    job = Job("alone.loop", tmp_path, count=3)
    job.finish()
    assert job.warnings == [
        "tracemend: nothing was recorded: the job ended in step 3, before step 5."
    ]


def test_trace_handler_and_two_jobs_in_one_folder(tmp_path):
    slurm = {"SLURM_PROCID": "3", "SLURM_NTASKS": "4", "SLURM_JOB_ID": "77"}
    jobs = [Job("alone.own_profiler", tmp_path, slurm, label) for label in "ab"]
    assert all(job.finish()[-1] >= 2 for job in jobs)
    assert all("TRACEMEND_CLOCK" in job.warnings[0] for job in jobs)
    paths = traces(jobs[0].folder, 3)
    assert sorted(windows(jobs[0].folder)) == [[2, 3], [2, 3], [6, 7], [6, 7]]
    assert all("-77-" in path.name and "hi" in load(path)["note"] for path in paths)
    assert load(paths[0])["distributedInfo"] == {"rank": 3, "world_size": 4}


def test_importing_the_recorder_loads_no_library():
    script = (
        "import sys, tracemend; tracemend.record, tracemend.trace_handler('x'); "
        "print(*{'numpy', 'pyarrow', 'duckdb', 'msgspec', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""


def test_the_command_keeps_its_status_and_its_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.own_status = 7")
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, "-c", "import sys; sys.exit(sys.own_status)"]
    result = cli("record", "-o", tmp_path, "--", *command, env=os.environ | {"PYTHONPATH": path})
    assert (result.returncode, result.stderr) == (7, "")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "Give either a command"),
        (["--", "no-such-program"], "cannot run no-such-program"),
        (["--steps", "3", "--seconds", "1", "--", "true"], "exclude each other"),
        (["--seconds", "nan", "--", "true"], "seconds is nan"),
        (["--chunk-size", "1kB", "--", "true"], "at least 100,000"),
        (["--now"], "no such folder"),
    ],
)
def test_the_command_refuses_mistakes(arguments, complaint, tmp_path):
    result = cli("record", "-o", tmp_path / "traces", *arguments)
    assert result.returncode == 2 and complaint in result.stderr
