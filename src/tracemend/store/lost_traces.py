"""Tells a trace that cannot be read from a file that was never a trace."""

import re
from pathlib import Path

from tracemend.model.errors import NotATraceError
from tracemend.scan.foreign import EncodedTraceError
from tracemend.store.ranks import parse_rank_from_path

_TRACE_NAME = re.compile(
    r"((trace|profil|timeline|kineto|\.et\b|^tmp).*\.(jsonl?|parquet)|(rank|worker).*\.json|\.json\.tmp"
    r"|trace_rank_[0-9]+|snapshot.*\.(pickle|pkl))"
    r"(\.(gz|zst|xz|bz2|zip|tmp|part|[0-9]+))*(#[0-9]+)?\Z",  # and not `.md5` or `.lock`
    re.IGNORECASE,
)
_OTHER_CONTENT_NAME = re.compile(
    r"(?<![a-z])(metrics?|stats|logs?|loss(es)?|config|results?|state|h?params|args)(?![a-z])"
    r"(?!.*trace)",
    re.IGNORECASE,
)


def get_name_pattern(name: str) -> str:
    """Return what the files of one writer share: `name` without its numbers and compression."""
    return re.sub(r"[0-9]+", "#", re.sub(r"\.(gz|zst|xz|bz2)\Z", "", name))


class ReadableNames:
    """What the names of the files that could be read say."""

    def __init__(self, names: list[str]) -> None:
        self.patterns = set(map(get_name_pattern, names))
        self.ranks = set(map(parse_rank_from_path, names))


def is_lost_trace(name: str, error: NotATraceError, readable: ReadableNames) -> bool:
    """Return whether the file `name` was a trace or a dump: by its content, else by its name."""
    if isinstance(error, EncodedTraceError):
        return True
    if get_name_pattern(name) in readable.patterns:
        return not error.other_json or name[-1].isdigit()  # a dump's name ends with its rank
    base_name = Path(name).name
    if (rank := parse_rank_from_path(name)) in readable.ranks and rank is not None:
        base_name = base_name.lower().replace("rank", "")  # that rank's trace is another file
    is_named_like_trace = _TRACE_NAME.search(base_name) and not _OTHER_CONTENT_NAME.search(
        base_name
    )
    return bool(is_named_like_trace) and not error.other_json
