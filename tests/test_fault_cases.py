"""Inputs that once gave a wrong result under default settings, read in place.

Each `case.json` has the `commands` to run, and an `expected` expression over the last one's
`result` (its JSON), `status` and `text`.
"""

import json
import shutil

import pytest
from support import SHARED, cli, needs_shared

import tracemend

pytestmark = needs_shared
CASE_FILES = sorted((SHARED / "cases" / "faults" / "defaults").glob("*/case.json"))
GPU_EVENT_COUNTS = {  # from corpus/EXPECTED.md
    "tracelens-mi300-llama-fsdp": 216_796,
    "tracelens-mi300-timesformer": 49_950,
    "tracelens-h100-owlv2": 23_181,
    "tracelens-vllm-gptoss": 35_634,
    "sonicmoe": 682,
}


@pytest.mark.parametrize("case_file", CASE_FILES, ids=lambda path: path.parent.name)
def test_case_gives_expected_result(case_file, tmp_path):
    case = json.loads(case_file.read_text())
    for source in case_file.parent.rglob("*"):
        if source.is_file() and source != case_file:
            target = tmp_path / source.relative_to(case_file.parent)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    for arguments in case["commands"]:
        process = cli(*(each.replace("{shared}", str(SHARED)) for each in arguments), cwd=tmp_path)
    outcome = {
        "result": json.loads(process.stdout) if process.stdout.startswith(("{", "[")) else None,
        "status": process.returncode,
        "text": process.stdout + process.stderr,
    }
    assert eval(case["expected"], outcome), case["fault"]


@pytest.mark.parametrize(("name", "event_count"), GPU_EVENT_COUNTS.items())
def test_gpu_corpus_is_read_whole(name, event_count):
    with tracemend.open(SHARED / "corpus" / "gpu" / name) as run:
        report = run.report()
    [row] = report["ranks"]
    assert row["events"] == event_count
    assert row["gpu"]["busy_ns"] > 0
    assert report.coverage.damaged == []
    assert [each.code for each in report.findings if each.severity == "error"] == []
