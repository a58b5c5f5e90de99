"""Copies a run's dumps, logs and execution traces into an output directory, byte for byte."""

import os
from collections.abc import Container, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple
lazy import shutil

from msgspec import Struct

from tracemend.export.outputs import Drafts, Outputs
from tracemend.model.errors import TracemendError
from tracemend.model.units import encodable
from tracemend.model.work import Work
from tracemend.store.cache import Session
from tracemend.store.discovery import Input, PathLike, as_shown, attempt, each_file, is_url
lazy from tracemend.store.companions import get_rank_from_path

AUXILIARY_DIRECTORY = "auxiliary"
_HTA_SUFFIXES = (".json", ".gz")  # HTA takes every such file in a directory for a rank's trace


class AuxiliaryFile(NamedTuple):
    """`rank` is the one that the path of the copy must state, if any."""

    input: Input
    format: str
    rank: int | None


class CopiedFile(Struct):
    path: str
    output: str
    format: str
    size: int


def get_absolute_path(path: PathLike) -> Path:
    """A URL becomes a path below the root, so that it can be compared with others."""
    if is_url(path):
        return Path(os.sep, as_shown(path))
    return Path(os.path.normpath(Path(path).absolute()))


def get_input_path(file: Input) -> Path:
    """Return `file.name` as an absolute path, whatever the working directory is by now."""
    container = file.outermost
    if not container.is_local:
        return Path(os.sep, file.name)
    return get_absolute_path(f"{container.path}{file.name.removeprefix(container.name)}")


def map_relative_paths(files: list[Input], source: PathLike | None) -> dict[str, Path]:
    """Return each file's path relative to `source`, or else to the common parent directory."""
    paths = {file.name: get_input_path(file) for file in files}
    root = None if source is None else get_absolute_path(source)
    if root is None or not all(root in path.parents for path in paths.values()):
        root = Path(os.path.commonpath([path.parent for path in paths.values()]))
    return {name: path.relative_to(root) for name, path in paths.items()}


def join_output_path(directory: Path, relative_path: Path) -> Path:
    if ".." in relative_path.parts:
        raise TracemendError(
            f"the object name {relative_path} has `..`, which leads out of {directory}. Rename it."
        )
    return directory / relative_path


def plan_copies(
    files: Iterable[AuxiliaryFile],
    relative_paths: dict[str, Path],
    directory: Path,
    trace_directories: Container[Path],
) -> list[tuple[AuxiliaryFile, Path]]:
    """Give each file its output path: `relative_paths[name]` below `directory`.

    If HTA would take one for a trace in `trace_directories`, all go to AUXILIARY_DIRECTORY. They
    move together because the logs of one directory are read as a group.
    """
    copies = []
    for file in files:
        path = relative_paths[file.input.name]
        if file.rank not in (None, get_rank_from_path(path, file.format)):
            path = path.parent / f"rank{file.rank}" / path.name
        copies.append((file, path))
    if any(
        path.name.endswith(_HTA_SUFFIXES) and directory / path.parent in trace_directories
        for _, path in copies
    ):
        directory /= AUXILIARY_DIRECTORY
    return [(file, join_output_path(directory, path)) for file, path in copies]


def stage_copies(
    copies: list[tuple[AuxiliaryFile, Path]], directory: Path, work: Work, outputs: Outputs
) -> None:
    """Add the copies to `outputs`, which publishes them together with the traces."""
    if not copies:
        return
    drafts = outputs.lend(directory, work)
    jobs = [
        partial(attempt, partial(_copy_file, path, drafts), file.input) for file, path in copies
    ]
    if work.cluster:
        results = list(work.cluster.map(jobs, work))
    else:
        cache, sizes = Session(later=True), [file.input.size for file, _ in copies]
        try:
            results = each_file(lambda job: job(work, cache), jobs, sizes, work)
        finally:
            cache.close()
    for staged in results:
        outputs.adopt(staged)


def describe_copies(copies: list[tuple[AuxiliaryFile, Path]]) -> list[CopiedFile]:
    return [
        CopiedFile(encodable(str(file.input)), encodable(str(path)), file.format, file.input.size)
        for file, path in copies
    ]


def _copy_file(output: Path, drafts: Drafts, file: Input, work: Work, cache: Session) -> Drafts:
    with file.local(cache).open("rb") as source, drafts.open(output, raw=True) as target:
        shutil.copyfileobj(source, target, 1 << 20)
    file.check_unchanged()
    work.advance(file.size)
    return drafts
