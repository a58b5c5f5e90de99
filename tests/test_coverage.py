"""A report on partial data gives no all-clear, and says what it covers."""

import json
import re

import pytest
from browser import chromium, page, visit  # noqa: F401
from gpu_job import GpuJob
from support import cli

import tracemend

# ruff: noqa: F811

DELAY_US = 20_000


def write_job(directory, late_rank=None, **options):
    late = {} if late_rank is None else {(late_rank, None): DELAY_US}
    return GpuJob(late=late, **{"transfer_us": 50} | options).write(directory)


def read_report(path, **options):
    with tracemend.open(path, **options) as run:
        return run.report()


def get_codes(report):
    return [verdict.code for verdict in report.verdicts]


@pytest.mark.parametrize(
    ("damage_file", "cause"),
    [
        (lambda path: path.unlink(), "rank 2 of 4 has no trace"),
        (lambda path: path.write_bytes(b""), "`rank2.json` cannot be read, since it is empty"),
        (lambda path: path.write_text(path.read_text(), "utf-16"), "UTF-16"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "rank 2, the file is cut off"),
    ],
)
def test_lost_straggler_gives_incomplete_run_first(damage_file, cause, tmp_path):
    damage_file(write_job(tmp_path, late_rank=2) / "rank2.json")
    verdict = read_report(tmp_path).verdicts[0]
    assert verdict.code == "incomplete-run"
    assert cause in verdict.message
    wait_ms = float(re.search(r"([0-9.]+) ms per step", verdict.evidence)[1])
    assert wait_ms == pytest.approx(DELAY_US / 1000, rel=0.15)


def test_missing_rank_that_nobody_waits_for_is_only_named(tmp_path):
    (write_job(tmp_path) / "rank2.json").unlink()
    report = read_report(tmp_path)
    assert get_codes(report) == []
    assert report.coverage.missing_ranks == [2]
    assert "rank 2 of 4 has no trace" in cli("report", tmp_path).stdout.replace("\n", " ")


def test_straggler_among_the_recorded_ranks_stays_first(tmp_path):
    (write_job(tmp_path, late_rank=1) / "rank2.json").unlink()
    assert get_codes(read_report(tmp_path))[0] == "straggler"


def test_all_clear_names_ranks_selection_and_checks(tmp_path):
    arguments = ("report", write_job(tmp_path), "--ranks", "0-1", "--steps", "2-4")
    coverage = json.loads(cli(*arguments, "--json").stdout)["coverage"]
    assert (coverage["ranks"], coverage["missing_ranks"]) == ([0, 1], [])
    assert coverage["selection"] == "without ranks 2-3, only steps 2-4"
    assert "stragglers" in coverage["checks"]
    assert {"memory", "hangs", "slow steps"} <= set(coverage["skipped_checks"])
    text = " ".join(cli(*arguments).stdout.split())
    assert f"No problem stands out in what was checked. {coverage['summary']}" in text


def test_ranks_left_out_of_a_written_file_are_a_selection(tmp_path):
    with tracemend.open(write_job(tmp_path / "job", late_rank=2), ranks=[0, 1]) as run:
        run.write(tmp_path / "part.json")
    coverage = read_report(tmp_path / "part.json").coverage
    assert (coverage.selection, coverage.missing_ranks) == ("without ranks 2-3", [])
    assert "waiting for a rank that is not covered" in coverage.summary


def test_saved_page_shows_selection_and_incomplete_run(page, tmp_path):
    (write_job(tmp_path / "job", late_rank=2) / "rank2.json").unlink()
    with tracemend.open(tmp_path / "job", steps=range(2, 5)) as run:
        run.write(tmp_path / "run.html", view="overview")
    visit(page, (tmp_path / "run.html").as_uri())
    assert "only steps 2-4" in page.inner_text("#about")
    assert "rank 2 of 4 has no trace" in page.inner_text(".verdicts li >> nth=0")
    assert "Checked: stragglers" in page.inner_text("#coverage")


@pytest.mark.parametrize(
    "arguments",
    [
        ("report", "job"),
        ("tree", "job"),
        ("sql", "SELECT 1", "job"),
        ("merge", "job", "-o", "out.json"),
        ("shrink", "job", "-o", "out.json"),
        ("split", "job", "-o", "out"),
        ("repair", "job", "-o", "out"),
        ("diff", "job", "job"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_result_without_an_unreadable_input_exits_with_1(arguments, tmp_path):
    (write_job(tmp_path / "job") / "rank2.json").write_bytes(b"")
    process = cli(*arguments, cwd=tmp_path)
    assert process.returncode == 1
    assert "rank2.json" in process.stdout + process.stderr


@pytest.mark.parametrize("arguments", [("report", "job"), ("repair", "job", "-o", "out")])
def test_file_that_is_cut_before_its_first_event_is_unreadable(arguments, tmp_path):
    path = write_job(tmp_path / "job") / "rank2.json"
    path.write_bytes(path.read_bytes()[:90])
    assert cli(*arguments, cwd=tmp_path).returncode == 1


def test_unreadable_rank_that_is_not_selected_is_not_lacking(tmp_path):
    (write_job(tmp_path) / "rank2.json").write_bytes(b"")
    assert cli("report", tmp_path, "--ranks", "0-1").returncode == 0


@pytest.mark.parametrize("damage_file", [lambda p: p.unlink(), lambda p: p.write_bytes(b"\0" * 99)])
def test_gate_cannot_judge_without_a_rank(damage_file, tmp_path):
    before, after = write_job(tmp_path / "before"), write_job(tmp_path / "after")
    damage_file(after / "rank2.json")
    with pytest.raises(tracemend.TracemendError, match="cannot judge"):
        tracemend.diff(before, after).exceeds(5)
    assert not tracemend.diff(before, after, ranks=[0, 1]).exceeds(5)


@pytest.mark.parametrize(
    ("selection", "absent"),
    [({"steps": [4, 999]}, "step 999"), ({"ranks": [0, 7]}, "rank 7")],
)
def test_selection_of_an_absent_number_is_an_error(selection, absent, tmp_path):
    write_job(tmp_path)
    with pytest.raises(tracemend.TracemendError, match=absent):
        tracemend.open(tmp_path, **selection)
    with tracemend.open(tmp_path, steps=range(3, 999)) as run:
        assert run.selections[0].steps == [3, 4, 5]
        with pytest.raises(tracemend.TracemendError, match=absent):
            run.select(**selection)
