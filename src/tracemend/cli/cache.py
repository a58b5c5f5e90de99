import click

from tracemend.cli import display, options
from tracemend.model.units import plural, size
lazy from tracemend.store.cache import cache_folder, evict, usage


@click.command()
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
@options.as_json
def cache(action: str, as_json: bool) -> None:
    """Show or clear the cache of parsed traces.

    TRACEMEND_CACHE moves it, and TRACEMEND_CACHE_GB sets its size. Clearing spares what a running
    command uses.
    """
    if action == "clear":
        evict(cache_folder(), 0)
    now = usage(cache_folder())
    if as_json:
        display.print_json(now)
    else:
        held = f"{plural(now.entries, 'trace')}, {size(now.size)} of at most {size(now.limit)}"
        display.say(f"{now.folder}: {held}")
