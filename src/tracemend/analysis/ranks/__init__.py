"""What happens between ranks: collectives, stragglers and the critical path."""

from typing import Any

from tracemend.analysis.answer import Analysis
from tracemend.analysis.ranks import collectives, critical_path, stragglers

ANALYSES: list[Analysis[Any]] = [
    stragglers.ANALYSIS,
    critical_path.ANALYSIS,
    collectives.ANALYSIS,
]
