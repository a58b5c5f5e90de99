"""DTensor's log of communication by module, for one step."""

from pathlib import Path

from torch.distributed.tensor.debug import CommDebugMode

from tracemend.model.errors import TracemendError
from tracemend.recording.labels import uses_compile


class CommLog:
    def __init__(self) -> None:
        if uses_compile():
            raise TracemendError("torch's CommDebugMode does not work under torch.compile")
        self._mode = CommDebugMode()
        self._mode.__enter__()

    def stop(self) -> None:
        self._mode.__exit__(None, None, None)

    def export(self, path: Path) -> None:
        self._mode.generate_json_dump(str(path), noise_level=2)
