"""What is assumed of clocks. Times are nanoseconds."""

from tracemend.model.units import MICROSECOND, SECOND

MOST_DRIFT = 1e-3
"""Between two clocks. NTP slews each by at most 500 ppm."""

ROUNDING = 2 * MICROSECOND
"""Older traces round starts and durations to the microsecond."""

PLAUSIBLE_OFFSET = 60 * SECOND
"""Beyond this, two runs of one script are likelier than one run on wrong clocks."""

CLOSE_ENDS = 50 * MICROSECOND
"""Ends that keep this close together do not do so by chance."""
