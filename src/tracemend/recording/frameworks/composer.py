"""`Trainer(callbacks=[TracemendCallback("traces/")])`, for Composer."""

import os
from typing import Any

from composer import Callback

from tracemend.recording.frameworks.common import Deferred


class TracemendCallback(Callback):
    """Takes the options of `record`. A step is a batch, with all its microbatches."""

    def __init__(self, folder: str | os.PathLike[str], **options: Any) -> None:
        self._recording = Deferred(folder, options)

    def fit_start(self, state: Any, logger: object) -> None:
        self._recording.start(state.model)

    def batch_end(self, state: object, logger: object) -> None:
        self._recording.step()

    def fit_end(self, state: object, logger: object) -> None:
        self._recording.close()

    def close(self, state: object, logger: object) -> None:
        self._recording.close()
