"""A cache entry's manifest, with the checksums of its files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import msgspec
lazy from isal import isal_zlib

from tracemend.model.summary import FileSummary

HEAD_SIZE = 256 << 10
"""The bytes that `head_crc32` covers, which is more than format detection reads."""

_MANIFEST_NAME = "summary.msgpack"
_CRC_SIZE = 4


class FileChecksum(msgspec.Struct, array_like=True):
    size: int
    head_crc32: int
    crc32: int


class _Manifest(msgspec.Struct):
    summary: FileSummary
    checksums: dict[str, FileChecksum]


def compute_checksum(path: Path, head_only: bool = False) -> FileChecksum:
    """With `head_only`, `crc32` covers only the first HEAD_SIZE bytes."""
    with path.open("rb", 0) as file:
        size = os.fstat(file.fileno()).st_size
        head_crc32 = crc32 = isal_zlib.crc32(file.read(min(size, HEAD_SIZE)))
        if size > HEAD_SIZE and not head_only:
            buffer = memoryview(bytearray(HEAD_SIZE))
            while count := file.readinto(buffer):
                crc32 = isal_zlib.crc32(buffer[:count], crc32)
    return FileChecksum(size, head_crc32, crc32)


class Entry:
    """A directory of the cache. `summary` has passed its checksum; `is_intact` verifies files."""

    def __init__(self, directory: Path, manifest: _Manifest) -> None:
        self.directory, self.summary = directory, manifest.summary
        self.checksums = manifest.checksums
        self._verified_versions: dict[str, tuple[int, ...]] = {}

    @classmethod
    def create(cls, directory: Path, summary: FileSummary) -> Self:
        """Write the manifest for the files in `directory`."""
        checksums = {path.name: compute_checksum(path) for path in directory.iterdir()}
        payload = msgspec.msgpack.encode(manifest := _Manifest(summary, checksums))
        (directory / _MANIFEST_NAME).write_bytes(_encode_crc32(payload) + payload)
        entry = cls(directory, manifest)
        entry._verified_versions = {name: _get_version(directory / name) for name in checksums}
        return entry

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """Return None if the manifest is missing or corrupt. Marks the entry as recently used."""
        try:
            data = memoryview((directory / _MANIFEST_NAME).read_bytes())
            if data[:_CRC_SIZE] != _encode_crc32(data[_CRC_SIZE:]):
                return None
            manifest = msgspec.msgpack.decode(data[_CRC_SIZE:], type=_Manifest)
            os.utime(directory)
        except OSError, msgspec.DecodeError:
            return None
        manifest.summary.folder = str(directory)
        return cls(directory, manifest)

    def is_intact(self, names: Iterable[str] | None = None) -> bool:
        """Whether the files in `names`, or all, match their checksums.

        A file that has been verified is read again only if its inode, size or mtime has changed.
        """
        try:
            for name in self.checksums if names is None else names:
                version = _get_version(path := self.directory / name)
                if self._verified_versions.get(name) != version:
                    if compute_checksum(path) != self.checksums.get(name):
                        return False
                    self._verified_versions[name] = version
        except OSError:
            return False
        return True

    def is_still_intact(self) -> bool:
        """Whether the files that were verified earlier still match their checksums."""
        return self.is_intact(list(self._verified_versions))

    def has_intact_head(self, name: str) -> bool:
        try:
            actual = compute_checksum(self.directory / name, head_only=True)
            expected = self.checksums[name]
        except OSError, KeyError:
            return False
        return (actual.size, actual.head_crc32) == (expected.size, expected.head_crc32)

    def move_to(self, directory: Path) -> None:
        """Move the entry to `directory`, which may hold a corrupt copy of it.

        Only the files that differ are replaced, since other runs may be reading the rest.
        """
        source_directory, self.directory = self.directory, directory
        self.summary.folder = str(directory)
        if not directory.exists():
            source_directory.rename(directory)
            return
        corrupt_names = [name for name in self.checksums if not self.is_intact([name])]
        for name in (*corrupt_names, _MANIFEST_NAME):
            (source_directory / name).replace(directory / name)


def _encode_crc32(data: bytes | memoryview) -> bytes:
    return isal_zlib.crc32(data).to_bytes(_CRC_SIZE)


def _get_version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
