"""The memory view: its points against all events, and its page in Chromium."""

import re

import numpy as np
import pytest
from browser import chromium, page, ready, visit  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from test_memory import MB, Recorder
from test_memory_dumps import snapshot, stack

import tracemend
from tracemend.analysis.memory.series import Series
from tracemend.model.work import Work
from tracemend.viewer import memory
from tracemend.viewer.viewed import Params

# ruff: noqa: F811

MARKUP = '<img src="x" onerror="alert(1)"><!--'


@given(st.integers(0, 99), st.integers(-50, 1000), st.integers(1, 120), st.integers(1, 9))
def test_every_column_keeps_its_highest_and_lowest(seed, start, width, columns):
    dice = np.random.default_rng(seed)
    ts, allocated, reserved = np.sort(dice.integers(0, 1000, 400)), *dice.integers(0, 999, (2, 400))
    series = Series("cuda:0", ts, allocated, reserved)
    kept = memory._telling(series, start, start + width * columns, columns)
    assert len(kept) <= 5 * (columns + 2)
    for left in range(start, start + width * columns, width):
        within = np.flatnonzero((ts >= left) & (ts < left + width))
        drawn = np.intersect1d(within, kept)
        for levels in (allocated, -allocated, reserved):
            assert levels[drawn].max(initial=-999) == levels[within].max(initial=-999)


@pytest.fixture(scope="module")
def spiked(tmp_path_factory):
    """10 MB stay, and 1 MB comes and goes. A spike of 90 MB lasts for a 12,000th of the time."""
    recorder = Recorder()
    recorder.change(1, 10 * MB, MARKUP)
    for turn in range(6000):
        size, operator = (90 * MB, "aten::cat") if turn == 4000 else (MB, "aten::add")
        recorder.change(2, size, operator, reserved=200 * MB)
        recorder.change(2, -size, reserved=200 * MB)
    recorder.change(0, 900 * MB, "aten::conv2d", "[OutOfMemory]", reserved=200 * MB)
    folder = tmp_path_factory.mktemp("spiked")
    with tracemend.open(recorder.write(folder)) as run:
        yield run, folder


def holders(page):
    bars = page.locator(".holders .card").first.locator(".bars > *").all_inner_texts()
    return {bar.split("\n")[0]: bar.split("\n")[-1] for bar in bars}


def test_a_spike_is_kept_and_a_click_says_what_is_live(spiked, page):
    visit(page, spiked[0].view().url)
    page.click("text=Show the memory")
    assert holders(ready(page)) == {"aten::cat": "90 MB", MARKUP: "10 MB"}
    assert page.locator("#view-memory .figure b").all_inner_texts()[:2] == ["100 MB", "200 MB"]
    assert re.search(r"900 MB\s+10 MB\s+200 MB\s+aten::conv2d", page.inner_text(".failures"))

    box = page.locator(".plot canvas").bounding_box()
    page.mouse.click(box["x"] + 300, box["y"] + 100)
    assert holders(ready(page)) == {MARKUP: "10 MB", "aten::add": "1 MB"}
    page.mouse.move(box["x"] + 72 + (box["width"] - 92) * (0.01 + 2 / 3) / 1.02, box["y"] + 100)
    assert page.inner_text("#tip b") == "100 MB allocated"
    page.mouse.wheel(0, -1000)
    page.wait_for_url(re.compile("from="))
    start, end = map(int, re.search(r"from=(\d+)&to=(\d+)", page.url).groups())
    assert end - start < 10_000_000
    assert start < 80_013_000 < end

    page.click(".failures td button")
    assert holders(ready(page)) == {MARKUP: "10 MB"}
    page.keyboard.press("p")
    ready(page).click(".live >> text=Show in the timeline")
    page.wait_for_url(re.compile("#timeline.*range=80013000,80013000"))


def test_a_saved_snapshot_opens_on_its_memory(tmp_path, page, monkeypatch):
    history = [
        ("alloc", 10, 100, stack(1, "at::_ops::mm::call")),
        ("alloc", 20, 200, stack(2, "at::_ops::cat::call")),
        ("free_completed", 20, 200, []),
        ("free_completed", 10, 100, []),
        ("alloc", 30, 50, stack(3)),
    ]
    path = snapshot(tmp_path / "s.pickle", history, [(30, 50, stack(3), "active_allocated")])
    monkeypatch.setattr(memory, "_SAVED_MOMENTS", 1)
    with tracemend.open(path) as run:
        run.write(tmp_path / "s.html")
    visit(page, (tmp_path / "s.html").as_uri())
    assert page.inner_text(".live h2") == "300 B live at the peak, 1.000 µs"
    assert list(holders(page).values()) == ["200 B", "100 B"]
    page.click(".plot canvas", position={"x": 1100, "y": 100})
    assert "nearest moment" in ready(page).inner_text(".live header")


@pytest.mark.parametrize(
    "wrong",
    [{"source": "dump0"}, {"source": "rank9"}, {"device": "-1"}, {"columns": "0"}, {"end": "-1"}],
)
def test_a_wrong_request_gets_a_message(spiked, wrong):
    params = Params(source="rank0", device="0", start="0", end="9", columns="9")
    with Work(1) as work:
        viewed = spiked[0]._viewed(work)
        assert memory.window(viewed, params)
        with pytest.raises(tracemend.TracemendError):
            memory.window(viewed, Params(params | wrong))
