"""A corrupt cache entry is rebuilt within the run that finds it, and never changes a result."""

import os
import random
import shutil
from pathlib import Path

import grimp
import pytest
from interruptions import answer_of, ask, trace_text, truth
from support import EXAMPLE, value

import tracemend
from tracemend.store import cache_entry, code_version, ingest

BLOCK_SIZE = 4096
EVENT_COUNT = 4000
EXPECTED_ROWS = truth(1, EVENT_COUNT)
ENTRY_FILES = ["summary.msgpack", "names.npy", "rows-0.parquet", "texts-0-0.parquet"]


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEMEND_CACHE", str(directory := tmp_path / "cache"))
    return directory


@pytest.fixture
def trace_path(tmp_path):
    (tmp_path / "job").mkdir()
    (path := tmp_path / "job" / "rank0.json").write_bytes(trace_text(0, EVENT_COUNT))
    return path


@pytest.fixture
def checksummed_names(monkeypatch):
    """The names of the files that are read in full for a checksum."""
    names, compute_checksum = [], cache_entry.compute_checksum

    def record_call(path, head_only=False):
        if not head_only:
            names.append(path.name)
        return compute_checksum(path, head_only)

    monkeypatch.setattr(cache_entry, "compute_checksum", record_call)
    return names


def overwrite_bytes(path, offset, data):
    """Keep the size and the mtime, as a failing disk does."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data[: status.st_size - offset])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("name", ENTRY_FILES)
def test_flipped_bit_rebuilds_entry(name, trace_path, cache_directory):
    assert ask(trace_path) == EXPECTED_ROWS
    [path] = cache_directory.glob(f"entries/*/{name}")
    original = path.read_bytes()
    for offset in random.Random(name).sample(range(len(original)), 3):
        overwrite_bytes(path, offset, bytes([original[offset] ^ 4]))
        assert ask(trace_path) == EXPECTED_ROWS
        assert path.read_bytes() == original


def test_zeroed_block_changes_no_report(cache_directory):
    def get_report():
        with tracemend.open(EXAMPLE) as run:
            return run.report().to_dict()

    expected = get_report()
    for name in ENTRY_FILES:
        for path in cache_directory.glob(f"entries/*/{name}"):
            overwrite_bytes(path, path.stat().st_size // 3, bytes(BLOCK_SIZE))
        assert get_report() == expected


def test_texts_are_verified_only_when_needed(trace_path, cache_directory, checksummed_names):
    ask(trace_path)
    [texts_path] = cache_directory.glob("entries/*/texts-*")
    overwrite_bytes(texts_path, 500, bytes(BLOCK_SIZE))
    checksummed_names.clear()
    with tracemend.open(trace_path, lazy_args=True) as run:
        for _ in range(2):
            assert run.sql("SELECT count(*) AS n FROM slices").to_pylist() == [{"n": EVENT_COUNT}]
        assert sorted(checksummed_names) == ["names.npy", "rows-0.parquet"]
        assert answer_of(run) == EXPECTED_ROWS


@pytest.mark.parametrize("damage", ["overwrite", "delete"])
def test_entry_damaged_under_open_run_is_rebuilt(damage, trace_path, cache_directory):
    with tracemend.open(trace_path) as run:
        selection = run.select(ranks=[0])
        for target in (run, selection):
            assert answer_of(target) == EXPECTED_ROWS
            if damage == "delete":
                shutil.rmtree(cache_directory)
            for path in cache_directory.glob("entries/*/*.parquet"):
                path.write_bytes(bytes(path.stat().st_size))
            assert answer_of(target) == EXPECTED_ROWS


def test_corrupt_archive_member_is_unpacked_again(
    trace_path, cache_directory, checksummed_names, monkeypatch
):
    assert trace_path.stat().st_size > cache_entry.HEAD_SIZE + 2 * BLOCK_SIZE
    archive = shutil.make_archive(trace_path.parent, "gztar", trace_path.parent)
    assert value(archive, "SELECT count(*) FROM slices", lazy_args=True) == EVENT_COUNT
    [member_path] = cache_directory.glob("entries/*/0")

    checksummed_names.clear()
    with monkeypatch.context() as patch:
        patch.delattr(ingest, "scan")
        assert value(archive, "SELECT count(*) FROM slices", lazy_args=True) == EVENT_COUNT
    assert member_path.name not in checksummed_names  # a warm query does not read the member

    for offset in (cache_entry.HEAD_SIZE + BLOCK_SIZE, 0):
        overwrite_bytes(member_path, offset, bytes(BLOCK_SIZE))
        assert ask(archive) == EXPECTED_ROWS
        overwrite_bytes(member_path, offset, bytes(BLOCK_SIZE))
        assert [(file.events, file.events_lost) for file in tracemend.check(archive).files] == [
            (EVENT_COUNT, 0)
        ]
    overwrite_bytes(member_path.with_name("members.json"), 12, b"X")
    assert tracemend.check(archive).files[0].path == f"{archive}!rank0.json"


def test_code_version_covers_all_imports_of_store():
    graph = grimp.build_graph("tracemend", cache_dir=None)
    imported = graph.find_upstream_modules("tracemend.store", as_package=True)
    assert {name.split(".")[1] for name in imported if "." in name} <= set(
        code_version.ENTRY_PACKAGES
    )


def test_code_checksum_sees_nested_modules_and_same_size_edits(tmp_path):
    def write_and_hash(name, text):
        (path := Path(tmp_path, "store", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (0, 0))
        return code_version.hash_files([tmp_path / "store"], lambda _: True)

    edits = [("a.py", "x = 1"), ("a.py", "x = 2"), ("new/b.py", ""), ("new/b.so", "\0")]
    checksums = [write_and_hash(*edit) for edit in edits]
    assert len(set(checksums)) == len(edits)
    assert write_and_hash("__pycache__/a.pyc", "bytecode") == checksums[-1]
