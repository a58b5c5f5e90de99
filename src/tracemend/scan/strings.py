"""Strings that were written without escaping: where one ends, and what it holds."""

import json
import re
from dataclasses import replace

from tracemend.scan.damage import Habits, NewHabitError

_FRAME_KEY = rb'"(?:ph|cat|name|pid|tid|ts|dur|args|id|ctrl_deps|parent)"\s*:'
_HAS_FRAME_KEY = re.compile(_FRAME_KEY)
_BEFORE_FRAME_KEY = re.compile(rb'"\s*,\s*"(?:ph|cat|pid|tid|ts|dur|args|ctrl_deps|parent)"\s*:')
_END_IN_OBJECT = re.compile(rb'"(?=\s*(?:,\s*"[^"\n]{0,200}"\s*:|\}\s*(?:[,\]}{]|\0)))|\0')
_END_IN_ARRAY = re.compile(rb'"(?=\s*(?:,\s*[-"\d\[{tfn]|\]\s*[,\]}]))|\0')
_LEGAL_ESCAPE = re.compile(rb'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})')
_DELIBERATE_ESCAPE = re.compile(rb'\\(?:"|u[0-9a-fA-F]{4})')
_UNSAFE = re.compile(rb'\\.|(["\x00-\x1f])', re.DOTALL)
_BRACKETS = re.compile(rb"[(){}\[\]]")
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"')
_MOST_ENDS = 64


def string_patch(
    text: bytearray, start: int, fault: int, in_object: bool, habits: Habits, metadata: bool
) -> tuple[str, int, int, bytes] | None:
    """The fault's code, the string's span and its valid form."""
    end = _find_end(text, start, in_object)
    if end is None:
        return None
    content = bytes(text[start + 1 : end])
    bare = _LEGAL_ESCAPE.sub(b"", content)
    if b'"' in bare and _looks_spliced(bare, habits):
        return None
    illegal = b"\\" in bare
    if illegal and not habits.unescaped:
        raise NewHabitError(replace(habits, unescaped=True))
    if metadata and b'"' in content and content.count(b'"') == content.count(b'/"'):
        content = content.replace(b'/"', b'"')  # Kineto turns the backslash of \" into a slash
    if illegal or (habits.unescaped and _is_raw(content)):
        mended = _escaped(content)
    else:
        mended = _UNSAFE.sub(lambda m: _escaped(m[1]) if m[1] else m[0], content)
        mended = mended.decode(errors="replace").encode()
    if text[start + 1 : end] == mended:
        return None
    return _cause(text, start, fault, bare), start, end + 1, b'"%s"' % mended


def raw_strings(text: bytearray, start: int, end: int) -> list[tuple[int, int, bytes]]:
    """In valid JSON from a writer that escapes nothing, the strings that only look escaped."""
    return [
        (*match.span(), b'"%s"' % _escaped(content))
        for match in _STRING.finditer(text, start, end)
        if _is_raw(content := bytes(match[0][1:-1]))
    ]


def _is_raw(content: bytes) -> bool:
    return b"\\" in content.replace(b"\\\\", b"") and not _DELIBERATE_ESCAPE.search(content)


def _escaped(content: bytes) -> bytes:
    return json.dumps(content.decode(errors="replace"), ensure_ascii=False)[1:-1].encode()


def _find_end(text: bytearray, start: int, in_object: bool) -> int | None:
    """Of the quotes after which JSON could go on, the first that leaves no pair open."""
    first = None
    ends = (_END_IN_OBJECT if in_object else _END_IN_ARRAY).finditer(text, start + 1)
    for _, match in zip(range(_MOST_ENDS), ends, strict=False):
        if match[0] == b"\0":
            break
        bare = _LEGAL_ESCAPE.sub(b"", text[start + 1 : match.start()])
        if b'"' not in bare or _is_paired(bare):
            return match.start()
        first = first or match.start()
        if _BEFORE_FRAME_KEY.match(text, match.start()) and bare.count(b"{") <= bare.count(b"}"):
            break
    return first


def _is_paired(content: bytes) -> bool:
    depth = 0
    for bracket in _BRACKETS.findall(content):
        depth += 1 if bracket in b"({[" else -1
        if depth < 0:
            return False
    return depth == 0 and content.count(b'"') % 2 == 0


def _looks_spliced(content: bytes, habits: Habits) -> bool:
    """Whether the quotes are those of another event, written over this one."""
    if content[content.index(b'"') :].startswith(b'":'):
        return True
    if habits.raced:
        return not _is_paired(content) or b'":' in content or b'",' in content
    return not _is_paired(content) and bool(_HAS_FRAME_KEY.search(content))


def _cause(text: bytearray, start: int, fault: int, bare: bytes) -> str:
    before = _LEGAL_ESCAPE.sub(b"", text[start + 1 : fault])
    if b'"' in before:
        return "bare-quote" if b'"' in bare else "bare-backslash"
    if b"\\" in before:
        return "bare-backslash"
    return "control-byte" if text[fault] < 0x20 and before[-1:] < b"\x80" else "bad-utf8"
