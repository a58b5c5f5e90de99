"""Tells an item of the event list from an object inside a damaged item's args."""

import re

from tracemend.scan import limits
from tracemend.scan.scanner import Scanner
from tracemend.scan.windows import Window, padded, skip_space

DOCUMENT_FOOTER = re.compile(
    rb'\]\s{0,200},\s{0,200}"(?:traceName|finish_ts|displayTimeUnit|baseTimeNanoseconds)"\s{0,8}:'
)
"""The end of the event list, followed by a key that no event's args have."""

_NEXT_MEMBER = re.compile(rb'\}|,\s*"[^"]{0,200}"\s*:')
_OBJECT_PREFIX = b'{"":[]'


def find_nested_end(window: Window, start: int, scanner: Scanner) -> int | None:
    """Return the end of the valid object at `start` and its siblings, if they are nested.

    The text before `start` is damaged, so the text after it decides. A nested object is followed
    by the rest of its container, and then by the rest of the event. Only the next
    `limits.MEND_REACH` bytes are read, so the result does not depend on the chunk size.
    """
    window.need(start, limits.MEND_REACH)
    text = padded(b"[" + window.read(start, start + limits.MEND_REACH))
    scanner.use(text)
    if (object_end := scanner.validate(1)) < 0:
        return None
    if _NEXT_MEMBER.match(text, skip_space(text, object_end)):
        return start + object_end - 1
    list_end: int = scanner.validate(0)
    if list_end < 0 or DOCUMENT_FOOTER.match(text, list_end - 1):
        return None
    return start + list_end - 1 if _is_inner_list(text[list_end:], scanner) else None


def _is_inner_list(following_text: bytearray, scanner: Scanner) -> bool:
    """Return whether `following_text` continues an event, and does not end the document."""
    first_index = skip_space(following_text, 0)
    if not _NEXT_MEMBER.match(following_text, first_index):
        return following_text[first_index] in b",]"
    text = bytearray(_OBJECT_PREFIX) + following_text
    scanner.use(text)
    container_end: int = scanner.validate(0)
    return container_end >= 0 and text[skip_space(text, container_end)] in b",}"
