"""Faults of syntax: where `check` places them, and what `repair` makes of them."""

import json

import pytest
from support import CASES, cli, findings, items, load, table, text_of

import tracemend

SYNTAX = CASES / "syntax"
ROWS = table(SYNTAX / "index.tsv")
each_row = pytest.mark.parametrize("row", ROWS, ids=[row["file"] for row in ROWS])


@each_row
def test_first_fault_is_named_and_placed(row):
    [file] = tracemend.check(SYNTAX / row["file"]).files
    assert file.events == int(row["events in expected"])
    if row["fault kind"] == "none":
        assert file.findings == []
        return
    first = file.findings[0]
    assert first.severity == "error"
    assert first.code in row["fault kind"].split("+")
    assert (first.line or 0, first.column or 0) == (int(row["line"]), int(row["column"]))


@each_row
def test_repair_gives_the_expected_file(row, tmp_path):
    source, output = SYNTAX / row["file"], tmp_path / "out.json"
    [file] = tracemend.repair(source, output).files
    repaired = load(output)
    items(repaired)[:] = [item for item in items(repaired) if "tracemend" not in item]
    if isinstance(repaired, dict):
        marks = repaired.pop("tracemend", {})
        assert "damaged" in marks or not int(row["events lost"])
    assert repaired == load(SYNTAX / f"{row['file'].partition('.')[0]}.expected.json")
    assert (file.events_kept, file.events_lost) == (len(items(repaired)), int(row["events lost"]))
    assert tracemend.check(output).ok
    if row["fault kind"] == "none":
        assert output.read_bytes() == source.read_bytes()


def test_sound_bytes_pass_through(tmp_path):
    source = SYNTAX / "inf_bandwidth.json"
    tracemend.repair(source, tmp_path / "out.json")
    assert text_of(tmp_path / "out.json") == source.read_bytes().replace(b": inf", b': "inf"')


def test_every_fault_is_found_and_repeats_are_grouped(tmp_path):
    line = '{"ph": "C", "name": "%s", "ts": 1, "args": {"a": %s, "b": %s}}'
    lines = [line % ("n", "nan", "0x1f"), line % ("n", 1, "inf"), line % ('say "hi"', 1, 2)]
    (tmp_path / "t.json").write_text("[\n" + ",\n".join(lines))
    found = findings(tmp_path / "t.json")
    places = {code: [(p.line, p.column) for p in each.places] for code, each in found.items()}
    assert places["non-finite"] == [(2, lines[0].index("nan") + 2), (3, lines[1].index("inf") + 1)]
    assert places["hex-number"] == [(2, lines[0].index("x1f") + 1)]
    assert places["bare-quote"] == [(4, lines[2].index("hi") + 1)]
    assert places["truncated"] == [(4, len(lines[2]) + 1)]
    assert found["non-finite"].count == 2
    assert found["bare-quote"].excerpt[found["bare-quote"].caret :].startswith('hi"')


@pytest.mark.parametrize(
    ("broken", "meant"),
    [
        ('{"a": [1, 2,], "b": 3,}', {"a": [1, 2], "b": 3}),
        ('{"a": 1 "b": 2}', {"a": 1, "b": 2}),
        ('{"a": "x" "b": 2}', {"a": "x", "b": 2}),
        ('{a: 1, b": 2, "c: 3}', {"a": 1, "b": 2, "c": 3}),
        ('{"a": -nan(ind), "b": [-Infinity, NaN]}', {"a": "-nan(ind)", "b": ["-Infinity", "NaN"]}),
        ('{"a": True, "b": None}', {"a": "True", "b": "None"}),
        ('{"a": 1.234.567,5}', {"a": 1234567.5}),
        ('{"a": 4,205}', {"a": "4,205"}),
        ('{"a": 4,205, "b": 0,5}', {"a": 4.205, "b": 0.5}),
        ('{"a": 4,205, "b": 1,000,000}', {"a": 4205, "b": 1000000}),
        ('{"a": ["f("x", "y")", "z"]}', {"a": ['f("x", "y")', "z"]}),
        ('{"a": "12"", "b": "x"}', {"a": '12"', "b": "x"}),
        ('{"a": "C:\\dir\\", "b": "x"}', {"a": "C:\\dir\\", "b": "x"}),
        ('{"a": "\\d", "b": "\\"kept\\"\\n"}', {"a": "\\d", "b": '"kept"\n'}),
        ('{"a": "tab\there \\"kept\\""}', {"a": 'tab\there "kept"'}),
        ("{\"a\": {'lr': [1, 2]}, \"b\": ['x']}", {"a": "{'lr': [1, 2]}", "b": "['x']"}),
    ],
)
def test_other_faults_of_the_same_kinds(broken, meant, tmp_path):
    event = '{"ph": "i", "args": %s, "ts": 1}'
    (tmp_path / "t.json").write_text(f"[{event % '{}'}, {event % broken}, {event % '{}'}]")
    tracemend.repair(tmp_path / "t.json", tmp_path / "out.json")
    repaired = json.loads((tmp_path / "out.json").read_text())
    assert [each["args"] for each in repaired] == [{}, meant, {}]


EVENT = '{"ph": "i", "name": "%s", "ts": 1}'
A, B, C = (EVENT % name for name in "abc")


@pytest.mark.parametrize(
    ("text", "code", "kept", "lost"),
    [
        (f"[{A},\nWARNING: slow disk\n{B}]", "stray-text", "ab", 0),
        (f'[{A}, {{"ph": "i" ? ?}}, {B}]', "damaged-event", "ab", 1),
        (f"{A},\n{B},\n", "lost-header", "ab", 0),
        (f'{A}\n{B}\n{{"ph": "i", "na', "truncated", "ab", 1),
        ("\0" * 99 + f'"ts": 1}}, {A}, {B}], "traceName": "x"}}', "nul-bytes", "ab", 1),
        (f'{{"a": 1,\n"b": {{]],\n"c": 2,\n"traceEvents": [{A}]}}', "damaged-metadata", "a", 0),
        (f"[{A},\n[{B},\n{C}]", "several-writers", "abc", 0),
    ],
)
def test_damage_between_events(text, code, kept, lost, tmp_path):
    (tmp_path / "t.json").write_text(text)
    [file] = tracemend.repair(tmp_path / "t.json", tmp_path / "out.json").files
    assert code in {found.code for found in file.findings}
    assert file.events_lost == lost
    run = tracemend.open(tmp_path / "out.json")
    assert run.sql("SELECT name FROM events WHERE ph = 'i'")["name"].to_pylist() == list(kept)
    assert not [found for found in run.findings if found.severity == "error"]


def test_an_event_torn_inside_a_list_does_not_swallow_the_rest(tmp_path):
    torn = '{"ph": "i", "args": {"dims": [[1], '
    (tmp_path / "t.json").write_text(f'{{"traceEvents": [{torn}{", ".join([A] * 20000)}]}}')
    [file] = tracemend.check(tmp_path / "t.json").files
    assert (file.events, file.events_lost) == (20000, 1)


def test_a_stale_tail_goes_to_the_rest_file(tmp_path):
    (tmp_path / "t.json").write_text(f'{{"traceEvents": [{A}]}}s": 1}}, {B}, {C}]}}')
    [file] = tracemend.repair(tmp_path / "t.json", tmp_path / "out.json").files
    assert (file.events_kept, file.events_in_rest) == (1, 2)
    assert [event["name"] for event in items(load(tmp_path / "out.rest.json"))] == ["b", "c"]


def test_causes_are_in_the_users_terms(tmp_path):
    assert (
        "two processes wrote"
        in findings(SYNTAX / "writers_interleaved.json")["several-writers"].message
    )
    assert (
        "temporary folder" in findings(SYNTAX / "truncated_gzip.json.gz")["truncated-gzip"].remedy
    )
    text = (CASES / "meaning" / "clean.json").read_text()
    (tmp_path / "t.json").write_text(text[: text.index('"kernel"')])
    assert "all GPU events are lost" in findings(tmp_path / "t.json")["truncated"].message


def test_repair_points_to_convert_for_crossing_pairs(tmp_path):
    result = cli(
        "repair", CASES / "byteps-server" / "server_profile.json", "-o", "a.json", cwd=tmp_path
    )
    assert "87 of 158" in result.stdout
    [printed] = [line for line in result.stdout.splitlines() if "tracemend convert" in line]
    assert cli(*printed.partition("run: tracemend ")[2].split(), cwd=tmp_path).returncode == 0
    assert len(items(load(tmp_path / "a.json"))) == 317


def test_folder_to_folder(tmp_path):
    source = tmp_path / "in"
    (source / "node1").mkdir(parents=True)
    (source / "node1" / "rank1.json.tmp").write_text(f"[{A}, {B}")
    (source / "rank0.json").write_text(f"[{C}]")
    (source / "notes.txt").write_text("hello")
    report = tracemend.repair(source, tmp_path / "out")
    written = {str(p.relative_to(tmp_path / "out")) for p in (tmp_path / "out").rglob("*.*")}
    assert written == {"rank0.json", "node1/rank1.json"}
    assert [found.code for found in report.findings] == ["stray-file"]
    assert len(load(tmp_path / "out" / "node1" / "rank1.json")) == 2
