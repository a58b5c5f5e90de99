"""The docs' examples run, and their references match the code."""

import re
import shlex
import subprocess
import sys

import pytest
from support import EXAMPLE, ROOT, cli

import tracemend
from tracemend.export.timeline import CHANGES
from tracemend.query.database import TABLES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


@pytest.mark.parametrize(
    "path",
    [p for p in PAGES if re.search("```(console|python)", p.read_text())],
    ids=lambda p: p.name,
)
def test_examples_run(path, tmp_path):
    for folder in ("examples", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    for kind, code in re.findall(r"```(console|python)\n(.*?)```", path.read_text(), re.DOTALL):
        if kind == "python":
            subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
            continue
        for _, name, *args in (shlex.split(line, comments=True) for line in code.splitlines()):
            result = cli(name, *args, cwd=tmp_path)
            assert result.returncode == (name == "check"), result.stderr
            assert result.stdout


def test_links_lead_somewhere():
    for path in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
            target = path.parent / (name or path.name)
            assert target.exists(), f"{path.name} links to {name}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{path.name} links to {name}#{anchor}"


@pytest.mark.parametrize("name", ["findings", "commands"])
def test_a_generated_page_is_current(name):
    made = subprocess.check_output([sys.executable, ROOT / f"scripts/{name}_page.py"], text=True)
    assert page(f"{name}.md") == made


def test_the_readme_shows_what_the_report_prints():
    shown = re.search("```text\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert cli("report", ROOT / "examples/straggler").stdout.startswith(shown)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [path.name for path in PAGES[1:] if f"(docs/{path.name})" not in readme] == []


def test_every_column_is_described():
    sections = dict(re.findall(r"^## `(\w+)`\n(.*?)(?=^## |\Z)", page("sql.md"), re.S | re.M))
    with tracemend.open(EXAMPLE) as run:
        for table in TABLES:
            columns = run.sql(f"SELECT * FROM {table} LIMIT 0").column_names
            assert [name for name in columns if f"`{name}`" not in sections[table]] == []


def test_every_kind_of_change_is_described():
    pages = "".join(page(f"{name}.md") for name in ("merge", "pftrace", "findings"))
    assert [name for name in CHANGES if f"`{name}`" not in pages] == []
