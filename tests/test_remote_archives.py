"""Zip and tar archives as inputs, sound and hostile."""

import gzip
import io
import json
import shutil
import stat
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CASES, EXAMPLE, complete, rows, value

import tracemend
from tracemend import TracemendError
from tracemend.scan import limits

SLICES = "SELECT rank, count(*), sum(dur), min(ts) FROM slices GROUP BY ALL ORDER BY ALL"


def trace(name, count=1):
    return json.dumps({"traceEvents": [complete(name, n, 1) for n in range(count)]}).encode()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return packed.getvalue()


def tarred(members, mode="w:gz"):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=mode) as archive:
        for name, data in members.items():
            info = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return packed.getvalue()


@pytest.fixture(autouse=True)
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "run"


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar", "zstdtar"])
def test_an_archive_under_any_name_reads_as_its_folder(kind, path, tmp_path):
    shutil.move(shutil.make_archive("packed", kind, EXAMPLE), path)
    assert rows("run", SLICES) == rows(EXAMPLE, SLICES)
    paths = rows("run", "SELECT path FROM files ORDER BY ALL")
    assert paths == [(f"run!{each.name}",) for each in sorted(EXAMPLE.iterdir())]
    for source, output in ((EXAMPLE, "a"), ("run", "b")):
        tracemend.repair(source, output)
    a, b = ({f.name: f.read_bytes() for f in (tmp_path / each).iterdir()} for each in "ab")
    assert a == b


def test_ranks_come_from_the_members_names_and_a_change_shows(tmp_path):
    for name in ("old", "new"):
        members = {"rank5.json": trace(name), "rank6/t.json": trace(name, 2)}
        (tmp_path / "rank0-7.zip").write_bytes(zipped(members, zipfile.ZIP_STORED))
        found = rows("rank0-7.zip", "SELECT DISTINCT rank, name FROM slices ORDER BY ALL")
        assert found == [(5, name), (6, name)]


def test_an_archive_is_an_input_and_stays_closed_inside_a_folder(tmp_path):
    (tmp_path / "rank0.json").write_bytes(trace("loose"))
    (tmp_path / "old.json").write_bytes(zipped({"rank1.json": trace("packed")}))
    assert value(tmp_path, "SELECT name FROM slices") == "loose"
    with tracemend.open("old.json") as run, pytest.raises(TracemendError, match="is an input"):
        run.write("old.json", force=True)


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_hostile_names_and_links_stay_inside(pack, path, tmp_path):
    (secret := tmp_path / "rank9.json").write_bytes(trace("secret"))
    if pack is zipped:
        (link := zipfile.ZipInfo("rank9.json")).external_attr = stat.S_IFLNK << 16
    else:
        link = tarfile.TarInfo("rank9.json")
        link.type, link.linkname = tarfile.SYMTYPE, str(secret)
    names = "../../rank0.json", f"{tmp_path}/rank1.json", "..\\rank2.json", "/rank0.json"
    members = {name: trace("a", count + 1) for count, name in enumerate(names)}
    path.write_bytes(pack(members | {link: str(secret).encode() * (pack is zipped)}))
    report = tracemend.repair("run", "deep/out")
    assert sorted(file.events_kept for file in report.files) == [1, 2, 3, 4]
    assert "rank9.json" in report.findings[0].message
    assert len(list((tmp_path / "deep" / "out").rglob("*.json"))) == 4
    assert len(list(tmp_path.rglob("*.json"))) == 5


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("nested", [False, True])
def test_a_bomb_is_refused_and_the_rest_is_read(pack, nested, path, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION", 1 << 20)
    bomb = gzip.compress(b" " * 100_000) * 1000 if nested else b" " * 4_000_000
    path.write_bytes(pack({"rank1.json": bomb}))
    (tmp_path / "rank0.json").write_bytes(trace("a"))
    read, refused = tracemend.check("rank0.json", "run").files
    assert (read.events, refused.path) == (1, "run")
    assert "over 250 times its size" in refused.findings[0].message


def test_a_cut_archive_gives_what_it_has_and_says_so(path):
    whole = tarred({f"rank{rank}.json": trace("a", 3000) for rank in range(2)}, "w")
    for size in (len(whole) * 9 // 10, whole.index(b"rank1.json")):
        path.write_bytes(whole[:size])
        files = {file.path: file for file in tracemend.check("run").files}
        assert files["run!rank0.json"].events == 3000
        assert files["run"].findings[0].message == "the archive is cut off or corrupt"


def test_a_corrupt_member_is_named(path):
    members = {"rank0.json": trace("sound"), "rank1.json": trace("rotten")}
    path.write_bytes(zipped(members, zipfile.ZIP_STORED).replace(b"rotten", b"rottex"))
    read, lost = tracemend.check("run").files
    assert (read.events, lost.path, lost.findings[0].message) == (
        1,
        "run!rank1.json",
        "it is corrupt",
    )


def test_dumps_and_logs_in_an_archive_read_as_the_files():
    hang, logs = CASES / "flight-recorder" / "hang", CASES / "comm-debug"
    packed = [shutil.make_archive(each.name, "zip", each) for each in (hang, logs)]
    with tracemend.open(packed[0]) as run, tracemend.open(hang) as loose:
        assert run.report()["hangs"] == loose.report()["hangs"] != []
    with tracemend.open(packed[1]) as run, tracemend.open(logs) as loose:
        assert run.tree().collectives == loose.tree().collectives != {}


@given(st.sampled_from([zipped, tarred]), st.floats(0, 1), st.binary(min_size=1, max_size=4))
def test_a_garbled_archive_is_read_right_or_reported(path, pack, place, garbage):
    data = bytearray(pack({"rank0.json": trace("a", 5), "rank1.json": trace("b", 7)}))
    start = int(place * len(data))
    data[start : start + len(garbage)] = garbage
    path.write_bytes(data)
    try:
        report = tracemend.check("run")
    except TracemendError:
        return
    assert [file.events for file in report.files] == [5, 7] or report.all_findings
