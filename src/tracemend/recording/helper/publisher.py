"""Turns a raw window into valid, compressed files within the limits. All appear, or none."""

import gzip
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec

from tracemend.export.outputs import Outputs
from tracemend.export.splice import edited, splice
from tracemend.formats import kineto, recording
from tracemend.formats.recording import Handshake
from tracemend.model import units
from tracemend.model.errors import TracemendError
from tracemend.model.work import Work
from tracemend.recording import raw
from tracemend.recording.helper.mending import Facts, all_edits
from tracemend.recording.identity import Identity, plain
from tracemend.scan.document import Document, scan
from tracemend.scan.packed import text_of
lazy from tracemend.export.repaired import repair_file
lazy from tracemend.export.split.writing import split_run
lazy from tracemend.query.run import aligned_run
lazy from tracemend.store.cache import Session
lazy from tracemend.store.loading import load


class Publisher:
    """Files are packed in the scratch folder first, so that the budget is never passed."""

    def __init__(
        self,
        folder: str,
        scratch: str,
        run: str,
        chunk_size: int,
        budget: int,
        warn: Callable[[str], None],
    ) -> None:
        self._folder, self._scratch, self._run = Path(folder), Path(scratch), run
        self._chunk_size, self._budget, self._warn = chunk_size, budget, warn
        self._used = self._windows = self._files = 0
        self._folder.mkdir(parents=True, exist_ok=True)

    def publish(self, window: Path, identity: Identity, handshakes: list[Handshake]) -> None:
        """Raises TracemendError when recording is to stop."""
        with Work(1) as work:
            self._pack(window, identity, handshakes, work)
        self._windows += 1
        self._copy(window / "packed")

    def _pack(
        self, window: Path, identity: Identity, handshakes: list[Handshake], work: Work
    ) -> None:
        _decompress_trace(window)
        document = scan(window / raw.TRACE, work)
        self._check(document.path, {fault.code for fault in document.faults}, document.lost)
        if (stated := kineto.segment("kineto", document.metadata).rank) is not None:
            identity = replace(identity, rank=stated)
        stem = f"rank{identity.rank}.{plain(identity.host)}.{self._run}"
        packed = window / "packed"
        # HTA takes every JSON file in a folder for a trace, so the others have their own.
        first = f"{stem}.{self._files:05}"
        with Outputs([], force=False) as outputs:
            for piece in self._trace(document, identity, handshakes, work):
                path = packed / f"{stem}.{self._files:05}.pt.trace.json.gz"
                with outputs.open(path, raw=True) as file, _tight(file) as out:
                    piece(out)
                self._files += 1
            if (graph := window / raw.GRAPH).exists():
                done = repair_file(
                    graph, packed / "execution" / f"{first}.et.json.gz", outputs, work
                )
                self._check(graph, {found.code for found in done.findings}, done.events_lost)
            if (log := self._scratch / raw.COMM_LOG).exists():
                with outputs.open(packed / "communication" / f"{first}.comm.json.gz") as out:
                    out.write(log.read_bytes())
                log.unlink()

    def _check(self, path: Path, codes: set[str], lost: int) -> None:
        if "truncated" in codes:  # torch may say nothing when it cannot write
            raise raw.NoRoomError(path)
        if lost:
            self._warn(f"torch wrote {units.plural(lost, 'event')} beyond repair.")

    def _trace(
        self, document: Document, identity: Identity, handshakes: list[Handshake], work: Work
    ) -> list[Callable[[IO[bytes]], object]]:
        """A writer for each file."""
        window = document.path.parent
        facts = msgspec.json.decode((window / raw.FACTS).read_bytes(), type=Facts)
        stamp = recording.Recording(
            recording.VERSION, identity.rank, self._run, self._windows, handshakes, document.lost
        )
        edits = all_edits(document, facts, identity, stamp)
        whole = partial(splice, document.path, edited(edits, document.size), work=work)
        growth = sum(len(text_of(edit)) - (edit.end - edit.start) for edit in edits)
        if document.size + growth <= self._chunk_size:
            return [whole]
        with (mended := window / f"rank{identity.rank}.pt.trace.json").open("wb") as out:
            whole(out)
        document.path.unlink()
        cache = Session()
        try:
            run = aligned_run(load([mended], work, cache), None, False, {})
            split = split_run(run, window / "pieces", None, self._chunk_size, False, work)
        finally:
            cache.close()
            shutil.rmtree(self._scratch / raw.CACHE, ignore_errors=True)
        return [partial(_copy_into, Path(file.output)) for file in split.files]

    def _copy(self, packed: Path) -> None:
        files = sorted(packed.rglob("*.gz"))
        size = sum(file.stat().st_size for file in files)
        if self._used + size <= self._budget:
            with Outputs([], force=False) as outputs:
                for file in files:
                    with outputs.open(self._folder / file.relative_to(packed), raw=True) as out:
                        _copy_into(file, out)
            self._used += size
            if self._used + size <= self._budget:
                return
        raise TracemendError(
            f"{units.size(self._used)} are on disk, and a window of {units.size(size)} more would "
            f"pass this rank's budget of {units.size(self._budget)}. Give a larger one for more."
        )


def _decompress_trace(window: Path) -> None:
    """Replace Cuspy's gzip export with plain JSON, to which the edits' offsets refer."""
    if not (compressed_path := window / raw.COMPRESSED_TRACE).exists():
        return
    with gzip.open(compressed_path) as source, (window / raw.TRACE).open("wb") as destination:
        shutil.copyfileobj(source, destination, 1 << 20)
    compressed_path.unlink()


def _tight(file: IO[bytes]) -> Any:
    """A quarter smaller than isal's gzip, and still quicker than torch can export."""
    return gzip.GzipFile("", "wb", 5, file, mtime=0)


def _copy_into(path: Path, out: IO[bytes]) -> None:
    with path.open("rb") as source:
        shutil.copyfileobj(source, out, 1 << 20)
