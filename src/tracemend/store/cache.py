"""The cache: a folder of Parquet files per trace, named by the trace's identity and our code's.

Entries are built under a temporary name and renamed when whole. Each command or open run lists
the entries that it uses in a lease file, which it keeps locked, and eviction spares those.
A file is verified against its checksum before it is used, and a corrupt entry is rebuilt.
"""

import errno
import fcntl
import hashlib
import os
import re
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import msgspec
lazy import platformdirs

from tracemend.model import units
from tracemend.model.errors import CacheError, TracemendError, UnreadableError
from tracemend.model.forking import pin_after_fork, register_for_fork
from tracemend.model.summary import FileSummary
from tracemend.scan.source import is_parquet
from tracemend.store.cache_entry import HEAD_SIZE, Entry
from tracemend.store.code_version import compute_reader_checksum

DEFAULT_LIMIT = 10 * 10**9
_SIZES = "leases/sizes"  # their sum is at least that of the entries, and saves listing those
_ENTRY = re.compile(r"[0-9a-f]{32}(\.\w+)?")
_TICK_NS = 20 * units.MILLISECOND


class Usage(msgspec.Struct):
    folder: str
    entries: int
    size: int
    limit: int


def cache_folder() -> Path:
    if chosen := os.environ.get("TRACEMEND_CACHE"):
        return _make_absolute(Path(chosen).expanduser())
    return _make_absolute(platformdirs.user_cache_path("tracemend"))


@cache
def _make_absolute(directory: Path) -> Path:
    """Resolve a relative `directory` once per process, so that `os.chdir` does not move it."""
    return directory.absolute()


def size_limit() -> int:
    text = os.environ.get("TRACEMEND_CACHE_GB")
    try:
        return int(float(text) * 10**9) if text else DEFAULT_LIMIT
    except ValueError, OverflowError:
        raise TracemendError(f"TRACEMEND_CACHE_GB is {text!r}. Set it to a number.") from None


class Session:
    """The cache as one run uses it. Where the cache cannot be written, a temporary one serves.
    With `later`, nothing is touched until an entry is asked for.

    `defer_checksums` is for a caller that reads more than the head of a downloaded or unpacked
    file only through `summary`. Such a file is then verified only if it has to be parsed.
    """

    def __init__(self, later: bool = False, defer_checksums: bool = False) -> None:
        self._defer_checksums = defer_checksums
        self._parsed_entries: dict[Path, Entry] = {}
        self._initialize_state()
        register_for_fork(self)
        if not later:
            self._start()

    def _initialize_state(self) -> None:
        self._held = pin_after_fork(ExitStack())
        self._finalizer = weakref.finalize(self, self._held.close)
        self._lock = threading.Lock()
        self._name = os.urandom(8).hex()
        self._filling: dict[str, threading.Lock] = {}
        self._copy_entries: dict[str, Entry] = {}
        self._deferred_checks: dict[Path, Callable[[], Path]] = {}
        self._started = self.has_grown = self.temporary = False

    def reset_after_fork(self) -> None:
        """The lease and the temporary directories stay the parent's; the child gets its own."""
        self._finalizer.detach()
        self._initialize_state()

    def close(self) -> None:
        """Release the lease. Any later use of the session takes a new one."""
        self._finalizer()
        self._initialize_state()

    def summary(
        self, path: Path, texts: bool, build: Callable[[Path], FileSummary], index: object = 0
    ) -> FileSummary:
        """The file's entry, which `build` fills if there is none or it is corrupt. One with texts
        serves all. `index` tells apart several entries that rest on one file."""
        place, state = path.resolve(), settled_identity(path)
        stem = _digest((place, index, state, compute_reader_checksum()))[:31]
        full, lean = stem + "1", stem + "0"

        def build_checked(folder: Path) -> FileSummary:
            summary = build(folder)
            # A link or a folder that is swapped back would lead to this entry again.
            if (path.resolve(), identity(path)[0]) != (place, state[0]):
                raise changed(path)
            return summary

        entry = self._find_parsed_entry([full] if texts else [full, lean], texts)
        if entry is None:
            # An `index` that is no integer stands for further input files.
            if self.verify_copies([path] if isinstance(index, int) else self._deferred_checks):
                return self.summary(path, texts, build, index)  # `path` may be a new file now
            entry = self._build_with_fallback(full if texts else lean, build_checked)
        self._parsed_entries[entry.directory] = entry
        return entry.summary

    def get_copy(self, source: object, fill: Callable[[Path], None], name: str) -> Path:
        """Return the file `name` in the directory that `fill` downloads or unpacks into.

        `source` changes whenever the content of that directory would.
        """
        return self._get_copy(_digest(source), fill, name, self._defer_checksums)

    def verify_copies(self, paths: Iterable[Path]) -> bool:
        """Run the deferred checks of `paths`, restore corrupt files, and return whether any ran."""
        checks = {path: check for path in list(paths) if (check := self._deferred_checks.get(path))}
        for path, check in checks.items():
            if check() != path:  # restored in the temporary cache, where the caller does not read
                reason = "its copy in the cache is corrupt and cannot be replaced"
                raise UnreadableError(path, reason, "Run `tracemend cache clear`.")
            self._deferred_checks.pop(path, None)
        return bool(checks)

    def has_files(self, source: object) -> bool:
        with suppress(CacheError):
            return self._find(_digest(source)) is not None
        return False

    def find_corrupt_directories(self) -> set[str]:
        """Return the entries from `summary` that have since been deleted or overwritten."""
        entries = list(self._parsed_entries.values())
        return {str(entry.directory) for entry in entries if not entry.is_still_intact()}

    def scratch(self) -> Path:
        """A name for a folder that is removed at `close`."""
        self._start()
        folder = self._entries / f"{'0' * 32}.{self._name}"
        self._held.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def tidy(self) -> None:
        """Also after the cache failed: what killed runs left may be what fills its disk."""
        if self.has_grown:
            with suppress(OSError, RuntimeError):
                evict(cache_folder() if self.temporary else self._entries.parent, size_limit())

    def _start(self) -> None:
        with self._lock:
            try:
                if not self._started:
                    self._enter(cache_folder())
            except OSError, RuntimeError:  # RuntimeError: the user has no home
                self._go_temporary()
            self._started = True

    def _find_parsed_entry(self, keys: list[str], texts: bool) -> Entry | None:
        """Without `texts`, an entry's texts are neither verified nor listed in its summary."""
        for key in keys:
            with suppress(CacheError):
                if (entry := self._find(key)) is None:
                    continue
                names = set(entry.checksums)
                for part in () if texts else entry.summary.parts:
                    names.difference_update(part.texts)
                    part.texts, part.text_rows = [], []
                if entry.is_intact(names):
                    return entry
        return None

    def _get_copy(self, key: str, fill: Callable[[Path], None], name: str, defer: bool) -> Path:
        def build(directory: Path) -> FileSummary:
            fill(directory)
            return FileSummary("", "files", 0)

        with self._filling.setdefault(key, threading.Lock()):
            if (entry := self._copy_entries.get(key)) is None:
                with suppress(CacheError):
                    entry = self._find(key)
            if entry and defer and _can_defer_check(entry, name):
                check = partial(self._get_copy, key, fill, name, False)
                self._deferred_checks[entry.directory / name] = check
            elif not entry or not entry.is_intact([name]):
                entry = self._build_with_fallback(key, build)
            self._copy_entries[key] = entry
        return entry.directory / name

    def _build_with_fallback(self, key: str, build: Callable[[Path], FileSummary]) -> Entry:
        try:
            return self._build_entry(key, build)
        except CacheError:
            with self._lock:
                if not self.temporary:
                    self._go_temporary()
            return self._build_entry(key, build)

    def _enter(self, root: Path) -> None:
        root.mkdir(0o700, parents=True, exist_ok=True)
        for folder in ("entries", "leases"):
            (root / folder).mkdir(0o700, exist_ok=True)
        with _guard(root, fcntl.LOCK_SH):
            lease = self._held.enter_context((root / "leases" / self._name).open("ab", 0))
            self._held.callback(_release, Path(lease.name))
            fcntl.flock(lease, fcntl.LOCK_EX)
        self._entries, self._lease = root / "entries", lease

    def _go_temporary(self) -> None:
        try:
            # Not a TemporaryDirectory, which a forked child would remove when it exits.
            root = Path(tempfile.mkdtemp("-tracemend"))
            self._held.callback(shutil.rmtree, root, ignore_errors=True)
            self._enter(root)
        except OSError as error:
            raise CacheError(error) from error
        self.temporary = True

    def _add_to_lease(self, key: str) -> Path:
        """Protect the entry `key` from eviction, and return its directory."""
        self._start()
        with self._lock, writing(), _guard(self._entries.parent, fcntl.LOCK_SH):
            if self._lease.write(f"\n{key}".encode()) <= len(key):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return self._entries / key

    def _find(self, key: str) -> Entry | None:
        return Entry.load(self._add_to_lease(key))

    def _build_entry(self, key: str, build: Callable[[Path], FileSummary]) -> Entry:
        directory = self._add_to_lease(key)
        root, draft = directory.parent.parent, directory.with_suffix(f".{self._name}")
        try:
            with writing():
                draft.mkdir(0o700)
            summary = build(draft)
            with writing():
                summary.path = ""
                entry = Entry.create(draft, summary)
                with _guard(root, fcntl.LOCK_EX):
                    if (existing := Entry.load(directory)) and existing.is_intact():
                        return existing  # another run has built it meanwhile
                    _count(root, _size(draft))
                    entry.move_to(directory)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        self.has_grown = True
        return entry


def _can_defer_check(entry: Entry, name: str) -> bool:
    """A Parquet file's footer is read even if its rows are cached, so it is verified at once."""
    return (
        entry.has_intact_head(name)
        and entry.checksums[name].size > HEAD_SIZE
        and not is_parquet(entry.directory / name)
    )


def _release(lease: Path) -> None:
    with suppress(OSError):  # as on a disk that became read-only; unlocked, it spares nothing
        lease.unlink()


@contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CacheError(error) from error


@contextmanager
def _guard(root: Path, mode: int) -> Iterator[None]:
    with (root / "leases" / "guard").open("a+b") as guard:
        fcntl.flock(guard, mode)
        try:
            yield
        finally:  # closing does not unlock while a forked child has the descriptor
            fcntl.flock(guard, fcntl.LOCK_UN)


def identity(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def settled_identity(path: Path) -> tuple[int, ...]:
    state = identity(path)
    # A write within the same tick of the file system's clock would not show, so let that pass.
    tick = _TICK_NS if state[-1] % units.SECOND else units.SECOND + _TICK_NS
    if 0 <= (age := time.time_ns() - state[-1]) < tick:
        time.sleep((tick - age) / units.SECOND)
    return state


def changed(file: object) -> UnreadableError:
    return UnreadableError(file, "it changed while it was read", "Wait for its writer.")


def _digest(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())


def _count(root: Path, size: int) -> None:
    with suppress(FileNotFoundError), (root / _SIZES).open("r+") as sizes:
        sizes.seek(0, os.SEEK_END)
        sizes.write(f"{size}\n")


def _surely_fits(root: Path, limit: int) -> bool:
    try:
        return sum(map(int, (root / _SIZES).read_bytes().split())) < limit
    except FileNotFoundError, ValueError:
        return False


def _entries(root: Path) -> list[tuple[float, int, Path]]:
    """Last use, size and path of each entry, oldest first."""
    found = []
    for folder in (root / "entries").glob("*"):
        if _ENTRY.fullmatch(folder.name):
            with suppress(OSError):
                found.append((folder.stat().st_mtime, _size(folder), folder))
    return sorted(found)


def usage(root: Path) -> Usage:
    entries = _entries(root)
    return Usage(str(root), len(entries), sum(size for _, size, _ in entries), size_limit())


def evict(root: Path, limit: int) -> None:
    """Removes what killed runs left, and the entries longest unused until the rest fits."""
    if not (root / "leases").is_dir():
        return
    with _guard(root, fcntl.LOCK_EX):
        in_use = set()
        for path in (root / "leases").glob("[0-9a-f]" * 16):
            with suppress(FileNotFoundError), path.open("r+") as lease:
                try:
                    fcntl.flock(lease, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    (root / _SIZES).unlink(missing_ok=True)  # a killed run counted no drafts
                    path.unlink()
                except BlockingIOError:
                    in_use |= {path.name, *lease.read().split()}
        if _surely_fits(root, limit):
            return
        entries = _entries(root)
        total = sum(size for _, size, _ in entries)
        for _, size, folder in entries:
            if (folder.suffix[1:] or folder.name) not in in_use and (
                folder.suffix or total > limit
            ):
                shutil.rmtree(folder, ignore_errors=True)
                total -= size
        with suppress(OSError):
            (root / _SIZES).unlink(missing_ok=True)
            (root / _SIZES).write_text(f"{total}\n")
