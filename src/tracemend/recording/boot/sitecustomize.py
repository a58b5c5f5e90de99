"""`tracemend record` puts this folder on PYTHONPATH, so every Python of the job starts here.

It waits for torch to be imported. It must parse in older Pythons, which a job may also start.
"""

import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
_IS_SUPPORTED = sys.version_info >= (3, 12)


class _AfterTorch:
    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, name: str, *_: object, **__: object) -> Any:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_record(module: object) -> None:
                load(module)
                _record()

            spec.loader.exec_module = load_and_record
        return spec


class _TracemendFinder:
    """Imports Tracemend, and none of its dependencies, from the environment of the command."""

    def find_spec(self, name: str, *_: object, **__: object) -> Any:
        if name != "tracemend":
            return None
        own_spec = PathFinder.find_spec(name)
        if own_spec and own_spec.origin:  # a directory of that name has no origin
            return own_spec
        return PathFinder.find_spec(name, [str(_HERE.parents[2])])


def _record() -> None:
    try:
        if not _IS_SUPPORTED:
            raise RuntimeError("it is older than Python 3.12")
        from tracemend.recording.unchanged import install

        install(os.environ["TRACEMEND_RECORD"])
    except Exception as error:
        print(f"tracemend: {sys.executable} runs unrecorded: {error}", file=sys.stderr)


def _run_hidden_sitecustomize() -> None:
    others = [entry for entry in sys.path if Path(entry) != _HERE]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _AfterTorch())
if _IS_SUPPORTED:
    sys.meta_path.insert(0, _TracemendFinder())
_run_hidden_sitecustomize()
