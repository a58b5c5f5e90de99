"""Names or categories by number. There may be as many as events, so they stay bytes until asked."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

import numpy as np
lazy from msgspec import json

from tracemend.scan import columns
from tracemend.scan.builder import Texts
from tracemend.scan.columns import Array
from tracemend.scan.runs import Runs

type Test = Callable[[str], object]

_ANY = 2**31
_FEW = 4096


class Labels:
    """Each is a run of UTF-8 in `text`, or None for a length of -1. A test gives a mask with an
    entry per label, which None never passes. Index it with a column of label numbers."""

    def __init__(self, text: Array, starts: Array, lengths: Array) -> None:
        self.text, self.starts, self.lengths = text, starts, lengths

    @classmethod
    def of(cls, labels: Iterable[str | None]) -> Self:
        runs = [None if each is None else each.encode() for each in labels]
        lengths = np.array([-1 if each is None else len(each) for each in runs], np.int32)
        starts = np.cumsum(sizes := np.maximum(lengths, 0), dtype=np.int32) - sizes
        return cls(np.frombuffer(b"".join(filter(None, runs)), np.uint8), starts, lengths)

    @staticmethod
    def scanned(scalars: Texts, numbers: Array) -> tuple[Labels, Array]:
        """From JSON scalars and a column of their numbers. Only those that are more than text in
        quotes need parsing, and only then can two spellings mean one label."""
        ends, text = scalars.buffers()
        labels = _unquoted(scalars)
        odd = np.flatnonzero(labels.holding("\\") | (text[ends[:-1]] != ord('"')))
        parsed = columns.labels(Labels(text, ends[odd], ends[odd + 1] - ends[odd]).packed()[1])
        labels = labels.replaced(odd, parsed)
        if all(each is None for each in parsed):
            return labels, numbers
        known = Numbering()
        new = known.add(labels)
        return known.labels(), numbers if new[-1] == len(new) - 1 else new.take(numbers)

    @classmethod
    def load(cls, path: Path) -> Self:
        with path.open("rb") as file:
            return cls(*(np.load(file) for _ in range(3)))

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            for each in (self.text, self.starts, self.lengths):
                np.save(file, each)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, number: int | np.integer) -> str | None:
        start, length = self.starts.item(number), self.lengths.item(number)
        return None if length < 0 else str(self.text.data[start : start + length], "utf-8")

    def __iter__(self) -> Iterator[str | None]:
        text = self.text.data
        for start, length in zip(self.starts.tolist(), self.lengths.tolist(), strict=True):
            yield None if length < 0 else str(text[start : start + length], "utf-8")

    def __add__(self, more: Labels) -> Labels:
        starts = np.append(self.starts, more.starts + len(self.text))
        return Labels(
            np.append(self.text, more.text), starts, np.append(self.lengths, more.lengths)
        )

    def take(self, numbers: Array) -> Labels:
        """With None for the number -1."""
        lengths = np.where(numbers < 0, np.int32(-1), self.lengths.take(numbers))
        return Labels(self.text, self.starts.take(numbers), lengths)

    def only(self, numbers: Array) -> tuple[Labels, Array]:
        """The labels that these numbers use, and the numbers into them. -1 is None."""
        if not len(numbers):
            return self.take(numbers), numbers
        first = int(numbers.min())
        places = (numbers - first).astype(np.intp, copy=False)
        used = np.zeros(places.max() + 1, bool)
        used[places] = True
        some = self.take(np.flatnonzero(used) + first)
        if 2 * some.lengths.sum() < len(self.text):  # lets go of the other text
            ends, some.text = some.packed()
            some.starts = ends[:-1]
        return some, (used.cumsum(dtype=np.int32) - 1).take(places)

    def fewer(self, numbers: Array) -> tuple[Labels, Array]:
        """Like `only`, where that is worth its cost."""
        return self.only(numbers) if len(self) > _FEW else (self, numbers)

    def replaced(self, numbers: Array, labels: Iterable[str | None]) -> Labels:
        if not len(numbers):
            return self
        order = np.arange(len(self))
        order[numbers] = np.arange(len(numbers)) + len(self)
        return (self + Labels.of(labels)).take(order)

    def starting(self, *prefixes: str) -> Array:
        return self._runs().having(prefixes, 0, _ANY)

    def ending(self, *suffixes: str) -> Array:
        return self._runs().having(suffixes, _ANY, 0)

    def holding(self, *parts: str) -> Array:
        return self._runs().having(parts, _ANY, _ANY)

    def equal(self, *labels: str) -> Array:
        return self._runs().having(labels, 0, 0)

    def passing(self, test: Test, among: Array | None = None) -> Array:
        """Calls the test on each label, so narrow names to a mask of those that may pass."""
        mask = np.zeros(len(self), bool)
        tried = np.arange(len(self)) if among is None else np.flatnonzero(among)
        mask[tried] = [each is not None and bool(test(each)) for each in self.take(tried)]
        return mask

    def passes(self, test: Test, numbers: Array) -> Array:
        """For each of these numbers, whether its label passes. No other label is tried."""
        used = np.zeros(len(self), bool)
        used[numbers] = True
        return self.passing(test, used).take(numbers)

    def lowered(self) -> Labels:
        """A copy with A to Z as small letters."""
        ends, text = self.packed()
        return Labels(np.frombuffer(text.tobytes().lower(), np.uint8), ends[:-1], self.lengths)

    def escaped(self) -> Labels:
        """As they stand between the quotes of JSON."""
        odd = np.flatnonzero(self._runs().needing_escapes())
        return self.replaced(odd, (json.encode(each)[1:-1].decode() for each in self.take(odd)))

    def packed(
        self, opening: bytes = b"", closing: bytes = b"", none: bytes = b""
    ) -> tuple[Array, Array]:
        """Offsets and bytes, as Arrow lays out strings, with each label between two texts."""
        return self._runs().packed(opening, closing, none)

    def _runs(self) -> Runs:
        return Runs(self.text, self.starts, self.lengths)


class Numbering:
    """Gives each distinct label of many sets one number, in the order in which they appear."""

    def __init__(self) -> None:
        self._known = Texts()

    def add(self, labels: Labels) -> Array:
        return self._known.absorb(*labels.packed(b'"', b'",', none=b"0,"))

    def labels(self) -> Labels:
        return _unquoted(self._known)


def joined(parts: list[tuple[Labels, Array]]) -> tuple[Labels, Array]:
    """Columns of numbers, each with its own distinct labels, as one."""
    if len(parts) == 1:
        return parts[0]
    known = Numbering()
    columns = [known.add(labels)[numbers] for labels, numbers in parts]
    return known.labels(), np.concatenate(columns)


def _unquoted(scalars: Texts) -> Labels:
    """Each run without its two quotes and its comma, so that one of two bytes becomes None."""
    ends, text = scalars.buffers()
    return Labels(text, ends[:-1] + 1, np.diff(ends) - 3)
