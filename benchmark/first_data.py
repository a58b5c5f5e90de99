"""Runs `tracemend view` until it has served what its overview and its timeline first ask for.

    python benchmark/first_data.py PATH

Prints the overview's answer. As a process that ends, it can be timed like any other command.
"""

import json
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

PIXELS, RANKS_IN_SIGHT = 1000, 32


def ask(url, route):
    connection = HTTPConnection(url.netloc)
    connection.request("GET", f"{url.path}data/{route}")
    response = connection.getresponse()
    body = response.read()
    if response.status != 200 or response.getheader("Tracemend-Error"):
        sys.exit(f"{route}: {body.decode()}")
    return body


def first_data(url):
    while not json.loads(ask(url, "status"))["ready"]:
        pass  # the server holds each of these for a moment
    about = json.loads(ask(url, "about"))
    _, gist, _ = (ask(url, f"overview/{route}") for route in ("facts", "gist", "heat"))
    ranks, end = [each["rank"] for each in about["ranks"][:RANKS_IN_SIGHT]], about["duration_ns"]
    for rank in ranks:
        ask(url, f"timeline/rank?rank={rank}")
    levels = ",".join(f"{rank},0,2" for rank in ranks)
    ask(url, f"timeline/window?start=0&end={end}&grain={end // PIXELS + 1}&levels={levels}")
    return gist.decode()


if __name__ == "__main__":
    command = [Path(sys.executable).with_name("tracemend"), "view", "--no-browser", *sys.argv[1:]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            print(first_data(urlsplit(server.stdout.readline().strip())))
        finally:
            server.terminate()
