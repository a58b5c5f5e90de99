"""A simulated job in which one host's clock steps, as when NTP sets it."""

import json
from dataclasses import dataclass

from simulator import BASE, START, Job


@dataclass
class SteppedJob(Job):
    """The clock of `stepped_host` moves by `step_us` after `position`, a fraction of the job."""

    step_us: float = 0
    position: float = 0.5
    stepped_host: int = 1

    @property
    def step_time(self):
        return START + self.position * (self.now.max() - START)

    def own_time(self, rank, time):
        is_stepped = rank // self.ranks_per_host == self.stepped_host and time > self.step_time
        return super().own_time(rank, time) + self.step_us * is_stepped

    def get_error_us(self, clock):
        """Return the worst distance from rank 0's clock, on either side of the step."""
        times = START, self.step_time - 1, self.step_time + 1, self.now.max()
        return max(
            abs(
                (clock.aligned(BASE + round(self.own_time(clock.rank, time) * 1000)) - BASE) / 1000
                - self.own_time(0, time)
            )
            for time in times
        )

    def write_windows(self, directory, windows):
        """Write a file for each rank and each of `windows`, which are lists of step numbers."""
        directory.mkdir(parents=True, exist_ok=True)
        for rank in range(self.world):
            for index, steps in enumerate(windows):
                text = json.dumps(self.trace(rank, steps))
                (directory / f"rank{rank}.{index}.json").write_text(text)
        return directory
