import getpass
import glob
import os
import socket
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
lazy import tempfile
lazy import webbrowser

import click

from tracemend.cli import display, options
from tracemend.cli.findings import print_problems
lazy from tracemend import api
lazy from tracemend.store.cache import Session
lazy from tracemend.store.discovery import find_files, is_url
lazy from tracemend.viewer.server import Viewer


@click.command()
@options.paths
@click.option("--before", metavar="PATH", multiple=True, help="An earlier run to compare with.")
@click.option("--no-browser", is_flag=True, help="Only print the URL.")
@click.option(
    "--port",
    type=options.Whole(0, 65535),
    default=0,
    metavar="N",
    help="The port to serve on. Default: a free one.",
)
@click.option(
    "--proxy",
    metavar="URL",
    help="Where a proxy offers the port, like https://hub.example.org/user/me/proxy/{port}/.",
)
@options.run_options
@options.as_json
def view(
    paths: tuple[str, ...],
    before: tuple[str, ...],
    no_browser: bool,
    port: int,
    proxy: str | None,
    as_json: bool,
    **run: Any,
) -> None:
    """Look at a run in the browser.

    Prints a URL with a secret token, and serves on loopback until Ctrl-C.
    """
    _check_paths((*paths, *before))
    with ExitStack() as stack:
        viewer = stack.enter_context(Viewer(port, proxy))
        if as_json:
            display.print_json({"url": viewer.url, "port": viewer.port})
        else:
            display.say(viewer.url)
        if not viewer.proxy:
            display.say(f"From another machine, first run there: {_tunnel(viewer.port)}", err=True)
        if not no_browser and _has_screen():
            _open_browser(viewer.url, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        opened = stack.enter_context(api.open(paths, progress=viewer.progress, **run))
        other = None
        if before:
            other = stack.enter_context(api.open(before, progress=viewer.progress, **run))
        opened.view(before=other, viewer=viewer)
        print_problems(opened.findings)
        display.say("Ready. Ctrl-C stops the viewer.", err=True)
        with suppress(KeyboardInterrupt):
            viewer.wait()


def _check_paths(paths: tuple[str, ...]) -> None:
    """A mistyped path is refused before a URL is printed and a browser opens."""
    for path in paths:
        if not is_url(path) and glob.escape(path) == path and not os.path.lexists(path):
            find_files([path], Session(later=True))


def _tunnel(port: int) -> str:
    host = socket.gethostname()
    with suppress(OSError):  # a container's user may have no name
        host = f"{getpass.getuser()}@{host}"
    return f"ssh -N -L {port}:127.0.0.1:{port} {host}"


def _has_screen() -> bool:
    """Without one, `webbrowser` would start a text browser in the terminal."""
    if "SSH_CONNECTION" in os.environ:
        return False
    return sys.platform == "darwin" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ))


def _open_browser(url: str, private: Path) -> None:
    """Through a file, since every user of the machine can read a command line."""
    page = private / "open.html"
    page.write_text(f'<meta http-equiv="refresh" content="0; url={url}">', "utf-8")
    threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
