"""The outcome of a comparison, and the gate for CI."""

from dataclasses import dataclass, field
from typing import Any

from msgspec import to_builtins

from tracemend.analysis.answer import Row, Table, Withheld
from tracemend.model.errors import TracemendError
from tracemend.model.findings import Finding

TOTALS = "totals"
SECTIONS = (TOTALS, "operators", "kernels", "modules", "collectives", "sharding")
NOISE, SAME = "within noise", "same"


@dataclass(repr=False)
class Diff:
    """`diff["kernels"]` is that section's rows: none if it does not apply to the runs. The first
    row of `totals` is what `exceeds` judges: the step's time, or a log's count of collectives."""

    tables: dict[str, Table] = field(default_factory=dict)
    withheld: list[Withheld] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    lost_inputs: list[str] = field(default_factory=list)  # unreadable files and absent ranks

    def __getitem__(self, section: str) -> list[Row]:
        if section not in SECTIONS:
            raise TracemendError(f"there is no section {section!r}. Try {', '.join(SECTIONS)}.")
        return self.tables[section].rows if section in self.tables else []

    def __repr__(self) -> str:
        return f"<Diff: {', '.join(name for name in SECTIONS if self[name])}>"

    def add(self, section: str, title: str, rows: list[Row]) -> None:
        self.tables[section] = Table(section, title, rows)

    def exceeds(self, percent: float) -> bool:
        """Whether the total grew by more than this, and by more than noise. Raises TracemendError
        rather than pass on runs that cannot show it."""
        if self.lost_inputs:
            raise TracemendError(
                f"cannot judge the threshold: {self.lost_inputs[0]}. Copy those traces again, or "
                "compare the other ranks with --ranks."
            )
        total = next(iter(self[TOTALS]), None)
        if total and total["status"] != NOISE and grew(total, percent):
            return True
        reasons = [each.reason for each in self.withheld if each.section == TOTALS]
        if reasons or not total:
            raise TracemendError(
                f"cannot judge the threshold: {next(iter(reasons), 'a run has no timed slices')}. "
                "Compare whole traces, or leave out the damaged ranks with --ranks."
            )
        if grew(total, percent):
            raise TracemendError(
                f"cannot judge the threshold: {total['name']} {total['change_pct']:+.1f}% is over "
                f"the limit of {percent:g}%, but within the noise between steps. Record more steps."
            )
        return False

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        rest = {
            "withheld": self.withheld,
            "notes": self.notes,
            "findings": self.findings,
            "lost_inputs": self.lost_inputs,
        }
        return {**{name: self[name] for name in SECTIONS}, **to_builtins(rest)}


def grew(total: Row, percent: float) -> bool:
    unit = "_ns" if "before_ns" in total else ""
    before, after = total[f"before{unit}"], total[f"after{unit}"]
    return bool((after - before) * 100 > before * percent)


def change_pct(before: float, after: float) -> float | None:
    return round((after - before) * 100 / before, 2) if before else None
