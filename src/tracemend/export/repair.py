"""Repairs a file to a file, or a folder to a folder."""

import os
import re
from functools import partial
from pathlib import Path

from msgspec import Struct

from tracemend.export.auxiliary import (
    AuxiliaryFile,
    CopiedFile,
    describe_copies,
    join_output_path,
    map_relative_paths,
    plan_copies,
    stage_copies,
)
from tracemend.export.outputs import Drafts, Outputs
from tracemend.export.repaired import RepairedFile, repair_file
from tracemend.model.errors import NotATraceError, TracemendError
from tracemend.model.findings import Finding
from tracemend.model.units import encodable
from tracemend.model.work import Work
from tracemend.store.cache import Session
from tracemend.store.discovery import (
    Input,
    PathLike,
    as_output,
    as_shown,
    find_files,
    read_all,
)
lazy from tracemend.store.companions import detect_format, get_rank_from_path
lazy from tracemend.store.ingest import ingest

_FILE_NAME = re.compile(r"\.json(\.gz|\.zst)?\Z", re.IGNORECASE)


class RepairReport(Struct):
    """`copied` has the dumps and logs of a directory. Execution traces are among the `files`."""

    files: list[RepairedFile]
    findings: list[Finding]
    copied: list[CopiedFile] = []


def repair_all(path: PathLike, output: PathLike, force: bool, work: Work) -> RepairReport:
    cache, target = Session(later=True), as_output(output)
    files, source = find_files([path], cache), Path(as_shown(path))
    alone = len(files) == 1 and Path(files[0].name) == source
    if alone and not target.is_dir() and not os.fspath(output).endswith(os.sep):
        relative_paths, targets = {}, {files[0].name: target}
    elif target.is_file() or (_FILE_NAME.search(os.fspath(output)) and not target.is_dir()):
        raise TracemendError(f"{target} names a file. To repair several traces, name a folder.")
    else:
        if source.resolve() in (inside := Path(target).resolve()).parents:
            # Pass over an earlier repair.
            files = [f for f in files if inside not in Path(f.name).resolve().parents] or files
        relative_paths = map_relative_paths(files, path)
        targets = _map_output_paths(relative_paths, target)
    with Outputs(files, force, work.threads) as outputs:
        if len(files) == 1:
            outputs.check(targets[files[0].name])
        drafts = outputs.lend(target.parent if target in targets.values() else target, work)
        job = _repair if alone else _repair_unless_auxiliary
        reading = read_all(
            files, lambda file: partial(job, targets[file.name], drafts), work, cache
        )
        repaired, auxiliary_files, trace_directories = [], [], set()
        for file, (result, staged) in reading.results:
            if isinstance(result, AuxiliaryFile):
                auxiliary_files.append(result)
            else:
                outputs.adopt(staged)
                repaired.append(result)
                trace_directories.add(targets[file.name].parent)
        copies = plan_copies(auxiliary_files, relative_paths, target, trace_directories)
        stage_copies(copies, target, work, outputs)
    cache.tidy()
    failed = [
        RepairedFile(encodable(str(file)), None, 0, 0, [found])
        for file, found in reading.unreadable
    ]
    return RepairReport(repaired + failed, reading.findings, describe_copies(copies))


def _repair(
    target: Path, drafts: Drafts, file: Input, work: Work, cache: Session
) -> tuple[RepairedFile | AuxiliaryFile, Drafts]:
    return repair_file(file.local(cache), target, drafts, work, str(file)), drafts


def _repair_unless_auxiliary(
    target: Path, drafts: Drafts, file: Input, work: Work, cache: Session
) -> tuple[RepairedFile | AuxiliaryFile, Drafts]:
    path = file.local(cache)
    if (file_format := detect_format(path)) and not _has_events(path, work):
        return AuxiliaryFile(file, file_format, get_rank_from_path(file.name, file_format)), drafts
    return _repair(target, drafts, file, work, cache)


def _has_events(path: Path, work: Work) -> bool:
    """The first bytes of a trace may resemble those of a dump."""
    try:
        return ingest(path, work, None, False).events > 0
    except NotATraceError:
        return False


def _map_output_paths(relative_paths: dict[str, Path], directory: Path) -> dict[str, Path]:
    """The same layout in `directory`. An interrupted export gets its final name."""
    targets = {name: join_output_path(directory, path) for name, path in relative_paths.items()}
    taken = set(targets.values())
    for file, target in targets.items():
        final = target.with_name(re.sub(r"(?<=.)\.tmp(?=(\.gz|\.zst)?\Z)", "", target.name))
        if final not in taken:
            targets[file] = final
    return targets
