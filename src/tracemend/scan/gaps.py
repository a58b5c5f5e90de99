"""What lies between two sound items of a list: a comma, or the traces of an accident."""

from dataclasses import dataclass, field

from tracemend.scan.damage import Edit, Fault


@dataclass
class Gap:
    """Positions are offsets in the file. A gap may be handed from one chunk to the next."""

    start: int
    wanted_commas: int
    commas: list[int] = field(default_factory=list)
    damage_at: int | None = None  # the first byte that is neither space nor comma
    has_nuls: bool = False
    has_writers: bool = False  # shows that several processes wrote here
    has_splice: bool = False
    lost: int = 0
    steps: int = 0

    # The stretch of broken text in hand.
    in_debris: bool = False
    marks: int = 0  # keys that every item has once
    has_head: bool = False
    brace_end: int | None = None  # just past its last `}`, with the separator after that

    def damaged(self, offset: int) -> None:
        if self.damage_at is None:
            self.damage_at = offset

    def begin_debris(self, offset: int, head: bool) -> None:
        if not self.in_debris:
            self.damaged(offset)
            self.in_debris, self.marks, self.has_head, self.brace_end = True, 0, head, None

    def end_debris(self, before_item: int | None = None, footer: bool = False) -> None:
        """Counts the items of which the debris holds a part. With `footer`, it may hold none."""
        if not self.in_debris:
            return
        if lost := max(self.marks, self.has_head or (self.brace_end is not None and not footer)):
            self.lost += lost
            overwritten = before_item is not None and self.brace_end != before_item
            self.has_writers |= overwritten
        self.in_debris = False

    def comma_faults(self, end: int, wanted: int) -> list[tuple[Fault, Edit]]:
        """For a gap without damage, which ends at an item or at the list's end."""
        if len(self.commas) < wanted:
            return [(Fault("missing-comma", end), Edit(self.start, self.start, b","))]
        # After an item one comma is fine, until the bracket shows that nothing follows.
        return [
            (Fault("extra-comma", at if i >= self.wanted_commas else end), Edit(at, at + 1, b""))
            for i, at in enumerate(self.commas)
            if i >= wanted
        ]

    def damage_fault(self, raced: bool) -> Fault:
        assert self.damage_at is not None
        if self.has_nuls:
            code = "nul-bytes"
        elif self.has_splice:
            code = "splice"
        elif self.has_writers or raced:
            code = "several-writers"
        else:
            code = "damaged-event" if self.lost else "stray-text"
        return Fault(code, self.damage_at, self.lost)
