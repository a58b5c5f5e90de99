"""Repair, explain, view and record the traces of distributed training."""

# A training job imports this module on Python 3.12, which has no `lazy import`.
import importlib
import sys

TYPE_CHECKING = False  # avoids the import of `typing` at start-up
if TYPE_CHECKING:
    from tracemend.api import check, diff, open, repair
    from tracemend.api.run import Run
    from tracemend.model.errors import TracemendError
    from tracemend.model.findings import Finding
    from tracemend.recording.handler import trace_handler
    from tracemend.recording.recorder import record

__all__ = [
    "Finding",
    "Run",
    "TracemendError",
    "check",
    "diff",
    "open",
    "record",
    "repair",
    "trace_handler",
]

_RECORDING_MODULES = {
    "TracemendError": "model.errors",
    "record": "recording.recorder",
    "trace_handler": "recording.handler",
}
_ANALYSIS_MODULES = {"Finding": "model.findings", "Run": "api.run"}

if not TYPE_CHECKING:  # a type checker would otherwise accept any attribute

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name not in _RECORDING_MODULES and sys.version_info < (3, 15):
            raise AttributeError(
                f"tracemend.{name} needs Python 3.15, and this is {sys.version.split()[0]}. "
                "Record here, and analyse the traces with the Python that has Tracemend installed."
            )
        module_name = (_RECORDING_MODULES | _ANALYSIS_MODULES).get(name, "api")
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{module_name}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
