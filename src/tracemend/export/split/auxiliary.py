"""Chooses the dumps, logs and execution traces that `split` copies."""

from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from tracemend.export.auxiliary import (
    AuxiliaryFile,
    get_absolute_path,
    get_input_path,
    map_relative_paths,
    plan_copies,
)
from tracemend.model.errors import UnreadableError
from tracemend.model.summary import FileSummary
from tracemend.query.run import AlignedRun
from tracemend.store.cache import Session
from tracemend.store.discovery import Input, PathLike
from tracemend.store.loading import inputs_of
lazy from tracemend.formats import comm_debug, flight_recorder
lazy from tracemend.store import companions


class AuxiliaryPlan:
    """`omitted_counts` has the files that are not copied, by the keys of CHANGES.

    `source` is the directory that the run was opened with, if it was opened with one path.
    """

    def __init__(self, run: AlignedRun, source: PathLike | None, directory: Path) -> None:
        self._run, self._source, self._directory = run, source, directory
        self.omitted_counts = Counter[str]()
        files = self._select_dumps() + self._select_execution_traces()
        self._output_root = get_absolute_path(directory).resolve()
        self._files = [file for file in files if not self._is_in_output(file.input)]

    def plan_copies(self, piece_directories: list[Path]) -> list[tuple[AuxiliaryFile, Path]]:
        if not self._files:
            return []
        inputs = [file for summary in self._run.assembly.files for file in inputs_of(summary)]
        relative_paths = map_relative_paths(inputs, self._source)
        return plan_copies(self._files, relative_paths, self._directory, set(piece_directories))

    def exclude_earlier_copies(self, copies: list[tuple[AuxiliaryFile, Path]]) -> AlignedRun:
        """Return the run without the inputs that an earlier split into the same directory copied,
        so that `--force` may replace them."""
        run, summaries = self._run, self._run.assembly.files
        pieces = (
            file
            for summary in summaries
            if summary.format == "tracemend"
            for file in inputs_of(summary)
        )
        if not copies or not any(map(self._is_in_output, pieces)):
            return run
        outputs = {get_absolute_path(path).resolve() for _, path in copies}
        files = [
            summary
            for summary in summaries
            if not any(_resolve_input_path(file) in outputs for file in inputs_of(summary))
        ]
        return replace(run, assembly=replace(run.assembly, files=files))

    def _is_in_output(self, file: Input) -> bool:
        return self._output_root in _resolve_input_path(file).parents

    def _select_dumps(self) -> list[AuxiliaryFile]:
        """With a selection of ranks, keep the dumps and logs that the analyses would still read."""
        summaries = [file for file in self._run.assembly.files if not file.parts]
        files = [file for summary in summaries if (file := _as_auxiliary_file(summary))]
        is_selected = [
            file.rank is None or all(file.rank in ranks for ranks in self._run.choices)
            for file in files
        ]
        selected_formats = {file.format for file, ok in zip(files, is_selected, strict=True) if ok}
        kept = [
            file
            for file, selected in zip(files, is_selected, strict=True)
            if selected
            or file.format == flight_recorder.FORMAT  # any rank may have caused a hang
            or (file.format == comm_debug.FORMAT and file.format not in selected_formats)
        ]
        self.omitted_counts["dumps_not_selected"] = len(files) - len(kept)
        return kept

    def _select_execution_traces(self) -> list[AuxiliaryFile]:
        files = []
        for summary, members in self._run.by_file(nodes=True):
            if summary.compression == "parquet":  # it has no file of its own
                self.omitted_counts["execution_traces"] += len(members)
                continue
            # A rank that was inferred from the other files may differ once some of them are gone.
            member = members[0]
            needs_rank = member.stated_rank is not None or bool(self._run.choices)
            rank = member.rank if needs_rank and member.segment.rank is None else None
            files.append(AuxiliaryFile(inputs_of(summary)[0], summary.format, rank))
        return files


def _as_auxiliary_file(summary: FileSummary) -> AuxiliaryFile | None:
    """A dump that is too damaged to read is copied too, if its first bytes identify it."""
    [file, *_] = inputs_of(summary)
    file_format: str | None = summary.format
    if file_format not in companions.FORMATS:
        file_format = None
        with suppress(OSError, UnreadableError), closing(Session(later=True)) as cache:
            file_format = companions.detect_format(file.local(cache))
    if file_format is None:
        return None
    return AuxiliaryFile(file, file_format, companions.get_rank_from_path(file.name, file_format))


def _resolve_input_path(file: Input) -> Path:
    path = get_input_path(file)
    return path.parent.resolve() / path.name
