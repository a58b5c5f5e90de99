"""Checks against peers: they load what we write, and agree with what we read.

pytest benchmark
"""

import csv
import gzip
import json
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import peers
import pytest

import tracemend

ROOT = Path(__file__).parent.parent
CASES, SHARED = ROOT / "tests/cases", ROOT.parent / "shared"
RUNS = [
    ROOT / "examples/ddp",
    CASES / "byteps-server",
    *sorted(path for path in (CASES / "meaning").iterdir() if path.suffix != ".tsv"),
    *sorted(SHARED.glob("cases/composer-two-nodes")),
    *sorted(SHARED.glob("cases/composer-two-nodes/node1")),
    *sorted(SHARED.glob("cases/kineto-memory")),
    *sorted(
        path for kind in ("kineto", "byteps", "horovod") for path in SHARED.glob(f"corpus/{kind}/*")
    ),
    *sorted(SHARED.glob("corpus/trace-event/[amt]*")),
]
DAMAGED_GRAPHS = [
    *sorted(SHARED.glob("cases/execution-trace-race/*/shared.et.json.gz")),
    *SHARED.glob("cases/killed/execution-trace/*.gz"),
]
# Flow ends without a partner are in the recordings already.
HARMLESS = {
    "flow_end_without_start",
    "flow_step_without_start",
    "flow_no_enclosing_slice",
}
CROSSING_FLOWS = """
    WITH ranked AS (
        SELECT slice.id, str_split(str_split(process.name, ':', 0), ' ', 1) AS rank
        FROM slice JOIN thread_track ON track_id = thread_track.id
        JOIN thread USING (utid) JOIN process USING (upid))
    SELECT count(*) FROM flow
    JOIN ranked a ON a.id = slice_out JOIN ranked b ON b.id = slice_in WHERE a.rank != b.rank"""


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEMEND_CACHE", str(tmp_path / "cache"))


def perfetto(path, query):
    output = subprocess.run(
        [peers.perfetto(), "query", path, query], capture_output=True, text=True, check=True
    )
    return list(csv.reader(output.stdout.splitlines()))[1:]


@pytest.mark.parametrize("source", RUNS, ids=lambda path: path.name)
def test_perfetto_loads_a_merged_file_whole(source, tmp_path):
    merged = tmp_path / "merged.json"
    tracemend.open(source).write(merged)
    events = json.loads(merged.read_bytes(), parse_float=str)["traceEvents"]
    lasting = [round(float(event["dur"]) * 1000) for event in events if event["ph"] == "X"]
    lasting = [dur for dur in lasting if dur]
    query = f"""SELECT count(*), coalesce(sum(dur), 0), ({CROSSING_FLOWS}),
        (SELECT group_concat(name, ' ') FROM stats WHERE value > 0 AND severity != 'info')
        FROM slice JOIN thread_track ON track_id = thread_track.id WHERE dur > 0"""
    [[count, total, crossing, problems]] = perfetto(merged, query)
    assert set(problems.split()) - HARMLESS - {"[NULL]"} == set()
    arrows = sum(event.get("cat") == "tracemend" and event["ph"] in "tf" for event in events)
    assert (int(count), int(total), int(crossing)) == (len(lasting), sum(lasting), arrows)


@pytest.mark.parametrize("suffix", [".json", ".json.gz"])
def test_perfetto_nests_the_example_as_we_do(suffix, tmp_path):
    run = tracemend.open(ROOT / "examples/ddp")
    run.write(tmp_path / f"merged{suffix}")
    query = """SELECT name, depth, dur - coalesce((SELECT sum(dur) FROM slice child
        WHERE child.parent_id = slice.id), 0) FROM slice WHERE dur > 0"""
    ours = run.sql("SELECT name, depth::TEXT, self_dur::TEXT FROM slices WHERE dur > 0").to_pylist()
    theirs = perfetto(tmp_path / f"merged{suffix}", query)
    assert Counter(map(tuple, theirs)) == Counter(tuple(row.values()) for row in ours)


def test_chrome_tracing_shows_the_byteps_pairs(tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    run = tracemend.open(CASES / "byteps-server")
    run.write(tmp_path / "merged.json")
    script = Path(__file__).with_name("chrome_tracing.py")
    python, *viewer = peers.trace_viewer()
    shown = subprocess.check_output([python, script, chromium, *viewer, tmp_path / "merged.json"])
    ours = run.sql("SELECT name, dur // 1000 FROM slices").to_pylist()
    assert len(ours) == 158 + 1
    assert Counter((name, round(dur)) for name, dur in json.loads(shown)) == Counter(
        tuple(row.values()) for row in ours
    )


def test_hta_loads_a_repaired_folder(tmp_path):
    tracemend.repair(ROOT / "examples/ddp", tmp_path / "repaired")
    script = """import sys
from hta.trace_analysis import TraceAnalysis
print(sorted(TraceAnalysis(trace_dir=sys.argv[1]).t.traces))"""
    output = subprocess.check_output(
        [peers.hta_python(), "-c", script, tmp_path / "repaired"], text=True
    )
    assert output.splitlines()[-1] == "[0, 1, 2, 3]"


@pytest.mark.parametrize("source", DAMAGED_GRAPHS, ids=lambda path: path.parent.name)
def test_chakra_converts_a_repaired_execution_trace(source, tmp_path):
    [file] = tracemend.repair(source, tmp_path / "et.json").files
    # A killed run has no finish_ts. Repair invents none, and the converter wants one.
    graph = json.loads((tmp_path / "et.json").read_bytes())
    (tmp_path / "et.json").write_text(json.dumps({"finish_ts": graph["start_ts"]} | graph))
    converter = peers.chakra_converter()
    subprocess.run(
        [converter, "PyTorch", "--input", "et.json", "--output", "out.et"], cwd=tmp_path, check=True
    )
    arguments = ["--input_filename", "out.et", "--output_filename", "out.json"]
    subprocess.run([converter.with_name("chakra_jsonizer"), *arguments], cwd=tmp_path, check=True)
    assert (tmp_path / "out.json").read_text().count('"id"') >= 0.95 * file.events_kept


@pytest.mark.parametrize(
    "source",
    [
        "hta-ns-resolution/rank-0.Apr_03_18_51_38.1102.pt.trace.json.gz",
        "tbplugin-resnet50-early/worker0.pt.trace.json.gz",  # a bare array
    ],
)
def test_peers_load_a_repaired_trace_with_its_loss_marker(source, tmp_path):
    if not (path := SHARED / "corpus/kineto" / source).exists():
        pytest.skip("../shared is absent")
    text = gzip.decompress(path.read_bytes())
    middle = len(text) // 2
    (tmp_path / "in.json").write_bytes(text[:middle] + bytes(4096) + text[middle + 4096 :])
    output = tmp_path / "repaired" / "worker0.pt.trace.json"
    tracemend.repair(tmp_path / "in.json", output)
    assert b'"nul-bytes"' in output.read_bytes()
    with tracemend.open(output) as run:
        [counts] = run.sql(
            "SELECT count(*) FILTER (cat ILIKE 'kernel') AS kernels FROM events"
        ).to_pylist()
    kernel_count = counts["kernels"]

    [[perfetto_count]] = perfetto(output, "SELECT count(*) FROM slice WHERE category LIKE 'kernel'")
    assert int(perfetto_count) == pytest.approx(kernel_count, rel=0.01)
    if text.lstrip().startswith(b"["):  # which neither TensorBoard nor HTA reads
        return
    tensorboard_script = """import sys
from torch_tb_profiler.profiler.data import RunProfileData
print(RunProfileData.parse("w", None, sys.argv[1], sys.argv[2]).kernel_stat["count"].sum())"""
    command = [peers.tensorboard_python(), "-c", tensorboard_script, output, tmp_path]
    assert int(subprocess.check_output(command).split()[-1]) > kernel_count / 2
    hta_script = """import sys
from hta.trace_analysis import TraceAnalysis
print(len(TraceAnalysis(trace_dir=sys.argv[1]).t.traces[0]))"""
    command = [peers.hta_python(), "-c", hta_script, output.parent]
    assert int(subprocess.check_output(command).split()[-1]) > kernel_count
