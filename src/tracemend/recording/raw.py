"""What lies in the scratch folder, where training writes and the helper reads."""

from pathlib import Path
from typing import Any

from tracemend.model.errors import TracemendError

TRACE, GRAPH, FACTS = "trace.json", "graph.json", "facts.json"  # in each window's folder
COMPRESSED_TRACE = f"{TRACE}.gz"  # the Cuspy backend appends this suffix to the export path
COMM_LOG = "comm.json"
CACHE = "cache"


class NoRoomError(TracemendError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"torch could not write {path}. Make room there, or set TMPDIR.")


def export(profiler: Any, window: Path) -> None:
    try:
        profiler.export_chrome_trace(str(window / TRACE))
    except RuntimeError as error:
        raise NoRoomError(window / TRACE) if "Failed to save" in str(error) else error from None
    if hasattr(profiler, "wait_for_exports"):  # Cuspy can export asynchronously
        profiler.wait_for_exports()
    if not any((window / name).exists() for name in (TRACE, COMPRESSED_TRACE)):
        if getattr(profiler, "_use_cuspy", False):
            raise TracemendError(
                "torch's Cuspy backend exported no trace. Its own warnings give the cause."
            )
        raise NoRoomError(window / TRACE)  # older versions of torch only log the failure
