"""What turns a rank's own time into the run's."""

from typing import Annotated, Any

from msgspec import Meta, Struct

type _Nanoseconds = Annotated[int, Meta(gt=-(2**62), lt=2**62)]


class ClockStep(Struct, frozen=True):
    """The rank's clock moves forward by `size_ns` against the other clocks, at some time between
    `earliest_ns` and `latest_ns` on itself. Unless `within_window`, nothing was being recorded."""

    size_ns: _Nanoseconds
    earliest_ns: _Nanoseconds
    latest_ns: _Nanoseconds
    within_window: bool


class Clock(Struct):
    """`offset_ns` is added to the rank's own time when that reads `anchor_ns`, at the run's start,
    and the sum grows by `drift_ppm`. An uncertainty of None means unknown."""

    rank: int
    host: str | None
    offset_ns: int = 0
    drift_ppm: float = 0.0
    uncertainty_ns: int | None = None
    method: str = "none"
    anchor_ns: int = 0
    clock_steps: list[ClockStep] = []  # the uncertainty includes them

    @property
    def rate(self) -> float:
        return self.drift_ppm / 1e6

    def aligned(self, time: int) -> int:
        return time + self.offset_ns + int(drift(time - self.anchor_ns, self.rate))


def drift(elapsed: Any, rate: Any) -> Any:
    """The whole nanoseconds that drift adds, as floats. query/tables.sql rounds the same way."""
    return elapsed * rate // 1
