"""Reads gzip and zstd with the libraries' readers, and keeps the text before any damage."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, Literal
lazy import gzip
lazy import zlib
lazy from compression import zstd

lazy from isal import isal_zlib

type StreamDamage = Literal["cut", "corrupt"]

_INPUT_BLOCK_SIZE = 1 << 17
_OUTPUT_BLOCK_SIZE = 1 << 20
_MAX_WINDOW_LOG = 31  # as `zstd --long=31` writes
_INPUT_STEPS = (1 << 9, 1)


class Decompressor:
    """The text of a compressed file. It ends at a cut or a corrupt block, which sets `damage`."""

    def __init__(self, file: BinaryIO, compression: str) -> None:
        self.damage: StreamDamage | None = None
        self._file, self._compression = file, compression
        self._text_size = 0
        self._salvaged: io.BytesIO | None = None
        # `IGzipFile` wraps this reader in a buffer that discards the text before a cut.
        self._reader: Any = (
            isal_zlib._GzipReader(file, _INPUT_BLOCK_SIZE)
            if compression == "gzip"
            else _open_zstd(file)
        )

    def read_into(self, buffer: memoryview) -> int:
        """Write the next text into `buffer`. Return its size, which is 0 only at the end."""
        if self._salvaged is not None:
            return self._salvaged.readinto(buffer)
        is_gzip = self._compression == "gzip"
        try:
            read = self._reader.readinto if is_gzip else self._reader.readinto1
            size: int = read(buffer[:_OUTPUT_BLOCK_SIZE])
        except EOFError:
            self.damage, self._salvaged = "cut", io.BytesIO()
            return self._reader.tell() - self._text_size if is_gzip else 0
        except _get_decoding_errors(self._compression) as error:
            self._salvaged = io.BytesIO(self._salvage_text())
            if not self._is_zstd_padding(error):
                self.damage = "corrupt"
            return self._salvaged.readinto(buffer)
        self._text_size += size
        return size

    def _salvage_text(self) -> bytes:
        """Return the undelivered text before a corrupt block.

        A decoder discards the output of the call that fails. So the file is decoded again, with
        ever smaller input steps near the failure, until that call has one byte of input.
        """
        text, stepping_offset = b"", self._file.tell() - 3 * _INPUT_BLOCK_SIZE
        for step in _INPUT_STEPS:
            compressed = _SteppedInput(self._file, stepping_offset, step)
            text = b"".join(self._decode_until_failure(compressed))
            stepping_offset = compressed.last_read_offset - step
        return text

    def _is_zstd_padding(self, error: Exception) -> bool:
        """Return whether `error` came between frames, and only zeros follow, as from a tape."""
        blocks = iter(lambda: self._file.read(_INPUT_BLOCK_SIZE), b"")
        return "frame descriptor" in str(error) and not any(block.strip(b"\0") for block in blocks)

    def _decode_until_failure(self, compressed: Any) -> Iterator[bytes]:
        """Yield the text after the part that was delivered already."""
        is_gzip = self._compression == "gzip"
        reader = gzip.GzipFile(fileobj=compressed, mode="rb") if is_gzip else _open_zstd(compressed)
        skip_size = self._text_size
        errors = (EOFError, *_get_decoding_errors(self._compression))
        with suppress(*errors):
            while text := reader.read1(_OUTPUT_BLOCK_SIZE):
                yield text[skip_size:]
                skip_size = max(skip_size - len(text), 0)


class _SteppedInput(io.RawIOBase):
    """Reads `file` from its start, and at most `step` bytes at a time from `stepping_offset` on."""

    def __init__(self, file: BinaryIO, stepping_offset: int, step: int) -> None:
        self._file, self._stepping_offset, self._step = file, stepping_offset, step
        self.last_read_offset = file.seek(0)

    def read(self, size: int = -1) -> bytes:
        self.last_read_offset = self._file.tell()
        if size <= 16:  # gzip reads the fields of a header with one call each
            return self._file.read(size)
        return self._file.read(
            min(size, max(self._stepping_offset - self.last_read_offset, self._step))
        )


def _open_zstd(file: Any) -> Any:
    options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _MAX_WINDOW_LOG}
    return zstd.ZstdFile(file, options=options)


def _get_decoding_errors(compression: str) -> Any:
    if compression == "gzip":
        return gzip.BadGzipFile, isal_zlib.error, zlib.error
    return (zstd.ZstdError,)
