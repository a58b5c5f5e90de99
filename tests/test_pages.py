"""The overview, the modules and the tables in Chromium: from the server, and as one file."""

import json
import re

import pytest
from browser import chromium, page, ready, visit  # noqa: F401
from support import CASES, EXAMPLE, ROOT, complete, write_trace

import tracemend
from tracemend.viewer import tables

# ruff: noqa: F811

STRAGGLER = ROOT / "examples" / "straggler"
MARKUP = '<img src="x" onerror="alert(1)"><!--'


def click(page, selector):
    page.click(selector)
    return ready(page)


def cells(page, selector="#view-tables tbody tr"):
    return [line.split("\t") for line in page.locator(selector).all_inner_texts()]


def labels(page):
    return page.locator("#view-modules .label").all_inner_texts()


def write_job(folder, ranks, steps, late, kernel="gemm"):
    """A step takes 10 ms. A rank computes for 5 ms and then waits, or for 8 ms in `late`."""
    for rank in range(ranks):
        events = []
        for step in range(steps):
            start, own = 10_000 * step, 8000 if (rank, step) in late else 5000
            gpu = {"cat": "kernel", "pid": 0}
            events += [
                complete(f"ProfilerStep#{step}", start, 10_000, cat="user_annotation"),
                complete(kernel, start, own, tid=7, **gpu),
                complete("ncclDevKernel_AllReduce", start + own, 10_000 - own, tid=9, **gpu),
            ]
        write_trace(folder / f"rank{rank}.json", events, rank, ranks)
    return folder


@pytest.fixture(scope="module")
def straggler(tmp_path_factory):
    saved = tmp_path_factory.mktemp("saved") / "run.html"
    with tracemend.open(STRAGGLER) as run:
        run.write(saved)
        yield {"served": run.view().url, "saved": saved.as_uri()}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """After, rank 1 is late in step 2, and the kernel has another name."""
    before = write_job(tmp_path_factory.mktemp("before"), 3, 4, [])
    after = write_job(tmp_path_factory.mktemp("after"), 3, 4, [(1, 2)], MARKUP)
    with tracemend.open(after) as run, tracemend.open(before) as old:
        yield run.view(before=old).url


@pytest.mark.parametrize("how", ["served", "saved"])
def test_the_overview_opens_first_and_leads_to_the_other_views(straggler, page, how):
    visit(page, straggler[how])
    assert page.inner_text("#tabs [aria-current]") == "Overview"
    assert page.inner_text(".verdicts h3").startswith("Rank 2 arrives")
    assert page.inner_text(".verdicts h3 code") == "preprocess"
    assert [row[:2] for row in cells(page, "#view-overview tbody tr")] == [
        [str(rank), "node0"] for rank in range(4)
    ]
    click(page, ".verdicts >> text=Show in the timeline")
    assert page.get_attribute(".label.rank:has-text('Rank 2') .title", "aria-expanded") == "true"

    page.go_back()
    click(ready(page), ".verdicts >> text=Open the table")
    assert [(row[0], row[2]) for row in cells(page)] == [("2", "preprocess")]
    click(page, "#tabs >> text=Memory")
    page.select_option("#view-memory select", "rank3")
    assert "aten::mm" in ready(page).inner_text(".holders")
    click(page, "#tabs >> text=Modules")
    assert labels(page)[:3] == ["Global", "Sequential", "0"]
    click(click(page, "#tabs >> text=Tables"), "nav >> text=SQL")
    assert page.is_visible("textarea") == (how == "served")
    assert page.is_hidden("#problem")


def test_the_heat_map_tells_ranks_apart_by_their_own_time(job, page):
    visit(page, job)
    box = page.locator(".heat canvas").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.65, box["y"] + box["height"] * 0.6)
    assert page.inner_text("#tip").splitlines() == [
        *("Rank 1, step 2", "Own time: 8 ms", "Waiting: 2 ms", "Step time: 10 ms")
    ]
    assert page.inner_text(".scale").split("\n") == ["5 ms", "8 ms"]
    assert page.locator(".stacked > a", has_text="Rank 1").first.locator("i").evaluate_all(
        "(pieces) => pieces.map((piece) => piece.ariaLabel)"
    ) == ["Kernels 5.75 ms · 57.5%", "Exposed communication 4.25 ms · 42.5%"]
    assert MARKUP in page.locator(".bars span").all_inner_texts()
    page.mouse.down()
    page.mouse.up()
    page.wait_for_url(re.compile(r"#timeline.*open=1&range=20000000,30000000"))


def test_one_late_step_stands_out_among_more_steps_than_pixels(tmp_path, page):
    with tracemend.open(write_job(tmp_path, 10, 1500, [(7, 1234)])) as run, page:
        visit(page, run.view().url)
        canvas = page.locator(".heat canvas")
        canvas.scroll_into_view_if_needed()
        x, y = canvas.evaluate("""(canvas) => {
            const {data, width} = canvas.getContext("2d").getImageData(0, 0, canvas.width, 999);
            const at = data.findIndex((red, at) => at % 4 == 0 && red == 122 && data[at + 1] == 42);
            const {left, top} = canvas.getBoundingClientRect();
            return [left + (at / 4) % width + 1, top + Math.floor(at / 4 / width) + 1];
        }""")
        page.mouse.move(x, y)
        assert page.inner_text("#tip b") == "Rank 7, step 1234"
        page.mouse.down()
        page.mouse.move(x + 20, y + 3)
        page.mouse.up()
        assert page.is_visible("text=Show all")
        first = page.locator(".stacked").first.locator("a > span").all_inner_texts()
        assert (first[0], len(first)) == ("Mean of 10", 8)


def test_damage_is_shown_with_its_place_and_what_it_withholds(page):
    with tracemend.open(EXAMPLE) as run, page:
        [found] = [each for each in run.findings if each.severity == "error"]
        visit(page, run.view().url)
        assert page.inner_text(".withheld").startswith("Withheld for rank 2, since the file is cut")
        assert page.locator(".stacked a > span").all_inner_texts() == ["Rank 0", "Rank 1", "Rank 3"]
        click(page, f"text=rank2.pt.trace.json.tmp:{found.line}:{found.column}")
        page.wait_for_url(re.compile("#timeline.*open=2"))


def test_dumps_alone_open_on_the_hang(page):
    with tracemend.open(CASES / "flight-recorder" / "hang") as run, page:
        [verdict, *_] = run.report().verdicts
        visit(page, run.view().url)
        assert page.inner_text(".fatal h3 span") == verdict.message
        for view, text in {"Memory": "no memory events", "Modules": "no modules"}.items():
            assert text in click(page, f"#tabs >> text={view}").inner_text(".empty:visible")


def test_tables_sort_filter_and_compare(job, page, monkeypatch):
    visit(page, f"{job}#tables?diff=kernels")
    statuses = {row[0]: row[1] for row in cells(page)}
    assert (statuses[MARKUP], statuses["gemm"]) == ("added", "removed")
    click(page, "nav a[href$='table=steps']")
    click(page, "th >> text=kernel")
    assert [cells(page)[0][at] for at in (0, 1, 4)] == ["1", "2", "8 ms"]
    page.fill("#view-tables input", "2")
    assert [row[0] for row in cells(page)] == ["2"] * 4
    monkeypatch.setattr(tables, "MOST_ROWS", 1)
    assert "the first 1 of 2 rows" in click(page, "nav a[href$='table=kernels']").inner_text(
        ".pane"
    )
    click(page, "nav a[href$='table=steps']")
    click(page, "th >> text=kernel")
    assert [[row[at] for at in (0, 1, 4)] for row in cells(page)] == [["1", "2", "8 ms"]]
    page.fill("#view-tables input", "2")
    assert [row[0] for row in cells(ready(page))] == ["2"]
    assert page.inner_text("#view-tables output") == "4 of 12 rows"


def test_a_listed_collective_leads_to_its_longest_call(straggler, page):
    with tracemend.open(STRAGGLER) as run:
        query = "SELECT rank, dur FROM slices WHERE name = 'gloo:all_reduce' ORDER BY dur DESC"
        longest = run.sql(query).to_pylist()[0]
    href = visit(page, straggler["saved"]).get_attribute(".bars a:has-text('4 ranks')", "href")
    start, end, rank = map(int, re.findall(r"\d+", href))
    assert (rank, end - start) == (longest["rank"], longest["dur"])


def test_an_empty_trace_is_not_called_healthy(page, tmp_path):
    with tracemend.open(write_trace(tmp_path / "t.json", [])) as run, page:
        assert "no timed events" in visit(page, run.view().url).inner_text(".verdicts")


def test_the_sql_box_answers_and_explains_a_refusal(job, page):
    visit(page, f"{job}#tables?sql=")
    query = "SELECT name, sum(dur) AS sum_ns, NULL AS name FROM slices WHERE tid = 7 GROUP BY 1"
    page.fill("textarea", query)
    page.press("textarea", "Control+Enter")
    assert cells(ready(page)) == [[MARKUP, str((11 * 5 + 8) * 10**6), "NULL"]]
    page.fill("textarea", "DROP VIEW slices")
    assert "one SELECT" in click(page, "button.primary").inner_text(".failure")
    for example in page.locator(".pane .toolbar button:not(.primary)").all():
        example.click()
        assert len(cells(ready(page))) >= 4


def module(path, children=(), calls=0, kind="Block", placement=None):
    return {
        "fqn": path,
        "module_type": f"class 'net.{kind}'",
        "parameters": [["weight", placement]] if placement else [],
        "children": list(children),
        "collectives_forward": [["c10d.all_reduce", calls]] if calls else [],
        "collectives_backward": [],
        "operations_forward": [],
        "operations_backward": [],
    }


@pytest.mark.parametrize("saved", [False, True])
def test_a_log_opens_on_its_modules(tmp_path, page, saved):
    def block(at):
        down = module(f"net.{at}.down", (), 2, "Linear", "(Shard(dim=1),)")
        return module(f"net.{at}", [module(f"net.{at}.norm"), down], 2)

    net = module("net", [block(0), block(1), module(f"net.{MARKUP}")], 4)
    (tmp_path / "log.json").write_text(json.dumps(module("Global", [net], 4)))
    with tracemend.open(tmp_path / "log.json") as run, page:
        if saved:
            run.write(tmp_path / "log.html")
        visit(page, (tmp_path / "log.html").as_uri() if saved else run.view().url)
        assert "no timed events" in click(page, "#tabs >> text=Overview").inner_text(".verdicts")
        click(page, "#tabs >> text=Modules")
        assert labels(page) == ["Global", "net", "0", "norm", "down", "1", "norm", "down", MARKUP]
        page.keyboard.press("c")
        assert labels(page) == ["Global", "net", "0", "down", "1", "down"]
        assert page.locator(".chip b").all_inner_texts() == ["4", "4", "2", "2", "2", "2"]
        page.click("text=Only with communication")
        page.fill("[aria-label=Depth]", "2")
        assert labels(page) == ["Global", "net", "0", "1", MARKUP]
        page.locator(".twist").last.click()
        assert labels(page)[3:6] == ["1", "norm", "down"]
        page.fill("[type=search]", "SHARD(dim=1")
        page.press("[type=search]", "Enter")
        assert labels(page) == ["Global", "net", "0", "down", "1", "down"]
        assert page.inner_text("aside h2") == "net.1.down"
        assert page.locator("aside dd").all_inner_texts() == ["(Shard(dim=1),)"]
        click(page, "text=Join like layers")
        assert labels(page) == ["Global", "net", "0..1", "down"]
        assert page.locator(".chip b").all_inner_texts() == ["4"] * 4


def test_a_tree_of_100_000_modules_has_only_a_screenful_of_lines(tmp_path, page):
    blocks = [module(f"b{b}", [module(f"b{b}.m{m}") for m in range(999)]) for b in range(100)]
    (tmp_path / "log.json").write_text(json.dumps(module("Global", blocks)))
    with tracemend.open(tmp_path / "log.json") as run, page:
        visit(page, run.view().url)
        assert page.inner_text("#view-modules output") == "100,001 nodes"
        page.click("button:text-is('All')")
        page.locator(".list").evaluate("(list) => { list.scrollTop = list.scrollHeight }")
        assert labels(ready(page))[-1] == "m998"
        assert len(labels(page)) < 60
        page.fill("[type=search]", "b73.m512")
        assert labels(page) == ["Global", "b73", "m512"]
