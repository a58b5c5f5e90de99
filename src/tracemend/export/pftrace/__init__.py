"""Perfetto's protobuf format. docs/pftrace.md says how events map to it."""

from tracemend.export.pftrace.writer import write_pftrace

__all__ = ["write_pftrace"]
