"""The `tracemend` command. Expected failures become one message and exit status 2."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from tracemend.model.errors import OUT_OF_MEMORY, TracemendError, is_out_of_memory
from tracemend.model.units import printable

COMMANDS = [
    *("check", "repair", "report", "view", "tree", "diff", "sql"),
    *("merge", "shrink", "split", "convert", "record", "cache"),
]

LACKS_INPUT = "tracemend.lacks_input"
"""The key in `Context.meta` that says that the command's result lacks an unreadable input."""


class _Commands(click.Group):
    """Lists the commands in the order of their use, and imports only the one that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"tracemend.cli.{'merge' if cmd_name == 'convert' else cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand:
            raise click.NoSuchCommand(args[0], possibilities=COMMANDS, ctx=ctx) from None

    def invoke(self, ctx: click.Context) -> object:
        try:
            status = super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:  # as after `| head`. click would exit with 1, which means errors.
            return 128 + signal.SIGPIPE
        return status or int(ctx.meta.get(LACKS_INPUT, False))


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="tracemend")
def tracemend() -> None:
    """Repair, explain, view and record the traces of distributed training.

    A PATH is a file, folder, glob, archive or URL. Exit status: 0 done; 1 `check` found errors,
    `diff` passed its threshold, or the result lacks an input that could not be read; 2 could not
    run, or `diff` cannot judge.
    """


def main() -> NoReturn:
    if sys.argv[1:2] != ["record"]:  # whose job inherits the environment
        # numpy's BLAS would start a spinning thread per core, for no work.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Arrow's allocator would reserve a gigabyte at once, which `ulimit -v` counts.
        os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "32MiB")
    gc.set_threshold(200_000)  # imports make most objects, and those stay
    sys.setswitchinterval(0.0002)  # scanning threads need the GIL often, and only for a moment
    for stop in (signal.SIGTERM, signal.SIGHUP):  # unwinding removes partial outputs
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        status = tracemend.main(prog_name="tracemend", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort, KeyboardInterrupt:
        click.echo("tracemend: interrupted.", err=True)
        status = 128 + signal.SIGINT
    except Exception as error:
        if not (short := is_out_of_memory(error)) and not isinstance(
            error, TracemendError | OSError
        ):
            raise
        lines = (OUT_OF_MEMORY if short else str(error)).expandtabs(4).split("\n")
        click.echo("tracemend: " + "\n".join(map(printable, lines)), err=True)
        status = 2
    # Unloading DuckDB and Arrow takes longer than a cached query, and no work is left.
    atexit._run_exitfuncs()
    os._exit(status or 0)
