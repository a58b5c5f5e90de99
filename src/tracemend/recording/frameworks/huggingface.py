"""`Trainer(callbacks=[TracemendCallback("traces/")])`, for transformers."""

import os
from typing import Any

from transformers import TrainerCallback

from tracemend.recording.frameworks.common import Deferred


class TracemendCallback(TrainerCallback):
    """Takes the options of `record`. A step is an update, with all its accumulated batches."""

    def __init__(self, folder: str | os.PathLike[str], **options: Any) -> None:
        self._recording = Deferred(folder, options)

    def on_train_begin(self, *_: object, model: Any = None, **__: object) -> None:
        self._recording.start(model)

    def on_step_end(self, *_: object, **__: object) -> None:
        self._recording.step()

    def on_train_end(self, *_: object, **__: object) -> None:
        self._recording.close()
