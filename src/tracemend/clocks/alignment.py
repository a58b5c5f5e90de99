"""One clock for a run: that of its lowest rank. A rank without evidence is left alone."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from msgspec.structs import replace

from tracemend.clocks import doubts
from tracemend.clocks.handshake_steps import add_handshake_steps
from tracemend.clocks.handshakes import with_handshakes
from tracemend.clocks.markers import host_offset
from tracemend.model.clock import Clock
from tracemend.model.findings import Finding
from tracemend.model.summary import Marker
from tracemend.store.assembly import Assembly
lazy from tracemend.clocks.collectives import Collectives, match_and_solve


class Alignment:
    """The clocks of the chosen ranks, from the evidence of all."""

    def __init__(
        self,
        run: Assembly,
        chosen: list[int] | None = None,
        enabled: bool = True,
        offsets: Mapping[int, int] | None = None,
    ) -> None:
        self._run, self.enabled = run, enabled
        self._ranks = sorted({member.rank for member in run.members})
        chosen = chosen or self._ranks
        self._reference = chosen[0] if chosen else 0
        self.findings: list[Finding] = []
        clocks = {rank: Clock(rank, run.hosts[rank]) for rank in self._ranks}
        if enabled and clocks:
            clocks = self._stored() or self._solved()
        for rank, offset in (offsets or {}).items():
            clocks[rank] = Clock(rank, run.hosts[rank], offset, method="user")
        self.clocks = {rank: clocks[rank] for rank in chosen}
        if chosen and clocks[self._reference].method == "none":
            clocks[self._reference].method, clocks[self._reference].uncertainty_ns = "reference", 0
        if enabled and (len(chosen) > 1 or len(self._ranks) == 1):
            self.findings = doubts.of_clocks(run, self.clocks) + self.findings

    @cached_property
    def collectives(self) -> Collectives | None:
        if not any(member.segment.calls for member in self._run.members):
            return None
        return match_and_solve(self._run, self._reference)

    def _stored(self) -> dict[int, Clock] | None:
        """The alignment of a merged file holds where the run is that file alone."""
        members = self._run.members
        if len({member.file.path for member in members}) > 1:
            return None
        stored = {member.rank: member.segment.clock for member in members if member.segment.clock}
        return {rank: replace(each, host=self._run.hosts[rank]) for rank, each in stored.items()}

    def _solved(self) -> dict[int, Clock]:
        """Handshakes, collectives and hosts tie ranks into islands. Markers may tie those."""
        hosts = self._run.hosts
        if len(self._ranks) > 1 and (found := self.collectives):
            clocks, islands = dict(found.clocks), found.islands
            self.findings += doubts.of_collectives(found)
        else:
            clocks = {r: Clock(r, hosts[r], 0, 0.0, 0, "same-host") for r in self._ranks}
            by_host: dict[str | int, list[int]] = defaultdict(list)
            for rank in self._ranks:
                by_host[hosts[rank] or rank].append(rank)
            islands = list(by_host.values())
            if len(self._ranks) > 1:
                measured = with_handshakes(self._run, clocks, islands, self._reference)
                clocks, islands = measured or (clocks, islands)
        markers: dict[int, list[Marker]] = defaultdict(list)
        for member in self._run.members:
            if member.segment.marker:
                markers[member.rank].append(member.segment.marker)

        def root_markers(island: list[int]) -> list[list[Marker]]:
            return [markers[rank] for rank in island if clocks[rank].method == "same-host"]

        home = root_markers(next(each for each in islands if self._reference in each))
        for island in islands:
            if self._reference not in island:
                named = bool(hosts[self._reference] and hosts[island[0]])
                tie = _tie(host_offset(home, root_markers(island)), named)
                clocks |= {rank: _tied(clocks[rank], *tie) for rank in island}
        steps = clocks[self._reference].clock_steps
        clocks[self._reference] = Clock(self._reference, hosts[self._reference], clock_steps=steps)
        add_handshake_steps(self._run, clocks, self._reference)
        return clocks


def _tie(estimate: tuple[int, int | None] | None, named: bool) -> tuple[int, int | None, str]:
    if estimate is None:
        return 0, None, "none"
    offset, error = estimate
    # Without hosts two ranks may share a clock, and a small shift would be false skew.
    if named or (error is not None and abs(offset) > error):
        return offset, error, "markers"
    return (0, None, "none") if error is None else (0, error + abs(offset), "within-error")


def _tied(clock: Clock, offset: int, error: int | None, method: str) -> Clock:
    if method == "none" and clock.method != "same-host":
        method = "island"
    unknown = error is None or clock.uncertainty_ns is None
    uncertainty = None if unknown else (error or 0) + (clock.uncertainty_ns or 0)
    return replace(
        clock, offset_ns=clock.offset_ns + offset, uncertainty_ns=uncertainty, method=method
    )
