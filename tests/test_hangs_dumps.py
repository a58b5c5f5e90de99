"""Dumps are data from elsewhere: nothing in one runs, and a damaged one is named."""

import gzip
import json
import os
import pickle
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CASES, EXAMPLE, cli, findings, rows

import tracemend
from tracemend.formats import dumps, flight_recorder, memory_snapshot, memory_timeline
from tracemend.model.errors import TracemendError, UnreadableError
from tracemend.query.database import TABLES

HANG = CASES / "flight-recorder/hang"
SOUND = (HANG / "comm_lib_trace_rank_3").read_bytes()
START = b"\x80\x02}X\x09\0\0\0pg_status"


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def beside_sound_dumps(folder, data):
    """What is said of the file. The others must still give their answer."""
    shutil.copytree(HANG, folder, dirs_exist_ok=True)
    (folder / "comm_lib_trace_rank_0").write_bytes(data)
    with tracemend.open(folder) as run:
        assert run.report("hangs")["hangs"][0]["missing_ranks"] == [2]
        [found] = run.findings
    assert (found.code, found.path) == ("unreadable", str(folder / "comm_lib_trace_rank_0"))
    return found.message


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("inside", [False, True])
def test_an_import_is_refused(tmp_path, protocol, inside):
    call = MakesFolder(tmp_path / "ran")
    data = pickle.dumps({"pg_status": call} if inside else call, protocol)
    assert "imports code" in beside_sound_dumps(tmp_path, data)
    assert not (tmp_path / "ran").exists()


def test_the_unpickler_itself_refuses_too(tmp_path, monkeypatch):
    monkeypatch.setattr(dumps, "_check", lambda *_: None)
    data = pickle.dumps({"pg_status": MakesFolder(tmp_path / "ran")})
    assert "imports are refused" in beside_sound_dumps(tmp_path, data)


def holding_itself():
    entries = []
    entries.append(entries)
    return pickle.dumps({"version": "2.1", "pg_status": {}, "entries": entries})


def with_entry(**fields):
    return pickle.dumps({"version": "2.1", "entries": [{"profiling_name": "a:reduce"} | fields]})


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (lambda: SOUND[:1500], "cut off, at byte 1,500"),
        (lambda: gzip.compress(SOUND)[:-30], "gzip stream is cut"),
        (lambda: START + b"X\xff\xff\xff\xffabc", "cut off"),
        (lambda: START + b"Nr\xff\xff\xff\x7fs.", "garbled"),
        (lambda: START + b"})" + b"\x85" * 500_000 + b"Nss.", "has a key"),
        (lambda: START + b"]" * 100_000 + b"a" * 99_999 + b"s.", "no sound"),
        (lambda: gzip.compress(START + b"(" + b"}" * 3_000_000 + b"ts."), "in memory"),
        (lambda: START + b"\x95\x01\0\0\0\0\0\0\0K\x01s.", "garbled"),
        (holding_itself, "no sound"),
        (lambda: with_entry(collective_seq_id=2**70), "no sound"),
        (lambda: with_entry(input_dtypes=["Float"], input_sizes=[["x", 10**12]]), "no sound"),
        (lambda: b'{"version": "2.1", "entries": [{"profiling_name": 3}]}', "no sound"),
        (lambda: b'{"version": "2.1", "pg_status": {"0": ', "no sound"),
    ],
)
def test_damage_is_named(tmp_path, data, reason):
    assert reason in beside_sound_dumps(tmp_path, data())


def test_a_snapshot_cannot_multiply_itself(tmp_path):
    segment = {"total_size": 1, "blocks": [{"size": 1, "state": "inactive"}] * 50_000}
    (tmp_path / "s").write_bytes(pickle.dumps({"segments": [segment] * 50_000}))
    with pytest.raises(TracemendError, match="one list many times"):
        tracemend.open(tmp_path / "s")


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@settings(max_examples=50)
@given(PLAIN, st.integers(2, 5))
def test_plain_data_loads_as_it_was(tmp_path_factory, value, protocol):
    path = tmp_path_factory.getbasetemp() / "plain"
    path.write_bytes(pickle.dumps([value, value], protocol))
    assert dumps.load(path, list, "dump") == [value, value]


SNAPSHOT = {
    "segments": [{"total_size": 9, "blocks": [{"size": 4, "state": "active_allocated"}]}],
    "device_traces": [[{"action": "alloc", "addr": 1, "size": 4, "time_us": 7, "frames": []}]],
}
SAMPLES = [
    (flight_recorder.read, SOUND),
    (flight_recorder.read, (HANG.with_name("hang-json") / "rank3.json").read_bytes()),
    (memory_snapshot.read, pickle.dumps(SNAPSHOT)),
    (memory_timeline.read, b"[[-1, 1, 512, 7], [1696966048083248105, 4, -512, 7]]"),
    (memory_timeline.read, json.dumps([[10**15] * 2, [[0] * 9, [0] * 8 + [4]]]).encode()),
]


@settings(max_examples=500)
@given(st.sampled_from(SAMPLES), st.data())
def test_any_change_gives_a_dump_or_a_refusal(tmp_path_factory, sample, data):
    read, text = sample
    at = data.draw(st.integers(0, len(text) - 1))
    changed = (
        text[:at] + data.draw(st.binary(max_size=2)) + text[at + data.draw(st.integers(0, 2)) :]
    )
    path = tmp_path_factory.getbasetemp() / "changed"
    path.write_bytes(changed)
    try:
        read(path)
    except UnreadableError as error:
        assert str(path) in str(error)


def test_a_checkpoint_is_only_a_stray(tmp_path):
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(MakesFolder(tmp_path / "ran")))
    assert set(findings([HANG, tmp_path])) == {"stray-file"}


def test_dumps_are_listed_in_sql_whose_event_tables_are_empty():
    assert rows(HANG, "SELECT DISTINCT format, events FROM files") == [("flight-recorder", 0)]
    with tracemend.open(HANG) as run:
        assert [table for table in TABLES if len(run.sql(f"SELECT * FROM {table}"))] == ["files"]


def test_dumps_change_nothing_in_a_timeline(tmp_path):
    for name, paths in (("with", [EXAMPLE, HANG]), ("without", [EXAMPLE])):
        with tracemend.open(paths) as run:
            changes = run.write(tmp_path / f"{name}.json").changes
        assert changes.get("dumps") == (4 if name == "with" else None)
    assert (tmp_path / "with.json").read_bytes() == (tmp_path / "without.json").read_bytes()
    with tracemend.open(HANG) as run, pytest.raises(TracemendError, match="no events"):
        run.write(tmp_path / "only.json")


def test_the_commands_take_a_folder_of_dumps():
    assert cli("check", HANG).stdout == "4 files (flight-recorder): no faults\n"
    [first, _] = json.loads(cli("report", HANG, "--json").stdout)["hangs"]
    assert (first["group"], first["missing_ranks"]) == ("2", [2])


def test_repair_copies_dumps(tmp_path):
    for folder in (EXAMPLE, HANG):
        shutil.copytree(folder, tmp_path / "in", dirs_exist_ok=True)
    result = tracemend.repair(tmp_path / "in", tmp_path / "out")
    assert all(file.output for file in result.files)
    assert (len(result.copied), result.findings) == (4, [])
