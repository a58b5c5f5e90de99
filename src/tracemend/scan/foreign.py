"""Says what a file is that does not start like JSON."""

import re

from tracemend.model.errors import NotATraceError
from tracemend.model.units import printable, shortened

_SHOWN = 40
_TRACE_KEY = re.compile(
    rb'"(?:traceEvents|ph|nodes|schemaVersion|deviceProperties|distributedInfo|schema'
    rb'|displayTimeUnit|baseTimeNanoseconds|tracemend)"\s*:'
)
_NOT_UTF8 = "text, but JSON is UTF-8 (`iconv -t UTF-8` converts it)"
_KNOWN = {
    rb"\xff\xfe\0\0|\0\0\xfe\xff": f"UTF-32 {_NOT_UTF8}",
    rb"\xff\xfe|\xfe\xff|[{\[]\0[^\0]|\0[{\[]\0": f"UTF-16 {_NOT_UTF8}",
    rb"BZh[1-9]1AY": "packed with bzip2 (`bzip2 -d` unpacks it)",
    rb"\xfd7zXZ\0": "packed with xz (`xz -d` unpacks it)",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd": "compressed twice (unpack it once)",
    rb"PK\x03\x04|.{257}ustar(\x0000|  \0)": "an archive, and one is opened only if you name it",
    rb"PAR1": "Parquet that was compressed as a whole (unpack it)",
    rb"version https://git-lfs": "a Git LFS pointer (`git lfs pull` fetches the file)",
}


class EncodedTraceError(NotATraceError):
    """The file holds a trace, but not as UTF-8."""


def has_trace_keys(head: bytes) -> bool:
    """Return whether `head` has the keys of a trace, in UTF-8, UTF-16 or UTF-32."""
    return bool(_TRACE_KEY.search(head.replace(b"\0", b"")))


def known_kind(head: bytes) -> str | None:
    kinds = (kind for start, kind in _KNOWN.items() if re.match(start, head, re.DOTALL))
    return next((f"it is {kind}" for kind in kinds), None)


def not_json(head: bytes) -> str:
    line = head[: 4 * _SHOWN].partition(b"\n")[0].rstrip().decode(errors="replace")
    if not line.expandtabs().isprintable() or "\N{REPLACEMENT CHARACTER}" in line[:_SHOWN]:
        return "it is not JSON, but binary data"
    return f"it is not JSON: it starts with `{printable(shortened(line, _SHOWN))}`"
