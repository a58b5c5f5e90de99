"""Unpacks zip and tar archives into the cache. Members are stored by number, so no name in an
archive decides where anything is written."""

import errno
import re
import stat
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
lazy import tarfile
lazy import zipfile

from msgspec import Struct, json

from tracemend.model.errors import CacheError, NotATraceError, UnreadableError
from tracemend.model.units import encodable
from tracemend.scan import limits
from tracemend.scan.source import ZIP, Source, compression_in
from tracemend.store.cache import Session, writing
from tracemend.store.code_version import compute_reader_checksum
from tracemend.store.discovery import MEMBER_MARK, Input, failed_read, is_passed_over, natural_order

MOST_MEMBERS = 200_000
_NESTED_WEIGHT = 50  # a compressed member grows once more when it is read
_BLOCK = 1 << 16
_LISTING = "members.json"
_AGAIN = "Pack or download it again."
_BY_HAND = "If you trust it, unpack it yourself and give the result."


class _Entry(Struct):
    """A `fault` is a reason and a remedy. One without a `name` is the archive's."""

    name: str
    size: int = 0
    is_file: bool = True
    fault: tuple[str, str] | None = None


@dataclass(frozen=True, kw_only=True)
class Member(Input):
    archive: Input
    number: int
    entry: _Entry

    @property
    def outermost(self) -> Input:
        return self.archive

    def check_unchanged(self) -> None:
        self.archive.check_unchanged()

    def local(self, cache: Session) -> Path:
        if self.entry.fault:
            raise UnreadableError(self, *self.entry.fault)
        if not self.entry.is_file:
            raise NotATraceError(self, "it is a link or a special file", True)
        path = _get_unpacked_file(self.archive, str(self.number), cache)
        self.check_unchanged()  # another version would number its members otherwise
        return path


def members_of(archive: Input, cache: Session) -> list[Input]:
    try:
        listing_path = _get_unpacked_file(archive, _LISTING, cache)
        cache.verify_copies([listing_path])
        entries = json.decode(listing_path.read_bytes(), type=list[_Entry])
    except UnreadableError as error:
        entries = [_Entry("", fault=(error.reason, error.remedy))]
    members: list[Input] = [
        Member(
            archive.name + (MEMBER_MARK + entry.name) * bool(entry.name),
            entry.size,
            archive.version,
            archive=archive,
            number=number,
            entry=entry,
        )
        for number, entry in enumerate(entries)
    ]
    return sorted(members, key=lambda each: natural_order(each.name)) or [archive]


def _get_unpacked_file(archive: Input, name: str, cache: Session) -> Path:
    def unpack(folder: Path) -> None:
        try:
            archive_path = archive.local(cache)
            cache.verify_copies([archive_path])
            entries = _unpack(archive_path, folder)
            archive.check_unchanged()
        except OSError as error:
            raise failed_read(archive, error) from None
        with writing():
            (folder / _LISTING).write_bytes(json.encode(entries))

    return cache.get_copy(("members", archive.source, compute_reader_checksum()), unpack, name)


def _unpack(path: Path, folder: Path) -> list[_Entry]:
    """A damaged archive gives what it has, and says so."""
    entries: list[_Entry] = []
    taken: dict[str, int] = {}
    room = max(limits.FREE_EXPANSION, limits.MAX_EXPANSION * path.stat().st_size)
    with path.open("rb") as file:
        is_zip = file.read(4) == ZIP
    try:
        for count, (entry, blocks) in enumerate(_zipped(path) if is_zip else _tarred(path)):
            if count == MOST_MEMBERS:
                raise UnreadableError(path, f"it has over {MOST_MEMBERS:,} members", _BY_HAND)
            entry.name = _tame(entry.name)
            if is_passed_over(entry.name):
                continue
            while (repeats := taken.get(entry.name, 0)) > 0:
                taken[entry.name] += 1
                entry.name = f"copy{repeats + 1}/{entry.name}"
            taken[entry.name] = 1
            entries.append(entry)
            room -= _store(entry, blocks, folder / str(len(entries) - 1), room)
    except UnreadableError, CacheError, MemoryError:
        raise
    except Exception as error:  # zipfile and tarfile raise a dozen kinds on garbage
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # that is a wild offset
            raise  # the system failed, and the cache must not keep that as the archive's fault
        entries.append(_Entry("", fault=("the archive is cut off or corrupt", _AGAIN)))
    return entries


def _store(entry: _Entry, blocks: Iterator[bytes], path: Path, room: int) -> int:
    """Returns how much of the room it took."""
    weight = 1
    with writing():
        out = path.open("wb", 0)
    with out:
        for block in blocks:
            if not entry.size and compression_in(block):
                weight = _NESTED_WEIGHT
            entry.size += len(block)
            if entry.size * weight > room:
                reason = f"it unpacks to over {limits.MAX_EXPANSION} times its size"
                raise UnreadableError(path, f"{reason}, which no trace does", _BY_HAND)
            with writing():
                while block:
                    block = block[out.write(block) :]
    return entry.size * weight


def _tame(name: str) -> str:
    parts = re.split(r"[/\\\0]", encodable(name))
    return "/".join(part for part in parts if part not in ("", ".", "..")) or "unnamed"


def _blocks(file: IO[bytes] | None) -> Iterator[bytes]:
    while file and (block := file.read(_BLOCK)):
        yield block


def _zipped(path: Path) -> Iterator[tuple[_Entry, Iterator[bytes]]]:
    def read(info: zipfile.ZipInfo, entry: _Entry) -> Iterator[bytes]:
        # Other methods unpack without a bound on memory.
        if info.flag_bits & 1 or info.compress_type not in (0, zipfile.ZIP_DEFLATED):
            entry.fault = "it is encrypted, or packed by another method than deflate", _BY_HAND
        elif entry.is_file:
            try:
                with archive.open(info) as file:
                    yield from _blocks(file)
            except zipfile.BadZipFile, zlib.error, EOFError:
                entry.fault = "it is corrupt", _AGAIN

    with zipfile.ZipFile(path) as archive:
        if any(name.partition("/")[2] == "data.pkl" for name in archive.namelist()):
            return  # what torch.save writes
        for info in archive.infolist():
            if not info.is_dir():
                entry = _Entry(info.filename, is_file=not stat.S_ISLNK(info.external_attr >> 16))
                yield entry, read(info, entry)


class _Text:
    """A `Source` as tarfile reads it."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def read(self, size: int) -> bytes:
        buffer = memoryview(bytearray(size))
        return bytes(buffer[: self._source.fill(buffer)])


def _tarred(path: Path) -> Iterator[tuple[_Entry, Iterator[bytes]]]:
    with Source(path) as source:
        text: Any = _Text(source)
        with tarfile.open(fileobj=text, mode="r|") as archive:
            for info in archive:
                is_file = info.isreg() and not info.issparse()
                if not info.isdir():
                    file = archive.extractfile(info) if is_file else None
                    yield _Entry(info.name, is_file=is_file), _blocks(file)
            # tarfile takes a garbled or missing header for the end, which is all zeros.
            rest = any(block.strip(b"\0") for block in _blocks(text))
            if rest or source.damage or source.position < archive.offset + tarfile.BLOCKSIZE:
                raise EOFError
