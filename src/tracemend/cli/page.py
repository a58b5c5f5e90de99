"""`-o NAME.html`, for the commands that can also write what they print as a page."""

from collections.abc import Callable
from typing import Any

import click

from tracemend.cli import display
from tracemend.model import units
from tracemend.model.errors import TracemendError
lazy from tracemend.export.timeline import Written, check_output
lazy from tracemend.store.discovery import as_output, as_shown


def output(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.option("--force", is_flag=True, help="Replace a page that exists.")(command)
    what = "Also write the viewer as one .html file, which works offline."
    return click.option("-o", "--output", metavar="OUT", help=what)(command)


def check(path: str | None, force: bool) -> None:
    """Before the run is read."""
    if path is None:
        return
    if as_output(path).suffix.lower() != ".html":
        raise TracemendError(
            f"{as_shown(path)}: not a page's name. End it in .html, or use --json."
        )
    check_output(as_output(path), force)


def tell(written: Written) -> None:
    if written.left_out:
        display.tell(written.left_out, err=True)
    display.say(f"Wrote {written.output}: {units.size(written.size)}", err=True)
