"""The options that commands share."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import click

from tracemend.model.number_choices import Ranges
from tracemend.model.units import parse_duration


class Whole(click.ParamType[int]):
    """A number within bounds, which the help does not spell out as `[1<=x<=1024]`."""

    name = "integer"

    def __init__(self, least: int, most: int | None = None) -> None:
        self._range = click.IntRange(least, most)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return self._range.convert(value, param, ctx)


def parse_ranges(text: str, complaint: str) -> Ranges:
    found = [
        re.fullmatch(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*", each) for each in text.split(",")
    ]
    ranges = [range(int(each[1]), int(each[2] or each[1]) + 1) for each in found if each]
    if len(ranges) < len(found) or not all(ranges):
        raise click.BadParameter(f"{text!r} is no list of {complaint}.")
    return Ranges(ranges)


def _ranks(_: click.Context, __: click.Parameter, text: str | None) -> Ranges | None:
    return None if text is None else parse_ranges(text, "ranks. Write it like 0-3,8")


def _steps(_: click.Context, __: click.Parameter, text: str | None) -> Ranges | str | None:
    if text is None or text == "typical":
        return text
    return parse_ranges(text, "steps. Write it like 3-5,8, or give `typical`")


def _between(
    _: click.Context, __: click.Parameter, text: str | None
) -> tuple[int | None, int | None] | None:
    if text is None:
        return None
    ends = re.split(r"\.\.|[-,:]", text)
    times = [parse_duration(each) for each in ends]
    if len(ends) != 2 or not any(ends) or times.count(None) != ends.count(""):
        raise click.BadParameter(f"{text!r} is no time range. Write it like 1.5s..2s, or 1.5s..")
    return times[0], times[1]


def _categories(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [category for text in texts for category in text.split(",")]


def _duration(_: click.Context, __: click.Parameter, text: str) -> int:
    if (ns := parse_duration(text)) is None or ns < 0:
        raise click.BadParameter(f"{text!r} is no duration. Write it like 50us or 1.5ms.")
    return ns


def _offsets(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[int, int]:
    offsets: dict[int, int] = {}
    for text in texts:
        ranks, _, amount = text.partition("=")
        ns, listed = parse_duration(amount), _ranks(context, option, ranks)
        if ns is None or not listed or sum(map(len, listed.ranges)) > 1 << 22:
            raise click.BadParameter(f"{text!r} is no offset. Write it like 4-7=-1.5ms.")
        offsets |= {rank: ns for each in listed.ranges for rank in each}
    return offsets


def parse_size(_: click.Context, __: click.Parameter, text: str) -> int:
    pattern = r"([0-9]{1,15}(?:\.[0-9]{1,15})?) ?(?:([kmgt])(i)?)?b?"
    if found := re.fullmatch(pattern, text.strip().lower()):
        power = " kmgt".index(found[2] or " ")
        if size := int(Decimal(found[1]) * (1024 if found[3] else 1000) ** power):
            return size
    raise click.BadParameter(f"{text!r} is no size. Write it like 200MB or 1.5GB.")


type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


EXTRA_PATHS = {"allow_extra_args": True}
paths = click.argument("paths", metavar="PATH...", nargs=-1, required=True)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
threads = click.option(
    "--threads",
    type=Whole(1, 1024),
    metavar="N",
    help="Threads to use. Default: the cores that this process may use.",
)
cluster = click.option(
    "--cluster",
    metavar="ADDRESS",
    help="Have the workers of this Dask scheduler read the files.",
)
max_size = click.option(
    "--max-size",
    metavar="SIZE",
    default="200MB",
    show_default=True,
    callback=parse_size,
    help="The limit for each file, as uncompressed JSON.",
)
run_options = _together(
    click.option("--ranks", metavar="LIST", callback=_ranks, help="Only these ranks, like 0-3,8."),
    click.option(
        "--steps",
        metavar="LIST",
        callback=_steps,
        help="Only these steps, like 3-5,8, with the kernels that they launched. `typical` is the "
        "step of median length.",
    ),
    click.option(
        "--between",
        metavar="FROM..TO",
        callback=_between,
        help="Only what runs in this range, counted from the run's start: 1.5s..2s.",
    ),
    click.option(
        "--drop",
        metavar="CATEGORY",
        multiple=True,
        callback=_categories,
        help="Leave out this category, like python_function.",
    ),
    click.option(
        "--min-duration",
        metavar="TIME",
        default="0",
        callback=_duration,
        help="Leave out slices shorter than this, like 50us.",
    ),
    click.option(
        "--align",
        type=click.Choice(["auto", "none"]),
        default="auto",
        help="`none` adds each file's base time, and no other offset.",
    ),
    click.option(
        "--ranks-per-host",
        type=Whole(1),
        metavar="N",
        help="Each N successive ranks share a host, and so a clock.",
    ),
    click.option(
        "--offset",
        "offsets",
        metavar="RANKS=TIME",
        multiple=True,
        callback=_offsets,
        help="Add this to these ranks' clocks, in place of the solved offset: 4-7=-1.5ms.",
    ),
    threads,
    cluster,
)


def refuse_extra_paths(takes: str) -> None:
    """For a command with EXTRA_PATHS. They come from a glob that the shell has expanded."""
    if click.get_current_context().args:
        raise click.UsageError(f"Too many paths. Give {takes}: a file, a folder or a quoted glob.")


def output(what: str) -> Decorator:
    return _together(
        click.option("-o", "--output", required=True, metavar="OUT", help=what),
        click.option("--force", is_flag=True, help="Replace an output that exists."),
    )
