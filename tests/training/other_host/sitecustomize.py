"""On PYTHONPATH, makes every Python pass for another machine, with its own name and clock."""

import os
import re
import socket
import time
from decimal import Decimal

from tracemend.recording import raw

AHEAD_NS = int(os.environ["AHEAD_NS"])
NAME = "localhost"  # which resolves

real_time_ns, real_export = time.time_ns, raw.export


def later(microseconds):
    return str(Decimal(microseconds[0].decode()) + Decimal(AHEAD_NS) / 1000).encode()


def export(profiler, window):
    """Kineto asks the system for the time and the name, and not Python."""
    real_export(profiler, window)
    path = window / raw.TRACE
    text = re.sub(rb'(?<="ts": )[0-9.]+', later, path.read_bytes())
    path.write_bytes(re.sub(rb'(?<="host_name": ")[^"]*', NAME.encode(), text))


time.time_ns = lambda: real_time_ns() + AHEAD_NS
socket.gethostname = lambda: NAME
raw.export = export
