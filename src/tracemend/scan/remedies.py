"""What mends an item that is known to end where the next begins, remembered by its pattern."""

from tracemend.scan.damage import Habits
from tracemend.scan.gaps import Gap
from tracemend.scan.mender import Mending, mend
from tracemend.scan.repeats import HOLE
from tracemend.scan.scanner import Scanner
from tracemend.scan.windows import padded

type Remedy = tuple[bytes, list[tuple[str, int]]]
"""A mended pattern, and the code and place of each fault in the pattern."""

_MOST_BYTES = 64 << 20


def mend_alone(item: bytes, scanner: Scanner, habits: Habits, nodes: bool) -> Mending | None:
    """The mending, if it makes one object of all of the text."""
    mending = mend(padded(item + b',{"'), scanner, habits, nodes)
    return mending if mending.end == len(item) else None


class Remedies(dict[bytes, Remedy | None]):
    """For the patterns of `repeats.py`: a separator and an event. A scan's threads share it."""

    def __init__(self, habits: Habits, commas: int) -> None:
        self._habits, self._commas, self._size = habits, commas, 0
        self._scanners: list[Scanner] = []

    def __missing__(self, pattern: bytes) -> Remedy | None:
        self._size += len(pattern)
        if self._size > _MOST_BYTES:
            self._size = 0
            self.clear()
        try:
            scanner = self._scanners.pop()
        except IndexError:
            scanner = Scanner()
        remedy = self[pattern] = self._find(pattern, scanner)
        self._scanners.append(scanner)
        return remedy

    def _find(self, pattern: bytes, scanner: Scanner) -> Remedy | None:
        start = pattern.index(b"{")
        mending = mend_alone(pattern[start:], scanner, self._habits, False)
        if not mending or not mending.is_item(scanner):
            return None
        gap = Gap(0, self._commas, [at for at in range(start) if pattern[at] == ord(",")])
        separator, found = bytearray(pattern[:start]), gap.comma_faults(start, self._commas)
        for _, edit in reversed(found):
            separator[edit.start : edit.end] = edit.text
        faults = [fault[:2] for fault, _ in found]
        faults += [(fault.code, start + fault.offset) for fault in mending.faults]
        text = bytes(separator + mending.text[: mending.length])
        # The holes must come through as they went in, which they do not if a value was computed.
        computed = any(code == "hex-number" for code, _ in faults)
        return None if computed or text.count(HOLE) != pattern.count(HOLE) else (text, faults)
