"""Output files that appear whole and together, or not at all."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self, TypeIs
lazy import shutil
lazy from compression import zstd

lazy from isal import igzip

from tracemend.model.errors import TracemendError
from tracemend.model.work import Work
from tracemend.store.discovery import Input, is_url
lazy from tracemend.store.remote import REQUESTS_AT_ONCE
lazy from tracemend.store.remote_path import RemotePath

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_NOTHING_WRITTEN = " Nothing was written. Make room, or write elsewhere."


def compression_of(path: Path) -> str | None:
    return COMPRESSIONS.get(path.suffix.lower())


class Drafts:
    """Files under hidden names, all in one folder. A worker writes these for its client."""

    def __init__(self, folder: Path, threads: int = 1) -> None:
        self._folder, self._threads = folder, threads
        self.drafts: dict[Path, Path] = {}

    @contextmanager
    def open(self, path: Path, raw: bool = False) -> Iterator[IO[bytes]]:
        """Compresses as the name says, unless `raw`."""
        draft = self.drafts[path] = self._folder_for(path) / _hidden_name()
        with (
            _explained(path),
            draft.upload(path) if _is_remote(draft) else draft.open("xb") as file,
        ):
            if raw or not (compression := compression_of(path)):
                yield file
            else:
                with _compressor(file, compression, self._threads) as packed:
                    yield packed

    def _folder_for(self, path: Path) -> Path:
        return self._folder


class Outputs(Drafts):
    """The drafts get their names when the block ends without an error."""

    def __init__(self, inputs: Iterable[Input], force: bool, threads: int = 1) -> None:
        super().__init__(Path(), threads)
        files = [each.outermost for each in inputs]
        self._inputs: set[object] = {each.name for each in files if not each.is_local}
        self._inputs |= {_identity(f.path) for f in files if f.is_local and f.path.exists()}
        self._force = force
        self._folders: list[Path] = []
        self._lent: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if error is None:
                self._each(self.check)
                self._publish()
        finally:
            self._each(self._discard)
            for folder in self._lent:  # also what a killed worker left, and a late one's way in
                with suppress(OSError, TracemendError):
                    folder.remove_tree() if _is_remote(folder) else shutil.rmtree(folder)
            for folder in reversed(self._folders):
                with suppress(OSError):
                    folder.rmdir()  # only if nothing was put there

    def check(self, path: Path) -> None:
        with _explained(path):
            if not path.exists():
                return
        if _identity(path) in self._inputs:
            raise TracemendError(
                f"{path} is an input, and those never change. Choose another name."
            )
        if not path.is_file():
            raise TracemendError(f"{path} is not a regular file. Choose another name.")
        if not self._force:
            raise TracemendError(f"{path} exists. Add --force to replace it.")

    def lend(self, folder: Path, work: Work) -> Drafts:
        """What a job writes its outputs in this folder with. It returns that, for `adopt`."""
        if not work.cluster:
            return self
        self._lent.append(hidden := (folder / _hidden_name()).absolute())
        self._make_parents(folder / hidden.name / "draft", folder)
        return Drafts(hidden)

    def adopt(self, lent: Drafts) -> None:
        for path, draft in lent.drafts.items() if lent is not self else ():
            self._folder_for(path)
            self.drafts[path] = draft

    def _folder_for(self, path: Path) -> Path:
        self.check(path)
        self._make_parents(path, path)
        return path.parent

    def _make_parents(self, path: Path, output: Path) -> None:
        with _explained(output):
            for folder in () if _is_remote(path) else reversed(path.parents):
                if not folder.exists():
                    folder.mkdir(exist_ok=True)
                    self._folders.append(folder)

    def _publish(self) -> None:
        """Give every draft its name. If that fails, restore all outputs to their previous state."""
        replacements: dict[Path, _Replacement] = {}

        def publish(path: Path) -> None:
            replacement = replacements[path] = _Replacement(self.drafts[path], path)
            with _explained(path):
                if self._force and len(self.drafts) > 1:
                    replacement.back_up()
                replacement.replace_output()

        try:
            self._each(publish)
        except BaseException as error:
            if len(self.drafts) > 1:  # a single rename or upload is atomic
                _roll_back(replacements.values(), error)
            raise
        self._each(lambda path: replacements[path].delete_backup())

    def _discard(self, path: Path) -> None:
        with suppress(OSError, TracemendError):
            self.drafts[path].unlink()

    def _each(self, action: Callable[[Path], None]) -> None:
        if any(map(_is_remote, self.drafts)):
            with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
                list(pool.map(action, self.drafts))
        else:
            for path in self.drafts:
                action(path)


class _Replacement:
    """Puts `draft` at `path` in a way that can be undone."""

    def __init__(self, draft: Path, path: Path) -> None:
        self.draft, self.path = draft, path
        self.backup: Path | None = None
        self._is_uploaded = False

    def back_up(self) -> None:
        path = self.path
        if not path.is_file() and (_is_remote(path) or not path.is_symlink()):
            return
        self.backup = path.with_name(_hidden_name())
        if _is_remote(path):
            path.copy_to(self.backup)
            return
        try:
            os.link(path, self.backup, follow_symlinks=False)  # readers never miss `path`
        except OSError:  # the file system has no hard links
            path.rename(self.backup)

    def replace_output(self) -> None:
        if _is_remote(self.draft):
            self.draft.copy_to(self.path)
            self._is_uploaded = True
        else:
            self.draft.replace(self.path)

    def restore_output(self) -> None:
        """An interrupt may have come between any two steps of `back_up` and `replace_output`."""
        is_applied = self._is_uploaded if _is_remote(self.draft) else not self.draft.exists()
        if self.backup is None:
            if is_applied:
                self.path.unlink(missing_ok=True)
        elif _is_remote(self.backup):
            if is_applied:
                self.backup.copy_to(self.path)
        elif is_applied or not os.path.lexists(self.path):
            self.backup.replace(self.path)
        self.delete_backup()

    def delete_backup(self) -> None:
        if self.backup:
            with suppress(OSError, TracemendError):
                self.backup.unlink()


def _roll_back(replacements: Iterable[_Replacement], cause: BaseException) -> None:
    """Raise if an output cannot be restored, since `cause` says that nothing was written."""
    leftovers = []
    for replacement in replacements:
        try:
            replacement.restore_output()
        except OSError, TracemendError:
            backup_note = f" (its previous content is in {replacement.backup})"
            leftovers.append(f"{replacement.path}{backup_note if replacement.backup else ''}")
    if leftovers:
        reason = str(cause) if isinstance(cause, TracemendError) else "the command was stopped."
        raise TracemendError(
            f"{reason.removesuffix(_NOTHING_WRITTEN)} The rollback failed too, so the output is "
            "incomplete. Delete or restore these files:\n  " + "\n  ".join(leftovers)
        ) from None


def _is_remote(path: Path) -> TypeIs[RemotePath]:
    return is_url(path)


def _hidden_name() -> str:
    return f".tracemend-{os.urandom(6).hex()}.tmp"


def _identity(path: Path) -> object:
    if _is_remote(path):
        return str(path)
    status = path.stat()
    return status.st_dev, status.st_ino


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = (error.strerror or str(error)).lower()
        raise TracemendError(f"cannot write {path}: {reason}.{_NOTHING_WRITTEN}") from None


def _compressor(file: Any, compression: str, threads: int) -> Any:
    if compression == "gzip":
        # isal's threaded writer can hang when a signal interrupts it.
        return igzip.IGzipFile("", "wb", 1, file, mtime=0)  # type: ignore[no-untyped-call]
    settings = zstd.CompressionParameter
    options: dict[int, int] = {
        settings.compression_level: 1,
        settings.checksum_flag: 1,
        settings.nb_workers: threads,
    }
    return zstd.ZstdFile(file, "w", options=options)
