"""Names as withheld the sections whose events a damaged trace may have lost without any sign.

An analysis that finds no collective, module or allocation has nothing to withhold. But in a
damaged trace their absence proves nothing.
"""

from tracemend.analysis.answer import Answer
from tracemend.analysis.gaps import Need, get_lost_data
from tracemend.query.run import AlignedRun

_REQUIRED_DATA = {
    "waiting": Need.CALLS,
    "collectives": Need.CALLS,
    "modules": Need.MODULES,
    **dict.fromkeys(("memory", "peak_operators", "peak_modules"), Need.MEMORY),
}
_DETAIL_SECTIONS = {"critical_path": "critical_path_segments"}


def withhold_absent_sections(answer: Answer, run: AlignedRun, sections: list[str]) -> None:
    """Add to `answer.withheld`, for those of `sections` that do not name a damaged rank yet."""
    for entry in list(answer.withheld):
        if (detail_section := _DETAIL_SECTIONS.get(entry.section)) in sections:
            for rank in entry.ranks:
                answer.withhold(detail_section, rank, entry.reason)
    named = {(entry.section, rank) for entry in answer.withheld for rank in entry.ranks}
    for rank, completeness in run.completeness_by_rank.items():
        lost_data = get_lost_data(completeness)
        for section, required_data in _REQUIRED_DATA.items():
            if required_data & lost_data and section in sections and (section, rank) not in named:
                answer.withhold(section, rank, completeness.reason or "")
