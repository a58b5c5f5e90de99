"""A file's text as a stream, whether plain, gzip or zstd. The first bytes tell which."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from tracemend.model import units
from tracemend.model.errors import NotATraceError, UnreadableError
from tracemend.scan import limits
from tracemend.scan.decompression import Decompressor, StreamDamage

_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd"}
_PARQUET = b"PAR1"
_TAR = (b"ustar\x0000", b"ustar  \0")
_TAR_HEADER = 512
ZIP = b"PK\3\4"


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_PARQUET)) == _PARQUET


def compression_in(head: bytes) -> str | None:
    return next((kind for magic, kind in _MAGIC.items() if head.startswith(magic)), None)


def is_archive(head: bytes) -> bool:
    """Whether a file that starts so is a zip, or a tar that may be compressed."""
    if compression := compression_in(head):
        text = memoryview(bytearray(_TAR_HEADER))
        _fill_buffer(Decompressor(io.BytesIO(head), compression), text)
        head = bytes(text)
    return head[257:265] in _TAR or (not compression and head.startswith(ZIP))


def _fill_buffer(decompressor: Decompressor, buffer: memoryview) -> int:
    filled = 0
    while filled < len(buffer) and (size := decompressor.read_into(buffer[filled:])):
        filled += size
    return filled


class Source:
    """Where a compressed stream is cut or corrupt, the text ends there and `damage` says so."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb")
        head = self._file.peek(4)
        self._parquet = head.startswith(_PARQUET)
        self.compression = compression_in(head)
        self.position = 0
        self._decompressor = self.compression and Decompressor(self._file, self.compression)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def consumed(self) -> int:
        """Bytes read from the disk."""
        return self._file.tell()

    @property
    def damage(self) -> StreamDamage | None:
        return self._decompressor.damage if self._decompressor else None

    def fill(self, buffer: memoryview) -> int:
        """Reads until the buffer is full or the text ends."""
        if self._parquet:
            raise NotATraceError(self.path, "it is Parquet, which has no text to repair", True)
        if self._decompressor:
            filled = _fill_buffer(self._decompressor, buffer)
        else:
            filled = self._file.readinto(buffer)
        self.position += filled
        if self.position > max(limits.FREE_EXPANSION, limits.MAX_EXPANSION * self.consumed):
            raise UnreadableError(
                self.path,
                f"it unpacks to over {limits.MAX_EXPANSION} times its size "
                f"({units.size(self.position)} so far), which no trace does",
                "If you trust it, unpack it yourself and give the result.",
            )
        return filled


class Pieces(Source):
    """Text that is made as it is read. Each piece comes with its share of the file's size."""

    def __init__(self, path: Path, pieces: Iterator[tuple[memoryview, int]]) -> None:
        self.path, self.position = path, 0
        self._pieces, self._rest, self._consumed = pieces, memoryview(b""), 0

    @property
    def consumed(self) -> int:
        return self._consumed

    def fill(self, buffer: memoryview) -> int:
        filled = 0
        while filled < len(buffer):
            if not self._rest:
                if not (piece := next(self._pieces, None)):
                    break
                self._rest, self._consumed = piece[0], self._consumed + piece[1]
            count = min(len(self._rest), len(buffer) - filled)
            buffer[filled : filled + count], self._rest = self._rest[:count], self._rest[count:]
            filled += count
        self.position += filled
        return filled
