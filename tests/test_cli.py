"""The commands as scripts and people meet them."""

import csv
import io
import json
import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
import time

import click
import pytest
from support import CASES, EXAMPLE, ROOT, cli, command, complete, write_trace

from tracemend.cli import tables
from tracemend.cli.main import tracemend

CUT = EXAMPLE / "rank2.pt.trace.json.tmp"


def test_check_reads_like_a_compiler():
    result = cli("check", CASES / "syntax" / "inf_bandwidth.json")
    assert result.returncode == 1
    lines = result.stdout.splitlines()
    first = next(i for i, line in enumerate(lines) if line.startswith("error[non-finite]"))
    place, excerpt, caret, remedy = lines[first + 1 : first + 5]
    assert "inf_bandwidth.json:82:125 (byte 2,829)" in place
    assert excerpt[caret.index("^") :].startswith("inf")
    assert "tracemend repair" in remedy
    assert cli("check", CASES / "meaning" / "negative_dur.json").returncode == 0


def test_json_outputs_have_their_keys(tmp_path):
    checked = json.loads(cli("check", CUT, "--json").stdout)
    assert checked.keys() == {"files", "findings"}
    assert checked["files"][0].keys() >= {"path", "format", "events", "findings"}
    found = checked["files"][0]["findings"][0]
    assert found.keys() >= {"code", "severity", "message", "remedy", "count", "line", "column"}
    assert found["offset"] == CUT.stat().st_size
    [repaired] = json.loads(cli("repair", CUT, "-o", tmp_path / "r.json", "--json").stdout)["files"]
    assert repaired.keys() >= {"path", "output", "events_kept", "events_lost", "findings"}
    result = cli("merge", EXAMPLE, "--ranks", "1-2", "-o", tmp_path / "m.json", "--json")
    merged = json.loads(result.stdout)
    assert merged["ranks"][0].keys() >= {
        "rank",
        "host",
        "offset_ns",
        "drift_ppm",
        "uncertainty_ns",
        "method",
    }
    assert (merged["reference_rank"], merged["missing_ranks"]) == (1, [])
    assert "repaired" in result.stderr


def test_sql_json_is_strict():
    query = "SELECT 'nan'::DOUBLE AS a, 4::HUGEINT AS b, 1.5 c, [1] d, 'x\ny' a FROM range(5000)"
    expected = {"a": None, "b": 4, "c": 1.5, "d": [1], "a_4": "x\ny"}
    assert json.loads(cli("sql", query, CUT, "--json").stdout) == [expected] * 5000
    assert json.loads(cli("sql", "SELECT 1 WHERE false", CUT, "--json").stdout) == []


def test_text_from_a_trace_stays_text(tmp_path):
    names = ["=cmd()", "\x1b[2J[bold]'; DROP VIEW slices; --", "a\rb"]
    events = [complete(name, i, -1, pid=name) for i, name in enumerate(names)]
    path = write_trace(tmp_path / "it's \x1b[1m{0}.json", events[::-1], 0, host_name="\x1b[2J")
    query = "SELECT name, process FROM slices ORDER BY ts"
    for args in (["check", path], ["sql", query, path], ["merge", path, "-o", tmp_path / "m.json"]):
        result = cli(*args)
        assert result.returncode == 0
        assert "\x1b" not in result.stdout + result.stderr
    text = subprocess.check_output(command("sql", query, path, "--csv")).decode()
    cells = [row[0] for row in csv.reader(io.StringIO(text, newline=""))]
    assert cells == ["name", "'=cmd()", *names[1:]]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["check", "nowhere"], "no such file"),
        (["view", "nowhere", "--no-browser"], "no such file"),
        (["check", "."], "no trace"),
        (["sql", "SELECT * FROM nothing", CUT], "The tables are events, slices"),
        (["sql", "SELEC", CUT], "syntax error"),
        (["sql", "", CUT], "empty"),
        (["sql", CUT, "SELECT 1"], "the query first"),
        (["repair", CUT, CUT, "-o", "r"], "quoted glob"),
        (["diff", CUT, CUT, CUT], "one for each run"),
        (["merge", CUT, "-o", "m.txt"], ".json.gz"),
        (["merge", CUT, "-o", "m.json", "--ranks", "9"], "which has rank 2"),
        (["merge", CUT, "-o", "m.json", "--ranks", "3-1"], "like 0-3,8"),
    ],
)
def test_mistakes_get_a_message(args, message, tmp_path):
    result = cli(*args, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["repair", "merge"])
def test_outputs_replace_only_with_force_and_never_an_input(name, tmp_path):
    source, output = shutil.copy(CUT, tmp_path / "in.json"), tmp_path / "out.json"
    output.write_text("precious")
    assert "--force" in cli(name, source, "-o", output).stderr
    assert output.read_text() == "precious"
    assert cli(name, source, "-o", output, "--force").returncode == 0
    (tmp_path / "link.json").symlink_to(source)
    for same in (source, tmp_path / "link.json"):
        assert "is an input" in cli(name, source, "-o", same, "--force").stderr
    assert source.read_bytes() == CUT.read_bytes()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "t.json"
    line = '{"ph": "X", "name": "n", "ts": %d, "dur": 1, "args": {"text": "' + "x" * 200 + '"}},\n'
    path.write_text("[" + "".join(line % (2 * i) for i in range(400_000)))
    return path


@pytest.mark.parametrize("name", ["repair", "merge"])
@pytest.mark.parametrize("suffix", [".json", ".json.gz", ".json.zst"])
def test_a_full_disk_leaves_nothing(name, suffix, large, tmp_path):
    cli("sql", "SELECT count(args) FROM events", large)  # fills the cache

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    result = cli(name, large, "-o", tmp_path / "new" / f"out{suffix}", preexec_fn=limit)
    assert result.returncode == 2
    assert "cannot write" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["repair", "merge"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing(name, number, large, tmp_path):
    process = subprocess.Popen(
        command(name, large, "-o", tmp_path / "out.json.gz"),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not any(path.stat().st_size for path in tmp_path.iterdir()):
        assert process.poll() is None
        time.sleep(0.001)
    process.send_signal(number)
    assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_endless_query_can_be_stopped(number, tmp_path):
    started = tmp_path / "started.csv"
    query = f"""COPY (SELECT 1) TO '{started}';
        SELECT count(*) FROM range(10_000_000) a, range(10_000_000) b
        WHERE a.range < b.range + a.range % 7"""
    with subprocess.Popen(
        command("sql", query, CUT),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while not started.exists():
                assert process.poll() is None
                time.sleep(0.01)
            process.send_signal(number)
            assert b"Traceback" not in process.communicate(timeout=60)[1]
            assert process.returncode == 128 + number
        finally:
            process.kill()


def test_progress_shows_on_a_terminal_only(large):
    script = "from tracemend.cli import display, main; display._QUIET_SECONDS = 0; main.main()"
    args = [sys.executable, "-c", script, "check", large, "--json"]
    assert subprocess.run(args, capture_output=True).stderr == b""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    result = subprocess.run(args, stdout=subprocess.PIPE, stderr=theirs, env=environment)
    assert b"Reading" in os.read(ours, 4096)
    assert json.loads(result.stdout)["files"][0]["events"] == 400_000


@pytest.fixture
def screen(monkeypatch, capsys):
    """Runs a command as on a terminal of 80 columns, and gives the lines that it printed."""

    def run(*args):
        monkeypatch.setenv("COLUMNS", "80")
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        tracemend.main(list(map(str, args)), standalone_mode=False)
        return click.unstyle(capsys.readouterr().out).splitlines()

    return run


def test_a_tree_fits_the_terminal_and_keeps_every_word(screen):
    log = CASES / "comm-debug" / "noise1.txt.gz"
    lines, piped = screen("tree", log)[1:], cli("tree", log).stdout.splitlines()[1:]
    assert max(map(len, lines)) <= 80 < max(map(len, piped))
    assert " ".join(lines).replace("│", "").split() == " ".join(piped).replace("│", "").split()
    assert max(map(len, screen("tree", ROOT / "examples" / "straggler")[1:])) <= 80


def test_a_wrapped_message_keeps_its_command_whole(screen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = screen("repair", CASES / "byteps-server" / "server_profile.json", "-o", "b.json")
    assert lines[0].startswith("repaired[truncated]")
    assert max(len(line) for line in lines if "-->" not in line) <= 80
    assert "tracemend convert b.json -o b.drawn.json" in map(str.strip, lines)


def test_a_narrow_table_drops_before_and_after_together(monkeypatch, capsys):
    shown = set()
    for columns in range(30, 70):
        monkeypatch.setenv("COLUMNS", str(columns))
        tables.print_rows([{"name": "n" * 20, "change_ns": 1, "before_calls": 2, "after_calls": 3}])
        header = capsys.readouterr().out.splitlines()[0]
        shown.add(("before calls" in header, "after calls" in header))
    assert shown == {(False, False), (True, True)}


def test_help_loads_no_heavy_library():
    script = "import sys, tracemend.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pyarrow", "duckdb", "rich"} & set(loaded)


def test_a_cached_query_of_one_rank_does_not_load_the_scanner():
    script = (
        "import sys, tracemend; tracemend.open(sys.argv[1]).rows('FROM steps'); print(*sys.modules)"
    )
    for _ in range(2):
        loaded = subprocess.check_output(
            [sys.executable, "-c", script, next(EXAMPLE.glob("rank0*"))]
        )
    assert not {b"numpy", b"pyarrow", b"tracemend.scan.scanner"} & set(loaded.split())


def test_a_folder_is_not_repaired_to_the_name_of_a_file(tmp_path):
    (folder := tmp_path / "traces").mkdir()
    assert "traces: no trace" in cli("repair", folder, "-o", tmp_path / "out").stderr
    (folder / "a.json").write_text('[{"ph": "i", "ts": 1}')
    assert "name a folder" in cli("repair", folder, "-o", tmp_path / "out.json").stderr
    assert cli("repair", folder, "-o", f"{tmp_path}/out.json/").returncode == 0
    assert (tmp_path / "out.json" / "a.json").is_file()


def test_a_mistyped_command_gets_a_suggestion():
    assert "'report'" in cli("reprot", EXAMPLE).stderr


def test_a_reader_that_leaves_is_no_error_in_the_trace():
    query = command("sql", "SELECT * FROM range(1000000)", EXAMPLE, "--csv")
    with subprocess.Popen(query, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert b"Broken" not in process.stderr.read()
    assert process.returncode == 128 + signal.SIGPIPE
