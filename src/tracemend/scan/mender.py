"""Mends one damaged object: patches each place where the scanner fails, until it passes."""

from dataclasses import dataclass, field

from tracemend.scan import limits
from tracemend.scan.damage import Fault, Habits
from tracemend.scan.patches import find_patch
from tracemend.scan.scanner import Scanner
from tracemend.scan.strings import raw_strings

_SPLICE_PROOF = {"non-finite", "hex-number", "bad-utf8", "control-byte", "bare-backslash"}
_KNOWN_HOLES = (b'"N/A"', b'"Process Group Description": null')
_MOST_PATCHES = 5000


@dataclass
class Mending:
    """Positions in `faults`, `end` and `stuck_at` are those of the text before any patch."""

    text: bytearray
    faults: list[Fault] = field(default_factory=list)
    end: int = 0  # of the object, or 0 if it could not be mended
    stuck_at: int = 0
    length: int = 0  # of the mended object, or of its part up to the last whole member
    ran_out: bool = False  # the text ended first

    def is_item(self, scanner: Scanner, wary: bool = False) -> bool:
        """Whether the mended text is one item, which it leaves on the scanner's tape."""
        scanner.use(self.text)
        return bool(scanner.items(0, 0, wary=wary or bool(self.faults)) >= 0)


def mend(
    text: bytearray, scanner: Scanner, habits: Habits, nodes: bool = False, metadata: bool = False
) -> Mending:
    """Changes `text`, which starts with the object and ends in padding, in place."""
    result = Mending(text)
    grown = done = 0

    def put(code: str, start: int, end: int, patch: bytes, at: int) -> int:
        nonlocal grown
        result.faults.append(Fault(code, at - grown))
        text[start:end] = patch
        grown += len(patch) - (end - start)
        return len(patch) - (end - start)

    def revisit(until: int) -> int:
        """Escapes the backslashes of sound strings, and returns the length that this adds."""
        added = 0
        if habits.unescaped and not metadata and text.find(b"\\", done, until) >= 0:
            for start, end, patch in raw_strings(text, done, until):
                start, end = start + added, end + added
                if not nodes or text.count(b'"name"', 0, start) == text.count(b'",', 0, start) + 1:
                    added += put("bare-backslash", start, end, patch, text.index(b"\\", start) + 1)
        return added

    while True:
        scanner.use(text)
        end = scanner.validate(0)
        scanner.use(b"")  # lets go of the text, so that it can change its length
        if end >= 0:
            result.length = end + revisit(end)
            result.end = result.length - grown
            return result
        fault = ~end
        result.length, result.stuck_at = scanner.member_end, fault - grown
        result.ran_out = fault >= len(text) - limits.PADDING
        if result.ran_out or not text[fault] or len(result.faults) > _MOST_PATCHES:
            return result
        patch = find_patch(text, fault, scanner, habits, metadata)
        if not patch or patch.start < done:
            return result
        if habits.raced and not metadata and patch.code not in {*_SPLICE_PROOF, "bare-quote"}:
            # Where writers overwrote each other, most faults are seams between two events.
            before = text[max(patch.start - 40, 0) : patch.start]
            if not (before + patch.text).endswith(_KNOWN_HOLES):
                return result
        added = revisit(patch.start)
        put(patch.code, patch.start + added, patch.end + added, patch.text, fault + added)
        done = patch.start + added + len(patch.text)
