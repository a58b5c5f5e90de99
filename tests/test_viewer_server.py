"""Who the viewer's server answers, and what its SQL box allows."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
from support import EXAMPLE, cli, command, complete, write_trace

import tracemend
from tracemend.query.database import TABLES
from tracemend.viewer import sql
from tracemend.viewer.server import Viewer
from tracemend.viewer.views import ROUTES


def get(url, path="", method="GET", **headers):
    """A `path` with a leading slash replaces that of the URL."""
    parts = urlsplit(url)
    connection = HTTPConnection("127.0.0.1", parts.port, timeout=60)
    connection.request(method, path if path[:1] == "/" else parts.path + path, headers=headers)
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


def ask(viewer, path, **params):
    """The answer, or the message of an expected failure."""
    response = get(viewer.url, f"data/{path}?{urlencode(params)}")
    assert response.status == 200
    return (
        response.body.decode()
        if response.getheader("Tracemend-Error")
        else json.loads(response.body)
    )


@pytest.fixture(scope="module")
def run():
    with tracemend.open(EXAMPLE) as opened:
        yield opened


@pytest.fixture(scope="module")
def viewer(run):
    return run.view()


@pytest.mark.parametrize("path", ["", "main.js", "page.css", "data/status", "data/about"])
def test_every_request_needs_the_token(viewer, path):
    assert get(viewer.url, path).status == 200
    for wrong in ("/", f"/{'0' * 32}/", f"{urlsplit(viewer.url).path[:-2]}/", "/%ff%C3%A9/"):
        assert get(viewer.url, wrong + path).status == 403


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9"}, 200),
        ({"Host": "[::1]:9", "Origin": "http://[::1]:9"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example:80"}, 403),
        ({"Host": "localhost:80@other.example"}, 403),
        ({"Host": ""}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_other_hosts_and_origins_are_refused(viewer, headers, status):
    assert get(viewer.url, "data/about", **headers).status == status


def test_only_the_page_is_served(viewer):
    assert "default-src 'none'" in get(viewer.url).getheader("Content-Security-Policy")
    assert get(viewer.url, "../app.py").status == 404
    assert get(viewer.url, "data/about", "POST").status == 405
    token = urlsplit(viewer.url).path.strip("/")
    assert get(viewer.url, f"/{token}").getheader("Location") == f"{token}/"


def test_a_proxy_is_allowed_by_name(run):
    with run.view(proxy="https://hub.example/user/me/proxy/{port}/") as viewer:
        prefix = f"https://hub.example/user/me/proxy/{viewer.port}/"
        assert viewer.url.startswith(prefix)
        assert f'<iframe src="{viewer.url}"' in viewer._repr_html_()
        local = f"http://127.0.0.1:{viewer.port}{urlsplit(viewer.url).path}"
        assert get(local, Host="hub.example", Origin="https://hub.example").status == 200
        assert get(local, Origin="https://hub.example").status == 200
        assert get(local, Host="other.example").status == 403
    with pytest.raises(ConnectionRefusedError):
        get(local)
    with pytest.raises(tracemend.TracemendError, match="Give its address"):
        run.view(proxy="hub.example")


def test_a_busy_port_is_explained(viewer):
    with pytest.raises(tracemend.TracemendError, match="address already in use"):
        Viewer(viewer.port)


def test_progress_is_served_before_the_run():
    with Viewer() as early:
        early.progress("Reading", 3, 10)
        assert ask(early, "status") == {"ready": False, "progress": ["Reading", 3, 10]}
        assert get(early.url, "data/about").status == 503


@pytest.mark.parametrize("value", ["", "x", "-5", "0", "999999", "0,2,99", "0,-1,1", "9" * 18])
def test_odd_parameters_get_an_answer(viewer, value):
    sound = {"rank": 0, "row": 5, "start": 0, "end": 10**6, "grain": 1024, "levels": "0,2,1"}
    sound |= {"id": 0, "open": 0, "time": 0}
    for path in (each for each in ROUTES if each.startswith("timeline/")):
        for key in sound:
            assert get(viewer.url, f"data/{path}?{urlencode(sound | {key: value})}").status == 200


def test_the_command_prints_its_url_first():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command("view", EXAMPLE, "--no-browser", "--ranks=1"), **pipes
    ) as process:
        try:
            url = process.stdout.readline().strip()
            port = urlsplit(url).port
            assert f"ssh -N -L {port}:127.0.0.1:{port} " in process.stderr.readline()
            assert any(line.startswith("Ready") for line in process.stderr)
            assert [each["rank"] for each in json.loads(get(url, "data/about").body)["ranks"]] == [
                1
            ]
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert cli("view", "absent.json", "--no-browser").returncode == 2


@pytest.mark.parametrize("table", TABLES)
def test_the_box_reads_every_table(run, viewer, table):
    count = run.sql(f"SELECT count(*) FROM {table}")[0][0].as_py()
    answer = ask(viewer, "sql", query=f"FROM {table};")
    assert (len(answer["rows"]), answer["more"]) == (min(count, 1000), count > 1000)


def test_the_box_rounds_no_number_and_keeps_the_order(run, viewer):
    query = "SELECT ts, dur, 'nan'::DOUBLE, [1], now() > '2020-01-01' FROM steps ORDER BY dur DESC"
    expected = run.sql("SELECT ts, dur FROM steps ORDER BY dur DESC").to_pylist()
    rows = [[str(each["ts"]), each["dur"], "nan", "[1]", True] for each in expected]
    assert ask(viewer, "sql", query=query)["rows"] == rows


def test_the_box_takes_nothing_but_a_select_of_the_run(tmp_path):
    secret = tmp_path / "secret.csv"
    secret.write_text("word\nhidden\n")
    with tracemend.open(write_trace(tmp_path / "t.json", [complete("own", 0, 1)])) as run:
        viewer = run.view()
        folder = Path(run._run.assembly.files[0].folder)
        cached = {path: path.read_bytes() for path in folder.glob("*.parquet")}
        others = set(Path(os.environ["TRACEMEND_CACHE"]).rglob("rows-0.parquet")) - set(cached)
        for query in (
            "",
            "SELECT 1; SELECT 2",
            f"COPY (SELECT 1) TO '{folder}/rows-0.parquet' (USE_TMP_FILE false)",
            f"WITH c AS (COPY (SELECT 1) TO '{folder}/rows-0.parquet') FROM c",
            f"EXPLAIN ANALYZE COPY (SELECT 1) TO '{folder}/rows-0.parquet'",
            f"FROM enable_logging(storage = 'file', storage_path = '{folder}/rows-0.parquet')",
            "SELECT (SELECT count(*) FROM query('FROM checkpoint()'))",
            f"FROM read_text('{secret}')",
            f"FROM '{secret}'",
            *(f"FROM '{other}'" for other in list(others)[:1]),
            f"ATTACH '{tmp_path}/new.db'",
            "SET enable_external_access = true",
            "PRAGMA version",
            "WITH added AS (INSERT INTO ranks (rank) VALUES (9) RETURNING rank) FROM added",
            "DROP VIEW slices",
            "WITH gone AS (DELETE FROM files RETURNING path) FROM gone",
        ):
            message = ask(viewer, "sql", query=query)
            assert isinstance(message, str), query
            assert "hidden" not in message
        assert {path: path.read_bytes() for path in cached} == cached
        assert ask(viewer, "sql", query="SELECT name FROM slices, files")["rows"] == [["own"]]
        locked = ask(viewer, "sql", query="SELECT current_setting('lock_configuration')")
        assert locked["rows"] == [[True]]


def test_the_box_takes_any_kind_of_select(viewer):
    query = """WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 2)
        SELECT n, n FROM r UNION SELECT range, 0 FROM range(1) ORDER BY 1 -- it's a comment"""
    assert ask(viewer, "sql", query=query)["rows"] == [[0, 0], [1, 1], [2, 2]]
    assert ask(viewer, "sql", query="DESCRIBE steps")["rows"][0][0] == "rank"


def test_closing_ends_a_long_query_at_once_and_quietly(run, caplog):
    viewer = run.view()
    ask(viewer, "sql", query="SELECT 1")
    query = urlencode({"query": "SELECT sum(range) FROM range(1e14::BIGINT)"})
    with ThreadPoolExecutor() as pool:
        pool.submit(get, viewer.url, f"data/sql?{query}")
        time.sleep(0.3)
        start = time.monotonic()
        viewer.close()
    assert time.monotonic() - start < sql.MOST_SECONDS / 2
    assert [each.message for each in caplog.records if each.levelname == "ERROR"] == []


def test_the_box_stops_a_long_query(viewer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sql, "MOST_SECONDS", 0.2)
        assert "was stopped" in ask(
            viewer, "sql", query="SELECT sum(range) FROM range(1e14::BIGINT)"
        )
    assert ask(viewer, "sql", query="SELECT 1")["rows"] == [[1]]
