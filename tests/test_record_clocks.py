"""What a recording stores, and the clocks that come of its handshakes. No torch is needed."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from recorded import free_port, traces
from support import BASE, CASES, complete, items, load, rows, write_trace

import tracemend
from tracemend.formats.recording import recordings_in
from tracemend.recording.helper.handshake import Handshaker
from tracemend.recording.identity import _LAUNCHERS, Identity, identify
from tracemend.recording.options import Options
from tracemend.recording.plans import StepPlan

SECOND = 10**9


def trace(folder, rank, host, ahead=0, ppm=0, noise=(0, 0, 0), error=30_000, calls=False):
    """Ten seconds on a clock that is `ahead` and gains `ppm`. No `noise` means no handshakes."""

    def own(true):
        return true + ahead + round(true * ppm / 1e6)

    moments = zip((0, 4 * SECOND, 10 * SECOND), noise, strict=True) if noise else ()
    handshakes = [
        {"time_ns": BASE + own(t), "offset_ns": t - own(t) + n, "error_ns": error, "server": "s"}
        for t, n in moments
    ]
    stamp = {"version": 1, "rank": rank, "run": "r", "window": 0, "events_lost": 0}
    events = [complete("mark", own(k * SECOND) / 1000, 1) for k in (0, 10)]
    events += [
        complete("gloo:all_reduce", own(k * k * 10**7) / 1000, 500, cat="user_annotation", tid=2)
        for k in range(1, 30 * calls)
    ]
    ours = {"recording": stamp | {"handshakes": handshakes}}
    top = {"schemaVersion": 1, "baseTimeNanoseconds": BASE, "host_name": host, "tracemend": ours}
    write_trace(folder / f"rank{rank}.json", events, rank, 3, **top)


def errors(source):
    """Each rank's worst distance from rank 0, at moments that were the same."""
    marks = dict(
        rows(source, "SELECT rank, list(ts ORDER BY ts) FROM slices WHERE name = 'mark' GROUP BY 1")
    )
    return [max(abs(a - b) for a, b in zip(marks[r], marks[0], strict=True)) for r in sorted(marks)]


def clocks(source):
    with tracemend.open(source) as run:
        return run.ranks


@pytest.mark.parametrize("ppm", [0, 3, -300])
def test_offset_and_drift_are_within_the_uncertainty(ppm, tmp_path):
    folder = tmp_path / "run"
    trace(folder, 0, "a", 5 * SECOND, 40, (10_000, -20_000, 0))
    trace(folder, 1, "b", -7 * SECOND, 40 + ppm, (-29_000, 29_000, 29_000))
    trace(folder, 2, "b", -7 * SECOND, 40 + ppm, noise=None)
    found = clocks(folder)
    assert [clock.method for clock in found] == ["reference", "handshake", "handshake"]
    assert errors(folder)[1] == errors(folder)[2] <= found[1].uncertainty_ns < 130_000
    assert found[1].drift_ppm == pytest.approx(-ppm, abs=10)
    with tracemend.open(folder) as run:
        run.write(tmp_path / "merged.json")
        run.write(tmp_path / "run.parquet")
        run.split(tmp_path / "ranks", by="rank")
    for name in ("merged.json", "run.parquet", "ranks"):
        assert clocks(tmp_path / name) == found


def test_a_handshake_outranks_collectives_which_serve_the_rest(tmp_path):
    trace(tmp_path, 0, "a", calls=True)
    trace(tmp_path, 1, "b", SECOND, noise=(20_000,) * 3, calls=True)
    trace(tmp_path, 2, "c", 2 * SECOND, noise=None, calls=True)
    found = [(clock.method, clock.offset_ns) for clock in clocks(tmp_path)]
    assert found == [("reference", 0), ("handshake", 20_000 - SECOND), ("collectives", -2 * SECOND)]
    assert rows(tmp_path, "SELECT DISTINCT traced_ranks FROM collectives") == [(3,)]
    waits = "SELECT rank, max(wait) FROM collectives GROUP BY 1 ORDER BY 1"
    assert rows(tmp_path, waits) == [(0, 20_000), (1, 0), (2, 20_000)]


def test_ranks_of_a_host_share_a_clock_unless_handshakes_deny_it(tmp_path):
    for rank, ahead in enumerate((0, 0, 0)):
        trace(tmp_path / "one", rank, "a", ahead, noise=(9000 * rank,) * 3)
    assert [clock.offset_ns for clock in clocks(tmp_path / "one")] == [0, 0, 0]
    for rank, ahead in enumerate((0, 0, SECOND)):
        trace(tmp_path / "two", rank, "a", ahead)
    assert errors(tmp_path / "two") == [0, 0, 0]


_NUMBERS = st.integers(-(2**63), 2**63) | st.integers(0, 2**39) | st.floats() | st.none()
_HANDSHAKES = st.fixed_dictionaries(
    {"time_ns": _NUMBERS, "offset_ns": _NUMBERS, "error_ns": _NUMBERS, "server": st.just("s")}
) | st.fixed_dictionaries(
    {key: st.integers(0, 2**39) for key in ("time_ns", "offset_ns", "error_ns")}
    | {"server": st.sampled_from("st")}
)


@given(st.lists(_HANDSHAKES, max_size=3))
def test_odd_handshakes_never_stop_a_check(tmp_path_factory, handshakes):
    folder = tmp_path_factory.mktemp("odd")
    trace(folder, 0, "a")
    trace(folder, 1, "b")
    document = json.loads((folder / "rank1.json").read_text())
    document["tracemend"]["recording"]["handshakes"] = handshakes
    (folder / "rank1.json").write_text(json.dumps(document))
    assert len(tracemend.check(folder).files) == 2


def test_a_recording_of_format_1_opens_whole():
    """Never record these again: they stand for the files that users have."""
    folder = CASES / "recording-1"
    assert tracemend.check(folder).all_findings == []
    events = sum(len(items(load(path))) for path in traces(folder))
    assert rows(folder, "SELECT count(*) FROM events") == [(events,)]
    assert rows(folder, "SELECT rank, step FROM steps ORDER BY ALL") == [
        (0, 1),
        (0, 3),
        (1, 1),
        (1, 3),
    ]
    assert rows(folder, "SELECT DISTINCT process_group, traced_ranks FROM collectives") == [
        ("0", 2)
    ]
    assert rows(folder, "SELECT count(DISTINCT file) FROM nodes") == [(4,)]
    assert [(c.host, c.method) for c in clocks(folder)] == [
        ("node0", "reference"),
        ("node1", "handshake"),
    ]
    stamps = [recordings_in(text) for (text,) in rows(folder, "SELECT metadata FROM files")]
    assert [stamp.version for each in stamps for stamp in each] == [1] * 4
    with tracemend.open(traces(folder)) as run:
        layer = run.tree().children[0].children[0].children[0]
    assert [each.label for each in layer.children] == ["attn", "out"]


def test_nobody_answering_is_one_warning(monkeypatch):
    monkeypatch.setattr("tracemend.recording.helper.handshake._FIRST_PATIENCE", 0.05)
    warnings, port = [], free_port()

    def refuse(*_):
        raise OSError("cannot assign requested address")

    identity = Identity(1, 2, "b", ("127.0.0.1", port), one_host=False)
    with monkeypatch.context() as elsewhere:  # the master's address is not this host's
        elsewhere.setattr("tracemend.recording.helper.handshake._own_address", refuse)
        handshaker = Handshaker(warnings.append)
        handshaker.serve(identity)
    handshaker.shake(identity), handshaker.shake(identity)
    assert handshaker.take() == [] and len(warnings) == 1 and str(port) in warnings[0]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (0, None, True)),
        ({"RANK": "5", "WORLD_SIZE": "8", "SLURM_PROCID": "1", "SLURM_NTASKS": "2"}, (5, 8, False)),
        ({"RANK": "5", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "8"}, (5, 8, True)),
        ({"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "4"}, (2, 4, False)),
        ({"PMI_RANK": "2", "PMI_SIZE": "4", "RANK": "oops"}, (2, 4, False)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "1"}, (0, 1, True)),
    ],
)
def test_the_rank_comes_from_the_launcher(variables, expected, monkeypatch):
    for name in (name for names in _LAUNCHERS for name in names if name):
        monkeypatch.delenv(name, raising=False)
    for name, text in variables.items():
        monkeypatch.setenv(name, text)
    found = identify()
    assert (found.rank, found.world_size, found.one_host) == expected


@given(st.lists(st.builds(range, st.integers(0, 30), st.integers(0, 30), st.integers(1, 7))))
def test_the_wait_leads_to_the_next_chosen_step(ranges):
    plan, chosen = StepPlan(Options(steps=ranges)), {step for each in ranges for step in each}
    for step in range(32):
        assert step + plan.wait(step) == min((s for s in chosen if s >= step), default=float("inf"))
