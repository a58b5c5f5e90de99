"""Printing. Text from a trace reaches the terminal only through `printable`."""

import re
import shutil
import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import click
lazy import msgspec
lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.progress import Progress

from tracemend.model.units import plural, printable

_WIDTH = 100  # of prose at most, and of tables in a pipe
_NARROWEST = 40
_UNBROKEN = re.compile(r"(?<=run: ).*|`[^`]{1,40}`|--section \w+|[0-9] (?:[mu]?s|[kMG]B)\b")
_QUIET_SECONDS = 0.5
_MOST_LINES = 16
_EXAMPLES = 3


def say(text: str, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def columns() -> int:
    return shutil.get_terminal_size((_WIDTH, 0)).columns


def wrapped(text: str, width: int, lead: str = "", indent: int = 0) -> list[str]:
    """Paths, commands and figures with their units stay in one piece, to be copied."""
    glued = _UNBROKEN.sub(lambda found: found[0].replace(" ", "\0"), printable(text))
    lines = textwrap.wrap(
        glued,
        max(width, _NARROWEST),
        initial_indent=lead,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]


def paragraph(text: str, lead: str = "", bold: bool | None = None) -> None:
    lines = wrapped(text, min(columns(), _WIDTH), lead, len(lead))
    click.secho("\n".join(lines), bold=bold)


def tell(
    text: str, label: str = "", colour: str | None = None, err: bool = False, indent: int = 2
) -> None:
    """A message: wrapped on a terminal, and one line in a pipe, for grep."""
    text = f"{label}: {text}" if label else text
    on_screen = (sys.stderr if err else sys.stdout).isatty()
    shown = "\n".join(wrapped(text, columns(), indent=indent)) if on_screen else printable(text)
    styled = click.style(label, colour, bold=True) if colour else label
    click.echo(styled + shown.removeprefix(label), err=err)


def title(text: str) -> None:
    click.secho(printable(text), fg="cyan", bold=True)


def folded(message: str) -> str:
    """With only the ends of a long list of ranks."""
    return re.sub(r"(?<=ranks )((?:[0-9-]+, ){8})(?:[0-9-]+, ){8,}", r"\1..., ", message)


def print_json(data: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(data)))


def print_lines(lines: list[str], what: str) -> None:
    """A line per file, unless there are many."""
    shown = lines if len(lines) <= _MOST_LINES else lines[:_EXAMPLES]
    for line in shown:
        tell(line)
    if more := len(lines) - len(shown):
        say(f"{what} {plural(more, 'more file')}, which --json lists.")


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]], numeric: set[int]) -> None:
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [gaps[i] + cell if i in numeric else cell + gaps[i] for i, cell in enumerate(line)]
        click.secho("  ".join(cells).rstrip(), bold=number == 0 or None)


class _Bar:
    """Appears once the work has taken a moment."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._due = stack, time.monotonic() + _QUIET_SECONDS
        self._shown = False

    def __call__(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() < self._due:
            return
        if not self._shown:
            console = Console(stderr=True)
            self._bar = Progress(console=console, transient=True, redirect_stdout=False)
            self._task, self._shown = self._stack.enter_context(self._bar).add_task(stage), True
        self._bar.update(self._task, description=stage, completed=done, total=total)


@contextmanager
def progress() -> Iterator[_Bar | None]:
    with ExitStack() as stack:
        yield _Bar(stack) if sys.stderr.isatty() else None
