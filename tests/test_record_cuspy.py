"""`trace_handler` with the Cuspy backend, which appends `.gz` to the export path."""

import re

import pytest
from recorded import Job, names, traces, windows
from support import text_of

import tracemend


@pytest.mark.parametrize("is_async", [False, True])
def test_each_cycle_is_published(is_async, tmp_path):
    job = Job("cuspy.record_two_cycles", tmp_path, {"RANK": "3"}, is_async=is_async)
    job.finish()
    assert [line for line in job.warnings if "handshake" not in line] == []
    assert windows(job.folder, 3) == [[2, 3], [6, 7]]
    assert tracemend.check(job.folder).ok
    for path in traces(job.folder):
        assert len(names(path, "Optimizer.step")) == 2
        assert str(job.scratch).encode() not in text_of(path)
        assert re.search(rb'"rank":\s+3', text_of(path))  # the pattern that HTA searches for


def test_a_skipped_export_is_a_warning_for_each_window(tmp_path):
    job = Job("cuspy.record_two_cycles", tmp_path, is_available=False)
    job.finish()
    assert ["Cuspy backend exported no trace" in line for line in job.warnings] == [True, True]
