"""`Trainer(profiler=TracemendProfiler("traces/"))`"""

import os
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tracemend.recording.frameworks.common import Deferred

# Lightning comes under two names, and neither accepts the other's classes.
_OLD_NAME = "lightning" not in sys.modules and (
    "pytorch_lightning" in sys.modules or not find_spec("lightning")
)
if not TYPE_CHECKING and _OLD_NAME:
    from pytorch_lightning.profilers import Profiler
else:
    from lightning.pytorch.profilers import Profiler

_BATCHES = {"fit": "train", "validate": "validation", "test": "test", "predict": "predict"}


class TracemendProfiler(Profiler):
    """Takes the options of `record`. A step is a batch of the stage that the trainer runs."""

    def __init__(self, folder: str | os.PathLike[str], **options: Any) -> None:
        super().__init__()
        self._recording = Deferred(folder, options)
        self._lightning_module: Any = None  # the trainer sets it, as a weak proxy
        self._batches = "train"

    def setup(self, stage: str, *args: Any, **keywords: Any) -> None:
        super().setup(stage, *args, **keywords)
        self._batches = _BATCHES.get(stage, "train")

    def start(self, action_name: str) -> None:
        """Lightning's SIGTERM handler is in place by the time of these hooks."""
        if self._is_hook(action_name, "start"):
            self._recording.start(next(self._lightning_module.modules()))

    def stop(self, action_name: str) -> None:
        if self._is_hook(action_name, "batch_end"):
            self._recording.step()

    def teardown(self, stage: str | None) -> None:
        self._recording.close()
        super().teardown(stage)

    def _is_hook(self, action_name: str, moment: str) -> bool:
        hook = f".on_{self._batches}_{moment}"
        return action_name.endswith(hook) and action_name.startswith("[LightningModule]")
