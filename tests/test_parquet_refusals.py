"""Parquet files that are newer, changed, damaged or foreign."""

import random
import shutil
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    EXAMPLE,
    cli,
    findings,
)
from test_parquet import VERSION_1, assert_reopens_the_same, example, export, fresh

import tracemend
from tracemend.model.errors import TracemendError

__all__ = ["example", "fresh"]  # fixtures


def rewritten(path, to, change=lambda table: table, **footer):
    """By a tool that keeps the footer's keys."""
    kept = pq.read_metadata(path).metadata | {k.encode(): v for k, v in footer.items()}
    pq.write_table(change(pq.read_table(path)).replace_schema_metadata(kept), to, 700)
    return to


def test_a_newer_version_is_refused(example, tmp_path):
    path = rewritten(example, tmp_path / "t.parquet", **{"tracemend.version": b"2"})
    with pytest.raises(TracemendError, match=r"version 2, .* up to version 1\. Upgrade"):
        tracemend.open(path)


def test_other_row_groups_and_more_columns_do_no_harm(example, tmp_path):
    path = rewritten(example, tmp_path / "t.parquet", lambda t: t.append_column("new", t["ts"]))
    assert_reopens_the_same(EXAMPLE, path, ["events"])


def with_args(text):
    def change(table):
        args = pa.array([text] * table.num_rows)
        return table.set_column(table.column_names.index("args"), "args", args)

    return change


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda table: table.slice(1), "rows were added or removed"),
        (lambda table: table.drop(["dur"]), "the column `dur` is missing"),
        (lambda table: table.sort_by("name"), "out of order"),
        (with_args("{oops"), "something other than JSON"),
        (with_args('{}},{"ph":"X"'), "something other than JSON"),
    ],
)
def test_a_changed_file_is_refused(example, tmp_path, change, reason):
    with pytest.raises(TracemendError, match=reason):
        tracemend.open(rewritten(example, tmp_path / "t.parquet", change))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"drift_ppm":0.0', b'"drift_ppm":1e9'),
        (b'"base_ns":', b'"base_ns":99'),
        (b'"segment":0', b'"segment":5'),
        (b'"metadata":"{', b'"metadata":"['),
        (b'"metadata":"{', b'"metadata":"{oops'),
        (b'"rank":3,"producer"', b'"rank":9,"producer"'),
        (b'"layer":"events"', b'"layer":7'),
    ],
)
def test_an_impossible_description_is_refused(example, tmp_path, old, new):
    text = pq.read_metadata(example).metadata[b"tracemend"].replace(old, new)
    for checksum in (b"0", b"%08x" % zlib.crc32(text)):
        footer = {"tracemend": text, "tracemend.crc32": checksum}
        with pytest.raises(TracemendError, match="damaged"):
            tracemend.open(rewritten(example, tmp_path / "t.parquet", **footer))


def test_a_foreign_or_cut_file(example, tmp_path):
    shutil.copytree(EXAMPLE, folder := tmp_path / "run")
    pq.write_table(pa.table({"loss": [0.5]}), folder / "rank0-metrics.parquet")
    (folder / "data.parquet").write_bytes(example.read_bytes()[:5000])
    for name, reason in (("rank0-metrics", "did not write"), ("data", "cut off")):
        result = cli("check", folder / f"{name}.parquet")
        assert result.returncode == 2
        assert reason in " ".join(result.stderr.split())
    assert findings(folder)["stray-file"].count == 2
    (folder / "data.parquet").rename(folder / "trace.parquet")
    assert "cut off" in findings(folder)["unreadable"].message


@settings(max_examples=max(60, settings.default.max_examples))
@given(st.integers(0, 2**32), st.integers(0, 7))
def test_damage_is_refused_or_changes_nothing(fresh, at, bit):
    data = bytearray(VERSION_1.read_bytes())
    data[random.Random(at).randrange(len(data))] ^= 1 << bit
    (path := fresh("t.parquet")).write_bytes(data)
    try:
        again = export(path, fresh("again.parquet"))
    except TracemendError:
        return
    assert pq.read_table(again).drop(["file"]) == pq.read_table(VERSION_1).drop(["file"])
