"""Data loss is detected, is recorded in every output, and never changes a figure silently."""

import json
import random
from compression import zstd

import pytest
from damage import add_writer_fault, damage_text, find_wrong_figures, is_valid_json, read_report
from support import (
    CASES,
    SHARED,
    complete,
    findings,
    items,
    load,
    needs_shared,
    rows,
    text_of,
    write_trace,
)

import tracemend

GPU_TRACES = {
    "h100": "kineto/tracelens-h100-bert-small/gaunernst_bert-small-uncased__1016001.json.gz",
    "moe": "gpu/sonicmoe/sonicmoe.json.zst",
    "dlrm": "kineto/dlrm-8rank/worker0_step_12.1694128201545.pt.trace.json.gz",
}
HEADER = {
    "schemaVersion": 1,
    "deviceProperties": [{"id": 0, "name": "GPU"}],
    "distributedInfo": {"rank": 3, "world_size": 4},
    "baseTimeNanoseconds": 10**18,
}


def read_gpu_trace(name):
    path = SHARED / "corpus" / GPU_TRACES[name]
    return zstd.decompress(path.read_bytes()) if path.suffix == ".zst" else text_of(path)


def build_operators(count):
    return [
        complete(
            f"op{index}", 10 * index, 5, cat="cpu_op", args={"dims": [[1, 2]], "Ev Idx": index}
        )
        for index in range(count)
    ]


def build_launch(name, correlation, start, duration, call="cudaLaunchKernel"):
    args = {"correlation": correlation}
    return [
        complete(call, correlation, 1, cat="cuda_runtime", args=args),
        *([complete(name, start, duration, cat="kernel", pid=0, tid=7, args=args)] if name else []),
    ]


def get_damage_reasons(path):
    with tracemend.open(path) as run:
        return [each.reason for each in run.report("ranks").coverage.damaged]


@needs_shared
@pytest.mark.parametrize("kind", ["cut", "hole", "splice"])
@pytest.mark.parametrize("name", GPU_TRACES)
def test_each_figure_is_withheld_or_right_before_and_after_repair(name, kind, tmp_path):
    (path := tmp_path / "trace.json").write_bytes(text := read_gpu_trace(name))
    intact_report = read_report(path)
    for seed in range(5):
        (damaged_path := tmp_path / f"damaged{seed}.json").write_bytes(
            damage_text(text, kind, random.Random(seed))
        )
        tracemend.repair(damaged_path, repaired_path := tmp_path / f"repaired{seed}.json")
        before, after = read_report(damaged_path), read_report(repaired_path)
        assert find_wrong_figures(intact_report, before) == [], seed
        assert find_wrong_figures(intact_report, after) == [], seed
        assert before["withheld"] == after["withheld"]


@needs_shared
@pytest.mark.parametrize("name", GPU_TRACES)
def test_splices_are_loss_and_writer_faults_are_not(name, tmp_path):
    text, path = read_gpu_trace(name), tmp_path / "trace.json"
    event_count = len(items(json.loads(text)))
    for seed in range(100, 125):
        path.write_bytes(damage_text(text, "splice", random.Random(seed)))
        [file] = tracemend.repair(path, tmp_path / "out.json", force=True).files
        assert file.events_kept == event_count or b'"damaged"' in text_of(file.output), seed
    for seed in range(10):
        path.write_bytes(add_writer_fault(text, random.Random(seed)))
        [file] = tracemend.repair(path, tmp_path / "out.json", force=True).files
        assert (file.events_kept, b'"damaged"' in text_of(file.output)) == (event_count, False)


def test_splice_that_reads_as_a_typo_drops_the_joined_event(tmp_path):
    text = json.dumps(HEADER | {"traceEvents": build_operators(90)})
    start, end = text.index('"ts": 300,'), text.index('"ts": 600,') + 1
    (path := tmp_path / "trace.json").write_text(text[:start] + text[end:])
    assert findings(path)["splice"].offset == text.index('{"ph": "X", "name": "op30"')
    names = [name for (name,) in rows(path, "SELECT name FROM events ORDER BY id")]
    assert names == [f"op{index}" for index in (*range(30), *range(61, 90))]


def test_whole_events_missing_at_a_missing_comma_are_a_splice(tmp_path):
    events = [json.dumps(event) for event in build_operators(90)]
    for name, later_events in (("typo", events[30:]), ("splice", events[50:])):
        text = '{{"traceEvents": [{} {}]}}'.format(", ".join(events[:30]), ", ".join(later_events))
        (tmp_path / f"{name}.json").write_text(text)
    assert get_damage_reasons(tmp_path / "typo.json") == []
    assert get_damage_reasons(tmp_path / "splice.json") == [
        "bytes are missing from the middle of the file"
    ]


@pytest.mark.parametrize("form", ["object", "array", "lines"])
@pytest.mark.parametrize("suffix", [".json", ".parquet"])
def test_loss_survives_repair_and_conversion(form, suffix, tmp_path):
    events = build_operators(40)
    text = {
        "object": json.dumps(HEADER | {"tracemend": {"modules": {}}, "traceEvents": events}),
        "array": json.dumps(events),
        "lines": "\n".join(map(json.dumps, events)),
    }[form]
    start, end = text.index('{"ph": "X", "name": "op10"'), text.index('{"ph": "X", "name": "op20"')
    (path := tmp_path / "a.json").write_text(text[:start] + "\0" * (end - start) + text[end:])
    tracemend.repair(path, tmp_path / "b.json")
    with tracemend.open(tmp_path / "b.json") as run:
        run.write(tmp_path / f"c{suffix}")
    for name in ("a.json", "b.json", f"c{suffix}"):
        assert get_damage_reasons(tmp_path / name) == ["part of the file is blank"]
    assert "earlier-loss" in findings(tmp_path / "b.json")
    if form == "object":
        assert list(load(tmp_path / "b.json")["tracemend"]) == ["modules", "damaged"]


def test_second_repair_keeps_the_first_loss(tmp_path):
    text = json.dumps(HEADER | {"traceEvents": build_operators(40)})
    (tmp_path / "a.json").write_text(text[:900] + "\0" * 300 + text[1200:])
    tracemend.repair(tmp_path / "a.json", tmp_path / "b.json")
    (tmp_path / "b.json").write_text((tmp_path / "b.json").read_text()[:-200])
    tracemend.repair(tmp_path / "b.json", tmp_path / "c.json")
    marker = load(tmp_path / "c.json")["tracemend"]["damaged"]
    assert marker["3"]["causes"] == ["nul-bytes", "truncated"]


def test_marker_of_the_first_release_still_counts(tmp_path):
    with tracemend.open(write_trace(tmp_path / "a.json", build_operators(5), 0, 1)) as run:
        run.write(tmp_path / "merged.json")
    document = json.loads((tmp_path / "merged.json").read_text())
    document["tracemend"]["damaged"] = {"0": "the file is cut off"}
    (tmp_path / "merged.json").write_text(json.dumps(document))
    assert get_damage_reasons(tmp_path / "merged.json") == ["the file is cut off"]


@pytest.mark.parametrize("name", ["nul_padding_at_end", "truncated_in_footer", "unclosed_array"])
def test_damage_outside_the_events_is_no_loss(name):
    assert get_damage_reasons(CASES / "syntax" / f"{name}.json") == []


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("fill", ["", "\0"])
def test_damaged_header_costs_no_intact_event(indent, fill, tmp_path):
    events = build_operators(12)
    text = json.dumps(HEADER | {"traceEvents": events, "traceName": "x"}, indent=indent)
    event_starts = [text.rindex("{", 0, text.index(f'"op{index}"')) for index in range(12)]
    # Every bracket in turn is the first byte after the damage, which may spare the header's start.
    ends = [index for index in range(1, event_starts[2]) if text[index] in "{[]}" or not index % 17]
    for start, end in [(start, end) for end in ends for start in (0, 30) if start < end]:
        damaged_text = text[:start] + fill * (end - start) + text[end:]
        if (
            start
            and not fill
            and '"traceEvents"' not in damaged_text
            and is_valid_json(damaged_text.encode())
        ):
            continue
        (path := tmp_path / "trace.json").write_text(damaged_text)
        tracemend.repair(path, tmp_path / "out.json", force=True)
        repaired = json.loads((tmp_path / "out.json").read_text())
        intact = [
            event for event, offset in zip(events, event_starts, strict=True) if offset >= end
        ]
        assert items(repaired) == intact, damaged_text[:300]
        assert ("tracemend" in repaired) >= (intact != events)
        if end <= text.index('"baseTimeNanoseconds"'):
            assert repaired["baseTimeNanoseconds"] == 10**18, damaged_text[:300]


def test_second_event_list_is_not_taken_for_metadata(tmp_path):
    first, second = json.dumps(build_operators(2)), json.dumps(build_operators(3))
    (tmp_path / "a.json").write_text(f'{{"traceEvents": {first}, "traceEvents": {second}}}')
    [file] = tracemend.repair(tmp_path / "a.json", tmp_path / "out.json").files
    assert (len(items(load(file.output))), len(items(load(file.rest)))) == (2, 3)


def test_documentation_that_quotes_events_is_no_trace(tmp_path):
    (tmp_path / "notes.md").write_text(
        f"An example:\n\n{json.dumps(build_operators(3))}\n\nThe end."
    )
    with pytest.raises(tracemend.TracemendError, match="not JSON"):
        tracemend.check(tmp_path / "notes.md")


@pytest.mark.parametrize("damage", ["\0\0", "? ?]"])
@pytest.mark.parametrize(
    "nested",
    [
        "GHOST",
        "[GHOST]",
        '[GHOST, 1, GHOST], "z": 1',
        "[[GHOST], [GHOST]]",
        '{"a": GHOST, "b": GHOST}',
        '[GHOST], "metadata": {}',
    ],
)
@pytest.mark.parametrize("wrapper", ['{"traceEvents": [%s]}', "[%s]"])
def test_objects_in_damaged_args_never_become_events(damage, nested, wrapper, tmp_path):
    first, last = (json.dumps(complete(name, 1, 1)) for name in "ac")
    inner = nested.replace("GHOST", json.dumps(complete("ghost", 1, 999)))
    damaged = f'{{"ph": "X", "name": "b", "args": {{"x": {damage}, "inner": {inner}}}}}'
    (path := tmp_path / "trace.json").write_text(wrapper % ",\n".join((first, damaged, last)))
    assert rows(path, "SELECT name FROM events ORDER BY id") == [("a",), ("c",)]


def test_duration_over_later_launches_is_an_overrun(tmp_path):
    events = build_launch("long", 1, 100, 900)
    for index in range(30):
        events += build_launch("short", 2 + index, 110 + 50 * index, 10)
    path = write_trace(tmp_path / "trace.json", events)
    assert findings(path)["overrun"].count == 1
    assert rows(path, "SELECT sum(dur) FROM kernels") == [(300_000,)]


@pytest.mark.parametrize(("first_duration", "is_overrun"), [(900, False), (10, True)])
def test_overrun_within_a_graph_launch_needs_an_unusual_duration(
    first_duration, is_overrun, tmp_path
):
    events = [complete("Record Window End", 20_000, 0)]
    for launch, duration in enumerate((first_duration, 900), 1):
        events += build_launch("branch", launch, 5000 * launch, duration, "cudaGraphLaunch")
        for index in range(30):
            events.append(build_launch("short", launch, 5000 * launch + 20 * (index + 1), 10)[1])
    assert ("overrun" in findings(write_trace(tmp_path / "trace.json", events))) == is_overrun


@pytest.mark.parametrize("call", ["cudaGraphLaunch", "hipGraphLaunch"])
@pytest.mark.parametrize(("unrecorded_index", "is_loss"), [(2, True), (4, False)])
def test_graph_launch_without_kernels_is_loss_unless_still_queued(
    call, unrecorded_index, is_loss, tmp_path
):
    events = []
    for index in range(5):
        name = None if index == unrecorded_index else "gemm"
        events += build_launch(name, 1 + index, 100 + 50 * index, 40, call)
    path = write_trace(tmp_path / "trace.json", events)
    with tracemend.open(path) as run:
        run.write(tmp_path / "merged.json")
    for each in (path, tmp_path / "merged.json"):
        assert bool(read_report(each)["gpu"]) != is_loss
