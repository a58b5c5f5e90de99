"""Makes the README's pictures of the viewer from examples/straggler. Needs Chromium.

python scripts/screenshots.py
"""

import re
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

import tracemend

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from browser import launch, ready, visit  # noqa: E402

IMAGES = ROOT / "docs" / "images"
WINDOW = {"width": 1280, "height": 890}
TAB = "#tabs [aria-current]"
MOST_CALLS = 200
MOST_BYTES = 150_000


def show_overview(page, run):
    page.set_viewport_size(WINDOW | {"height": 780})
    visit(page, run.view().url)


def show_timeline(page, run):
    """The critical path, and the straggler's call of the collective that the others wait in."""
    report, url = run.report(), run.view().url
    rank, step = report["stragglers"][0]["rank"], report["critical_path_segments"][0]["step"]
    visit(page, f"{url}#timeline?find=gloo:all_reduce")
    for _ in range(MOST_CALLS):
        page.keyboard.press("n")
        selected = re.search(r"select=(\d+),\d+", ready(page).get_attribute(TAB, "href"))
        if int(selected[1]) == rank and f"Step\n{step}\n" in page.inner_text("aside"):
            return visit(page, f"{url}#timeline?open={rank}&path=1&{selected[0]}")
    sys.exit(f"Rank {rank} has no gloo:all_reduce in step {step}.")


def main():
    IMAGES.mkdir(exist_ok=True)
    pictures = ("overview", "light", show_overview), ("timeline", "dark", show_timeline)
    with sync_playwright() as playwright, tracemend.open(ROOT / "examples" / "straggler") as run:
        browser = launch(playwright)
        for name, theme, show in pictures:
            page = browser.new_page(viewport=WINDOW, color_scheme=theme)
            show(page, run)
            picture = page.screenshot()
            if len(picture) > MOST_BYTES:
                sys.exit(f"{name}.png would have {len(picture):,} bytes. Make the window smaller.")
            (path := IMAGES / f"{name}.png").write_bytes(picture)
            print(f"Wrote {path.relative_to(ROOT)}, {len(picture):,} bytes.")


if __name__ == "__main__":
    main()
