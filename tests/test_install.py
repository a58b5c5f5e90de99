"""Installed outside the checkout, by way of git, an sdist and a wheel, it runs the main job."""

import os
import shutil
import subprocess
import sys

from support import EXAMPLE, ROOT, items, load

ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}


def run(*args, **options):
    result = subprocess.run(
        list(map(str, args)), capture_output=True, text=True, env=ENVIRONMENT, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def clone_of_checkout(folder):
    """What a git URL gives: only the files that git would track."""
    ignored = shutil.ignore_patterns(".git", ".*venv*", ".*cache", "node_modules", "build")
    source = shutil.copytree(ROOT, folder / "source", ignore=ignored)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        run("git", *step, cwd=source)
    run("git", "clone", source, folder / "clone")
    shutil.rmtree(source)
    return folder / "clone"


def test_install_and_run(tmp_path):
    # `build` makes the sdist, then the wheel from the sdist alone, as pip does to install one.
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", clone_of_checkout(tmp_path))
    shutil.rmtree(tmp_path / "clone")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", "--no-compile", *(tmp_path / "dist").glob("*.whl"))
    tracemend = tmp_path / "venv/bin/tracemend"
    page = tmp_path / "report.html"
    assert "Rank 2 arrives" in run(tracemend, "report", ROOT / "examples/straggler", "-o", page)
    assert "page/timeline/view.js" in page.read_text()
    assert "ranks 0-3" in run(tracemend, "merge", EXAMPLE, "-o", "merged.json", cwd=tmp_path)
    count = run(
        tracemend, "sql", "SELECT count(*) FROM slices", "merged.json", "--csv", cwd=tmp_path
    )
    assert int(count.split()[1]) == sum(
        e["ph"] == "X" for e in items(load(tmp_path / "merged.json"))
    )
    shutil.rmtree(tmp_path / "venv")
