import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

from tracemend.cli import display, options
from tracemend.model.errors import TracemendError
from tracemend.recording.options import SHORT, Options
lazy from tracemend.recording.demand import request
lazy from tracemend.recording.launch import environment


def _numbers(_: click.Context, option: click.Parameter, text: str | None) -> list[range] | None:
    if text is None or text == "none":
        return [] if text else None
    return options.parse_ranges(text, f"{option.name}. Write it like 10-19,50").ranges


def _limit(name: str, default: str, what: str) -> options.Decorator:
    return click.option(
        name,
        metavar="SIZE",
        default=default,
        show_default=True,
        callback=options.parse_size,
        help=what,
    )


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder for the traces.")
@click.option(
    "--steps",
    metavar="LIST",
    callback=_numbers,
    help="These steps, like 10-19,50, or `none` to wait for --now. Default: 5-7.",
)
@click.option("--seconds", type=float, metavar="N", help="For this long, in place of steps.")
@click.option(
    "--after", type=float, default=0, metavar="N", help="Seconds to wait before --seconds start."
)
@click.option("--ranks", metavar="LIST", callback=_numbers, help="Only these ranks, like 0-3,8.")
@click.option("--memory", "profile_memory", is_flag=True, help="Record allocations.")
@click.option("--shapes", "record_shapes", is_flag=True, help="Record operators' input shapes.")
@click.option("--stacks", "with_stack", is_flag=True, help="Record Python's calls.")
@click.option("--execution-trace", is_flag=True, help="Record an execution trace too.")
@click.option("--comm-log", is_flag=True, help="Log one step's communication by module.")
@click.option(
    "--no-handshake",
    "handshake",
    flag_value=False,
    default=True,
    help="Do not measure clock offsets between hosts, and open no UDP port.",
)
@_limit("--chunk-size", "50MB", "The limit for each trace, as uncompressed JSON.")
@_limit("--budget", "1GB", "The most that each rank puts on disk.")
@click.option(
    "--now",
    type=options.Whole(1),
    is_flag=False,
    flag_value=SHORT,
    metavar="[STEPS]",
    help="Start nothing: ask the job that records to DIR for more steps, by default 3.",
)
@options.as_json
@click.argument("command", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def record(
    output: str, now: int | None, as_json: bool, command: tuple[str, ...], **chosen: Any
) -> None:
    """Run a training command unchanged, and record a file per rank.

    A step ends when the optimizer steps. The output and the exit status are the command's own.
    """
    if bool(now) == bool(command):
        raise click.UsageError("Give either a command, like `-- torchrun train.py`, or --now.")
    if now:
        first = request(Path(output), now)
        if as_json:
            display.print_json({"output": output, "first_step": first, "steps": now})
        else:
            display.say(f"The job will record into {output}, from step {first:,}")
        return
    variables = environment(Path(output), Options(**chosen))
    if as_json:
        display.print_json({"output": output, "command": command})
    sys.stdout.flush()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except OSError as error:
        raise TracemendError(
            f"cannot run {command[0]}: {error.strerror}. Check the command."
        ) from None
