"""Prints how an output differs from its input."""

from tracemend.cli import display
lazy from tracemend.export.timeline import CHANGES


def print_changes(changes: dict[str, int]) -> None:
    counts = [f"{count:,}" for count in changes.values()]
    width = max(map(len, counts), default=0)
    if changes:
        display.say("Changes, by count:")
    for count, change in zip(counts, changes, strict=True):
        display.tell(f"  {count:>{width}}  {CHANGES[change]}", indent=width + 4)
