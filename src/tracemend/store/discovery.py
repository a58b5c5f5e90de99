"""Finds the files behind the paths that a user gives, and reads each."""

import glob
import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache as memoize
from functools import partial
from pathlib import Path
from typing import Any

from tracemend.model.errors import NotATraceError, TracemendError, UnreadableError
from tracemend.model.findings import Finding, finding
from tracemend.model.units import plural, some
from tracemend.model.work import Work
from tracemend.scan.source import compression_in, is_archive
from tracemend.store.cache import Session, changed, settled_identity
lazy from tracemend.store.archives import members_of
lazy from tracemend.store.companions import is_companion
lazy from tracemend.store.lost_traces import ReadableNames, is_lost_trace
lazy from tracemend.store.remote import REQUESTS_AT_ONCE, find_objects, shown
lazy from tracemend.store.remote_path import RemotePath

PathLike = str | os.PathLike[str]

MEMBER_MARK = "!/"
"""Between an archive and a member, while ranks and hosts are read from names. Users see `!`."""

REST_MARK = ".rest.json"
_SMALL = 192 << 20  # files under this size are read several at a time
_HEAD = 1 << 12
_ZSTD_BLOCK = 132 << 10  # of which nothing unpacks until all is there


@dataclass(frozen=True)
class Input:
    """A local file. Subclasses are read from a copy in the cache. `name` is safe to show."""

    name: str
    size: int
    version: object
    path: Path = field(default_factory=Path)

    def __str__(self) -> str:
        return self.name if self.outermost is self else _marked(self.name, self.outermost.name)

    @property
    def is_local(self) -> bool:
        return type(self) is Input

    @property
    def outermost(self) -> Input:
        return self

    @property
    def source(self) -> object:
        """Changes whenever the content does."""
        return self.path.resolve(), settled_identity(self.path)

    def local(self, cache: Session) -> Path:
        return self.path

    def head(self, cache: Session, size: int) -> bytes:
        with self.local(cache).open("rb", 0) as file:
            return file.read(size)

    def check_unchanged(self) -> None:
        if _version(self.path.stat()) != self.version:
            raise changed(self)


def _marked(name: str, archive: str) -> str:
    return archive + name[len(archive) :].replace(MEMBER_MARK, "!", 1)


def _version(status: os.stat_result) -> tuple[int, int]:
    """Which all hosts that mount the file agree on."""
    return status.st_size, status.st_mtime_ns


def is_url(path: PathLike) -> bool:
    return bool(re.match(r"[a-z][a-z0-9]+://", os.fspath(path)))


def as_output(path: PathLike) -> Path:
    return RemotePath.of(os.fspath(path)) if is_url(path) else Path(path)


def as_shown(path: PathLike) -> str:
    return shown(os.fspath(path)) if is_url(path) else os.fspath(path)


def is_passed_over(relative: str) -> bool:
    """Whether a file at this place in a folder is hidden, or the rest file of a repair."""
    return "/." in f"/{relative}" or REST_MARK in relative.rpartition("/")[2]


def natural_order(path: Path | str) -> list[tuple[str, int]]:
    """Puts rank2 before rank10."""
    pieces = re.findall(r"([^0-9]*)([0-9]{0,30})", str(path))
    return [(text, int(digits or -1)) for text, digits in pieces]


def find_files(paths: Iterable[PathLike], cache: Session) -> list[Input]:
    """Each file once. Archives are opened where they are named or matched, and not in folders."""
    found: dict[object, Input] = {}
    for given in (names := [os.fspath(path) for path in paths]):
        (_remote if is_url(given) else _local)(given, cache, found)
    if not found:
        shown = some(list(map(as_shown, names))) if names else "the list of paths"
        raise NotATraceError(shown, "no trace: it is empty")
    files, seen = [], dict[str, int]()
    for file in found.values():  # URLs may differ only in what is not shown
        count = seen[file.name] = seen.get(file.name, 0) + 1
        files.append(replace(file, name=f"{file.name}#{count}") if count > 1 else file)
    return files


def _local(given: str, cache: Session, found: dict[object, Input]) -> None:
    matches = [given] if os.path.lexists(given) else glob.glob(given, recursive=True)  # noqa: PTH207
    if not matches:
        raise TracemendError(f"{given}: no such file or folder. Check the path.")
    for path in sorted(map(Path, matches), key=natural_order):
        if not (is_folder := path.is_dir()) and not path.is_file():
            raise TracemendError(
                f"{path}: not a regular file. Traces are read more than once, so a pipe or "
                "a broken link will not do: give the file itself."
            )
        for each in sorted(_walk(path, set()), key=natural_order) if is_folder else [path]:
            status = each.lstat() if not each.exists() else each.stat()
            file = Input(str(each), status.st_size, _version(status), each.absolute())
            _add(
                found, (status.st_dev, status.st_ino), [file] if is_folder else _opened(file, cache)
            )


def _remote(url: str, cache: Session, found: dict[object, Input]) -> None:
    named, inside = find_objects(url)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        opened = list(pool.map(partial(_opened, cache=cache), named))
    for file, held in zip(named + inside, opened + [[file] for file in inside], strict=True):
        _add(found, vars(file)["url"], held)


def _add(found: dict[object, Input], key: object, files: list[Input]) -> None:
    for number, file in enumerate(files):
        found.setdefault((key, number, file.outermost is file), file)


def _opened(file: Input, cache: Session) -> list[Input]:
    try:
        if compression_in(head := file.head(cache, _HEAD)) == "zstd":
            head = file.head(cache, _ZSTD_BLOCK)
    except OSError, UnreadableError:
        return [file]  # reading it fails, which gets it reported
    return members_of(file, cache) if is_archive(head) else [file]


def _walk(folder: Path, seen: set[Path]) -> list[Path]:
    if (real := folder.resolve()) in seen:
        return []
    seen.add(real)
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        files = [path for path in entries if path.is_file() or not path.exists()]
    except PermissionError:
        return [folder]  # reading it fails, which gets it reported
    files = [path for path in files if REST_MARK not in path.name]
    return files + [file for path in entries if path.is_dir() for file in _walk(path, seen)]


@dataclass
class Reading[Result]:
    results: list[tuple[Input, Result]] = field(default_factory=list)
    unreadable: list[tuple[Input, Finding]] = field(default_factory=list)
    strays: list[tuple[Input, str]] = field(default_factory=list)  # with the reason

    @property
    def findings(self) -> list[Finding]:
        if not self.strays:
            return []
        count = plural(len(self.strays), "file")
        names = some([f"{Path(file.name).name} ({reason})" for file, reason in self.strays])
        return [finding("stray-file", f"skipped {count} with no trace: {names}", len(self.strays))]


type Reader[Result] = Callable[[Input, Work, Session], Result]


@dataclass
class _Failure:
    error: UnreadableError
    is_companion: bool = False  # which `repair` has no use for


def attempt[Result](read: Reader[Result], file: Input, work: Work, cache: Session) -> Result:
    """What goes wrong is told with the name that the user knows."""
    try:
        return read(file, work, cache)
    except UnreadableError as error:
        error.rename(file)
        raise
    except OSError as error:
        raise failed_read(file, error) from None


def failed_read(file: Input, error: OSError) -> UnreadableError:
    if file.is_local and file.path.is_symlink() and not file.path.exists():
        return NotATraceError(file, "it is a link that leads nowhere")
    reason = (error.strerror or str(error)).lower()
    return UnreadableError(file, reason, "Check the file and its permissions.")


def _outcome[Result](
    read: Reader[Result], file: Input, work: Work, cache: Session
) -> Result | _Failure:
    try:
        return attempt(read, file, work, cache)
    except NotATraceError as error:
        with suppress(OSError, UnreadableError):
            return _Failure(error, is_companion(file.local(cache)))
        return _Failure(error)
    except UnreadableError as error:
        return _Failure(error)


def each_file[Item, Result](
    job: Callable[[Item], Result], items: list[Item], sizes: list[int], work: Work
) -> list[Result]:
    """On this process's threads: small files side by side, and large ones with all threads."""
    work.begin("Reading", sum(sizes))
    results: dict[int, Result] = {}
    for large, at_once in ((False, work.threads), (True, 1 + work.threads // 8)):
        places = [place for place, size in enumerate(sizes) if (size >= _SMALL) == large]
        done = work.per_file(job, [items[place] for place in places], at_once)
        results |= zip(places, done, strict=True)
    return [results[place] for place in range(len(items))]


def read_all[Result](
    files: list[Input], reader: Callable[[Input], Reader[Result]], work: Work, cache: Session
) -> Reading[Result]:
    """`reader` gives the job for a file, which may go to a worker. One bad file does not stop the
    rest. If no file can be read, that is an error."""
    jobs = [partial(_outcome, reader(file), file) for file in files]
    sizes, outcomes = [file.size for file in files], []
    if work.cluster:
        work.begin("Reading", sum(sizes))
        for size, outcome in zip(sizes, work.cluster.map(jobs, work), strict=True):
            work.advance(size)
            outcomes.append(outcome)
    else:
        outcomes = each_file(lambda job: job(work, cache), jobs, sizes, work)

    reading: Reading[Result] = Reading()
    failures = []
    pairs = list(zip(files, outcomes, strict=True))
    readable_names = [file.name for file, outcome in pairs if not isinstance(outcome, _Failure)]
    get_readable = memoize(lambda: ReadableNames(readable_names))
    for file, outcome in pairs:
        if not isinstance(outcome, _Failure):
            reading.results.append((file, outcome))
        elif len(files) > 1 and _is_stray(file, outcome, get_readable()):
            reading.strays.append((file, outcome.error.reason))
        else:
            failures.append(outcome.error)
            found = finding("unreadable", outcome.error.reason)
            found.remedy = outcome.error.remedy
            reading.unreadable.append((file, found))
    if not reading.results:
        raise failures[0] if failures else _no_trace(files, outcomes)
    return reading


def _no_trace(files: list[Input], outcomes: list[Any]) -> NotATraceError:
    names, why = some(list(map(str, files))), outcomes[0].error.reason
    return NotATraceError("the given paths", f"no trace in {names}. As for the first, {why}")


def _is_stray(file: Input, failure: _Failure, readable: ReadableNames) -> bool:
    if not isinstance(error := failure.error, NotATraceError):
        return False
    return failure.is_companion or not is_lost_trace(file.name, error, readable)
