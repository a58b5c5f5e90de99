"""What `check` finds."""

from msgspec import Struct

from tracemend.clocks.alignment import Alignment
from tracemend.model.findings import Finding
from tracemend.model.work import Work
from tracemend.store.discovery import PathLike
from tracemend.store.loading import load


class CheckedFile(Struct):
    path: str
    format: str
    events: int
    events_lost: int
    findings: list[Finding]


class CheckReport(Struct):
    """`findings` is about the run as a whole."""

    files: list[CheckedFile]
    findings: list[Finding]

    @property
    def all_findings(self) -> list[Finding]:
        return [found for file in self.files for found in file.findings] + self.findings

    @property
    def ok(self) -> bool:
        """Whether nothing is an error."""
        return all(found.severity != "error" for found in self.all_findings)


def check_all(paths: list[PathLike], work: Work) -> CheckReport:
    run = load(paths, work, None)
    files = [CheckedFile(f.path, f.format, f.events, f.events_lost, f.findings) for f in run.files]
    return CheckReport(files, run.findings + Alignment(run).findings)
