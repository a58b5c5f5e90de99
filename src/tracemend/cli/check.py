from collections import Counter

import click

from tracemend.cli import display, options
from tracemend.cli.findings import print_findings
from tracemend.model.units import plural
lazy from tracemend import api
lazy from tracemend.store.companions import FORMATS


@click.command()
@options.paths
@options.threads
@options.cluster
@options.as_json
def check(paths: tuple[str, ...], threads: int | None, cluster: str | None, as_json: bool) -> int:
    """Find every fault, with its place, cause and remedy."""
    with display.progress() as progress:
        report = api.check(paths, threads=threads, cluster=cluster, progress=progress)
    if as_json:
        display.print_json(report)
        return 0 if report.ok else 1
    # Worst last, where the eye lands. A note that many files share is shown once.
    notes: Counter[str] = Counter()
    shown = []
    for severity in ("note", "warning", "error"):
        for found in (each for each in report.all_findings if each.severity == severity):
            notes[found.code] += severity == "note"
            if severity != "note" or notes[found.code] == 1:
                shown.append((found, found.path))
    print_findings(shown)
    if repeats := [f"{code} ({count - 1:,})" for code, count in notes.items() if count > 1]:
        display.tell(f"More notes, which --json lists: {', '.join(repeats)}")
    severities = Counter(found.severity for found in report.all_findings)
    counts = [
        plural(severities[each], each) for each in ("error", "warning", "note") if severities[each]
    ]
    formats = ", ".join(sorted({file.format for file in report.files}))
    count = sum(file.events for file in report.files)
    timed = count or any(file.format not in FORMATS for file in report.files)
    noun = "node" if formats == "execution-trace" else "event"
    events = f", {plural(count, noun)}" if timed else ""
    verdict = ", ".join(counts) or "no faults"
    display.say(f"{plural(len(report.files), 'file')} ({formats}){events}: {verdict}")
    return 0 if report.ok else 1
