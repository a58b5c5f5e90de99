"""URLs as inputs and outputs, against an S3 server and a web server on loopback."""

import json
import logging
import os
import shutil
import sys
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest
import s3fs
from click.testing import CliRunner
from moto.server import DomainDispatcherApplication, create_backend_app
from support import CASES, EXAMPLE, cli, complete, rows, text_of, value, write_trace
from werkzeug.serving import make_server

import tracemend
from tracemend import TracemendError
from tracemend.cli.main import tracemend as program

SLICES = "SELECT rank, count(*), sum(dur), min(ts) FROM slices GROUP BY ALL ORDER BY ALL"
NAMES = sorted(path.name for path in EXAMPLE.iterdir())


def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    return f"http://127.0.0.1:{server.server_address[1]}"


class Bucket:
    """`requests` has each method and path. Those that `refuses` picks get 403."""

    def __init__(self):
        self.requests, self.refuses = [], None
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._moto.get_backend_for_host = lambda _: "s3"

    def __call__(self, environ, respond):
        self.requests.append(request := (environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        if self.refuses and self.refuses(*request):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            respond("403 Forbidden", [("Content-Type", "application/xml")])
            return [b"<Error><Code>AccessDenied</Code><Message>No</Message></Error>"]
        return self._moto(environ, respond)

    def put(self, key, data):
        self.client.put_object(Bucket="jobs", Key=key, Body=data)

    def under(self, prefix):
        listed = self.client.list_objects_v2(Bucket="jobs", Prefix=prefix).get("Contents", [])
        get = partial(self.client.get_object, Bucket="jobs")
        return {o["Key"].removeprefix(prefix): get(Key=o["Key"])["Body"].read() for o in listed}

    def downloads(self):
        return [path for method, path in self.requests if method == "GET" and "/" in path[1:]]


@pytest.fixture(scope="module", autouse=True)
def s3():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, bucket := Bucket(), threaded=True)
    settings = {
        "AWS_ENDPOINT_URL": serving(server),
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "NO_PROXY": "127.0.0.1",
    }
    files = "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, setting in (settings | dict.fromkeys(files, os.devnull)).items():
            patch.setenv(name, setting)
        bucket.client = boto3.Session().client("s3", endpoint_url=settings["AWS_ENDPOINT_URL"])
        bucket.client.create_bucket(Bucket="jobs")
        for name in NAMES:
            bucket.put(f"ddp/{name}", (EXAMPLE / name).read_bytes())
        yield bucket
    server.shutdown()


@pytest.fixture
def web(tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            server.requests.append((self.command, self.path))
            password = "Basic " + b64encode(b"ann:hunter2").decode()
            signed = (
                self.path.endswith("?sig=SECRET%2F") or self.headers["Authorization"] == password
            )
            if "private" in self.path and not signed:
                return self.send_error(403)
            return super().send_head()

        def send_header(self, name, text):
            if not (server.hangs_up and (self.command, name) == ("GET", "Content-Length")):
                super().send_header(name, text)

        def copyfile(self, source, out):
            out.write(source.read(100 if server.hangs_up else -1))

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path))
    server.requests, server.url, server.hangs_up = [], serving(server), False
    yield server
    server.shutdown()
    server.server_close()


def trace(name):
    return json.dumps({"traceEvents": [complete(name, 1, 1)]}).encode()


def test_a_folder_and_a_glob_read_as_the_local_files(s3):
    s3.put("ddp/.hidden/rank9.json", trace("hidden"))
    s3.put("ddp/empty/", b"")
    for url in ("s3://jobs/ddp", "s3://jobs/ddp/", "s3://jobs/d?p/rank*"):
        assert rows(url, SLICES) == rows(EXAMPLE, SLICES)
        paths = rows(url, "SELECT path FROM files ORDER BY ALL")
        assert paths == [(f"s3://jobs/ddp/{name}",) for name in NAMES]
    here, there = (tracemend.check(each).all_findings for each in (EXAMPLE, "s3://jobs/ddp"))
    assert [(f.code, f.line, f.excerpt) for f in there] == [
        (f.code, f.line, f.excerpt) for f in here
    ]


def test_an_object_is_downloaded_again_only_when_it_changed(s3):
    url = "s3://jobs/changing/rank0.json"
    for name in ("old", "new"):  # of one size, within one second
        s3.put("changing/rank0.json", trace(name))
        s3.requests.clear()
        assert value(url, "SELECT name FROM slices") == name
        assert s3.downloads()
        s3.requests.clear()
        assert value("s3://jobs/changing", "SELECT name FROM slices") == name
        assert tracemend.check(url).ok
        assert s3.downloads() == []


def test_an_object_that_is_denied_is_named_and_the_rest_are_read(s3, monkeypatch):
    for rank in range(2):
        s3.put(f"denied/rank{rank}.json", trace(f"step{rank}"))
    monkeypatch.setattr(s3, "refuses", lambda _, path: path.endswith("rank1.json"))
    read, lost = tracemend.check("s3://jobs/denied").files
    assert (read.events, lost.path) == (1, "s3://jobs/denied/rank1.json")
    assert lost.findings[0].message == "access is denied"


def test_outputs_equal_the_local_ones_and_are_not_overwritten(s3, tmp_path):
    with tracemend.open("s3://jobs/ddp") as run:
        for place in (tmp_path, "s3://jobs/out"):
            written = run.write(f"{place}/merged.json.gz")
            run.shrink(f"{place}/small/", max_size=100_000)
            run.split(f"{place}/ranks", by="rank")
            repaired = tracemend.repair("s3://jobs/ddp", f"{place}/repaired")
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        assert s3.under("out/") == {str(f.relative_to(tmp_path)): f.read_bytes() for f in files}
        assert len(files) == 13
        assert written.output == "s3://jobs/out/merged.json.gz"
        assert written.size == (tmp_path / "merged.json.gz").stat().st_size
        assert repaired.files[2].output == "s3://jobs/out/repaired/rank2.pt.trace.json"

        s3.put("taken.json", b"mine")
        with pytest.raises(TracemendError, match=r"s3://jobs/taken.json exists. Add --force"):
            run.write("s3://jobs/taken.json")
        assert s3.under("taken.json") == {"": b"mine"}
        run.write("s3://jobs/taken.json", force=True)
        assert s3.under("taken.json") == {"": text_of(tmp_path / "merged.json.gz")}
        with pytest.raises(TracemendError, match="is an input"):
            run.write(f"s3://jobs/ddp/{NAMES[0]}", force=True)


def test_workers_write_pieces_that_open_as_the_run(s3):
    with ThreadPoolExecutor(2) as pool, tracemend.open("s3://jobs/ddp", cluster=pool) as run:
        done = run.split("s3://jobs/pieces", by="step")
    assert {f"s3://jobs/pieces/{key}" for key in s3.under("pieces/")} == {
        file.output for file in done.files
    }
    assert rows("s3://jobs/pieces", SLICES) == rows(EXAMPLE, SLICES)
    assert value("s3://jobs/pieces", "SELECT min(path) FROM files").startswith(
        "s3://jobs/pieces/*/"
    )


def test_the_table_of_pieces_shows_the_url():
    words = ["split", "s3://jobs/ddp", "-o", "s3://jobs/table", "--by", "rank"]
    assert "\ns3://jobs/table " in CliRunner().invoke(program, words).stdout


def test_a_failed_upload_leaves_nothing(s3, monkeypatch):
    monkeypatch.setattr(s3, "refuses", lambda verb, path: verb == "PUT" and "rank3" in path)
    with pytest.raises(
        TracemendError, match=r"cannot write s3://jobs/half/rank3.*access is denied"
    ):
        tracemend.repair(EXAMPLE, "s3://jobs/half")
    assert s3.under("half") == {}


def test_failed_upload_restores_replaced_objects(s3, monkeypatch):
    previous = {name.removesuffix(".tmp"): b"previous" for name in NAMES[1:]}
    for name, data in previous.items():
        s3.put(f"forced/{name}", data)
    monkeypatch.setattr(s3, "refuses", lambda verb, path: verb == "PUT" and "rank3" in path)
    with pytest.raises(TracemendError, match=r"cannot write s3://jobs/forced/rank3"):
        tracemend.repair(EXAMPLE, "s3://jobs/forced", force=True)
    assert s3.under("forced/") == previous


def test_dumps_are_copied_between_prefixes(s3):
    dump = (CASES / "flight-recorder" / "hang" / "comm_lib_trace_rank_1").read_bytes()
    s3.put("dumped/rank1.json", trace("step"))
    s3.put("dumped/node0/dump_1", dump)
    tracemend.repair("s3://jobs/dumped", "s3://jobs/dumped-repaired")
    with tracemend.open("s3://jobs/dumped/") as run:
        run.split("s3://jobs/dumped-split")
    for prefix in ("dumped-repaired/", "dumped-split/"):
        assert s3.under(prefix)["node0/dump_1"] == dump


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://jobs/none", "s3://jobs/none: no such object"),
        ("s3://jobs/none*", r"s3://jobs/none\*: no such object"),
        ("s3://absent/x.json", "s3://absent/x.json: no such object, folder or bucket"),
        ("s3://KEY:hunter/2@jobs/ddp", "^s3://jobs/ddp: leave credentials out"),
        ("s3://jobs/ddp?Signature=hunter2", "^s3://jobs/ddp: leave credentials out"),
        ("ftp://ann:hunter2@127.0.0.1/x", "^ftp://127.0.0.1/x: ftp:// is not supported"),
    ],
)
def test_bad_urls_get_one_message(url, message):
    with pytest.raises(TracemendError, match=message) as raised:
        tracemend.check(url)
    assert "hunter" not in str(raised.value)


def test_missing_credentials_get_one_message(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setattr(s3fs.S3FileSystem, "_cache", {})
    with pytest.raises(TracemendError, match=r"no usable credentials were found. Set AWS_PROFILE"):
        tracemend.check("s3://jobs/ddp")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(TracemendError, match=r"pip install '.\[gs\]'"):
        tracemend.check("gs://jobs/ddp")


def test_a_web_folder_glob_and_archive(web, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "my run" / "node0")
    shutil.make_archive(tmp_path / "run", "gztar", EXAMPLE)
    for path in ("my run/", "my%20run/node0/rank*", "run.tar.gz"):
        assert rows(f"{web.url}/{path}", SLICES) == rows(EXAMPLE, SLICES)
    assert (
        tracemend.check(f"{web.url}/run.tar.gz").files[0].path == f"{web.url}/run.tar.gz!{NAMES[0]}"
    )


def test_a_date_is_trusted_only_once_it_is_past(web, tmp_path):
    url, now = f"{web.url}/rank0.json", int(time.time())
    for name, date in (("one", now), ("two", now), ("old", now - 3600)):
        (tmp_path / "rank0.json").write_bytes(trace(name))
        os.utime(tmp_path / "rank0.json", (date, date))
        assert value(url, "SELECT name FROM slices") == name
    web.requests.clear()
    assert value(url, "SELECT name FROM slices") == "old"
    assert web.requests == [("HEAD", "/rank0.json")]


def test_secrets_in_urls_are_used_and_never_shown(web, tmp_path):
    write_trace(tmp_path / "private" / "rank0.json", [complete("a", 1, 1)])
    (tmp_path / "private" / "rank1.json").write_bytes(trace("cut")[:-2])
    plain = [f"{web.url}/private/rank{rank}.json" for rank in range(3)]
    urls = plain[0].replace("//", "//ann:hunter2@"), plain[1] + "?sig=SECRET%2F"
    assert rows(urls, "SELECT path FROM files ORDER BY ALL") == [(plain[0],), (plain[1],)]
    result = cli("merge", *urls, "-o", tmp_path / "out.json", "--json")
    told = result.stdout + result.stderr + (tmp_path / "out.json").read_text()
    assert f"{plain[1]}:1:" in result.stderr
    for url, reason in ((plain[2] + "?sig=SECRET%2F", "no such"), (plain[0] + "?SECRET", "denied")):
        with pytest.raises(TracemendError, match=reason) as raised:
            tracemend.check(url)
        told += str(raised.value)
    with pytest.raises(TracemendError, match="a web server cannot promise") as raised:
        tracemend.repair(EXAMPLE, urls[1])
    told += str(raised.value)
    assert "SECRET" not in told
    assert "hunter2" not in told


def test_a_download_that_ends_early_is_not_kept(web, tmp_path):
    os.utime(write_trace(tmp_path / "t.json", [complete("a", n, 1) for n in range(9)]), (1, 1))
    web.hangs_up = True
    with pytest.raises(TracemendError, match="download was cut off"):
        tracemend.open(f"{web.url}/t.json")
    web.hangs_up = False
    assert value(f"{web.url}/t.json", "SELECT count(*) FROM events") == 9
