import click

from tracemend.cli import display, options
from tracemend.cli.copies import print_copies
from tracemend.cli.findings import print_findings
from tracemend.model.units import plural
lazy from tracemend import api
lazy from tracemend.export.repaired import MISDRAWN


@click.command(context_settings=options.EXTRA_PATHS)
@click.argument("path")
@options.output("The repaired file, or a folder. A name in .gz or .zst is compressed.")
@options.threads
@options.cluster
@options.as_json
def repair(
    path: str, output: str, force: bool, threads: int | None, cluster: str | None, as_json: bool
) -> int:
    """Write what a damaged file's producer meant to write.

    Sound bytes pass through unchanged, no value is guessed, and a torn event is dropped and
    counted. PATH and OUT are both files or both folders. Dumps and logs in a folder are copied.
    Exits with 1 if an input could not be read.
    """
    options.refuse_extra_paths("one")
    with display.progress() as progress:
        report = api.repair(
            path, output, force=force, threads=threads, cluster=cluster, progress=progress
        )
    exit_status = int(
        any(each.code == "unreadable" for file in report.files for each in file.findings)
    )
    if as_json:
        display.print_json(report)
        return exit_status
    findings = [(found, file.path) for file in report.files for found in file.findings]
    advised = {*MISDRAWN, "several-writers", "truncated-gzip", "unreadable"}
    print_findings([*((found, None) for found in report.findings), *findings], advised)
    written, failed = [], []
    for file in report.files:
        if file.output is None:
            failed.append(f"Could not repair {file.path}")
            continue
        facts = [f"{plural(file.events_kept, 'event')} kept", f"{file.events_lost:,} lost"]
        facts += [f"{plural(file.placeholders, 'placeholder')} added"] * bool(file.placeholders)
        facts += [f"{file.events_in_rest:,} moved to {file.rest}"] * bool(file.rest)
        written.append(f"Wrote {file.output}: {', '.join(facts)}")
    display.print_lines(written, "Wrote")
    print_copies(report.copied)
    display.print_lines(failed, "Could not repair")
    return exit_status
