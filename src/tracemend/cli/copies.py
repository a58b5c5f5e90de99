"""Prints the dumps, logs and execution traces that a command has copied."""

from collections import Counter

from tracemend.cli import display
from tracemend.model.units import plural
lazy from tracemend.export.auxiliary import CopiedFile
lazy from tracemend.store.discovery import as_output


def print_copies(files: list[CopiedFile]) -> None:
    if files:
        counts = Counter(file.format for file in files)
        formats = ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))
        paths = [as_output(file.output) for file in files]
        directory = next(
            parent for parent in paths[0].parents if all(parent in path.parents for path in paths)
        )
        display.say(f"Copied {plural(len(files), 'file')} to {directory}: {formats}")
