"""The module tree."""

from typing import Any

from tracemend.analysis.answer import Analysis
from tracemend.analysis.tree import section

ANALYSES: list[Analysis[Any]] = [Analysis((section.SECTION,), section.summarise, section.combine)]
