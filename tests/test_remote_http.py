"""Retries and index pages, against a scripted web server on loopback."""

import json
import os
import threading
import time
from collections import defaultdict
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import complete, rows

import tracemend
from tracemend import TracemendError
from tracemend.store import http_retry
from tracemend.store.index_pages import parse_links

NAME_QUERY = "SELECT name FROM slices ORDER BY ALL"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(self.path.partition("?")[0])
        self.server.requests.append((self.command, path, time.time()))
        body = self.server.pages.get(path, "").encode()
        failures = self.server.failures[self.command, path]
        status, headers = failures.pop(0) if failures else (200 if body else 404, {})
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """`pages` has the body of each path, and `failures` the first replies to a method and path."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    policy = http_retry.RETRY_POLICY.new(backoff_factor=0.001, backoff_jitter=0)
    monkeypatch.setattr(http_retry, "RETRY_POLICY", policy)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.failures, server.requests = {}, defaultdict(list), []
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def add_traces(server, *paths):
    for path in paths:
        server.pages[path] = json.dumps({"traceEvents": [complete(Path(path).stem, 1, 1)]})


def add_index(server, path, *links):
    server.pages[path] = "".join(f'<A class="file" HREF="{link}">link</A>' for link in links)


@pytest.mark.parametrize("status", [429, 500, 502, 503, 504, 522])
def test_every_kind_of_request_is_retried(status, server, caplog):
    add_index(server, "/job/", "rank0.json")
    add_traces(server, "/job/rank0.json", "/rank1.json")
    for path in server.pages:
        server.failures["HEAD", path] = [(status, {})]
        server.failures["GET", path] = [(status, {}), (status, {}), (200, {})] * 3
    urls = [f"{server.url}/job/", f"{server.url}/rank1.json?signature=SECRET"]
    assert rows(urls, NAME_QUERY) == [("rank0",), ("rank1",)]
    assert "SECRET" not in caplog.text


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_retry_after_delays_the_next_request(method, server):
    add_traces(server, "/rank0.json")
    earliest = int(time.time()) + 2
    retry_after = formatdate(earliest, usegmt=True) if method == "GET" else "1"
    server.failures[method, "/rank0.json"] = [(429, {"Retry-After": retry_after})]
    assert rows(f"{server.url}/rank0.json", NAME_QUERY) == [("rank0",)]
    index = [request[0] for request in server.requests].index(method)
    failed_time, retry_time = (request[2] for request in server.requests[index : index + 2])
    assert retry_time >= (earliest if method == "GET" else failed_time + 1) - 0.05


@pytest.mark.parametrize(
    ("status", "headers", "request_count", "message"),
    [
        (503, {"Retry-After": "soon"}, 5, "HTTP 503"),
        (429, {"Retry-After": "86400"}, 1, "HTTP 429"),
        (403, {}, 1, "access is denied"),
    ],
)
def test_retries_are_bounded(status, headers, request_count, message, server):
    server.failures["GET", "/job/"] = [(status, headers)] * 99
    with pytest.raises(TracemendError, match=message):
        tracemend.check(f"{server.url}/job/")
    assert len(server.requests) == request_count


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        ("", ["a", "b c", "d&e", "f", "g"]),
        ("*.json", ["a", "b c", "d&e"]),
        ("node*/", ["f", "g"]),
        ("*/f*", ["f"]),
        ("**/g.json", ["g"]),
    ],
)
def test_index_links_are_resolved(suffix, expected, server):
    links = [
        "./a.json",
        "a.json#top",
        "/job/b c.json",
        f"{server.url}/job/d&amp;e.json",
        "./node0/",
    ]
    add_index(server, "/job/", *links, "./", "../", "?sort=size", "../x.json", "./.hidden.json")
    add_index(server, "/job/node0/", "../", "./f.json", "../node0/./deep/")
    add_index(server, "/job/node0/deep/", "./g.json")
    add_traces(server, "/job/a.json", "/job/b c.json", "/job/d&e.json", "/job/.hidden.json")
    add_traces(server, "/x.json", "/job/node0/f.json", "/job/node0/deep/g.json")
    files = tracemend.check(f"{server.url}/job/{suffix}").files
    assert sorted(unquote(Path(file.path).stem) for file in files) == expected
    assert {file.events for file in files} == {1}


def test_unlistable_subdirectory_is_reported(server):
    add_index(server, "/", "./rank0.json", "./node1/")
    add_traces(server, "/rank0.json")
    server.failures["GET", "/node1/"] = [(500, {})] * 99
    unreadable = tracemend.check(server.url).files[-1]
    assert (unreadable.path, unreadable.format) == (f"{server.url}/node1/", "unreadable")
    assert "HTTP 500" in unreadable.findings[0].message


FRAGMENTS = ["/", ".", "..", "%2e", "%2f", "job", "a", "//", "[", ":", "?", "#", " ", "<![", '"']


@given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join), max_size=20))
def test_links_never_lead_out_of_the_directory(links):
    page = "".join(f'<a href="{link}">{link}</a>' for link in links).encode()
    for path in parse_links(page, "http://127.0.0.1/job/"):
        assert ".." not in unquote(path).split("/")
        assert not set(path) & set("?# ")
