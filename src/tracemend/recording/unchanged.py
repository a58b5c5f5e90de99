"""Records a script that knows nothing of it. `boot/sitecustomize.py` calls `install`."""

import atexit
import json
import os
from pathlib import Path

from torch.compiler import is_compiling
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.data import get_worker_info

from tracemend.recording.courier import warn
from tracemend.recording.launch import on_script_recording, script_directories
from tracemend.recording.optimizers import StepDetector
from tracemend.recording.options import Options
from tracemend.recording.recorder import Recorder


def install(text: str) -> None:
    """Launchers import torch too, so nothing starts until a process trains or calls a module."""
    settings = json.loads(text)
    folder = Path(settings.pop("folder"))
    del settings["publisher"]
    if settings.pop("pid") == os.getpid():
        atexit.register(_say_if_idle, folder)
    for key in ("steps", "ranks"):
        if isinstance(settings[key], list):
            settings[key] = [range(*each) for each in settings[key]]
    options = Options(**settings)
    if options.seconds is None:
        _follow_optimizer(folder, options)
        return

    def start(*_: object) -> None:
        if not is_compiling() and not get_worker_info():  # a loader's transforms are modules too
            hook.remove()
            Recorder(folder, options)

    hook = register_module_forward_pre_hook(start)


def _say_if_idle(folder: Path) -> None:
    """In the command's own process. Every recorder makes the folder when it starts."""
    if not os.path.lexists(folder):
        warn(
            f"nothing was recorded into {folder}. Recording starts when a torch optimizer steps, "
            "or with --seconds when a module is called outside compiled code."
        )


def _follow_optimizer(output_directory: Path, options: Options) -> None:
    """Without explicit steps, a recording that the script makes in `output_directory` replaces the
    command's."""
    recorder: Recorder | None = None
    real_path = os.path.realpath(output_directory)

    def stop_if_replaced() -> bool:
        is_replaced = not options.steps and real_path in script_directories
        if is_replaced and recorder:
            recorder._cancel_recording()
        return is_replaced

    def end_steps(step_count: int, _: bool) -> None:
        nonlocal recorder
        if stop_if_replaced():
            return
        if recorder is None:
            recorder = Recorder(output_directory, options, step=step_count)
        else:
            recorder._end_steps(step_count)

    on_script_recording.append(stop_if_replaced)
    StepDetector(end_steps).register_hooks(
        register_optimizer_step_pre_hook, register_optimizer_step_post_hook
    )
