"""Files as other tools, copies and people leave them."""

import bz2
import gzip
import json
import lzma
import re
import shutil
from compression import zstd
from pathlib import Path

import pytest
from support import CASES, complete, findings, rows, text_of, value, write_trace

import tracemend
from tracemend.formats import stacks

TEXT = json.dumps({"traceEvents": [complete("a", 1, 2)]}).encode()
TOTAL = "SELECT sum(dur) FROM slices"


def with_points(text):
    """As pandas or R write whole numbers."""
    return json.dumps(json.loads(text, parse_int=lambda n: int(n) if len(n) > 16 else float(n)))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (bz2.compress(TEXT), "packed with bzip2"),
        (lzma.compress(TEXT, preset=0), "packed with xz"),
        (gzip.compress(gzip.compress(TEXT)), "compressed twice"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>\n<title>Sign in</title>", "starts with `<!DOCTYPE html>`"),
        (b"\x1b[2J\x07", "binary data"),
        (b'[{"ph": "B", "rel_ts": 1}, {"ph": "E", "rel_ts": 9}]', "has a usable `ts`"),
    ],
    ids=["bzip2", "xz", "twice", "lfs", "html", "binary", "no-times"],
)
def test_a_refusal_says_what_the_file_is(data, cause, tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(data)
    for given in (tmp_path / "a", tmp_path):
        with pytest.raises(tracemend.TracemendError, match=re.escape(cause)):
            tracemend.check(given)


def test_zstd_with_a_long_window(tmp_path):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    (tmp_path / "t").write_bytes(packer.compress(TEXT) + packer.flush())
    assert value(tmp_path / "t", TOTAL) == 2000


def test_a_tar_as_pzstd_packs_it(tmp_path):
    job = write_trace(tmp_path / "job" / "t.json", [complete("a", 1, 2)]).parent
    tar = Path(shutil.make_archive(job, "tar", job))
    tar.write_bytes(b"\x50\x2a\x4d\x18\4\0\0\0size" + zstd.compress(tar.read_bytes()))
    assert value(tar, TOTAL) == 2000


def test_what_lies_beside_traces_is_no_error(tmp_path):
    (tmp_path / "rank0.json").write_bytes(TEXT)
    (tmp_path / "rank0.json.md5").write_text("d41d8cd98f00b204  rank0.json\n")
    (tmp_path / "rank0.json.lock").touch()
    (tmp_path / "look.py").write_text('print(s["device_traces"])\n')
    (tmp_path / "slurm-1.out").write_text("Collective with profiling_name nccl:all_reduce\n")
    (tmp_path / "latest-run").symlink_to("gone")
    assert {code: found.count for code, found in findings(tmp_path).items()} == {"stray-file": 5}
    (tmp_path / "rank1.json").symlink_to("gone")
    assert "leads nowhere" in findings(tmp_path)["unreadable"].message


def test_a_merged_file_that_another_tool_rewrote(tmp_path):
    path, query = tmp_path / "merged.json", "SELECT rank, ts, dur FROM slices ORDER BY ALL"
    with tracemend.open(job := CASES / "meaning" / "id_collision") as run:
        run.write(path)
    path.write_text(with_points(path.read_text()))
    assert rows(path, query) == rows(job, query)
    trace = json.loads(path.read_text())
    trace["traceEvents"].append(complete("added", 1, 1, pid=999))
    path.write_text(json.dumps(trace))
    [warning] = (f for f in tracemend.check(path).all_findings if f.severity == "warning")
    assert "all its ranks are read as one" in warning.message


def test_composer_with_points(tmp_path):
    stated = {"ph": "M", "name": "global_rank", "pid": 4, "tid": 1, "args": {"value": 4}}
    (tmp_path / "t.json").write_text(with_points(json.dumps([stated, complete("a", 1, 2, pid=4)])))
    assert rows(tmp_path, "SELECT rank FROM slices") == [(4,)]


def test_dumps_with_points(tmp_path):
    dumps = {
        "flight-recorder": (CASES / "flight-recorder" / "hang-json" / "rank0.json").read_text(),
        "memory-snapshot": '{"segments": [{"total_size": 9, "blocks": [{"size":9,"state": ""}]}]}',
        "memory-timeline": "[[-1, 1, 512, 0], [-1, 1, 64, 4]]",
    }
    for name, text in dumps.items():
        (tmp_path / name).write_text(with_points(text))
    assert [file.format for file in tracemend.check(tmp_path).files] == list(dumps)
    assert str(*stacks.frames([{"name": "f", "filename": "a.py", "line": 7.0}])) == "f (a.py:7)"


@pytest.mark.parametrize(("form", "code"), [("txt", "truncated"), ("json", "unreadable")])
def test_check_finds_a_cut_communication_log(form, code, tmp_path):
    (tmp_path / "rank0.json").write_bytes(TEXT)
    (tmp_path / "log").write_bytes(text_of(CASES / "comm-debug" / f"noise1.{form}.gz")[:2000])
    assert "cut off at line" in findings(tmp_path)[code].message


def test_two_jobs_of_one_rank(tmp_path):
    for pid in (1, 2):
        write_trace(tmp_path / f"{pid}.json", [complete("a", 9 * pid, 1, cat="cpu_op", pid=pid)], 0)
    assert "several processes recorded rank 0" in findings(tmp_path)["different-jobs"].message
