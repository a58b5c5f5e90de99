"""One small change for each way in which writers break JSON. None guesses a value."""

import json
import re
from dataclasses import replace
from typing import NamedTuple

from tracemend.scan.damage import Habits, NewHabitError
from tracemend.scan.scanner import Scanner
from tracemend.scan.strings import string_patch
from tracemend.scan.tape import Wanted
from tracemend.scan.windows import skip_space


class Patch(NamedTuple):
    code: str
    start: int
    end: int
    text: bytes


_KEY = re.compile(rb'"[^"\\\x00-\x1f]{0,200}"\s*:')
_LOOSE_KEY = re.compile(rb'(?:"(?=[\w ]+:)|(?=\w))([\w ]{1,80}?)"?\s*:')
_WORD = re.compile(rb'[^,"{}\[\]\x00-\x1f]{1,1000}(?=\s*[,}\]])')
_NON_FINITE = re.compile(rb"[-+]?(inf|infinity|nan(\(\w+\))?|\d\.#\w+)", re.IGNORECASE)
_HEX = re.compile(rb"-?0[xX][0-9a-fA-F]{1,32}")
_LOCAL_NUMBER = re.compile(rb"(-?\d+(?:[.,]\d+)+)([eE][-+]?\d+)?(?=\s*[,}])")
_AMBIGUOUS = re.compile(rb"-?[1-9]\d{0,2},\d{3}")
_THOUSANDS = re.compile(rb"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_DECIMAL = re.compile(rb"-?(\d+,\d+|[1-9]\d{0,2}(\.\d{3})+(,\d+)?)")
_BRACKET = re.compile(rb"'(?:[^'\\\n]|\\.)*'|[{}\[\]\0]")


def find_patch(
    text: bytearray, fault: int, scanner: Scanner, habits: Habits, metadata: bool
) -> Patch | None:
    """The change that gets the scanner past its last failure, if the cause is known."""
    wanted, value, byte = scanner.wanted, scanner.last_value, text[fault]
    in_object = text[scanner.container] == ord("{")
    if wanted == Wanted.VALUE and value == fault and byte in b",}]":
        if byte == ord("]") and not in_object:
            return _drop_comma_before(text, fault)
        return Patch("empty-value", fault, fault, b"null")
    if wanted == Wanted.KEY and byte in b",}":
        if byte == ord(","):
            return Patch("extra-comma", fault, fault + 1, b"")
        return _drop_comma_before(text, fault)
    apart = wanted == Wanted.COMMA and text[fault - 1] in b" \n\r\t}]"
    if apart and (_KEY.match(text, fault) if in_object else byte in b"{["):
        return Patch("missing-comma", fault, fault, b",")
    if wanted == Wanted.KEY and byte == ord("'") and value < 0:
        return _python_literal(text, scanner.container)
    number = in_object and value >= 0 and _LOCAL_NUMBER.match(text, value)
    if number and number.end() > fault and (patch := _local_number(number, habits)):
        return patch
    if wanted in (Wanted.KEY, Wanted.COLON):
        key = fault if wanted == Wanted.KEY else text.rfind(b'"', 0, max(fault - 1, 0))
        if (loose := _LOOSE_KEY.match(text, max(key, 0))) and not _KEY.match(text, max(key, 0)):
            return Patch("missing-quote", *loose.span(), b'"%s":' % loose[1])
    if value < 0:
        return None
    if text[value] == ord('"'):
        found = string_patch(text, value, fault, in_object, habits, metadata)
        return Patch(*found) if found else None
    if text[value] == ord("[") and text[skip_space(text, value + 1)] == ord("'"):
        return _python_literal(text, value)
    if wanted == Wanted.VALUE and byte == ord("'") and not in_object:
        return _python_literal(text, scanner.container)
    return _bare_word(text, value) if wanted in (Wanted.VALUE, Wanted.COMMA) else None


def _drop_comma_before(text: bytearray, fault: int) -> Patch | None:
    comma = text.rfind(b",", 0, fault)
    found = comma >= 0 and skip_space(text, comma + 1) == fault
    return Patch("extra-comma", comma, comma + 1, b"") if found else None


def _quoted(text: bytes | bytearray) -> bytes:
    return json.dumps(text.decode(errors="replace"), ensure_ascii=False).encode()


def _bare_word(text: bytearray, start: int) -> Patch | None:
    if not (match := _WORD.match(text, start)):
        return None
    word = bytes(match[0]).rstrip()
    if _HEX.fullmatch(word):
        return Patch("hex-number", start, start + len(word), b"%d" % int(word, 16))
    code = "non-finite" if _NON_FINITE.fullmatch(word) else "bare-word"
    return Patch(code, start, start + len(word), _quoted(word))


def _python_literal(text: bytearray, start: int) -> Patch | None:
    """A dict or list as Python prints it becomes a string."""
    depth = 0
    for mark in _BRACKET.finditer(text, start):
        depth += (mark[0] in (b"{", b"[")) - (mark[0] in (b"}", b"]"))
        if mark[0] == b"\0" or start == 0:
            break
        if depth == 0:
            return Patch("bare-word", start, mark.end(), _quoted(text[start : mark.end()]))
    return None


def _local_number(match: re.Match[bytes], habits: Habits) -> Patch | None:
    digits, exponent = bytes(match[1]), bytes(match[2] or b"")
    if _AMBIGUOUS.fullmatch(digits):
        if not (commas := habits.commas):
            return Patch("ambiguous-number", *match.span(), _quoted(match[0]))
    elif _THOUSANDS.fullmatch(digits):
        commas = "thousands"
    elif _DECIMAL.fullmatch(digits):
        commas = "decimal"
    else:
        return None
    if habits.commas is None and not habits.raced:
        raise NewHabitError(replace(habits, commas=commas))
    if commas == "thousands":
        return Patch("thousands-separator", *match.span(), digits.replace(b",", b"") + exponent)
    code = "decimal-comma" if b"," in digits else "thousands-separator"
    return Patch(code, *match.span(), digits.replace(b".", b"").replace(b",", b".") + exponent)
