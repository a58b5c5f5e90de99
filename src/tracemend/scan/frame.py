"""The text around the event list: what kind of file this is, and its top-level metadata."""

import re
from dataclasses import dataclass, field

from tracemend.model import units
from tracemend.scan import foreign, limits
from tracemend.scan.chunks import Form
from tracemend.scan.columns import parse_json
from tracemend.scan.damage import Edit, Fault, Habits, PastLimitError
from tracemend.scan.mender import Mending, mend
from tracemend.scan.scanner import Scanner
from tracemend.scan.tape import Wanted
from tracemend.scan.windows import Window, padded, skip_space
lazy from tracemend.scan.header_recovery import count_torn_items, find_item_run, recover_members

_BOM = b"\xef\xbb\xbf"
_LIST_KEY = re.compile(rb'"(traceEvents|nodes)"\s{0,200}:\s{0,200}\[')
_NODE_MARK = re.compile(rb'"(?:ctrl_deps|parent)"\s*:\s*\d|"schema"\s*:\s*"1\.')
_EVENT_START = re.compile(rb'\{\s*"(?:ph|name|cat|pid|tid|ts|dur|args)"')
_NEXT_MEMBER = re.compile(rb'\n\s*(?="[^"\n]+"\s*:)')
_TEXT = re.compile(rb"[^\0]")
_MOST_TRIES = 100
_MIN_FOREIGN_MEMBERS = 2
_SHORT_VALUE_SIZE = 1 << 14
_STAND_IN = b'{"":[]'  # takes the place of the event list


class NoTraceError(Exception):
    """Says what the file holds instead."""


class OtherJsonError(NoTraceError):
    pass


class EncodedError(NoTraceError):
    pass


@dataclass
class Frame:
    """A header or a footer."""

    end: int
    form: Form = "object"
    nodes: bool = False
    members: bytes = b""  # valid JSON members, without braces
    faults: list[Fault] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    cut: bool = False
    is_lost: bool = False  # the start of the event list is missing


def read_header(habits: Habits, window: Window) -> Frame:
    window.need(0, limits.SNIFF_SIZE)
    skipped = len(_BOM) if window.text[: len(_BOM)] == _BOM else 0
    at = window.skip_space(skipped)
    window.need(at, limits.SNIFF_SIZE)
    if at == window.size:
        raise NoTraceError("it is empty, as when a job is killed before its export starts")
    header = _header(habits, window, at, window.read(at, at + limits.SNIFF_SIZE))
    if skipped:
        header.faults.insert(0, Fault("byte-order-mark", 0))
        header.edits.insert(0, Edit(0, skipped, b""))
    return header


def _header(habits: Habits, window: Window, at: int, head: bytes) -> Frame:
    if kind := foreign.known_kind(head):
        if kind.startswith("it is UTF-"):
            raise EncodedError(kind) if foreign.has_trace_keys(head) else OtherJsonError(kind)
        raise NoTraceError(kind)
    scanner = Scanner()
    scanner.use(window.text)
    if _starts_inside_value(window, at, scanner) and (recovered := _recover_header(window, at)):
        return recovered
    if head[0] == ord("["):
        first = window.skip_space(at + 1)
        begun = window.text[first] == ord("{") and ~scanner.validate(first) >= window.size
        if first == window.size or window.text[first] == ord("]") or begun or b'"ph"' in head:
            return Frame(at + 1, "array")
        raise OtherJsonError("it is a JSON list, but not of trace events")
    if head[0] == 0:
        is_blank = not _TEXT.search(window.text, at, window.size)
        raise NoTraceError("it holds only NUL bytes" if is_blank else "it is not JSON")
    if head[0] != ord("{"):
        raise NoTraceError(foreign.not_json(head))
    end = scanner.items(at, 0, wary=True)
    if end >= 0 or (_EVENT_START.match(head) and b'"ph"' in head and not _LIST_KEY.search(head)):
        if end >= 0 and window.text[window.skip_space(end)] == ord(","):
            return Frame(at, "array", faults=[Fault("lost-header", at)], edits=[Edit(at, at, b"[")])
        return Frame(at, "lines", faults=[Fault("json-lines", at)])
    return _object_header(habits, window, at)


def _starts_inside_value(window: Window, offset: int, scanner: Scanner) -> bool:
    """Return whether the text at `offset` is no document's start, but maybe the middle of one."""
    if window.text[offset] not in b"{[":
        return True
    text = padded(window.read(offset, offset + _SHORT_VALUE_SIZE))
    scanner.use(text)
    end = scanner.validate(0)
    scanner.use(window.text)
    return end >= 0 and text[skip_space(text, end)] in b",]}" and not _LIST_KEY.search(text, 0, end)


def _recover_header(window: Window, offset: int) -> Frame | None:
    """Return a new header for the first valid items, with the metadata that is whole."""
    text = _TEXT.search(window.text, offset, window.size)
    if (text_start := text.start() if text else window.size) < limits.MAX_VALUE_SIZE:
        window.need(text_start, limits.SNIFF_SIZE)
    if not (run := find_item_run(window, text_start)):
        return None
    skipped = window.read(text_start, run.start)
    members = b",\n".join(recover_members(skipped).values())
    list_key = b'"nodes": [' if run.is_nodes else b'"traceEvents": ['
    opening = b"{" + b",\n".join(filter(None, (members, list_key))) if run.has_commas else b""
    key = _LIST_KEY.search(skipped)
    is_list_whole = bool(key and not skipped[key.end() :].strip())
    if is_list_whole:
        faults = [Fault("damaged-metadata", offset)]
    elif (nul_index := window.read(offset, run.start).find(b"\0")) >= 0:
        torn_count = count_torn_items(skipped)
        faults = [Fault("lost-header", offset), Fault("nul-bytes", offset + nul_index, torn_count)]
    else:
        faults = [Fault("lost-header", offset, count_torn_items(skipped))]
    form: Form = "object" if run.has_commas else "lines"
    edits = [Edit(offset, run.start, opening)]
    return Frame(run.start, form, run.is_nodes, members, faults, edits, is_lost=not is_list_whole)


def _object_header(habits: Habits, window: Window, at: int) -> Frame:
    keys = _LIST_KEY.finditer(window.text, at, min(window.size, at + limits.MAX_VALUE_SIZE))
    for _, key in zip(range(_MOST_TRIES), keys, strict=False):
        nodes = key[1] == b"nodes"
        window.need(key.end(), limits.SNIFF_SIZE)
        if nodes and not _NODE_MARK.search(window.text, at, key.end() + limits.SNIFF_SIZE):
            continue
        # The members before the key make a whole object only if the key is at the top level.
        text = window.read(at, key.start())
        mending = _mend_members(text + _STAND_IN[1:] + b"}", habits, at)
        if mending.ran_out or 0 < mending.end <= len(text):
            continue
        kept = bytes(mending.text[: mending.length])
        if mending.end:
            kept = kept[: -len(_STAND_IN)]
        else:
            mending.faults.append(Fault("damaged-metadata", mending.stuck_at))
        if any(fault.code in ("damaged-metadata", "missing-quote") for fault in mending.faults):
            kept = _add_recovered_members(kept, text)
        header = Frame(key.end(), nodes=nodes, members=_bare(kept[1:]))
        return _with_changes(header, mending, at, Edit(at, key.start(), kept))
    scanner = Scanner()
    scanner.use(window.text)
    if (end := scanner.validate(at)) >= 0 and window.text[window.skip_space(end)] not in b",]}":
        raise OtherJsonError("it is a JSON object without `traceEvents` or `nodes`")
    if recovered := _recover_header(window, at):
        return recovered
    _check_depth(scanner, window.start)
    if window.size - at > limits.MAX_VALUE_SIZE:
        raise OtherJsonError(f"its first {units.size(limits.MAX_VALUE_SIZE)} hold no event list")
    window.need(window.size, 1)
    mending = _mend_members(window.read(at, window.size), habits, at)
    if mending.end:  # such as metrics with NaN
        raise OtherJsonError("it is a JSON object without `traceEvents` or `nodes`")
    if not mending.ran_out:
        raise NoTraceError("it is neither valid JSON nor has it `traceEvents` or `nodes`")
    kept = bytes(mending.text[: mending.length])
    if kept.count(b":") >= _MIN_FOREIGN_MEMBERS and not foreign.has_trace_keys(kept):
        raise NoTraceError("it is a JSON object that is cut off, and has no key of a trace")
    nodes = bool(_NODE_MARK.search(kept))
    empty = b'"nodes": []}\n' if nodes else b'"traceEvents": []}\n'
    header = Frame(window.size, nodes=nodes, members=_bare(kept[1:]), cut=True)
    mending.faults.append(Fault("truncated", window.size - at))
    edit = Edit(at, window.size, kept + (b",\n" if header.members else b"") + empty)
    return _with_changes(header, mending, at, edit)


def _add_recovered_members(mended_header: bytes, damaged_header: bytes) -> bytes:
    """Return `mended_header` with the known members that it lacks, and a comma after each."""
    members = _bare(mended_header[1:])
    kept_keys = parse_json(b"{%s}" % members)
    recovered = (
        text for key, text in recover_members(damaged_header).items() if key not in kept_keys
    )
    return b"{" + b"".join(text + b",\n" for text in (members, *recovered) if text)


def read_footer(habits: Habits, offset: int, window: Window) -> Frame:
    """Reads from the list's `]` to the end of the document."""
    at = offset - window.start
    base = offset - len(_STAND_IN)
    length = limits.MEND_REACH
    while True:
        window.need(at, length)
        mending = _mend_members(_STAND_IN + window.read(at, at + length), habits, base)
        if mending.end or at + length >= window.size:
            break
        if not mending.ran_out and mending.stuck_at < length - limits.MEND_REACH // 2:
            break
        if length >= limits.MAX_VALUE_SIZE:
            raise PastLimitError(f"more than {units.size(length)} of metadata", offset)
        length *= 4
    if not mending.end and not mending.ran_out:
        mending.faults.append(Fault("damaged-metadata", mending.stuck_at))
    kept = bytes(mending.text[len(_STAND_IN) : mending.length])
    if _has_second_list(kept[:-1] if mending.end else kept):  # which is then read as a tail
        return Frame(offset, edits=[Edit(offset, offset, b"\n}\n")])
    if mending.end:
        footer = Frame(base + mending.end, members=_bare(kept[:-1]))
    else:
        # What follows a hopeless footer is read as a tail, which may hold another writer's events.
        end = window.start + window.size if mending.ran_out else base + mending.stuck_at
        footer, kept = Frame(end, members=_bare(kept), cut=True), kept + b"\n}\n"
        mending.faults += [Fault("truncated", end - base)] if mending.ran_out else []
    return _with_changes(footer, mending, base, Edit(offset, footer.end, kept))


def _has_second_list(footer: bytes) -> bool:
    return b'"traceEvents"' in footer and "traceEvents" in parse_json(b"{%s}" % _bare(footer))


def _mend_members(text: bytes, habits: Habits, offset: int) -> Mending:
    """Mends an object. A member past mending is blanked out, up to the next line with a key."""
    scanner = Scanner()
    dropped: list[Fault] = []
    while True:
        mending = mend(padded(text), scanner, habits, metadata=True)
        _check_depth(scanner, offset)
        later = _NEXT_MEMBER.search(text, mending.stuck_at)
        start = text.rfind(b"\n", 0, mending.stuck_at)
        hopeless = not later or start < 0 or len(dropped) == _MOST_TRIES
        if mending.end or mending.ran_out or hopeless or not _NEXT_MEMBER.match(text, start):
            mending.faults = sorted(mending.faults + dropped, key=lambda fault: fault.offset)
            return mending
        assert later
        dropped.append(Fault("damaged-metadata", mending.stuck_at))
        text = text[:start] + b" " * (later.start() - start) + text[later.start() :]


def _check_depth(scanner: Scanner, offset: int) -> None:
    if scanner.wanted == Wanted.LESS_DEPTH:
        reason = f"brackets nested more than {limits.MAX_DEPTH} deep"
        raise PastLimitError(reason, offset + scanner.container)


def _bare(members: bytes) -> bytes:
    return members.strip(b", \n\r\t")


def _with_changes(frame: Frame, mending: Mending, offset: int, edit: Edit) -> Frame:
    frame.faults = [Fault(code, offset + at) for code, at, _ in mending.faults]
    frame.edits = [edit] if frame.faults else []
    return frame
