"""Which queries need the events' raw texts, which are most of the cost of storing a file."""

import re

from tracemend.model.errors import TracemendError

MISSING = "the raw texts are not stored"
"""What a query fails with if it reads them all the same."""

_LIKELY = re.compile(
    r"\b(args|extra|columns|summarize|kernels|collectives|flows|counters|memory|nodes)\b"
    r"|\*(?!\s*[)\d])",
    re.IGNORECASE,
)


class TextsNeededError(TracemendError):
    pass


def likely_reads_texts(query: str) -> bool:
    return bool(_LIKELY.search(query))
