"""The page in Chromium: from the server, and as one file."""

import re

import pytest
from browser import chromium, page, ready, visit  # noqa: F401
from simulator import Job
from support import EXAMPLE, SHARED, complete, needs_shared, write_trace

import tracemend
from tracemend.viewer.server import Viewer
from tracemend.viewer.timeline import budget, routes

# ruff: noqa: F811

MARKUP = '</script><img src="x" onerror="alert(1)"><!--'
HOUR = 3600 * 10**6
PIXEL = """([x, y]) => {
    const context = document.querySelector("canvas.tracks").getContext("2d");
    return [...context.getImageData(x, y, 1, 1).data];
}"""


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """The run lasts for 1 ms, so a share of the width is a time."""
    wait = {"name": "wait", "cat": "c", "id": 1, "pid": 1, "tid": 1}
    events = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": 1, "args": {"name": "main"}},
        {"ph": "M", "name": "process_name", "pid": 2, "args": {"name": MARKUP}},
        complete("ProfilerStep#4", 0, 1000, cat="user_annotation"),
        complete("outer", 100, 400),
        complete("outer", 120, 20),
        complete("cudaLaunchKernel", 200, 100, cat="cuda_runtime", args={"correlation": 7}),
        complete("gemm", 600, 200, cat="kernel", pid=2, tid=7, args={"correlation": 7}),
        complete(MARKUP, 600, 100, cat=MARKUP, args={MARKUP: MARKUP, "address": 2**63 + 1}),
        complete("tiny", 900.001, 0.002),
        {"ph": "i", "name": "ping", "pid": 1, "tid": 1, "ts": 500},
        {"ph": "C", "name": "queue", "pid": 1, "tid": 1, "ts": 0, "args": {"length": 2.5}},
        {"ph": "C", "name": "queue", "pid": 1, "tid": 1, "ts": 500, "args": {"length": 8}},
        wait | {"ph": "b", "ts": 50},
        wait | {"ph": "e", "ts": 450},
    ]
    folder = tmp_path_factory.mktemp("small")
    with tracemend.open(
        write_trace(folder / "t.json", events, baseTimeNanoseconds=17 * 10**17)
    ) as run:
        run.write(folder / "t.html", view="timeline")
        yield {"served": f"{run.view().url}#timeline", "saved": (folder / "t.html").as_uri()}


@pytest.fixture(params=["served", "saved"])
def timeline(request, small, page):
    return visit(page, small[request.param])


def point(page, title, share, line=0):
    """On a line of the first track with this title."""
    row = page.locator(".label", has_text=title).first.bounding_box()
    tracks = page.locator("canvas.tracks").bounding_box()
    return tracks["x"] + share * tracks["width"], row["y"] + 10 + 18 * line


def drawn(page, title, share, line=0):
    (x, y), tracks = point(page, title, share, line), page.locator("canvas.tracks").bounding_box()
    return page.evaluate(PIXEL, [int(x - tracks["x"]), int(y - tracks["y"])])


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()
    return ready(page)


def facts(page):
    keys, values = (ready(page).locator(f"aside {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(keys, (each.replace("\u2009", " ") for each in values), strict=True))


def corner(page):
    return ready(page).inner_text(".corner").replace("\u2009", " ").splitlines()[:2]


def test_events_are_drawn_and_explained(timeline):
    page = timeline
    assert drawn(page, "main", 0.45, 1)[3] == drawn(page, "main", 0.900002, 1)[3] == 255
    assert drawn(page, "main", 0.55, 1)[3] == 0
    for title, share, text in [("main", 0.45, "Step#4"), ("queue", 0.3, "2.5 queue: length")]:
        page.mouse.move(*point(page, title, share))
        assert text in page.inner_text("#tip")
    for title, share, name in [
        ("async", 0.3, "wait"),
        ("instants", 0.5, "ping"),
        ("thread 7", 0.7, "gemm"),
    ]:
        page.mouse.click(*point(page, title, share))
        assert ready(page).inner_text("aside h2") == name
    page.mouse.click(*point(page, "queue", 0.3))
    assert facts(page)["length"] == "2.5"
    page.mouse.click(*point(page, "thread 7", 0.7))
    ready(page)
    assert "started 400 µs before" in page.inner_text(".arrows")
    page.click(".arrows button")
    assert facts(page)["Start"] == "200.000 µs"
    assert page.locator(".stack button").all_inner_texts() == ["outer", "ProfilerStep#4"]

    page.mouse.click(*point(page, "main", 0.65, 1))
    assert [facts(page)[key] for key in (MARKUP, "Category", "address")] == [
        MARKUP,
        MARKUP,
        str(2**63 + 1),
    ]
    assert page.inner_text("aside h2") == MARKUP
    assert page.locator(".label.process", has_text=MARKUP).count() == 1
    assert page.locator("img").count() == 0


def test_search_and_range(timeline):
    page = timeline
    page.keyboard.press("/")
    page.keyboard.type("OUTER")
    assert ready(page).inner_text("output") == "2 found"
    for key, place, start in [
        ("Enter", 1, 100),
        ("Enter", 2, 120),
        ("Enter", 1, 100),
        ("Shift+Enter", 2, 120),
    ]:
        page.keyboard.press(key)
        assert (facts(page)["Start"], page.inner_text("output")) == (
            f"{start}.000 µs",
            f"{place} of 2",
        )

    page.keyboard.down("Shift")
    drag(page, point(page, "main", 0.05), point(page, "main", 0.55, 2))
    lines = [line.split("\t") for line in page.locator("aside tbody tr").all_inner_texts()]
    assert lines[0] == ["outer", "2", "400 µs", "300 µs"]
    assert ["cudaLaunchKernel", "1", "100 µs", "100 µs"] in lines
    page.hover(".flame", position={"x": 50, "y": 45})
    assert page.inner_text("#tip").startswith("400 µs outer")


def test_moving_about_and_the_url(small, page):
    visit(page, small["served"])
    assert corner(page) == ["1 ms", "from 0 ns"]
    page.keyboard.press("+")
    assert corner(page) == ["500 µs", "from 250.000 µs"]
    drag(page, point(page, "main", 0.75), point(page, "main", 0.25))
    assert corner(page) == ["500 µs", "from 500.000 µs"]
    page.keyboard.press("a")
    assert corner(page)[0] == "500 µs"
    assert corner(page)[1] < "from 500"
    page.keyboard.press("w")
    closer = corner(page)[0]
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    assert float(corner(page)[0].split()[0]) < float(closer.split()[0]) < 500

    page.locator(".label", has_text="thread 7").locator(".pin").click()
    page.click("text=Rank 0")
    page.wait_for_url(re.compile("open=&.*pinned"))
    before = corner(page)[0]
    page.reload()
    assert corner(page)[0] == before
    assert page.locator(".label .title").all_inner_texts() == ["Rank 0", "0 · thread 7"]

    visit(page, f"{small['served']}?at=100000,200000&rank=0")
    assert corner(page) == ["130 µs", "from 85.000 µs"]
    page.keyboard.press("t")
    page.keyboard.press("?")
    assert page.get_attribute("html", "data-theme") == "dark"
    assert "Zoom to the selection" in page.inner_text("dialog")


def test_progress_and_then_exact_nanoseconds(page, tmp_path):
    events = [complete("first", 0, 1), complete("late", 5 * HOUR + 0.125, 0.003)]
    events.append(complete("last", 6 * HOUR, 1))
    path = write_trace(tmp_path / "t.json", events, baseTimeNanoseconds=17 * 10**17)
    with Viewer() as viewer, tracemend.open(path) as run, page:
        viewer.progress("Reading", 1, 4)
        page.goto(f"{viewer.url}#timeline?select=0,1")
        page.wait_for_selector("body[data-state=loading] >> text=Reading 25%")
        run.view(viewer=viewer)
        shown = facts(page)
        assert (shown["Start"], shown["Duration"]) == ("18000.000 000 125 s", "3 ns")
        assert int(shown["ts in SQL"]) == 17 * 10**17 + 5 * HOUR * 1000 + 125
        page.keyboard.press("f")
        assert corner(page)[0] == "10 ns"
        assert [drawn(page, "thread 1", share)[3] == 255 for share in (0.33, 0.37, 0.62, 0.67)] == [
            False,
            True,
            True,
            False,
        ]


def test_a_missing_critical_path_is_explained(page):
    with tracemend.open(EXAMPLE) as run, page:  # in which a rank's trace is cut off
        visit(page, f"{run.view().url}#timeline?path=1")
        assert "has no critical path: " in page.inner_text("#problem")


@needs_shared
def test_the_critical_path_is_highlighted(page):
    with tracemend.open(SHARED / "cases/straggler/ddp") as run, page:
        origin = run.sql("SELECT min(start_ts) FROM ranks")[0][0].as_py()
        segments = run.report("critical_path_segments")["critical_path_segments"]
        longest = max(segments, key=lambda each: each["end_ts"] - each["start_ts"])
        start, end = (longest[key] - origin for key in ("start_ts", "end_ts"))
        visit(page, f"{run.view().url}#timeline?from={start}&to={end}&open=")
        page.keyboard.press("c")
        ready(page)
        tops = [page.evaluate(PIXEL, [500, 32 * rank + 1])[:3] for rank in range(4)]
        assert [top == [0xD5, 0x5E, 0] for top in tops] == [n == longest["rank"] for n in range(4)]


def test_a_notebook_shows_the_page_inline(page, tmp_path):
    events = [complete("work", 0, 100), {"ph": "i", "name": "Record Window End", "ts": 1000}]
    with tracemend.open(write_trace(tmp_path / "t.json", events)) as run, page:
        (tmp_path / "notebook.html").write_text(run.view()._repr_html_())
        page.goto((tmp_path / "notebook.html").as_uri())
        frame = page.frames[1]
        frame.click("#tabs >> text=Timeline")
        assert corner(frame) == ["102 µs", "from 0 ns"]


def test_many_ranks_are_read_as_they_come_into_sight(page, tmp_path):
    job = Job(tp=4, dp=24, pp=1, steps=1, microbatches=1, layers=1)
    asked = []
    page.on("request", lambda request: asked.extend(re.findall(r"/rank\?rank=(\d+)", request.url)))
    with tracemend.open(job.write(tmp_path / "job")) as run, page:
        visit(page, f"{run.view().url}#timeline")
        assert page.locator(".label").count() == len(asked) < 25
        ruler = page.locator("canvas.ruler").bounding_box()
        drag(page, (500, ruler["y"] + 25), (600, ruler["y"] + 25))
        assert ready(page).inner_text("aside h2").endswith(f"in ranks 0-{len(asked) - 1}")
        page.mouse.move(600, 400)
        page.mouse.wheel(0, 10_000)
        page.click("text=Rank 95")
        ready(page).fill("input[type=search]", "AllReduce")
        page.keyboard.press("Enter")
        assert ready(page).inner_text("output").endswith("in rank 95")
        assert sorted(page.locator(".calls .link").all_inner_texts()) == [
            f"Rank {n}" for n in range(92, 96)
        ]
        page.click(".calls >> text=Rank 93")
        assert facts(page)["Where"].startswith("Rank 93")
        page.fill("input[type=search]", "rank 50")
        page.keyboard.press("Enter")
        assert ready(page).locator(".label").first.inner_text().startswith("Rank 50")


def test_a_search_goes_on_into_the_ranks_that_are_not_open(page, tmp_path, monkeypatch):
    monkeypatch.setattr(routes, "_RANKS_SEARCHED", 2)
    for rank, names in enumerate(["x", "ab", "x", "a", "x"]):
        events = [complete(f"op {name}", at, 1) for at, name in enumerate(names * 2)]
        write_trace(tmp_path / f"rank{rank}.json", events, rank, 5)
    with tracemend.open(tmp_path) as run, page:
        visit(page, f"{run.view().url}#timeline?open=0&find=op+a")
        assert page.inner_text("output") == "None found in rank 0; Enter tries the others"
        for key, place, rank in zip("nnnnnp", "121212", "113313", strict=True):
            page.keyboard.press(key)
            assert ready(page).inner_text("output") == f"{place} of 2 in rank {rank}"
        page.fill("input[type=search]", "absent")
        page.keyboard.press("Enter")
        assert ready(page).inner_text("output") == "None found"


def test_the_first_screen_has_all_ranks_and_then_the_main_thread(page, tmp_path):
    for rank in range(4):
        events = [complete(f"depth {at}", at, 100 - 2 * at, tid=9) for at in range(1, 10)]
        events += [complete("ProfilerStep#1", 0, 100, cat="user_annotation", tid=9)]
        events += [complete("cudaEventQuery", 5, 1, cat="cuda_runtime", tid=2)]
        write_trace(tmp_path / f"rank{rank}.json", events, rank, 4)
    with tracemend.open(tmp_path) as run, page:
        visit(page, f"{run.view().url}#timeline")
        assert page.locator(".label.rank").count() == 4
        assert page.locator(".label.track .title").all_inner_texts() == ["thread 9", "thread 2"]


def test_files_that_lie_decades_apart_are_drawn(page, tmp_path):
    for rank, start in enumerate([0, 17 * 10**14]):
        write_trace(tmp_path / f"rank{rank}.json", [complete("work", start, 100)], rank, 2)
    with tracemend.open(tmp_path) as run, page:
        visit(page, f"{run.view().url}#timeline")
        assert drawn(page, "Rank 1", 0.5) != drawn(page, "Rank 0", 0.5)
        page.keyboard.press("0")
        assert drawn(ready(page), "Rank 1", 0.9999) != drawn(page, "Rank 1", 0.5)
        visit(
            page, f"{page.url.partition('#')[0]}#timeline?from={17 * 10**17}&to={17 * 10**17 + 1}"
        )
        assert drawn(page, "Rank 1", 0.55) != drawn(page, "Rank 0", 0.55)
        assert not page.is_visible("#problem")


@pytest.mark.parametrize("size", [150_000, 3000])
def test_a_saved_page_says_what_it_left_out(page, tmp_path, monkeypatch, size):
    monkeypatch.setattr(budget, "BUDGET", size)
    with tracemend.open(EXAMPLE) as run:
        written = run.write(tmp_path / "run.html", view="timeline")
        assert 0 < written.events < run.sql("SELECT count(*) FROM events")[0][0].as_py()
        with pytest.raises(tracemend.TracemendError, match="exists"):
            run.write(written.output)
    assert ("ranks 1-3" in written.left_out) == (size == 3000)
    visit(page, (tmp_path / "run.html").as_uri())
    assert page.inner_text("#view-timeline .note") == written.left_out != ""
    assert page.is_hidden("#problem")
