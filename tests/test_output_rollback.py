"""If a rename fails, every output is as it was before the command."""

import errno
import os
from itertools import count
from pathlib import Path

import pytest

from tracemend import TracemendError
from tracemend.export.outputs import Outputs

OUTPUT_NAMES = ["old0.json", "new/new1.json", "old2.json", "link3.json", "new4.json"]


@pytest.fixture
def directory(tmp_path):
    for name in ("old0.json", "old2.json", "link-target"):
        (tmp_path / name).write_text(f"previous {name}")
    (tmp_path / "link3.json").symlink_to("link-target")
    return tmp_path


def take_snapshot(directory):
    return {
        path: (path.lstat().st_ino, path.is_file() and path.read_text())
        for path in directory.rglob("*")
    }


def write_outputs(directory):
    with Outputs([], force=True) as outputs:
        for name in OUTPUT_NAMES:
            with outputs.open(directory / name) as file:
                file.write(b"new")


def inject_rename_failure(monkeypatch, failing_calls, error, after_rename=False):
    call_numbers, replace = count(), Path.replace

    def replace_or_fail(source, target):
        fails = next(call_numbers) in failing_calls
        if after_rename or not fails:
            replace(source, target)
        if fails:
            raise error

    monkeypatch.setattr(Path, "replace", replace_or_fail)


@pytest.mark.parametrize("has_hard_links", [True, False])
@pytest.mark.parametrize("index", range(len(OUTPUT_NAMES)))
def test_failed_rename_restores_all_outputs(index, has_hard_links, directory, monkeypatch):
    def refuse_link(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse_link)
    expected = take_snapshot(directory)
    inject_rename_failure(monkeypatch, [index], OSError(errno.EIO, "Input/output error"))
    with pytest.raises(TracemendError, match=f"{OUTPUT_NAMES[index]}.*Nothing was written"):
        write_outputs(directory)
    assert take_snapshot(directory) == expected


@pytest.mark.parametrize("index", range(len(OUTPUT_NAMES)))
def test_interrupt_after_rename_restores_all_outputs(index, directory, monkeypatch):
    expected = take_snapshot(directory)
    inject_rename_failure(monkeypatch, [index], KeyboardInterrupt(), after_rename=True)
    with pytest.raises(KeyboardInterrupt):
        write_outputs(directory)
    assert take_snapshot(directory) == expected


def test_failed_rollback_names_output_and_backup(directory, monkeypatch):
    inject_rename_failure(monkeypatch, range(1, 99), OSError(errno.EIO, "Input/output error"))
    with pytest.raises(TracemendError, match="The rollback failed too") as raised:
        write_outputs(directory)
    [backup] = directory.glob(".tracemend-*")
    assert backup.read_text() == "previous old0.json"
    assert f"old0.json (its previous content is in {backup})" in str(raised.value)
    assert "Nothing was written" not in str(raised.value)


def test_success_leaves_no_backup(directory):
    write_outputs(directory)
    assert [(directory / name).read_text() for name in OUTPUT_NAMES] == ["new"] * len(OUTPUT_NAMES)
    assert (directory / "link-target").read_text() == "previous link-target"
    assert not list(directory.rglob(".*"))
