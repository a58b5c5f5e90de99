"""Finds the event list, and the intact metadata, of a file whose header is damaged or missing."""

import re
from itertools import islice
from typing import NamedTuple

from tracemend.scan import limits
from tracemend.scan.chunks import ITEM_MARK
from tracemend.scan.scanner import Scanner
from tracemend.scan.windows import Window, padded, skip_space

_ITEM_MARK = re.compile(ITEM_MARK)
_ITEM_START = re.compile(rb'\{\s{0,200}"')
_DOCUMENT_END = re.compile(rb'\s*(?:,?\s*\Z|\]\s*(?:\}?\s*\Z|,\s*"[^"]{1,80}"\s*:))')
_KNOWN_KEY = re.compile(
    rb'"(schemaVersion|deviceProperties|distributedInfo|baseTimeNanoseconds|host_name|trace_id'
    rb'|displayTimeUnit|schema|start_ts|tracemend)"\s{0,8}:\s{0,200}'
)
_MIN_RUN_LENGTH = 8  # items in a row: documentation and logs quote fewer
_MAX_CANDIDATES = 2000
_MAX_ITEM_PREFIX = 1 << 16  # bytes of an item before its mark


class ItemRun(NamedTuple):
    """The first consecutive valid items of a window."""

    start: int
    is_nodes: bool
    has_commas: bool


def find_item_run(window: Window, start: int) -> ItemRun | None:
    """Return the first run of items after `start`, if the window holds an event list.

    It does if `_MIN_RUN_LENGTH` items follow each other, or fewer that end the document.
    """
    if not (mark := _ITEM_MARK.search(window.text, start, window.size)):
        return None
    window.need(mark.start(), limits.SNIFF_SIZE)
    is_nodes = not mark[0].startswith(b'"ph"')
    scanner = Scanner(is_nodes)
    scanner.use(window.text)
    search_start = max(start, mark.start() - _MAX_ITEM_PREFIX)
    search_end = min(window.size, mark.start() + limits.SNIFF_SIZE // 2)
    candidates = _ITEM_START.finditer(window.text, search_start, search_end)
    first_start = None
    for candidate in islice(candidates, _MAX_CANDIDATES):
        if (end := scanner.items(candidate.start(), 0, wary=True)) < 0:
            continue
        first_start = candidate.start() if first_start is None else first_start
        has_commas = window.text[window.skip_space(end)] in b",]"
        if _is_event_list(window, end, has_commas, scanner):
            return ItemRun(first_start, is_nodes, has_commas)
    return None


def _is_event_list(window: Window, end: int, has_commas: bool, scanner: Scanner) -> bool:
    """Return whether enough items, or the end of the document, follow the item before `end`."""
    for _ in range(_MIN_RUN_LENGTH - 1):
        if _DOCUMENT_END.match(window.text, end, window.size):
            return has_commas
        next_start = window.skip_space(end)
        if has_commas and window.text[next_start] == ord(","):
            next_start = window.skip_space(next_start + 1)
        if window.text[next_start] != ord("{"):
            return False
        if (end := scanner.items(next_start, 0, wary=True)) < 0:
            return False
    return True


def recover_members(text: bytes) -> dict[str, bytes]:
    """Return by key the JSON of the known top-level members that are whole in `text`."""
    members: dict[str, bytes] = {}
    scanner, position = Scanner(), 0
    scanner.use(buffer := padded(text))
    while key := _KNOWN_KEY.search(text, position):
        end = scanner.validate(key.end())
        is_whole = end >= 0 and buffer[skip_space(buffer, end)] == ord(",")
        if is_whole:
            members.setdefault(key[1].decode(), text[key.start() : end])
        position = end if is_whole else key.end()
    return members


def count_torn_items(text: bytes) -> int:
    """Return how many items have a part in `text`, which lies before the first valid item."""
    ends_in_item = text.rstrip(b", \n\r\t").endswith(b"}")
    return max(len(_ITEM_MARK.findall(text)), ends_in_item)
