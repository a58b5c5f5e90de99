"""The CPU's totals leave out the blocks that earlier profiling windows left in torch's counter."""

import pytest
import recorded
from hypothesis import given, settings
from hypothesis import strategies as st
from support import complete, items, load
from test_memory import MB, Recorder, held, report

import tracemend

PEAK_BYTES = 4 * MB  # the job's temporary and its state


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    job = recorded.Job("allocating.record_windows", tmp_path_factory.mktemp("windows"))
    job.finish()
    return job.folder


def get_totals(path, **selection):
    [row] = report(path, **selection)["memory"]
    return row["start_bytes"], row["peak_bytes"], row["end_bytes"]


def test_recorded_windows_have_the_peak_of_the_job(recordings):
    paths = sorted((recordings / "apart").iterdir())
    stated = [
        e["args"]["Total Allocated"] for e in items(load(paths[-1])) if e["name"] == "[memory]"
    ]
    assert max(stated) > PEAK_BYTES
    for source in (paths, *paths):
        assert get_totals(source) == (0, PEAK_BYTES, MB)
    assert held(report(paths[-1])) == {"aten::empty": PEAK_BYTES}


def test_selection_within_later_window_keeps_that_windows_blocks(recordings):
    assert get_totals(recordings / "apart", steps=[11])[1:] == (PEAK_BYTES, MB)


def test_merged_windows_are_corrected(recordings, tmp_path):
    with tracemend.open(recordings / "apart") as run:
        run.write(tmp_path / "merged.json")
    assert get_totals(tmp_path / "merged.json") == (0, PEAK_BYTES, MB)


def test_adjacent_windows_carry_their_blocks_over(recordings):
    assert get_totals(recordings / "adjacent", steps=[4])[1:] == (PEAK_BYTES, MB)


@settings(max_examples=25)
@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 4), st.integers(1, 99)), min_size=1, max_size=8),
        min_size=2,
        max_size=5,
    )
)
def test_peak_is_that_of_the_blocks_seen_in_one_window(tmp_path_factory, phases):
    """Imitates torch's table of sizes. The profiler runs in every other phase. A move frees its
    address if that is in use, and else allocates it."""
    recorder, live, table, peak = Recorder(kind=0), set(), {}, 0
    for step, moves in enumerate(phases):
        start, seen = recorder.now, {}
        if is_profiled := step % 2 == 0:
            recorder.change(99, 1)
            recorder.change(99, -1)
            peak = max(peak, 1)
        for address, size in moves:
            live ^= {address}
            if is_profiled and address in live:
                table[address] = seen[address] = size
                recorder.change(address, size)
            elif is_profiled and address in table:
                seen.pop(address, None)
                recorder.change(address, -table.pop(address))
            peak = max(peak, sum(seen.values()))
        mark = complete(f"ProfilerStep#{step}", start, recorder.now - start, cat="user_annotation")
        recorder.events += [mark] * is_profiled
    assert get_totals(recorder.write(tmp_path_factory.mktemp("windows")))[1] == peak


def test_block_freed_by_gloo_worker_ends_when_its_address_is_reused(tmp_path):
    recorder = Recorder(kind=0)
    for step in range(8):
        start = recorder.now
        recorder.change(step % 2, 2 * MB, "aten::ones")
        recorder.events += [
            complete("gloo:all_reduce", start + 8, 1, cat="user_annotation", tid=2),
            complete(f"ProfilerStep#{step}", start, 10, cat="user_annotation"),
        ]
    result = report(recorder.write(tmp_path))
    assert (result["memory"][0]["end_bytes"], held(result)) == (4 * MB, {"aten::ones": 4 * MB})
    assert not result.verdicts


def test_later_window_without_addresses_has_no_peak(tmp_path):
    recorder = Recorder(kind=0).steps([MB], 0).steps([MB], 5)
    for event in recorder.events:
        event.get("args", {}).pop("Addr", None)
    result = report(recorder.write(tmp_path))
    assert result["memory"][0]["peak_bytes"] is None
    assert "earlier windows" in result.withheld[0].reason
